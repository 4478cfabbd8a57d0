"""Location and scale: a variate that is `location + scale * standard`, and the forms that a scale takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from minippl.compiler.ir import arrays, ops
from minippl.library.conjugacy import log_of, root_of, solved, solved_transposed, times

if TYPE_CHECKING:
    from minippl.library.distribution import Distribution

# The first two are numbers, and the rest matrices. "cholesky" is the factor of a covariance.
ScaleForm = Literal["sd", "precision", "covariance", "precision_matrix", "cholesky"]


class LocationScale(NamedTuple):
    """`location` and `scale` are places among the density's arguments, where the variate is number 0."""

    location: int
    scale: int
    form: ScaleForm
    # Takes the arguments after the variate. A univariate result applies to each element of a vector.
    standard: Callable[..., tuple[Distribution, Sequence[Any]]]
    is_normal: bool = False
    is_log: bool = False  # all this is true of the log of the variate

    def outcome(self, y: Any) -> Any:
        """What the location is the location of."""
        return log_of(y) if self.is_log else y

    def whiten(self, residual: Any, scale: Any) -> Any:
        """The standard value of `outcome - location`."""
        match self.form:
            case "sd":
                return residual * (1 / scale)
            case "precision":
                return residual * scale**0.5
            case "precision_matrix":
                return times(residual, root_of(scale))
        return solved(self._factor(scale), residual)

    def colour(self, standard: Any, scale: Any) -> Any:
        """The inverse of `whiten`."""
        match self.form:
            case "sd":
                return standard * scale
            case "precision":
                return standard * (1 / ops.sqrt(scale))
            case "precision_matrix":
                return solved_transposed(root_of(scale), standard)
        return times(self._factor(scale), standard)

    def log_determinant(self, scale: Any) -> Any:
        """Of `colour`."""
        if self.form in ("sd", "precision"):
            return ops.log(scale) * (1.0 if self.form == "sd" else -0.5)
        factor = self._factor(scale)
        half = arrays.total(arrays.Array(factor.shape[:1], lambda i: ops.log(factor[i, i])))
        return -half if self.form == "precision_matrix" else half

    def _factor(self, scale: Any) -> Any:
        return scale if self.form == "cholesky" else root_of(scale)
