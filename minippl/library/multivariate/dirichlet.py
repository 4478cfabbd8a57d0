"""The Dirichlet distribution."""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir.arrays import Array, elementwise, empty, total
from minippl.compiler.ir.kernel import kernel
from minippl.library import random
from minippl.library.conjugacy import IDENTITY, Family
from minippl.library.containers.log_sums import softmax
from minippl.library.define import require_same_size
from minippl.library.distribution import distribution
from minippl.library.elementary import lmultiply
from minippl.library.multivariate.domains import CHANCES, POSITIVE_VECTOR
from minippl.library.special.gamma import positive_lgamma


@distribution(
    theta=CHANCES._replace(signature="vectors"), alpha=POSITIVE_VECTOR._replace(signature="vectors")
)
def dirichlet(theta: Array, alpha: Array) -> float:
    require_same_size("dirichlet", len(theta), len(alpha))
    log_normaliser = positive_lgamma(total(alpha)) - total(elementwise(positive_lgamma, alpha))
    return total(elementwise(lmultiply, alpha - 1, theta)) + log_normaliser


dirichlet.kinds = ("simplex", "row_stochastic_matrix", "column_stochastic_matrix")
dirichlet.conjugate(Family.DIRICHLET, 0, (IDENTITY,), lambda _, alpha: (0, alpha - 1))


@kernel
def draw_chances(alpha: Array) -> Any:
    """On the log scale, since with small `alpha` every gamma draw may round to 0."""
    logs = empty(len(alpha))
    for k in range(len(alpha)):
        logs[k] = random.log_gamma(alpha[k])
    return softmax(logs)


@dirichlet.rng
def _dirichlet_rng(alpha: Array) -> Any:
    return draw_chances(alpha)
