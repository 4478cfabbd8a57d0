"""The kernels of `shifts`: measuring the density along steps of many unknowns, and taking such steps."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from minippl.compiler.ir.arrays import Stored, empty
from minippl.compiler.ir.calls import call_closure, routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import select
from minippl.conditionals.moves.laplace import approximate, log_volume, unwhiten, whiten
from minippl.library import random


class Space(NamedTuple):
    """A step has an entry for each of these reals, and then for each of these ints."""

    density: Any
    gradient: Any
    reals: Any  # places in u
    ints: Any  # places in z
    lower: Any
    upper: Any
    dim: Any
    anchor: Any  # where the search for the best reals starts


@routine
def _shift_ints(space: Space, z: Stored, step: Stored, sign: float) -> int:
    """Gives whether they are still within their ranges."""
    is_inside = 1
    for i in range(len(space.ints)):
        value = z[space.ints[i]] + int(sign * step[len(space.reals) + i])
        z[space.ints[i]] = value
        is_inside = is_inside & (value >= space.lower[i]) & (value <= space.upper[i])
    return is_inside


@routine
def _shifted(space: Space, u: Stored, z: Stored, step: Stored, sign: float, moved: Stored) -> float:
    """The log density a step away. `moved` gets the reals there, and z is left there."""
    moved[:] = u
    for i in range(len(space.reals)):
        moved[space.reals[i]] += sign * step[i]
    found = call_closure(space.density, moved, z) if _shift_ints(space, z, step, sign) else -math.inf
    return select(found < math.inf, found, -math.inf)


@kernel
def _undo(space: Space, z: Stored, step: Stored, sign: float) -> None:
    for i in range(len(space.ints)):
        z[space.ints[i]] -= int(sign * step[len(space.reals) + i])


@routine
def _density_at(space: Space, u: Stored, z: Stored, step: Stored, sign: float) -> float:
    found = _shifted(space, u, z, step, sign, empty(len(u)))
    _undo(space, z, step, sign)
    return found


@routine
def _best_reals(space: Space, u: Stored, z: Stored, mode: Stored, factor: Stored) -> float:
    """Laplace's approximation to the reals given the ints, and to the log of their integral."""
    work = empty(len(u))
    work[:], mode[:] = u, space.anchor
    height = approximate(space.gradient, work, z, space.reals, mode, factor)
    return height + log_volume(factor) if height > -math.inf else -math.inf


@kernel
def best_reals(space: Space, u: Stored, z: Stored, mode: Stored, factor: Stored) -> float:
    return _best_reals(space, u, z, mode, factor)


@kernel
def drops(space: Space, u: Stored, z: Stored, steps: Stored, is_curved: int, out: Stored) -> None:
    """How far the log density falls along each step, forwards and backwards."""
    mode, factor = empty(len(space.reals)), empty(len(space.reals), len(space.reals))
    present = _best_reals(space, u, z, mode, factor) if is_curved else call_closure(space.density, u, z)
    for k in range(len(steps)):
        for way in range(2):
            found, sign = -math.inf, 1.0 - 2 * way
            if is_curved:
                if _shift_ints(space, z, steps[k], sign):
                    found = _best_reals(space, u, z, mode, factor)
                _undo(space, z, steps[k], sign)
            else:
                found = _density_at(space, u, z, steps[k], sign)
            out[k, way] = present - found


@kernel
def cross_curvatures(space: Space, u: Stored, z: Stored, axes: Stored, own: Stored, out: Stored) -> None:
    """Second differences, along the sum of two axes or their difference: the flatter is the more accurate.

    `out` has the diagonal already. Most pairs share no term, and one point is enough to show that.
    """
    present, step = call_closure(space.density, u, z), empty(axes.shape[1])
    for i in range(len(axes)):
        for j in range(i):
            step[:] = axes[i] + axes[j]
            forth, alone = present - _density_at(space, u, z, step, 1.0), out[i, i] + out[j, j]
            if not (forth - own[i, 0] - own[j, 0]) ** 2 < 1e-10 * out[i, i] * out[j, j]:
                along, across = forth + present - _density_at(space, u, z, step, -1.0), math.inf
                if not along < alone:
                    step[:] = axes[i] - axes[j]
                    across = 2 * present - _density_at(space, u, z, step, 1.0)
                    across -= _density_at(space, u, z, step, -1.0)
                found = 0.5 * select(along < across, along - alone, alone - across)
                found = select(abs(found) < math.inf, found, 0.0)
                out[i, j], out[j, i] = found, found


@kernel
def _shift_curved(u: Stored, z: Stored, present: float, space: Space, steps: Stored) -> float:
    """The reals keep their standardised position, as in `laplace`, and so follow a ridge that bends."""
    size, moved = len(space.reals), empty(len(u))
    mode, standard, offset, factor = empty(size), empty(size), empty(size), empty(size, size)
    if len(steps) > 0 and _best_reals(space, u, z, mode, factor) > -math.inf:
        for i in range(size):
            offset[i] = u[space.reals[i]]
        whiten(factor, offset, mode, standard)
        volume = log_volume(factor)
        for k in range(len(steps)):
            sign, proposed = select(random.uniform() < 0.5, 1.0, -1.0), -math.inf
            if _shift_ints(space, z, steps[k], sign) and _best_reals(space, u, z, mode, factor) > -math.inf:
                offset[:], moved[:] = standard, u
                unwhiten(factor, offset)
                for i in range(size):
                    moved[space.reals[i]] = mode[i] + offset[i]
                proposed = call_closure(space.density, moved, z)
            if (
                proposed < math.inf
                and -random.exponential() < proposed + log_volume(factor) - present - volume
            ):
                u[:], present, volume = moved, proposed, log_volume(factor)
            else:
                _undo(space, z, steps[k], sign)
    return present


@kernel
def shift_each(
    u: Stored, z: Stored, present: float, _: int, space: Space, steps: Stored, counts: Stored
) -> float:
    """The straight steps are the first rows, and the curved ones the last. `counts` has both numbers."""
    moved, reals = empty(space.dim), u[: space.dim]
    for k in range(counts[0]):
        sign = select(random.uniform() < 0.5, 1.0, -1.0)
        proposed = _shifted(space, reals, z, steps[k], sign, moved)
        if -random.exponential() < proposed - present:
            reals[:], present = moved, proposed
        else:
            _undo(space, z, steps[k], sign)
    return _shift_curved(reals, z, present, space, steps[len(steps) - counts[1] :])
