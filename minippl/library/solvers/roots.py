"""Stan's algebraic solvers. Where Newton's step fails, they shorten it, or bend it as in Powell's dog leg."""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, Stored, copy, empty, stored, total
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.kernel import kernel
from minippl.library.define import function
from minippl.library.linalg import lu
from minippl.library.linalg.operands import settled
from minippl.library.linalg.products import matmul
from minippl.library.solvers.detached import (
    Staged,
    bound,
    detached,
    fill_jacobian,
    length,
    require_positive,
    sized,
)
from minippl.library.transforms.vectors import every
from minippl.library.types import VECTOR

_DEFAULTS = (1e-6, 200)  # the tolerance of the residual, and the most steps
_CONVERGED = 1e-10  # Newton's step, relative to the solution
_MOST_RETREATS = 30
_FINAL_STEPS = 3


def _steepest_descent(jacobian: Stored, value: Stored) -> Any:
    """The step down the slope of the squared residual that is best if the system is linear."""
    uphill = matmul(value, jacobian)
    return uphill * -((length(uphill) / length(matmul(jacobian, uphill))) ** 2)


@kernel
def _dog_leg(newton: Stored, steepest: Stored, radius: float, step: Stored) -> None:
    """The point at the radius on the path through the end of the steepest descent to Newton's point."""
    if length(newton) <= radius:
        step[:] = newton
    elif length(steepest) < radius and length(newton) < math.inf:
        leg = newton - steepest
        a, b, c = total(leg * leg), total(leg * steepest), radius**2 - total(steepest * steepest)
        step[:] = steepest + leg * (c / (b + ops.sqrt(b * b + a * c)))
    else:
        step[:] = steepest * min(1.0, radius / length(steepest))


@kernel
def _search(f: Staged, y: Stored, inverse: Stored, most_steps: Any, bends: bool) -> float:
    """Move `y` to a root, fill in the inverse of the Jacobian there, and return the residual's length."""
    value, jacobian, step = copy(f(y)), empty(*inverse.shape), empty(len(y))
    radius, steps, retreats = 100 * max(length(y), 1.0) if bends else math.inf, 0, 0
    while retreats < _MOST_RETREATS:
        fill_jacobian(f, y, value, jacobian)
        inverse[:] = lu.inverse(jacobian)
        newton = -matmul(inverse, value)
        if steps >= most_steps or every(lambda dy, y: abs(dy) <= _CONVERGED * abs(y), newton, y):
            break
        steepest = _steepest_descent(jacobian, value) if bends else newton
        if not length(steepest) > 0:
            break
        steps, retreats = steps + 1, 0
        while retreats < _MOST_RETREATS:
            _dog_leg(newton, steepest, radius, step)
            moved = y + step
            found = f(moved)
            if length(found) < length(value):
                y[:], value[:], radius = moved, found, max(radius, 4 * length(step))
                break
            radius, retreats = 0.25 * length(step), retreats + 1
    return length(value)


@kernel
def _root(who: str, system: Staged, guess: Array, extras: Any, tolerance: float, most_steps: Any) -> Any:
    found, inverse = copy(detached(guess)), empty(len(guess), len(guess))
    require(len(found) > 0, f"{who}: the initial guess is empty", fatal=True)
    require(every(ops.is_finite, found), f"{who}: the initial guess must be finite")
    require(tolerance >= 0, f"{who}: f_tol is {{}}, but must not be negative", tolerance)
    require_positive(who, max_steps=most_steps)
    f, fixed = bound(sized(who, system, len(found)), extras)
    _search(fixed, found, inverse, most_steps, "newton" not in who)
    # Newton's steps from the root give its derivative, and each makes up for the last one's inexact Jacobian.
    y, residual = copy(found), 0.0
    for _ in range(_FINAL_STEPS):
        value = stored(f(y))
        residual = length(detached(value))
        y -= matmul(settled(inverse), value)
    message = f"{who}: no solution was found; the residual is {{}}, but must be at most {{}}"
    require(residual <= tolerance, message, residual, tolerance)
    return y


def _callback(first_extra: int, stop: int | None = None) -> Any:
    return lambda types: ([VECTOR, *types[first_extra:stop]], VECTOR)


def _define(name: str, old_name: str) -> None:
    """The root is always found in full precision, so the first control, on the step, has no effect."""

    @function("(function, vector, ...) -> vector", name=name, callback=_callback(2))
    def plain(system: Staged, guess: Array, *extras: Any) -> Any:
        return _root(name, system, guess, extras, *_DEFAULTS)

    @function("(function, vector, real, real, int, ...) -> vector", name=f"{name}_tol", callback=_callback(5))
    def controlled(system: Staged, guess: Array, *rest: Any) -> Any:
        return _root(f"{name}_tol", system, guess, rest[3:], *rest[1:3])

    start = "function, vector, vector, array[] real, array[] int"

    @function(
        f"({start}) -> vector",
        f"({start}, real, real, real) -> vector",
        name=old_name,
        callback=_callback(2, 5),
    )
    def old(system: Staged, guess: Array, *rest: Any) -> Any:
        return _root(old_name, system, guess, rest[:3], *(rest[4:] or _DEFAULTS))


_define("solve_newton", "algebra_solver_newton")
_define("solve_powell", "algebra_solver")
