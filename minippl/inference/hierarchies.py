"""A chain of NUTS that looks at its own warm-up, and starts afresh in other coordinates where that pays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from minippl.compiler.codegen.workspace import Workspace
from minippl.inference.chain import Batch, Chain, Point, Standing
from minippl.results.causes import in_neck
from minippl.results.names import listed
from minippl.results.record import Record
from minippl.rewrites.coordinates import Addressed, Coordinates, Recent
from minippl.rewrites.frame import applied
from minippl.rewrites.integrate.rewrite import Integrable
from minippl.rewrites.reparameterise.rewrite import Reparameterised, reparameterise
from minippl.runtime.bound import Bound

_FIRST_LOOK = 100  # iterations; each later look is after twice as many
_FEWEST_DRAWS = 20
_MOST_TRIALS = 6
_POOR_EFFICIENCY = 0.012  # effective draws for each gradient
_LONG_TRAJECTORY = 25
_TRUST_OVER_FUNNEL = 10.0  # a short run looks at its best while it keeps out of a funnel's neck
_MOST_UNSEEN = 10.0  # the variance that a trial is taken to have missed, as a multiple of its own
_DEAREST = 3  # the most that an integrated leapfrog may cost, in iterations of the chain that it may replace


def prepare_rewrites(model: Bound) -> None:
    for each in applied(model):
        if isinstance(each, Reparameterised):
            each.centring.prepare()


def centred_hierarchies(model: Bound, record: Record) -> list[str]:
    """Where a run of the model as written met a funnel: the effects that would otherwise have been moved."""
    if model.may_be_rewritten or not (record.sample_stats["diverging"].any() or in_neck(record).any()):
        return []
    found = reparameterise(model)
    if not (found and found.centring.centred):
        return []
    spans = {name: found.centring.line_of(name) for name in found.centring.centred}
    effects = listed([f"`{name}` at {span.source.name}:{span.line}" for name, span in spans.items()])
    return [
        f"The likely cause of this run's trouble is a centred hierarchy: the scale of {effects} is unknown, "
        "and makes a funnel where it is small. Without --as-written, warm-up moves such effects towards "
        "their non-centred form."
    ]


class _Trial:
    """A chain in one set of coordinates. Once it has been looked at, `u` has its latest draws."""

    def __init__(self, chain: Any, coordinates: Coordinates, weights: np.ndarray) -> None:
        self.chain, self.coordinates, self.weights = chain, coordinates, weights
        self.done, self.left = 0, 1

    def warm_up(self, count: int) -> None:
        self.done, self.left = self.done + count, self.chain.warm_up(count)

    def look(self, z: np.ndarray) -> bool:
        """Whether there are enough draws to judge by. There are none if the chain was stopped."""
        if self.chain.diagnostics()["warmup"] < self.done:
            return False
        self.recent: Recent = self.chain.recent()
        self.z, draws = z.copy(), self.recent.draws
        self.u = self.points(draws, z) if self.weights.any() else draws
        return len(self.u) >= _FEWEST_DRAWS and bool(np.isfinite(self.u).all())

    def catch_up(self, z: np.ndarray) -> bool:
        """Run to the first look. These iterations come on top of those that the runner counts."""
        self.warm_up(_FIRST_LOOK)
        return self.look(z)

    def points(self, v: np.ndarray, z: np.ndarray) -> np.ndarray:
        u = np.full((len(v), self.weights.shape[1] - 1), np.nan)
        self.coordinates.leave(np.ascontiguousarray(v), np.tile(z, (len(v), 1)), u)
        return u

    @property
    def own_efficiency(self) -> float:
        return self.efficiency(self.u.var(axis=0))

    @np.errstate(all="ignore")
    def efficiency(self, variance: np.ndarray) -> float:
        """Effective draws of the slowest unknown for each gradient, going by the size of its jumps."""
        jump = np.fmin.reduce(np.mean(np.diff(self.u, axis=0) ** 2, axis=0) / variance, initial=2.0)
        cost = max(self.recent.steps, 1) * self.coordinates.cost * (1 + self.recent.diverged)
        return float(jump / (4 - jump) / cost)


class AdaptiveChain(Chain):
    """`make` is the class of the chain within, and the arguments after `model` are its own.

    Without a model, it keeps to the coordinates that it is given.
    """

    def __init__(
        self,
        make: Callable[..., Any],
        model: Bound | None,
        gradient: Addressed,
        u: np.ndarray,
        z: np.ndarray,
        workspace: Workspace,
        warmup: int | None,
        options: Mapping[str, Any],
        between: Addressed | None = None,
        redraw: Addressed | None = None,
    ) -> None:
        rewrites = list(applied(model)) if model else []
        self._centring = next((each.centring for each in rewrites if isinstance(each, Reparameterised)), None)
        integrable = (each.integration for each in rewrites if isinstance(each, Integrable))
        self._integration = None if between else next(integrable, None)
        self._make, self._settings, self._workspace, self._z = make, (warmup, options), workspace, z
        self._gradient, self._updates = gradient, (between, redraw)
        self._saved = np.zeros((3, len(u) + 1))  # the weights of a state that is handed over
        weights, self._may_integrate = self._saved.copy(), bool(self._integration)
        self._trials_left = _MOST_TRIALS if self._centring else 0
        if self._integration and self._integration.is_total:
            weights, self._settings = _integrating(self._integration.exact_probes), (0, options)
            self._may_integrate, self._trials_left = False, 0
        self._may_change = self._may_integrate or self._trials_left > 0
        self._present = self._first = self._new_trial(weights, u)
        self.trial_length = self._present.chain.trial_length

    @cached_property
    def _noise(self) -> Workspace:
        """Draws back with random numbers of its own, since it follows the chain a batch at a time."""
        return Workspace(self._workspace.random_state)

    def _coordinates_for(self, weights: np.ndarray) -> Coordinates:
        if self._integration and _integrates(weights):
            return self._integration.coordinates(weights[1:], self._gradient, self._noise)
        if self._centring and weights.any():
            return self._centring.coordinates(weights, self._gradient, self._workspace)
        return Coordinates(self._gradient)

    def _new_trial(self, weights: np.ndarray, u: np.ndarray) -> _Trial:
        coordinates = self._coordinates_for(weights)
        v, updates = (
            coordinates.enter(u, self._z),
            (each and coordinates.around(each) for each in self._updates),
        )
        chain = self._make(coordinates.gradient, v, self._z, self._workspace, *self._settings, *updates)
        return _Trial(chain, coordinates, weights)

    def warm_up(self, count: int) -> int:
        while count and self._present.left:
            present, look = self._present, _FIRST_LOOK
            while look <= present.done:
                look *= 2
            is_open = self._may_integrate or self._trials_left > 0
            step = min(count, look - present.done) if is_open else count
            present.warm_up(step)
            count -= step
            if is_open and present.done == look and present.left and present.look(self._z):
                self._reconsider()
        return self._present.left

    def _reconsider(self) -> None:
        integration, is_late = self._integration, self._present.done > _FIRST_LOOK
        if integration and self._may_integrate and integration.is_promising(self._present.recent):
            self._try_integrating(_TRUST_OVER_FUNNEL)
        trials = self._centring_trials()
        best = self._best_of(trials)
        if best is self._present and len(trials) > 1:
            self._trials_left = 0
        self._present, self._z[:] = best, best.z
        # An early chain from a far start may be slow only because its metric is poor.
        if self._may_integrate and (is_late or len(trials) > 1):
            is_unsettled = best is not trials[-1]  # the weights that were proposed for it did no better
            if is_unsettled and self._is_in_funnel(best):
                self._try_integrating(_TRUST_OVER_FUNNEL, _TRUST_OVER_FUNNEL)
            elif best.own_efficiency < _POOR_EFFICIENCY * (2.5 if is_unsettled else 1):
                self._try_integrating(3.0)

    def _is_in_funnel(self, trial: _Trial) -> bool:
        """Of a trial for which other weights have been proposed."""
        return trial is self._first and bool(self._centring and self._centring.centred)

    def _centring_trials(self) -> list[_Trial]:
        """The present chain, and others that each start where the last one is."""
        trials, centring = [self._present], self._centring
        while centring and self._trials_left:
            last = trials[-1]
            weights = centring.propose(last.weights, last.recent, last.u, self._z, self._workspace)
            if weights is None:
                break
            # Weights may never settle, from noise or because no weights fit, as for a second-order walk.
            is_stalled = self._trials_left == 1 or (len(trials) > 3 and not _gains(trials))
            self._trials_left = 0 if is_stalled else self._trials_left - 1
            if is_stalled:
                if not (centring.centred and self._best_of(trials).recent.steps > _LONG_TRAJECTORY):
                    break
                weights = centring.non_centred(weights)
            trial = self._new_trial(weights, self._position_of(last))
            if not trial.catch_up(self._z):
                break
            trials.append(trial)
            if len(trials) > 2 and self._best_of(trials) is trials[0]:
                break
        return trials

    def _try_integrating(self, trust: float, dearest: float = _DEAREST) -> None:
        integration, rival, self._may_integrate = self._integration, self._present, False
        if not (integration and integration.plan) or integration.plan.cost > dearest * rival.recent.steps:
            return
        probes, u = integration.probes(rival.u), self._position_of(rival)
        if integration.coordinates(probes, self._gradient, self._workspace).draws(u, 1) is None:
            return
        trial = self._new_trial(_integrating(probes), u)
        if _size(trial.chain.state()) <= _size(self._first.chain.state()) and trial.catch_up(self._z):
            before, after = _efficiencies([rival, trial])
            if trust * after > before:
                self._present, self._trials_left = trial, 0

    def _best_of(self, trials: list[_Trial]) -> _Trial:
        if len(trials) == 1:
            return trials[0]
        merits = _efficiencies(trials)
        merits[1:-1] *= 0.6  # their weights were found wanting
        if self._is_in_funnel(trials[0]):
            merits[0] /= _TRUST_OVER_FUNNEL
        return trials[merits.argmax()]

    def _position_of(self, trial: _Trial) -> np.ndarray:
        u: np.ndarray = trial.points(trial.chain.position()[0][None], self._z)[0]
        return u

    def position(self) -> Point:
        return self._position_of(self._present), self._z.copy()

    def standing(self) -> Standing:
        found: Standing = self._present.chain.standing()
        return found._replace(log_mass=found.log_mass + self._present.coordinates.log_volume)

    def draw(self, batch: Batch) -> None:
        if self._present is self._first and self._saved.any():
            self._present = self._new_trial(self._saved.copy(), np.zeros(self._saved.shape[1] - 1))
            _pour(self._first.chain.state(), self._present.chain.state())
        present = self._present
        if present.weights.any():
            v = np.empty((len(batch.u), len(present.chain.position()[0])))
            present.chain.draw(batch._replace(u=v))
            present.coordinates.leave(v, batch.z, batch.u)
        else:
            present.chain.draw(batch)

    def state(self) -> Sequence[np.ndarray]:
        """Chains may differ in their dimension, so each hands over its state in the arrays of its first."""
        own: Sequence[np.ndarray] = self._first.chain.state()
        if self._present is not self._first:
            self._saved[:] = self._present.weights
            _pour(self._present.chain.state(), own)
        noise = [self._noise.random_state] if self._integration else []
        return [*own, *noise, *([self._saved] if self._may_change else [])]

    def diagnostics(self) -> Mapping[str, Any]:
        found = dict(self._present.chain.diagnostics())
        weights = self._saved if self._saved.any() else self._present.weights
        if self._centring:
            found["reparameterised"] = self._centring.mapped(weights)
        if self._integration:
            plan = self._integration.plan if _integrates(weights) else None
            found["integrated"] = plan.names if plan else []
        return found


def _efficiencies(trials: list[_Trial]) -> np.ndarray:
    """Against the spread of them all, since a chain that explores little underestimates its own.

    There is a limit to that, as the first may have been on its way in from a far start.
    """
    variance = np.concatenate([each.u for each in trials]).var(axis=0)
    limits = (_MOST_UNSEEN * each.u.var(axis=0) + 1e-300 for each in trials)  # never 0, even if it is stuck
    return np.array(
        [each.efficiency(np.fmin(variance, most)) for each, most in zip(trials, limits, strict=True)]
    )


def _gains(trials: list[_Trial]) -> bool:
    """Whether the last one is clearly the best."""
    *earlier, last = _efficiencies(trials)
    return bool(last > 1.3 * max(earlier))


def _integrating(probes: Any) -> np.ndarray:
    """Weights whose turns are all negative stand for an integration, and hold its probes."""
    return np.pad(np.vstack([np.full(probes.shape[1], -1.0), probes]), [(0, 0), (0, 1)])


def _integrates(weights: np.ndarray) -> bool:
    return bool(weights[0, 0] < 0)


def _size(arrays: Sequence[np.ndarray]) -> int:
    return sum(each.size for each in arrays)


def _pour(source: Sequence[np.ndarray], into: Sequence[np.ndarray]) -> None:
    """Copy as many words as both have."""
    words = np.concatenate([each.view(np.int64).ravel() for each in source])
    words, first = np.pad(words, (0, max(0, _size(into) - len(words)))), 0
    for each in into:
        each[...] = words[first : first + each.size].view(each.dtype).reshape(each.shape)
        first += each.size
