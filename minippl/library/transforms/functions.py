"""The transforms as functions: `_constrain`, `_unconstrain`, and `_jacobian`, which also returns its term."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from minippl.compiler.ir import builder, ops
from minippl.compiler.ir.arrays import Array, elementwise, empty, flat, loops, reshape, stored, total
from minippl.library.define import Elementwise, function, require_same_shape, require_same_size
from minippl.library.registry import Signature
from minippl.library.transforms import bounds
from minippl.library.transforms.kinds import transform
from minippl.library.types import INT, MATRIX, VECTOR, Type

Staged = Callable[..., Any]


def _define(
    stem: str, forward: Signature, constrain: Staged, backward: Signature, unconstrain: Staged
) -> None:
    function(forward, name=f"{stem}_jacobian")(constrain)
    function(forward, name=f"{stem}_constrain")(lambda *arguments: constrain(*arguments)[0])
    function(backward, name=f"{stem}_unconstrain")(unconstrain)


def _define_scalar(stem: str, count: int, forward: Staged, backward: Staged) -> None:
    def apply(scalar: Staged, arguments: Sequence[Any]) -> Any:
        require_same_shape(stem, *arguments)
        return stored(elementwise(scalar, *arguments, type="real"))

    def constrain(*arguments: Any) -> tuple[Any, Any]:
        value = apply(lambda *each: forward(*each)[0], arguments)
        return value, total(apply(lambda *each: forward(*each)[1], arguments))

    signature = Elementwise(["real"] * count, "real")
    _define(stem, signature, constrain, signature, lambda *arguments: apply(backward, arguments))


class _ArraysOf:
    """The signatures of a function of a vector or matrix, or an array of them, and some sizes."""

    def __init__(self, given: Type, result: Type, sizes: int = 0) -> None:
        self.given, self.result, self.sizes = given, result, (INT,) * sizes

    def __call__(self, types: Sequence[Type]) -> tuple[Sequence[Type], Type] | None:
        fits = types and types[0].element == self.given and tuple(types[1:]) == self.sizes
        return (types, self.result.array(types[0].dims)) if fits else None

    def __str__(self) -> str:
        return f"({', '.join(map(str, (self.given, *self.sizes)))}) -> {self.result}, also for arrays of them"


def _define_kind(stem: str, kind: str, free: Type, added: tuple[int, ...] = (), sizes: int = 0) -> None:
    """The value's shape is the free value's with `added` to it, or else is given by `sizes` arguments."""
    chosen, whole = transform(kind), MATRIX if sizes else free

    def constrain(y: Array, *given: Any) -> tuple[Any, Any]:
        outer, inner = y.shape[: -free.rank], y.shape[-free.rank :]
        shape = (given[0], given[-1]) if sizes else tuple(map(ops.add, inner, added))
        x, log_jacobian = empty(*outer, *shape), builder.cell("real", 0.0)
        needed = chosen.free_size(*shape)
        if sizes:
            require_same_size(stem, inner[0], needed)
        with loops(outer) as i:
            u = stored(y[i]) if free.rank == 1 else flat(y[i].T)
            builder.store(log_jacobian, 0, chosen.constrain(u, x[i]), adds=True)
        return x, builder.load(log_jacobian)

    def unconstrain(x: Array) -> Any:
        x, outer, shape = stored(x), x.shape[: -whole.rank], x.shape[-whole.rank :]
        if sizes == 1:
            require_same_size(stem, *shape)
        count = chosen.free_size(*shape)
        # A free matrix is filled by columns, so it is built transposed.
        y = empty(*outer, *([count] if sizes else reversed(list(map(ops.sub, shape, added)))))
        with loops(outer) as i:
            builder.require(
                chosen.holds(x[i]), f"{stem}_unconstrain: the argument must be {chosen.description}"
            )
            u = empty(count)
            chosen.unconstrain(x[i], u)
            y[i] = u if free.rank == 1 else reshape(u, *y.shape[-2:])
        return y if free.rank == 1 else y.T

    _define(stem, _ArraysOf(free, whole, sizes), constrain, _ArraysOf(whole, free), unconstrain)


_define_scalar(
    "lower_bound",
    2,
    lambda u, lower: bounds.constrain(u, lower, None),
    lambda x, lower: bounds.unconstrain(x, lower, None),
)
_define_scalar(
    "upper_bound",
    2,
    lambda u, upper: bounds.constrain(u, None, upper),
    lambda x, upper: bounds.unconstrain(x, None, upper),
)
_define_scalar("lower_upper_bound", 3, bounds.constrain, bounds.unconstrain)
_define_scalar("offset_multiplier", 3, bounds.scale, bounds.unscale)
_define_kind("ordered", "ordered", VECTOR, (0,))
_define_kind("positive_ordered", "positive_ordered", VECTOR, (0,))
_define_kind("unit_vector", "unit_vector", VECTOR, (0,))
_define_kind("simplex", "simplex", VECTOR, (1,))
_define_kind("sum_to_zero", "sum_to_zero_vector", VECTOR, (1,))
_define_kind("sum_to_zero", "sum_to_zero_matrix", MATRIX, (1, 1))
_define_kind("stochastic_row", "row_stochastic_matrix", MATRIX, (0, 1))
_define_kind("stochastic_column", "column_stochastic_matrix", MATRIX, (1, 0))
_define_kind("corr_matrix", "corr_matrix", VECTOR, sizes=1)
_define_kind("cov_matrix", "cov_matrix", VECTOR, sizes=1)
_define_kind("cholesky_factor_corr", "cholesky_factor_corr", VECTOR, sizes=1)
_define_kind("cholesky_factor_cov", "cholesky_factor_cov", VECTOR, sizes=2)
