"""Stan's ODE functions. The `bdf` and adjoint ones use the implicit method, and the rest the explicit."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, empty, stored
from minippl.compiler.ir.builder import known, require
from minippl.compiler.passes.unroll import unrolled
from minippl.library.define import function, require_same_size
from minippl.library.solvers.detached import Staged, bound, detached, require_positive, sized
from minippl.library.solvers.runge_kutta import EXPLICIT, IMPLICIT, Method
from minippl.library.solvers.stepping import Controls, solve
from minippl.library.transforms.vectors import every
from minippl.library.types import REAL

_LOOSE, _TIGHT = Controls(1e-6, 1e-6, 10**6), Controls(1e-10, 1e-10, 10**8)
_START = "function, vector, real, array[] real"
_OLD_START = "function, array[] real, real, array[] real, array[] real, array[] real, array[] int"


def _solution(
    who: str,
    method: Method,
    controls: Controls,
    system: Staged,
    y0: Array,
    t0: Any,
    times: Array,
    *extras: Any,
) -> Any:
    y0, times, controls = stored(y0), stored(times), Controls(*stored(detached(controls)))
    require((y0.size > 0) & (times.size > 0), f"{who}: there must be a state and an output time", fatal=True)
    require(every(ops.is_finite, y0), f"{who}: the initial state must be finite")
    require(ops.is_finite(t0) & every(ops.is_finite, times), f"{who}: the times must be finite")
    require(t0 < times[0], f"{who}: the initial time is {{}}, but must be less than {{}}", t0, times[0])
    require(every(ops.le, times[: times.size - 1], times[1:]), f"{who}: the times must not decrease")
    require_positive(who, rel_tol=controls.relative, max_num_steps=controls.most_steps)
    require(every(lambda each: each > 0, controls.absolute), f"{who}: abs_tol must be positive")
    slope, fixed_slope = bound(sized(who, system, y0.size), extras)
    result = empty(times.size, y0.size)
    is_small = 0 < (known(y0.size) or 0) <= (4 if method.is_stiff else 8)  # else it compiles for too long
    with unrolled() if is_small else nullcontext():
        solve(who, method, slope, fixed_slope, y0, t0, times, controls, result)
    return result


def _callback(first_extra: int, stop: int | None = None) -> Any:
    return lambda types: ([REAL, types[1], *types[first_extra:stop]], types[1])


def _define(name: str, method: Method, defaults: Controls) -> None:
    @function(f"({_START}, ...) -> array[] vector", name=name, callback=_callback(4))
    def plain(*arguments: Any) -> Any:
        return _solution(name, method, defaults, *arguments)

    @function(
        f"({_START}, real, real, int, ...) -> array[] vector", name=f"{name}_tol", callback=_callback(7)
    )
    def controlled(*arguments: Any) -> Any:
        return _solution(f"{name}_tol", method, Controls(*arguments[4:7]), *arguments[:4], *arguments[7:])


def _define_old(name: str, method: Method, defaults: Controls) -> None:
    signatures = (f"({_OLD_START}{more}) -> array[,] real" for more in ("", ", real, real, real"))

    @function(*signatures, name=name, callback=_callback(4, 7))
    def old(*arguments: Any) -> Any:
        return _solution(name, method, Controls(*arguments[7:] or defaults), *arguments[:7])


@function(
    f"({_START}, real, vector, real, vector, real, real, int, int, int, int, int, ...) -> array[] vector",
    callback=_callback(15),
)
def ode_adjoint_tol_ctl(*arguments: Any) -> Any:
    """There is no backward solution, so only the controls of the forward one apply."""
    who, controls = "ode_adjoint_tol_ctl", Controls(arguments[4], arguments[5], arguments[10])
    require_same_size(who, arguments[1].size, controls.absolute.size)
    return _solution(who, IMPLICIT, controls, *arguments[:4], *arguments[15:])


_define("ode_rk45", EXPLICIT, _LOOSE)
_define("ode_ckrk", EXPLICIT, _LOOSE)
_define("ode_adams", EXPLICIT, _TIGHT)
_define("ode_bdf", IMPLICIT, _TIGHT)
_define_old("integrate_ode", EXPLICIT, _LOOSE)
_define_old("integrate_ode_rk45", EXPLICIT, _LOOSE)
_define_old("integrate_ode_adams", EXPLICIT, _TIGHT)
_define_old("integrate_ode_bdf", IMPLICIT, _TIGHT)
