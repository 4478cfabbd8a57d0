"""The model without some elements, and how they are put back."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from minippl.compiler.ir.arrays import Stored, copy, empty
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.nodes import Factor
from minippl.compiler.ir.ops import log, truncate
from minippl.conditionals.updates.steps import Step
from minippl.graph.ancestral import priors
from minippl.library.random import uniform
from minippl.lowering import entries
from minippl.lowering.program import REPORTED_BLOCKS
from minippl.lowering.syntax import names_read
from minippl.results.names import listed
from minippl.results.record import NO_INT, Record
from minippl.rewrites.frame import Rewritten
from minippl.runtime.bound import Bound, Part
from minippl.runtime.ground import element_name, elements_of, ground_of
from minippl.runtime.omission import ranges, stand_ins, without


class Pruned(Rewritten):
    """A bounded int keeps its place in z beside the rest of its variable, but is in no term."""

    def __init__(self, original: Bound, unused: np.ndarray, barren: np.ndarray) -> None:
        self.unused, self.barren = unused, barren
        self.lower, self.upper = ranges(original)
        self.is_bounded, self.gone = np.isfinite(self.lower) & np.isfinite(self.upper), unused | barren
        for part in (each for each in original.unknowns if each.is_discrete and not each.is_missing):
            place = elements_of(original, part)
            if self.is_bounded[place][self.gone[place]].all() and not self.gone[place].all():
                self.gone[place] = False
        self.stand_ins, sampled = stand_ins(original, self.lower, self.upper), original
        if self.gone.any() or barren.any():
            sampled = original.with_binding(without(original, self.gone, barren, self.stand_ins))
        super().__init__(original, sampled, self._line(original), self._updates(original))

    def _line(self, original: Bound) -> str:
        def counted(chosen: np.ndarray) -> str:
            found = []
            for part in _parts_with(original, chosen):
                own, whole = chosen[elements_of(original, part)], f"`{part.name}`"
                kind = "missing value" if part.is_missing else "element"
                some = f"{own.sum():,} {kind}{'s' * int(own.sum() > 1)} of {whole}"
                found.append(whole if own.all() and not part.is_missing else some)
            return listed(found)

        barren = f"Pruned {counted(self.barren)}, on which nothing observed depends, to draw afterwards."
        unused = f"Left out {counted(self.unused)}, which no statement uses."
        return " ".join(
            text for text, chosen in ((unused, self.unused), (barren, self.barren)) if chosen.any()
        )

    def _updates(self, original: Bound) -> dict[str, str]:
        parts = (
            each for each in _parts_with(original, self.gone) if self.gone[elements_of(original, each)].all()
        )
        return {each.name: "left out, as nothing else reads it, then drawn exactly" for each in parts}

    @property
    def redrawn(self) -> frozenset[str]:
        is_random = self.barren | (self.unused & self.is_bounded & (self.lower < self.upper))
        return super().redrawn.union(each.name for each in _parts_with(self.original, is_random))

    @property
    def draw_back(self) -> int:
        return self._draw_back.address

    @cached_property
    def _draw_back(self) -> Step:
        original, reals = self.original, self.original.constrained_dim
        free, kept = _free_positions(original), np.flatnonzero(~self.gone)
        into_u = [
            free[place][~self.gone[place]] if self.gone[place].any() else np.arange(original.dim)[part.free]
            for part in original.unknowns
            if not part.is_discrete and (place := elements_of(original, part))
        ]
        from_u = [np.arange(self.dim)[each.free] for each in self.unknowns if not each.is_discrete]
        u_places = np.zeros(self.dim, np.int64)
        u_places[np.concatenate([kept[:0], *from_u])] = np.concatenate([kept[:0], *into_u])
        flat = np.flatnonzero(self.unused & self.is_bounded)
        flat_ints = flat[flat >= reals]
        places = _Places(
            u_places, kept[kept < reals], kept[kept >= reals] - reals,
            self.stand_ins[:reals], self.stand_ins[reals:].astype(np.int64),
            free[flat[flat < reals]], flat_ints - reals, self.lower[flat_ints], self.upper[flat_ints],
            free[(self.unused & ~self.is_bounded)[:reals]],
        )  # fmt: skip
        passed = (np.empty(0), np.empty(0, np.int64)) * 2
        return Step(
            _draw_back, passed, places, original.dim, self._ancestral() if self.barren.any() else None
        )

    def _ancestral(self) -> _Ancestral:
        original, reals = self.original, self.original.constrained_dim
        drawn = [each.name for each in _parts_with(original, self.barren)]
        return _Ancestral(
            self.closure(entries.constrain).address,
            original.closure(priors.completion, frozenset(original.lowered.unknowns) - {*drawn}).address,
            original.closure(entries.overlay).address,
            self.barren.astype(np.int64),
            np.array([each.name in drawn for each in original.unknowns], np.int64),
            np.flatnonzero(self.barren[reals:]),
        )

    def check_draws(self, draws: Mapping[str, np.ndarray]) -> list[str]:
        faults, undrawn = super().check_draws(draws), []
        for part in _parts_with(self.original, self.barren):
            if part.is_discrete and len(rows := draws.get(part.name, ())):
                places = self.original.recorded_at(part)[self.barren[elements_of(self.original, part)]]
                undrawn += (
                    [part.name] if (np.reshape(rows, (len(rows), -1))[:, places] == NO_INT).any() else []
                )
        if undrawn:  # reals are NaN there, which has a warning of its own
            faults.append(
                f"In some draws the missing values of {listed(undrawn)} could not be drawn, and are "
                f"{NO_INT}. Check that the arguments of their distribution are valid."
            )
        return faults

    def record(self, draws: Mapping[str, np.ndarray], **fields: Any) -> Record:
        record = super().record(draws, **fields)
        if self.original.lowered.program.translated:  # it says itself which elements are undefined
            return record
        is_undefined, undefined = self.unused & ~self.is_bounded, dict(record.undefined)
        for part in (
            each for each in _parts_with(self.original, is_undefined) if each.name in record.variables
        ):
            undefined.setdefault(
                part.name, np.flatnonzero(is_undefined[elements_of(self.original, part)]).tolist()
            )
        warnings = [text for name, text in self._misread.items() if name in record.variables]
        return record._replace(undefined=undefined, warnings=[*record.warnings, *warnings[:1]])

    @cached_property
    def _misread(self) -> dict[str, str]:
        """A warning for each reported quantity that reads an unused element."""
        original, free = self.original, self.unused & (self.lower < self.upper)
        blocks = original.lowered.program.blocks
        read = names_read(each for block in REPORTED_BLOCKS[1:] for each in blocks[block])
        parts = [
            each for each in _parts_with(original, free) if original.lowered.program.root(each.name) in read
        ]
        if not parts:
            return {}
        ground, found = ground_of(original, of_outputs=True), {}
        for site in np.unique(ground.site[ground.readers_of(free)]):
            factor = ground.sites[site]
            if isinstance(factor, Factor) and not factor.body and factor.term.variable:
                chosen = ground.read_by(ground.site == site) & free
                part = _parts_with(original, chosen)[0]
                positions = np.flatnonzero(chosen[elements_of(original, part)])
                first = [element_name(original, part, each) for each in positions[:4]]
                names, quantity = listed(first + [""] * (len(positions) - len(first))), factor.term.variable
                is_flat = self.is_bounded[elements_of(original, part)][positions[0]]
                found[quantity] = (
                    f"{quantity} reads {names}, which no statement uses. Such an element "
                    f"{'is uniform within its bounds' if is_flat else 'has no value'}, so {quantity} is "
                    "probably not what was meant. Leave those elements out of it."
                )
        return found


def _parts_with(model: Bound, chosen: np.ndarray) -> list[Part]:
    return [each for each in model.unknowns if chosen[elements_of(model, each)].any()]


def _free_positions(model: Bound) -> np.ndarray:
    """Where each element of x is in u, other than in a constrained vector or matrix."""
    found = np.zeros(model.constrained_dim, np.int64)
    for part in model.unknowns:
        if not part.is_discrete and (part.is_missing or not part.leaf.transform):
            places = np.arange(model.dim)[part.free]
            if part.leaf.declared.kind == "matrix" and not part.is_missing:  # by columns
                places = places.reshape(*part.shape[:-2], part.shape[-1], part.shape[-2]).swapaxes(-1, -2)
            found[part.values] = places.ravel()
    return found


class _Places(NamedTuple):
    """In the original's vectors."""

    u: Any  # of each that is sampled
    x: Any
    z: Any
    x_stand_ins: Any
    z_stand_ins: Any
    flat_u: Any
    flat_z: Any
    flat_lower: Any
    flat_upper: Any
    undefined_u: Any


class _Ancestral(NamedTuple):
    constrain: int
    complete: int
    overlay: int
    wanted: Any  # 1 for each element that is drawn
    flags: Any  # and for each unknown that has any
    ints: Any


@kernel
def _draw_back(
    u: Stored,
    z: Stored,
    whole_u: Stored,
    whole_z: Stored,
    places: _Places,
    dim: int,
    ancestral: _Ancestral | None,
) -> None:
    whole_u[:dim] = math.nan
    whole_z[: len(places.z_stand_ins)] = places.z_stand_ins
    for i in range(len(places.u)):
        whole_u[places.u[i]] = u[i]
    for i in range(len(places.z)):
        whole_z[places.z[i]] = z[i]
    if ancestral is not None:
        x, whole_x = empty(len(places.x)), copy(places.x_stand_ins)
        call_closure(ancestral.constrain, u, z, x)
        for i in range(len(places.x)):
            whole_x[places.x[i]] = x[i]
        if call_closure(ancestral.complete, whole_x, whole_z, ancestral.wanted) > -math.inf:
            call_closure(ancestral.overlay, whole_x, whole_z, whole_u, ancestral.flags)
        else:
            for i in range(len(ancestral.ints)):
                whole_z[ancestral.ints[i]] = NO_INT
    for i in range(len(places.flat_u)):
        share = uniform()
        whole_u[places.flat_u[i]] = log(share / (1 - share))
    for i in range(len(places.flat_z)):
        lower, upper = places.flat_lower[i], places.flat_upper[i]
        whole_z[places.flat_z[i]] = truncate(lower) + truncate((upper - lower + 1) * uniform())
    for i in range(len(places.undefined_u)):
        whole_u[places.undefined_u[i]] = math.nan
