"""A model bound to data whose outcomes are free, and the states that its native functions work on."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from minippl.compiler.codegen.native import Closure
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.nodes import INT, REAL
from minippl.data.dataset import Dataset
from minippl.errors import OptionError
from minippl.graph import outcomes, points
from minippl.graph.outline import derived_sources
from minippl.graph.roles import Roles
from minippl.graph.sources import Sources
from minippl.lowering.declarations import Leaf
from minippl.results.names import listed, unknown_variable
from minippl.results.record import Drawn, Record, Role
from minippl.runtime.bound import Bound
from minippl.runtime.outputs import dimension_names
from minippl.runtime.source import Source, source_of
from minippl.workflow.absent import with_stand_ins
from minippl.workflow.padding import ignored_nulls, undefined_elements
from minippl.workflow.rows import call_every_row, call_rows, why_rejected

_ROLES: dict[str, Role] = {
    "transformed parameters": "transformed parameter",
    "generated quantities": "generated quantity",
}


class Place(NamedTuple):
    """Where a variable is in a state, and in an array that goes by tag."""

    leaf: Leaf
    shape: tuple[int, ...]
    columns: slice  # of the reals, or of the ints
    tags: slice = slice(0, 0)


class State(NamedTuple):
    """A row for each draw: see `graph/outcomes.py`."""

    reals: np.ndarray
    ints: np.ndarray

    def of(self, place: Place) -> np.ndarray:
        """A view with a column for each element."""
        return (self.ints if place.leaf.kind == INT else self.reals)[:, place.columns]

    def shaped(self, place: Place) -> np.ndarray:
        return self.of(place).reshape(len(self.reals), *place.shape)

    def rows(self, which: Any) -> State:
        return State(self.reals[which], self.ints[which])


def lay_out(shapes: Iterable[tuple[Leaf, tuple[int, ...]]], count: int) -> tuple[dict[str, Place], State]:
    """Places that follow each other, and a state with room for them in which nothing is set."""
    ends, places = {REAL: 0, INT: 0}, {}
    for leaf, shape in shapes:
        start, ends[leaf.kind] = ends[leaf.kind], ends[leaf.kind] + math.prod(shape)
        places[leaf.name] = Place(leaf, shape, slice(start, ends[leaf.kind]))
    for name, place in places.items():
        first = 1 + (ends[REAL] if place.leaf.kind == INT else 0)
        places[name] = place._replace(tags=slice(first + place.columns.start, first + place.columns.stop))
    return places, State(
        np.full((count, ends[REAL]), np.nan), np.full((count, ends[INT]), -(2**31), np.int64)
    )


def roles_in(model: Source) -> Roles:
    return model.compiler(frozenset()).roles


def sources_of_derived(model: Source) -> dict[str, Sources]:
    compiler = model.compiler(frozenset())
    return dict(compiler.once(derived_sources, lambda: derived_sources(compiler.lowered)))


def require_posterior(record: Record, purpose: str) -> None:
    if record.method in ("simulation", "prediction"):
        raise OptionError(f"{purpose} needs a fit, but these are the draws of a {record.method}")
    if not math.prod(record.shape):
        raise OptionError(f"{purpose} needs draws, but this fit has none")


def model_of(record: Record) -> Source:
    model = source_of(record.source, record.model_name)
    if isinstance(model, Source):
        return model
    from minippl.workflow.bugs import of_record

    return of_record(model, record)[0]


def dataset_of(record: Record) -> Dataset:
    """As the program of `model_of` takes them."""
    if record.source and not isinstance(model := source_of(record.source, record.model_name), Source):
        from minippl.workflow.bugs import of_record

        return of_record(model, record)[1]
    nulls = {name: datum.missing for name, datum in record.data.items() if datum.missing is not None}
    values = {
        name: np.array(datum.values, np.int64 if datum.values.dtype.kind == "i" else float, order="C")
        for name, datum in record.data.items()
    }
    return Dataset(
        values, nulls, {dim: list(each) for dim, each in record.labels.items()}, seed=record.data_seed
    )


class Replay:
    """The model is bound to stand-ins for the data's `nulls`. Those that are not `ignored` are missing."""

    def __init__(self, model: Source, dataset: Dataset) -> None:
        self.model, self.dataset, self.roles = model, dataset, roles_in(model)
        self.terms = self.roles.variate_terms
        filled = with_stand_ins(model.program, dataset)._replace(seed=dataset.seed)
        self.nulls, self.ignored = dataset.missing, ignored_nulls(model, dataset, self.roles.observed)
        missing = {name: mask & ~self.ignored.get(name, np.False_) for name, mask in self.nulls.items()}
        self.dataset = dataset = dataset._replace(
            missing={n: mask for n, mask in missing.items() if mask.any()}
        )
        self.bound = bound = Bound(model.compiler(frozenset()), filled, model.name, checks_density=False)
        observed = outcomes.outcome_leaves(bound.lowered)
        shapes = [(each.leaf, each.shape) for each in bound.unknowns]
        self.places, self._template = lay_out([*shapes, *map(self._with_shape, observed)], 1)
        self.parameters, self.outcomes = list(bound.lowered.unknowns), [leaf.name for leaf in observed]
        self.tag_count = 1 + self._template.reals.size + self._template.ints.size
        self.is_missing, self.undefined = np.zeros((2, self.tag_count), bool)
        for name, value in self.constants(self.outcomes).items():
            self._template.of(self.places[name])[:] = value.ravel()
            self.is_missing[self.places[name].tags] = np.ravel(dataset.missing.get(name, False))
        self.streams, self.room = points.stream_names(self.roles), 0

    @classmethod
    def of_fit(cls, record: Record, purpose: str) -> Replay:
        require_posterior(record, purpose)
        replay = cls(model_of(record), dataset_of(record))
        replay.bound.require_split(purpose)
        if not (replay.terms or replay.roles.censored):
            raise OptionError(f"{purpose} needs a model with observed outcomes, and this one has none")
        return replay

    def _with_shape(self, leaf: Leaf) -> tuple[Leaf, tuple[int, ...]]:
        value = outcomes.constant(self.bound.lowered, leaf)
        return leaf, tuple(map(self.bound.number, getattr(value, "shape", ())))

    def constants(self, names: Collection[str]) -> dict[str, np.ndarray]:
        """The values of some data or transformed data."""
        leaves = [leaf for leaf in outcomes.constant_leaves(self.bound.lowered) if leaf.name in names]
        places, state = lay_out(map(self._with_shape, leaves), 1)
        if places:
            self.bound.run_once(self.bound.closure(outcomes.constants, tuple(places)), *state)
        return {name: state.shaped(place)[0] for name, place in places.items()}

    def blank(self, count: int) -> State:
        """With the observed outcomes, and no parameters."""
        return self._template.rows(np.zeros(count, int))

    def fitted(self, record: Record, rows: Any) -> State:
        """Some of a fit's draws, counted through all its chains."""
        picked = np.unravel_index(np.arange(math.prod(record.shape))[rows], record.shape)
        state = self.blank(len(picked[0]))
        for name in (*self.parameters, *self.dataset.missing):
            if name not in record.variables:
                raise unknown_variable(record, name)
            columns = state.of(self.places[name])
            whole = record.whole(name, record.variables[name].draws[picked]).reshape(columns.shape)
            np.copyto(
                columns, np.nan_to_num(whole, posinf=np.inf, neginf=-np.inf), "unsafe", ~np.isnan(whole)
            )
        return state

    def set_padding(self) -> None:
        """Give the unused elements that no prior can draw a value in each blank state, and note them."""
        bound, reals = self.bound, self.bound.constrained_dim
        is_undefined, values = undefined_elements(bound)
        np.copyto(self._template.reals[0, :reals], values[:reals], where=is_undefined[:reals])
        np.copyto(
            self._template.ints[0, : bound.discrete_dim], values[reals:], "unsafe", is_undefined[reals:]
        )
        first_int = 1 + self._template.reals.size
        self.undefined[1 : 1 + reals] = is_undefined[:reals]
        self.undefined[first_int : first_int + bound.discrete_dim] = is_undefined[reals:]

    def record(self, variables: dict[str, Drawn], **fields: Any) -> Record:
        """Of draws that are not a fit's. It holds the data that were not drawn."""
        made = self.bound.record({}, **fields)
        inputs = {
            name: datum
            for name, datum in made.data.items()
            if name not in {*variables, *self.dataset.missing}
        }
        for name in inputs.keys() & self.ignored.keys():
            inputs[name] = inputs[name]._replace(
                missing=self.ignored[name], ignored=np.flatnonzero(self.ignored[name]).tolist()
            )
        masks = {name: self.undefined[place.tags] for name, place in self.places.items()} | self.ignored
        undefined = {
            name: np.flatnonzero(mask).tolist()
            for name, mask in masks.items()
            if name in variables and name not in self.model.program.completions and mask.any()
        }
        return made._replace(variables=variables, data=inputs, undefined={**made.undefined, **undefined})

    def by_slot(self, closure: Closure, state: State, workspace: Workspace, *more: np.ndarray) -> np.ndarray:
        """What a function of `graph/points.py` writes, with NaN in the slots that it does not reach."""
        while True:
            out = np.full((len(state.reals), self.slot_count), np.nan)
            call_every_row(self.bound, closure, workspace, *state, np.array([self.room]), out, *more)
            needed = int(np.nan_to_num(out[:, 0]).max(initial=0))
            if needed <= self.room:
                return out
            self.room = needed

    @property
    def slot_count(self) -> int:
        return self.tag_count + len(self.streams) * self.room

    def padded(self, by_tag: np.ndarray) -> np.ndarray:
        return np.pad(by_tag, (0, self.slot_count - self.tag_count))

    def slots(self) -> dict[str, slice]:
        """Of each outcome, of each censored parameter, and of each variate that is an expression."""
        starts = {name: self.tag_count + i * self.room for i, name in enumerate(self.streams)}
        streams = {name: slice(start, start + self.room) for name, start in starts.items()}
        return streams | {name: self.places[name].tags for name in (*self.outcomes, *self.roles.censored)}

    def variables(self, state: State, names: Iterable[str], shape: tuple[int, int]) -> dict[str, Drawn]:
        roles: Mapping[str, Role] = dict.fromkeys(self.parameters, "parameter")
        return {
            name: _variable(state, self.places[name], roles.get(name, "generated quantity"), shape)
            for name in names
        }

    def derived(
        self,
        state: State,
        stale: Collection[str],
        workspace: Workspace,
        shape: tuple[int, int],
        warnings: list[str],
    ) -> dict[str, Drawn]:
        """The transformed parameters, and the generated quantities, less those that read what is `stale`."""
        bound, reported = self.bound, self.bound.lowered.reported
        sources = sources_of_derived(self.model) if stale else {}
        spoilt = {name: read for name, each in sources.items() if (read := each.names & set(stale))}
        if spoilt:
            warnings.append(
                f"{listed([f'`{name}`' for name in spoilt])} cannot be worked out, since "
                f"`{min(next(iter(spoilt.values())))}` is taken from outcomes that are drawn afresh."
            )
        has_more = any(leaf.name not in spoilt for leaf in reported["generated quantities"])
        blocks = tuple(_ROLES)[: 1 + has_more]
        roles = {leaf: _ROLES[block] for block in blocks for leaf in bound.lowered.reported[block]}
        places, more = lay_out([(leaf, bound.shapes[leaf.name]) for leaf in roles], len(state.reals))
        if roles:
            closure = bound.closure(outcomes.derived, blocks)
            for row in np.flatnonzero(call_rows(bound, closure, workspace, *state, *more) < 0)[:1]:
                cause = str(why_rejected(bound, closure, row, "", *state, *more)).splitlines()[0]
                warnings.append(f"Some derived quantities were rejected, and are NaN. For example, {cause}.")
        program = self.model.program
        names = {whole: name for name, whole in program.completions.items()}
        return {
            names.get(leaf.name, leaf.name): _variable(more, places[leaf.name], role, shape)
            for leaf, role in roles.items()
            if leaf.name not in spoilt and leaf.name not in program.internal
        }


def _variable(state: State, place: Place, role: Role, shape: tuple[int, int]) -> Drawn:
    return Drawn(np.array(state.of(place)).reshape(*shape, *place.shape), role, dimension_names(place.leaf))
