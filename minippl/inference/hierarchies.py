"""A chain of NUTS that looks at its own warm-up, and starts afresh in other coordinates where that pays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from minippl.compiler.codegen.workspace import Workspace
from minippl.inference.chain import Batch, Chain, Point, Standing
from minippl.results.names import listed
from minippl.results.record import Record
from minippl.rewrites.coordinates import Addressed, Coordinates, Recent
from minippl.rewrites.frame import applied
from minippl.rewrites.reparameterise.rewrite import Reparameterised, reparameterise
from minippl.runtime.bound import Bound

_FIRST_LOOK = 100  # iterations; each later look is after twice as many
_FEWEST_DRAWS = 20
_MOST_TRIALS = 6


def prepare_rewrites(model: Bound) -> None:
    for each in applied(model):
        if isinstance(each, Reparameterised):
            each.centring.prepare()


def centred_hierarchies(model: Bound, record: Record) -> list[str]:
    """Where a run of the model as written diverged: the effects that would otherwise have been moved."""
    if model.may_be_rewritten or not record.sample_stats["diverging"].any():
        return []
    found = reparameterise(model)
    if not (found and found.centring.centred):
        return []
    spans = {name: found.centring.line_of(name) for name in found.centring.centred}
    effects = listed([f"`{name}` at {span.source.name}:{span.line}" for name, span in spans.items()])
    return [
        f"The run diverged, and the likely cause is a centred hierarchy: the scale of {effects} is unknown, "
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
        """Whether there are enough draws to judge by."""
        self.recent: Recent = self.chain.recent()
        self.z, self.u = z.copy(), self.points(self.recent.draws, z)
        return len(self.u) >= _FEWEST_DRAWS

    def points(self, v: np.ndarray, z: np.ndarray) -> np.ndarray:
        u = np.empty((len(v), self.weights.shape[1] - 1))
        self.coordinates.leave(np.ascontiguousarray(v), np.tile(z, (len(v), 1)), u)
        return u

    def efficiency(self, variance: np.ndarray) -> float:
        """Effective draws of the slowest unknown for each gradient, going by the size of its jumps."""
        if len(self.u) < _FEWEST_DRAWS:
            return 0.0
        jump = min((np.mean(np.diff(self.u, axis=0) ** 2, axis=0) / variance).min(), 2.0)
        return float(
            jump / (4 - jump) / self.recent.steps / self.coordinates.cost / (1 + self.recent.diverged / 2)
        )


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
        self._make, self._settings, self._workspace, self._z = make, (warmup, options), workspace, z
        self._gradient, self._updates = gradient, (between, redraw)
        self._present = self._written = self._new_trial(np.zeros((3, len(u) + 1)), u)
        self.trial_length = self._present.chain.trial_length
        self._looks = _MOST_TRIALS if self._centring else 0

    def _new_trial(self, weights: np.ndarray, u: np.ndarray) -> _Trial:
        coordinates = Coordinates(self._gradient)
        if self._centring and weights.any():
            coordinates = self._centring.coordinates(weights, self._gradient, self._workspace)
        v = coordinates.enter(u, self._z)
        updates = (each and coordinates.around(each) for each in self._updates)
        chain = self._make(coordinates.gradient, v, self._z, self._workspace, *self._settings, *updates)
        return _Trial(chain, coordinates, weights)

    def warm_up(self, count: int) -> int:
        while count and self._present.left:
            present, look = self._present, _FIRST_LOOK
            while look <= present.done:
                look *= 2
            step = min(count, look - present.done) if self._looks > 0 else count
            present.warm_up(step)
            count -= step
            if self._looks > 0 and present.done == look and present.left and present.look(self._z):
                trials = self._trials()
                self._present = self._best_of(trials)
                self._z[:] = self._present.z
                if self._present is present and len(trials) > 1:
                    self._looks = 0
        return self._present.left

    def _trials(self) -> list[_Trial]:
        """The present chain, and others that each start where the last one is. Their iterations are extra."""
        trials, centring = [self._present], self._centring
        assert centring is not None

        def add(weights: np.ndarray) -> bool:
            trials.append(self._new_trial(weights, self._position_of(trials[-1])))
            trials[-1].warm_up(_FIRST_LOOK)
            self._looks -= 1
            return trials[-1].look(self._z)

        while True:
            last = trials[-1]
            weights = centring.propose(last.weights, last.recent, last.u, self._z, self._workspace)
            if weights is None:
                return trials
            if self._looks == 1 and centring.centred:  # they do not settle, as for a walk of the second order
                weights = centring.non_centred(weights)
            if not (add(weights) and self._looks) or (len(trials) > 2 and self._best_of(trials) is trials[0]):
                return trials

    def _best_of(self, trials: list[_Trial]) -> _Trial:
        if len(trials) == 1:
            return trials[0]
        variance = np.concatenate([each.u for each in trials]).var(axis=0) + 1e-300

        def merit(trial: _Trial) -> float:
            # A centred chain looks at its best while it keeps out of the funnel's neck.
            is_suspect = trial is self._written and self._centring and self._centring.centred
            return trial.efficiency(variance) * (
                0.25 if is_suspect else 1.0 if trial in (trials[-1], self._written) else 0.6
            )

        return max(reversed(trials), key=merit)

    def _position_of(self, trial: _Trial) -> np.ndarray:
        u: np.ndarray = trial.points(trial.chain.position()[0][None], self._z)[0]
        return u

    def position(self) -> Point:
        return self._position_of(self._present), self._z.copy()

    def standing(self) -> Standing:
        found: Standing = self._present.chain.standing()
        return found

    def draw(self, batch: Batch) -> None:
        if self._present is self._written and self._written.weights.any():
            self._take_up_saved_state()
        if self._present is self._written:
            self._present.chain.draw(batch)
        else:
            v = np.empty(batch.u.shape)
            self._present.chain.draw(batch._replace(u=v))
            self._present.coordinates.leave(v, batch.z, batch.u)

    def _take_up_saved_state(self) -> None:
        saved = self._written
        self._present = self._new_trial(saved.weights, np.zeros(saved.weights.shape[1] - 1))
        for own, other in zip(self._present.chain.state(), saved.chain.state(), strict=True):
            own[...] = other

    def state(self) -> Sequence[np.ndarray]:
        return [*self._present.chain.state(), *([self._present.weights] if self._centring else [])]

    def diagnostics(self) -> Mapping[str, Any]:
        own = {"reparameterised": self._centring.mapped(self._present.weights)} if self._centring else {}
        return {**self._present.chain.diagnostics(), **own}
