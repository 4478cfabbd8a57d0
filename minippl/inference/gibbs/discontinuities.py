"""The reals at which the density jumps or ends. Gradients do not see that, so they get slice updates.

The program shows whether a condition reads a real. Many such conditions leave the density continuous, or lie
far from the posterior, so a short trial of NUTS finds the posterior, and the density is scanned there.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from minippl.compiler.codegen.native import run_interruptibly
from minippl.compiler.codegen.workspace import Workspace
from minippl.frontend import tree
from minippl.inference.chain import Batch
from minippl.inference.hmc.nuts import Nuts, NutsChain
from minippl.inference.starts import any_point
from minippl.library.distribution import Distribution
from minippl.lowering.entries import DENSITY_BLOCKS
from minippl.lowering.syntax import is_density

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

_COMPARISONS = ("<", "<=", ">", ">=")
_STAIRCASES = ("step", "int_step", "floor", "ceil", "round", "trunc", "to_int", "fmod", "interval")
_TRIAL, _TRIAL_DEPTH, _SCANNED_DRAWS, _SCANNED_ELEMENTS = 60, 6, 2, 8
_DEPTH = 6.0  # a scan goes on until the log density has fallen by this much
_INTERVALS, _HALVINGS = 32, 36
_LEAST_JUMP, _LEAST_TOTAL = 1e-3, 0.5  # in log density: one jump, and all in a scan

Along = Callable[[float], tuple[float, float]]  # the log density and its slope


def jumping(model: Bound) -> frozenset[str]:
    """The names of those unknowns."""
    if not (model.dim and model.once(_has_condition, lambda: _has_condition(model))):
        return frozenset()
    workspace = Workspace()
    found: frozenset[str] = run_interruptibly(
        workspace, lambda: model.once(_by_trial, lambda: _by_trial(model, workspace))
    )
    return found


def _has_condition(model: Bound) -> bool:
    """Whether a comparison, a staircase or the end of a support reads a real that is not plainly data."""
    program = model.lowered.program
    fixed = {each.name for block in ("data", "transformed data") for each in program.declarations(block)}
    fixed -= {each.name for each in model.unknowns}
    roots: list[tree.Node] = [each for each in program.functions if not each.name.endswith("_rng")]
    roots += [each for block in DENSITY_BLOCKS for each in program.blocks[block]]
    return any(
        isinstance(node, tree.Name) and node.type.base != "int" and node.name not in fixed
        for root in roots
        for each in root.walk()
        for edge in _edges(each)
        for node in edge.walk()
    )


def _edges(node: tree.Node) -> list[tree.Expression]:
    """The expressions that say where it jumps or ends."""
    if isinstance(node, tree.Tilde):
        return [each for each in (node.lower, node.upper) if each]
    if not isinstance(node, tree.Call):
        return []
    if node.operator in _COMPARISONS or node.name.rpartition(".")[2] in _STAIRCASES:
        return node.arguments
    distribution = getattr(node.overload.callee, "distribution", None) if is_density(node) else None
    is_cut = (
        isinstance(distribution, Distribution)
        and distribution.has_moving_limits
        and not distribution.is_discrete
    )
    return node.arguments[1:] if is_cut else []


def _by_trial(model: Bound, workspace: Workspace) -> frozenset[str]:
    if (start := any_point(model, workspace)) is None:  # so little is possible that there must be walls
        return frozenset(each.name for each in model.unknowns if not each.is_discrete)
    options = {each.name: each.default for each in Nuts.options} | {"max_depth": _TRIAL_DEPTH}
    chain, z = NutsChain(model.gradient, *start, workspace, _TRIAL, options), start[1]
    draws = np.tile(start[0], (_SCANNED_DRAWS, 1))
    chain.warm_up(_TRIAL)
    chain.draw(Batch(draws, np.tile(z, (len(draws), 1)), np.empty((len(draws), len(Nuts.stats))), 3))
    found, chooser, slope = set(), random.Random(0), np.empty(model.dim)

    def along(u: np.ndarray, place: int) -> Along:
        def at(step: float) -> tuple[float, float]:
            moved = u.copy()
            moved[place] += step
            value = model.gradient(workspace, moved, z, slope)
            workspace.take_failure()
            return value if math.isfinite(value) else -math.inf, slope[place]

        return at

    for part in (each for each in model.unknowns if not each.is_discrete):
        places = np.arange(model.dim)[part.free].tolist()
        some = (chooser.sample(places, min(len(places), _SCANNED_ELEMENTS)) for _ in draws)
        if any(_jumps(along(u, place)) for u, own in zip(draws, some, strict=True) for place in own):
            found.add(part.name)
    return frozenset(found)


@np.errstate(all="ignore")
def _jumps(along: Along) -> bool:
    """Whether, within the likely values, the density ends or its changes are not those of its slope."""
    level = along(0.0)[0] - _DEPTH
    steps = np.linspace(_reach(along, level, -1), _reach(along, level, 1), _INTERVALS + 1)
    values, slopes = np.array([along(each) for each in steps]).T
    errors = np.abs(np.diff(values) - np.diff(steps) * (slopes[1:] + slopes[:-1]) / 2)
    errors = np.where(np.maximum(values[1:], values[:-1]) > level, np.nan_to_num(errors, nan=np.inf), 0)
    if not errors.sum() > _LEAST_TOTAL:
        return False
    worst = np.argsort(-errors, kind="stable")[:3]
    return any(_jump_between(along, steps[k], steps[k + 1], level) > _LEAST_JUMP for k in worst)


def _reach(along: Along, level: float, sign: int) -> float:
    """A step to where the density has fallen, whatever the real's scale."""
    step = sign * 1e-9
    while along(step)[0] > level and abs(step) < 1e9:
        step *= 3
    return step


def _jump_between(along: Along, left: float, right: float, level: float) -> float:
    """Halve the interval, keeping the half that its slopes explain worse. A steep stretch comes to 0."""

    def error(a: tuple[float, float], b: tuple[float, float]) -> float:
        if math.isinf(a[0]) or math.isinf(b[0]):
            return math.inf if a[0] != b[0] else 0.0
        return abs(b[0] - a[0] - (right - left) * (a[1] + b[1]) / 4)

    low, high = along(left), along(right)
    for _ in range(_HALVINGS):
        middle = along((left + right) / 2)
        if error(low, middle) > error(middle, high):
            right, high = (left + right) / 2, middle
        else:
            left, low = (left + right) / 2, middle
    return abs(high[0] - low[0]) if max(low[0], high[0]) > level else 0.0
