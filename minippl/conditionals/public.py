"""`Posterior.conditional`: one full conditional at given values, from the functions that a sweep uses."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

import numpy as np

from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.conditionals import statistics
from minippl.conditionals.plan import MOST_VALUES, Update, is_unbounded_normal, plan_for
from minippl.conditionals.scores import ONE_CHANGED, scores
from minippl.conditionals.sweep import Sweep, sweep_once
from minippl.conditionals.updates.block import gather_block
from minippl.errors import DataError, InferenceError, OptionError
from minippl.library.conjugacy import Family
from minippl.library.registry import lookup
from minippl.lowering import entries
from minippl.lowering.terms import Term, log_density
from minippl.runtime import points

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

_ELEMENT = re.compile(r"\s*([\w.]+)\s*((?:\[\s*\d{1,18}\s*(?:,\s*\d{1,18}\s*)*\])*)\s*")
_MOST_JOINT = 2000  # elements of a multi_normal conditional
_SLICE_WIDTHS = [2.0 * 20**power for power in (0, 1, 2, 3, 4, 0, 1, 0)] * 3  # no one width suits all scales


class Conditional:
    """The distribution of one unknown given all the others.

    `family` is the language's name for it, and `parameters` are that distribution's arguments. It is cut
    off at `lower` and `upper`, and the probabilities of a `categorical` begin at `lower`. Where there is no
    closed form, `family` is None, `logpdf` is right up to a constant, and `sample` makes slice steps from
    the present value, which leave the conditional unchanged.
    """

    def __init__(self, bound: Bound, update: Update, units: np.ndarray, x: np.ndarray, z: np.ndarray) -> None:
        part = update.part
        self._bound, self._units, self._x, self._z = bound, units, x, z
        self._values = (z if part.is_discrete else x)[part.values].reshape(update.shape)
        colours = np.full(update.shape[0], -1)
        colours[units] = 0
        is_joint = units.size > 1 and update.is_coupled
        kind: Any = "exact" if update.kind == "block" else update.kind
        self._update = update._replace(
            kind="block" if is_joint else kind,
            family=Family.NORMAL if update.kind == "block" else update.family,
            colours=colours,
            block=(part.name,) if is_joint else (),
        )
        self._workspace, self._sweep = Workspace(), list[Sweep]()
        self.family = Family.MULTI_NORMAL if is_joint else self._update.family
        is_whole = len(update.shape) > 1
        self.lower: Any = -math.inf if is_whole else update.lower[units]
        self.upper: Any = math.inf if is_whole else update.upper[units]
        self.parameters: tuple[Any, ...] = ()
        with np.errstate(all="ignore"):
            found = self._parameters(is_whole) if self.family else None
        if found is None:
            self.family = None
        else:
            self.parameters = tuple(_plain(each) for each in found)
        self.lower, self.upper = _plain(self.lower), _plain(self.upper)

    def __repr__(self) -> str:
        arguments = ", ".join(np.array2string(np.asarray(each), precision=4) for each in self.parameters)
        form = f"{self.family}({arguments})" if self.family else "no closed form"
        return f"<conditional of {self._update.part.name}: {form}>"

    def logpdf(self, x: Any) -> float:
        """The log density, or the log probability of an int."""
        shape = (*self._units.shape, *self._update.shape[1:])
        try:
            value = np.array(x, float).reshape(shape)
        except (TypeError, ValueError, OverflowError):
            raise OptionError(f"x must be {f'an array of shape {shape}' if shape else 'a number'}") from None
        is_inside = np.isfinite(value) & (self.lower <= value) & (value <= self.upper)
        if not is_inside.all() or (self._update.part.is_discrete and (value != np.round(value)).any()):
            return -math.inf
        if self.family == Family.MULTI_NORMAL:
            return self._closed_form(value.ravel(), self.parameters)
        return sum(self._of_unit(at, value[at]) for at in np.ndindex(self._units.shape))

    def sample(self, rng: np.random.Generator) -> Any:
        if not self._sweep:
            self._sweep.append(Sweep(self._bound, [self._update], self._x, self._z, 0))
        sweep, present = self._sweep[0], self._values.copy()
        self._workspace.seed(rng.integers(2**63, size=2))
        step = native(sweep_once).bind(self._workspace, sweep.steps)
        try:
            for width in _SLICE_WIDTHS if sweep.widths else [0.0]:
                for each in sweep.widths:
                    each[:] = width
                step()
                self._bound.raise_if_fatal(self._workspace)
                sweep.raise_if_failed()
            return _plain(self._values[self._units].copy())
        finally:
            self._values[:] = present

    def _call(self, build: Any, *arguments: Any) -> float:
        closure = self._bound.closure(build, self._update.part.name)
        result = closure(self._workspace, self._x, self._z, *arguments)
        self._bound.raise_if_fatal(self._workspace)
        return float(result)

    def _score(self, unit: Any, value: Any) -> float:
        present, out = self._values[unit].copy(), np.zeros(len(self._values))
        self._values[unit] = value
        try:
            if len(self._update.shape) > 1 and not _is_possible(self._bound, self._x, self._z):
                return -math.inf  # scores trust a vector or matrix to be of its declared type
            found = self._call(scores, out, ONE_CHANGED, int(unit)) + float(out[unit])
            return found if found < math.inf else -math.inf
        finally:
            self._values[unit] = present

    def _of_unit(self, at: tuple[int, ...], value: Any) -> float:
        if self.family is None:
            return self._score(self._units[at], value)
        arguments = [np.asarray(each)[at] for each in self.parameters]
        if self._update.part.is_discrete:
            return float(self._log_chances[at][int(value - np.asarray(self.lower)[at])])
        if len(self._update.shape) > 1:
            is_possible = self._score(self._units[at], value) > -math.inf
            return self._closed_form(value, arguments) if is_possible else -math.inf
        return self._closed_form(value, [*arguments, np.asarray(self.lower)[at], np.asarray(self.upper)[at]])

    def _closed_form(self, value: Any, arguments: Any) -> float:
        passed = (np.array(each, float) if np.ndim(each) else float(each) for each in (value, *arguments))
        found = native(_log_density)(self._workspace, self.family, *passed)
        self._workspace.take_failure()
        return found

    def _parameters(self, is_whole: bool) -> tuple[Any, ...] | None:
        """None if they are not such as the family allows, though a bound may yet make the result proper."""
        if self._update.part.is_discrete:
            return self._enumerated()
        if self.family == Family.MULTI_NORMAL:
            return self._jointly_normal()
        return self._of_wholes() if is_whole else self._of_elements()

    def _enumerated(self) -> tuple[Any, ...]:
        logs = np.full((*self._units.shape, int(np.max(self.upper - self.lower)) + 1), -math.inf)
        for at in np.ndindex(self._units.shape):
            for k, value in enumerate(range(self.lower[at], self.upper[at] + 1)):
                logs[(*at, k)] = self._score(self._units[at], value)
        self._log_chances = logs - np.logaddexp.reduce(logs, axis=-1, keepdims=True)
        chances = np.exp(self._log_chances)
        if self.family == Family.CATEGORICAL:
            return (chances,)
        return (np.where(self.lower == 1, 1.0, chances[..., 1:].sum(axis=-1)),)

    def _of_elements(self) -> tuple[Any, ...] | None:
        update, units = self._update, self._units
        sums, direction = np.zeros((4, len(self._values))), np.zeros(len(self._x))
        sums[statistics.LOWER], sums[statistics.UPPER] = update.lower, update.upper
        direction[update.part.values][units] = 1
        self._call(statistics.element_statistics, sums, direction, int(units.flat[0]))
        a, b, self.lower, self.upper = sums[:, units]
        if self.family == Family.NORMAL:
            return (self._values[units] + b / a, a**-0.5) if (a > 0).all() else None
        assert self.family is not None
        self.lower = np.maximum(self.lower, self.family.support[0])
        self.upper = np.minimum(self.upper, self.family.support[1])
        found = self.family.parameters(a, b)
        return found if (np.array(found) > 0).all() else None

    def _of_wholes(self) -> tuple[Any, ...] | None:
        shape = self._update.shape
        a, b = np.zeros(shape), np.zeros(shape)
        self._call(statistics.whole_statistics, b, a)
        a, b = a.reshape(shape[0], -1)[self._units, 0], b[self._units]
        assert self.family is not None
        found = self.family.parameters(a, b, shape[1])
        if self.family == Family.DIRICHLET:
            return found if (found[0] > 0).all() else None
        if not ((found[0] > shape[1] - 1).all() and (np.linalg.eigvalsh(b) > 0).all()):
            return None
        return found[0], _inverse(b) if self.family.inverts_scale else b

    def _jointly_normal(self) -> tuple[Any, ...]:
        part, size = self._update.part, len(self._values)
        precision, pull = np.zeros((size, size)), np.zeros(size)
        arguments = Sweep(self._bound, [], self._x, self._z, 0).block_arguments((part.name,))
        native(gather_block)(self._workspace, *arguments, precision, pull)
        precision += np.tril(precision, -1).T
        scale = np.diag(precision) ** -0.5
        scaled = scale * precision * scale[:, None]
        if not (np.isfinite(scaled).all() and np.linalg.eigvalsh(scaled)[0] > 1e-14):
            raise InferenceError(f"the conditional of `{part.name}` is improper", part.leaf.declared.span)
        covariance = _inverse(precision)
        return self._values + covariance @ pull, covariance


def _inverse(matrices: np.ndarray) -> np.ndarray:
    found: np.ndarray = np.linalg.inv(matrices)
    return (found + found.swapaxes(-1, -2)) / 2


def _plain(value: Any) -> Any:
    return value if np.ndim(value) else np.asarray(value).item()


def _log_density(family: str, *arguments: Any) -> Any:
    """A scalar's bounds follow its parameters."""
    distribution = lookup(f"{family}_lpdf")[0].distribution
    is_cut = len(arguments) > len(distribution.domains)
    return log_density(Term(None, "prior", None, distribution, is_cut, is_cut), arguments)  # type: ignore[arg-type]


def conditional(bound: Bound, name: str, values: Mapping[str, Any]) -> Conditional:
    """The unknown's own value may be left out, or be an impossible one."""
    update, units = _named(bound, name)
    part = update.part
    if units.size > 1 and update.is_coupled:
        is_whole_vector = units.size == update.shape[0] <= _MOST_JOINT
        if not (is_whole_vector and is_unbounded_normal(bound, update)):
            raise OptionError(
                f"the elements of `{part.name}` depend on one another, and have no closed form together",
                hint="Ask for one element at a time.",
            )
    x, z = np.full(bound.constrained_dim, np.nan), np.zeros(bound.discrete_dim, np.int64)
    is_all = units.size == update.shape[0] and not part.is_missing
    points.fill(bound, values, x, z, [each for each in bound.unknowns if each is not part or not is_all])
    own = (z if part.is_discrete else x)[part.values].reshape(update.shape)
    trials = _trials(bound, update, x, z)
    while not _is_possible(bound, x, z):
        if (trial := next(trials, None)) is None:
            raise DataError(f"the other values are impossible at every value of `{name}` that was tried")
        own[units] = trial[units]
    return Conditional(bound, update, units, x, z)


def _is_possible(bound: Bound, x: np.ndarray, z: np.ndarray) -> bool:
    """A sweep's functions leave out checks, even of indices, that hold wherever the density is positive."""
    if ((z < bound.discrete_lower) | (z > bound.discrete_upper)).any() or not np.isfinite(x).all():
        return False
    workspace = Workspace()
    density = bound.closure(entries.joint)(workspace, x, z)
    bound.raise_if_fatal(workspace)
    return math.isfinite(density)


def _trials(bound: Bound, update: Update, x: np.ndarray, z: np.ndarray) -> Iterator[np.ndarray]:
    """Values of the unknown, from all over its range."""
    part = update.part
    if part.is_discrete:
        origin = np.clip(0, update.lower, update.upper)
        for step in (*range(MOST_VALUES), *(2**power for power in range(10, 31))):
            yield from (np.clip(origin + each, update.lower, update.upper) for each in (step, -step))
        return
    given = np.array([each is not part for each in bound.unknowns], np.int64)
    for level in (0.0, *(sign * 2.0**power for power in range(-1, 12) for sign in (1, -1))):
        u, found, workspace = np.full(bound.dim, level), np.zeros_like(x), Workspace()
        bound.closure(entries.overlay)(workspace, x, z, u, given)
        bound.closure(entries.constrain)(workspace, u, z, found)
        yield found[part.values].reshape(update.shape)


def _named(bound: Bound, name: str) -> tuple[Update, np.ndarray]:
    """The units that a name such as "mu[2]" stands for, in an array of the shape that it has."""
    match, plan = _ELEMENT.fullmatch(name) if isinstance(name, str) else None, plan_for(bound)
    if not match or match[1] not in plan:
        near = get_close_matches(match[1], plan, 1) if match else []
        hint = f"Did you mean `{near[0]}`?" if near else f"Its unknowns are {', '.join(plan) or 'none'}."
        raise OptionError(f"the model has no unknown {name!r}", hint=hint)
    update, index = plan[match[1]], tuple(int(each) - 1 for each in re.findall(r"\d+", match[2]))
    part = update.part
    if part.is_missing:
        units = np.full(bound.dataset.values[part.name].shape, -1)
        units.flat[bound.missing_elements[part.name][0]] = np.arange(update.shape[0])
    else:
        units = np.arange(update.shape[0]).reshape(part.shape[: len(part.shape) + 1 - len(update.shape)])
    if len(update.shape) > 1 and units.ndim < len(index) <= len(part.shape):
        raise OptionError(f"`{name}` is part of a {part.leaf.declared.kind}, which is drawn whole")
    if len(index) > units.ndim or not all(0 <= i < units.shape[axis] for axis, i in enumerate(index)):
        raise OptionError(f"there is no `{name}`: `{part.name}` has shape {units.shape + update.shape[1:]}")
    units = np.asarray(units[index])
    units = units[units >= 0] if part.is_missing and (units < 0).any() else units
    if not units.size:
        raise OptionError(f"`{name}` is {'observed' if part.is_missing else 'empty'}, not unknown")
    return update, units
