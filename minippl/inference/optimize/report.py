"""What `optimize` tells the user about the top that it reached."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from minippl.inference.optimize.ascent import Peak
from minippl.inference.optimize.extremes import Top
from minippl.inference.optimize.objective import Problem
from minippl.results.names import element_names, listed

MOST_FOR_HESSIAN = 2000
TIE = 1e-4


@dataclass(frozen=True, repr=False)
class Optimum:
    """`estimate` and `se` go by element, as a summary does; `values` holds each variable whole."""

    estimate: Mapping[str, float]
    se: Mapping[str, float | None]
    values: Mapping[str, Any]
    log_density: float
    converged: bool
    boundary: Sequence[str]
    infinite: Sequence[str]
    warnings: Sequence[str]

    def __repr__(self) -> str:
        width = max(map(len, self.estimate), default=0)
        notes = dict.fromkeys(self.boundary, "  on a boundary") | dict.fromkeys(
            self.infinite, "  at infinity"
        )
        lines = [f"{'':{width}}  {'estimate':>12}  {'se':>10}"]
        for name, value in self.estimate.items():
            error = "-" if self.se[name] is None else f"{self.se[name]:.4g}"
            lines.append(f"{name:{width}}  {value:12.6g}  {error:>10}{notes.get(name, '')}")
        return "\n".join(lines)


class _Elements(NamedTuple):
    """Those of the parameters and the transformed parameters, laid end to end."""

    shapes: dict[str, tuple[int, ...]]
    names: np.ndarray
    owners: np.ndarray  # the variable of each
    has_row: np.ndarray
    is_parameter: np.ndarray


def _elements_of(problem: Problem, u: np.ndarray) -> _Elements:
    values = {name: each[:1] for name, each in problem.values(u, np.empty((len(u), 0))).items()}
    record = problem.worker.model.record({k: v[None] for k, v in values.items()}, method="", seed=0)
    owners = np.repeat(list(values), [each.size for each in values.values()])
    undefined = [np.isin(np.arange(each.size), record.undefined.get(k, ())) for k, each in values.items()]
    return _Elements(
        {name: each.shape[1:] for name, each in values.items()},
        np.array([each for name in values for each in element_names(record, name)]),
        owners,
        ~np.concatenate(undefined),
        np.isin(owners, [each.name for each in problem.parameters]),
    )


class Report:
    """Turns directions on the unconstrained scale into statements about named elements."""

    def __init__(self, problem: Problem, u: np.ndarray) -> None:
        self._problem, model = problem, problem.worker.model
        elements = model.once((_Elements, model), lambda: _elements_of(problem, u))
        self._shapes, self._names, self._owners, self._has_row, self._is_parameter = elements

    def _sizes(self, u: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """The elements at u, and for each the length of its vector of slopes along the columns."""
        values = self._problem.values(u, directions).values()
        return np.concatenate([each.reshape(2, each.size // 2) for each in values], axis=1)

    def _elements(self, u: np.ndarray) -> np.ndarray:
        return self._sizes(u, np.empty((len(u), 0)))[0]

    def _moves(self, u: np.ndarray, directions: np.ndarray) -> np.ndarray:
        if not directions.size:
            return np.zeros(len(self._names), bool)
        directions = np.where(np.abs(directions) > 1e-3 * np.abs(directions).max(axis=0), directions, 0.0)
        return self._sizes(u, directions)[1] != 0

    def _listed(self, chosen: np.ndarray) -> str:
        """A variable stands for its elements where all are chosen."""
        whole = {name for name in self._shapes if chosen[self._owners == name].all()}
        pairs = zip(
            self._owners[chosen & self._is_parameter], self._names[chosen & self._is_parameter], strict=True
        )
        return listed(list(dict.fromkeys(f"`{owner if owner in whole else name}`" for owner, name in pairs)))

    def moved_by(self, u: np.ndarray, directions: np.ndarray) -> str:
        return self._listed(self._moves(u, directions))

    def unchecked(self, u: np.ndarray, value: float, has_ended: bool) -> Optimum:
        warning = (
            f"With over {MOST_FOR_HESSIAN:,} parameters the Hessian is not computed, so there are no "
            "standard errors, and a boundary or a ridge would go unnoticed."
        )
        none = np.zeros(len(self._names), bool)
        return self._optimum(self._elements(u), none * math.nan, value, has_ended, none, none, [warning])

    def of(self, top: Top, rival: Peak | None) -> Optimum:
        values, errors = self._sizes(top.peak.u, top.factor)
        if top.is_proper and not rival:
            none = np.zeros(len(values), bool)
            return self._optimum(values, errors, top.peak.value, True, none, none, [])
        back, beyond = (self._elements(top.peak.u + share * top.escape) for share in (-1, 0.5))
        travel = np.nan_to_num(np.abs(values - back), posinf=math.inf)
        is_infinite = (travel > 0) & ~(np.abs(beyond - values) < 0.25 * travel)
        on_boundary = (travel > 0) & ~is_infinite
        for name in self._shapes:  # in a simplex, all elements make way for the few that reach 0
            is_pinned = (self._owners == name) & on_boundary & (errors < 1e-6 * travel)
            on_boundary &= (self._owners != name) | is_pinned | ~is_pinned.any()
        values = np.where(is_infinite, np.copysign(math.inf, values - back), values)
        values = np.where(on_boundary & (errors < 1e-6 * travel), np.round(beyond, 12), values)
        on_boundary |= self._moves(top.peak.u, top.edges)
        is_doubtful = self._moves(top.peak.u, top.doubtful) & ~is_infinite & ~on_boundary
        errors[is_infinite | on_boundary | is_doubtful] = math.nan
        is_unlimited = top.is_unlimited(self._problem)
        warnings = self._warnings(top, on_boundary, is_infinite, is_doubtful, is_unlimited)
        converged = not (is_infinite[self._is_parameter].any() or is_unlimited or is_doubtful.any())
        if converged and rival and rival.value > top.peak.value - TIE:
            differing = np.abs(self._elements(rival.u) - values) > 0.1 * errors
            warnings.append(
                f"The optimum is not unique: another peak, with other values of {self._listed(differing)}, "
                "is just as high. The standard errors describe this one alone."
            )
        elif converged and rival:
            warnings.append(
                f"Some starts ended at lower peaks (the next has a log density of {rival.value:.6g}), so "
                "there may be a higher one too. Try other values of --seed, or --init."
            )
        value = math.inf if is_unlimited else top.peak.value
        converged = converged and top.edges.shape[1] < 2
        return self._optimum(values, errors, value, converged, on_boundary, is_infinite, warnings)

    def beside_pole(self, top: Top, pole: Top) -> Optimum:
        warning = (
            "This is only a local peak: elsewhere the density grows without limit at an extreme of "
            f"{self.moved_by(top.peak.u, np.sign(pole.escape)[:, None])}, as when a scale goes to 0."
        )
        return replace(self.of(top, None), warnings=[warning])

    def _warnings(
        self,
        top: Top,
        on_boundary: np.ndarray,
        is_infinite: np.ndarray,
        is_doubtful: np.ndarray,
        is_unlimited: bool,
    ) -> list[str]:
        found = []
        if is_infinite[self._is_parameter].any():
            found.append(
                "The optimum is at infinity: the density keeps rising with the size of "
                f"{self._listed(is_infinite)}, as when a predictor separates the outcomes. A proper prior "
                "would give it a finite mode."
            )
        if on_boundary[self._is_parameter].any():
            consequence = (
                "The density grows without limit there, so there is no mode: use `minippl fit`."
                if is_unlimited
                else "A standard error means nothing there, and the others take it as fixed."
            )
            found.append(f"The optimum is on a boundary of {self._listed(on_boundary)}. {consequence}")
        if top.edges.shape[1] > 1:
            found.append(
                "The search cannot follow a slanting boundary, and may have stopped short. "
                "Declare the bounds."
            )
        if is_doubtful.any() and top.is_ridge and not is_unlimited:
            found.append(
                f"The optimum is not unique: other values of {self._listed(is_doubtful)} do just as well, so "
                "these are not identified and have no standard errors."
            )
        elif is_doubtful.any() and not is_unlimited:
            found.append(
                f"The search stopped where the density has no smooth peak in {self._listed(is_doubtful)}, "
                "as at a kink or in a funnel. These estimates may be off, and have no standard errors."
            )
        return found

    def _optimum(
        self, values: np.ndarray, errors: np.ndarray, log_density: float, converged: bool,
        on_boundary: np.ndarray, is_infinite: np.ndarray, warnings: list[str],
    ) -> Optimum:  # fmt: skip
        names, rows = self._names[self._has_row].tolist(), self._has_row
        ends = itertools.accumulate(map(math.prod, self._shapes.values()), initial=0)
        wholes = [values[first:last] for first, last in itertools.pairwise(ends)]
        return Optimum(
            dict(zip(names, (values[rows] + 0.0).tolist(), strict=True)),
            {
                name: se if math.isfinite(se) else None
                for name, se in zip(names, errors[rows].tolist(), strict=True)
            },
            {
                name: each.reshape(shape)[()]
                for (name, shape), each in zip(self._shapes.items(), wholes, strict=True)
            },
            float(log_density),
            bool(converged),
            self._names[on_boundary & self._is_parameter].tolist(),
            self._names[is_infinite & self._is_parameter].tolist(),
            warnings,
        )
