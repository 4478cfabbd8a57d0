"""A non-centred latent field `f = L * z`, such as a Gaussian process, whose elements are observed one by one.

Every later element of f tells about an element of z, often more than its own does. So z is standardised under
its joint normal conditional, which one more Cholesky factor splits into a conditional for each element.
"""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Array, Stored
from minippl.library.linalg.cholesky import unchecked_cholesky
from minippl.library.linalg.forms import tcrossprod

_RIDGE = 1e-10  # keeps the factor in being, however vast L is


class JointConditional:
    """Of z, under a normal prior and normal observations of f."""

    def __init__(self, lower: Stored, prior: tuple[float, float], precision: Array, target: Array) -> None:
        size, (location, scale) = precision.shape[0], prior
        self._size = size
        # Backwards, so that each element's conditional is given the earlier ones. The targets come last.
        rows = arrays.zeros(size + 1, size)
        with builder.loop(0, size) as i:
            root = ops.sqrt(precision[i])
            rows[size, i] = root * target[i]
            with builder.loop(0, i + 1) as j:
                rows[size - 1 - j, i] = root * ops.select(ops.is_finite(lower[i, j]), lower[i, j], 0.0)
        gram, system = tcrossprod(rows), arrays.empty(size + 1, size + 1)
        system[:] = gram
        with builder.loop(0, size) as i:
            system[i, i] = gram[i, i] * (1 + _RIDGE) + 1 / scale**2
            system[size, i] = gram[size, i] + location / scale**2
        system[size, size] = 2 * gram[size, size] + size * (location / scale) ** 2 + 1
        self._factor = unchecked_cholesky(system)

    def moments(self, i: Any, z: Stored) -> tuple[Any, Any]:
        """The mean and standard deviation of `z[i]`, given those before it."""
        last, factor = self._size - 1, self._factor
        earlier = arrays.total(Array([i], lambda j: factor[last - j, last - i] * z[j]))
        sd = 1 / factor[last - i, last - i]
        return sd * (factor[self._size, last - i] - earlier), sd
