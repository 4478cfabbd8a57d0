"""A solver searches without a gradient, then repeats only the steps that count, with one.

So what a failed trial computed, which may be NaN, is never on the tape.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, Stored, elementwise, stored, total
from minippl.compiler.ir.builder import const, require
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.nodes import REAL

Staged = Callable[..., Any]


def detached(value: Any) -> Any:
    """The same scalar, array or tuple, with no gradient."""
    if isinstance(value, tuple):
        return tuple(map(detached, value))
    if isinstance(value, Array):
        return elementwise(ops.with_partials, value) if value.type == REAL else value
    return ops.with_partials(value) if const(value).type == REAL else value


def bound(function: Staged, extras: tuple[Any, ...]) -> tuple[Staged, Staged]:
    """The user's function with its last arguments supplied: with their gradient, and without."""
    extras = stored(extras)
    constants = stored(detached(extras))
    return lambda *first: function(*first, *extras), lambda *first: function(*first, *constants)


def sized(who: str, function: Staged, size: Any) -> Staged:
    def call(*arguments: Any) -> Any:
        result = function(*arguments)
        message = f"{who}: the function returned {{}} values, but there are {{}} unknowns"
        require(ops.eq(result.shape[0], size), message, result.shape[0], size, fatal=True)
        return result

    return call


def require_positive(who: str, **controls: Any) -> None:
    for name, value in controls.items():
        require(
            (ops.real(value) > 0) & ops.is_finite(value),
            f"{who}: {name} is {{}}, but must be positive",
            value,
        )


def length(x: Array) -> Any:
    return ops.sqrt(total(x * x))


@kernel
def fill_jacobian(function: Staged, y: Stored, value: Stored, jacobian: Stored) -> None:
    """By forward differences from `value`, the function at `y`. A step that is lost in rounding grows."""
    moved = y + 0.0
    for j in range(len(y)):
        step, tries = 1.5e-8 * max(abs(y[j]), 1e-3), 0
        while True:
            moved[j] = y[j] + step
            change = function(moved) - value
            jacobian[:, j] = change * (1 / (moved[j] - y[j]))
            step, tries = step * 1e3, tries + 1
            if tries == 3 or not length(change) <= 1e-12 * length(value):
                break
        moved[j] = y[j]
