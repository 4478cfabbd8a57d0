"""Equally weighted draws of parameters, made from the weighted ones of `graph/ancestral/priors.py`."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from minippl.compiler.codegen.workspace import Workspace
from minippl.errors import ModelError
from minippl.graph.ancestral.priors import simulation
from minippl.inference.particles.weights import effective_size, tail_shape
from minippl.results.names import listed
from minippl.workflow.replay import Replay, State
from minippl.workflow.rows import batches, call_rows, why_rejected

_ROUNDING = 1e-6  # log weights that differ by less are equal
_FIRST_POOL = 200  # proposals that show whether the weights vary
_LEAST_POOL = 20_000  # if they do: enough that a higher weight than those seen is rare
_MOST_POOL, _MOST_NUMBERS = 2_000_000, 2 * 10**8
_CANDIDATES = 200
_MOST_BATCHES = 20  # whose weights are kept, to see their tail


class Completer:
    """Draws the parameters that have a 1 in `wanted`, which goes by tag, given the others in a state."""

    def __init__(
        self,
        replay: Replay,
        wanted: np.ndarray,
        fixed: Collection[str],
        seed: int,
        keeps_censoring: bool = False,
    ) -> None:
        self.bound = bound = replay.bound
        first_int = replay.tag_count - replay.blank(0).ints.shape[1]
        parts = wanted[1 : 1 + bound.constrained_dim], wanted[first_int : first_int + bound.discrete_dim]
        self.wanted, self.closure = (
            np.concatenate(parts).astype(np.int64),
            bound.closure(simulation, frozenset(fixed), keeps_censoring),
        )
        roles = replay.roles
        undrawn = {each.variable for each in roles.terms if each.role == "prior" and not each.distribution}
        self.vague = [
            name for name in roles.parameters if name in undrawn | roles.implied and name not in fixed
        ]
        self.workspace, self.random = Workspace((seed, 1)), np.random.default_rng((seed, 2))

    def propose(self, state: State) -> np.ndarray:
        """Draw in place, and give the log weights."""
        return call_rows(self.bound, self.closure, self.workspace, *state, self.wanted)

    def _fault(self, state: State, row: int) -> Exception:
        lead = "no draw from the prior has a positive density. In one of them, "
        return why_rejected(self.bound, self.closure, row, lead, *state, self.wanted)

    def _require_mass(self, weights: np.ndarray) -> None:
        """The weights of vague proposals have a heavy tail if the prior is improper."""
        if self.vague and tail_shape(weights)[1] and effective_size(weights) < len(weights) / 20:
            names = listed([f"`{name}`" for name in self.vague])
            raise ModelError(
                f"the prior of {names} may be improper, as its draws do not settle on a mass",
                self.bound.lowered.unknowns[self.vague[0]].leaf.declared.span,
                "Put the prior on the parameter itself, or give its distribution an `_rng` function.",
            )

    def independent(self, given: State, count: int, warnings: list[str]) -> State:
        """Many draws that share the one row `given`.

        They come by rejection, against the highest weight seen. Where that is too slow, they are resampled.
        """
        width = self.wanted.size + 1
        given = State(given.reals[:, : self.bound.constrained_dim], given.ints[:, : self.bound.discrete_dim])
        kept, keys, resampled = given.rows(slice(0)), np.empty(0), given.rows(np.zeros(count, int))
        top, bottom, mass, squares, tried = -math.inf, math.inf, -math.inf, -math.inf, 0
        most = max(_FIRST_POOL, 2 * count, min(_MOST_POOL, _MOST_NUMBERS // width))
        seen: list[np.ndarray] = []
        while tried < most:
            pool = given.rows(np.zeros(next(batches(max(count, _FIRST_POOL, tried), width)).stop, int))
            weights = self.propose(pool)
            tried += len(weights)
            if weights.max() == -math.inf:
                continue
            top, bottom = max(top, weights.max()), min(bottom, weights[weights > -math.inf].min())
            keys = np.concatenate([keys, weights + self.random.exponential(size=len(weights))])
            kept = State(*map(np.concatenate, zip(kept, pool, strict=True))).rows(keys >= top)
            keys = keys[keys >= top]
            seen.append(weights if len(seen) < _MOST_BATCHES else weights[:0])
            if len(keys) >= count and tried >= (
                _FIRST_POOL if top - bottom < _ROUNDING else min(_LEAST_POOL, most)
            ):
                self._require_mass(np.concatenate(seen))
                return kept.rows(slice(count))
            own = np.logaddexp.reduce(weights)
            mass, squares = np.logaddexp(mass, own), np.logaddexp(squares, np.logaddexp.reduce(2 * weights))
            replaced = np.flatnonzero(self.random.random(count) < math.exp(own - mass))
            chances = np.exp(weights - weights.max())
            _copy(
                pool.rows(self.random.choice(len(weights), len(replaced), p=chances / chances.sum())),
                resampled,
                replaced,
            )
        if top == -math.inf:
            raise self._fault(given, 0)
        self._require_mass(np.concatenate(seen))
        warnings.append(
            f"The prior is hard to draw from exactly, so the draws are resampled from {tried:,} weighted "
            f"ones with an effective size of {math.exp(2 * mass - squares):,.0f}. Some may be repeats."
        )
        return resampled

    def each(self, state: State, warnings: list[str]) -> None:
        """One draw for each row, in place. If the weights vary, it is picked from many by weight."""
        mass = first = self.propose(state)
        varies = not np.isfinite(first).all()
        for done in range(_CANDIDATES):
            if done == 4 and not varies:
                return
            pool = State(*map(np.copy, state))
            weights = self.propose(pool)
            is_possible = np.isfinite(weights) & np.isfinite(first)
            varies |= bool((np.abs(weights[is_possible] - first[is_possible]) > _ROUNDING).any())
            varies |= not is_possible.all()
            mass = np.logaddexp(mass, weights)
            rows = np.flatnonzero(weights + self.random.exponential(size=len(weights)) > mass)
            _copy(pool.rows(rows), state, rows)
        for row in np.flatnonzero(mass == -math.inf)[:1]:
            raise self._fault(state, row)
        warnings.append(
            f"The new parameters cannot be drawn directly, so each draw is picked by weight from "
            f"{_CANDIDATES} candidates. That is approximate, and poor if they are many."
        )


def _copy(source: State, target: State, rows: np.ndarray) -> None:
    target.reals[rows], target.ints[rows] = source
