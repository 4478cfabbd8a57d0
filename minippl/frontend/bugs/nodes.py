"""Unrolls a model's loops over its data: the size of each array, and which relation defines each element."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from minippl.errors import DataError, MinipplError, ModelError
from minippl.frontend import tree
from minippl.frontend.bugs.evaluation import (
    MOST_ELEMENTS,
    ONCE,
    Evaluator,
    NodeArray,
    Unresolved,
    describe_shape,
    grouped,
    squeezed,
)
from minippl.frontend.bugs.names import require_definitions, spelling_of
from minippl.frontend.bugs.syntax import (
    Loop,
    Relation,
    Script,
    indices_of,
    name_of,
    references,
    structural_names,
)
from minippl.library.bugs.table import OBSERVABLE

_MOST_FOLDS = 100  # a recurrence on data that is longer than this is left to the compiled model


class Statement:
    """A relation and its instances. `elements` are those on its left, and `rows` the instance of each."""

    def __init__(self, relation: Relation, number: int, counters: np.ndarray) -> None:
        self.relation, self.number, self.counters = relation, number, counters
        self.elements = self.rows = np.zeros(0, np.int64)
        self.pending = np.arange(self.count)  # the instances of a `<-` whose value the data do not give
        self.is_constant = False  # whether its values are taken as data

    @property
    def count(self) -> int:
        return self.counters.shape[1]

    @property
    def firsts(self) -> np.ndarray:
        """The first element of each instance."""
        found = np.empty(self.count, np.int64)
        found[self.rows[::-1]] = self.elements[::-1]
        return found

    def where(self, row: int) -> str:
        pairs = zip(self.relation.loops, self.counters[:, row], strict=True)
        return ", ".join(f"{loop.counter} = {value}" for loop, value in pairs)


class Nodes(Evaluator):
    """`draw` gives the values of the ~ statements of a data block."""

    def __init__(
        self,
        script: Script,
        relations: Sequence[Relation],
        data: Mapping[str, np.ndarray],
        draw: Callable[[Evaluator, Relation, np.ndarray], np.ndarray] | None = None,
    ) -> None:
        super().__init__()
        self.statements: list[Statement] = []
        self.structural = structural_names(relations)
        self._draw, self._loops = draw, dict[tuple[Loop, ...], np.ndarray]({(): ONCE})
        self._sizes = {name_of(each): each for each in script.sizes}
        self._changes: dict[str, int] = {}  # how often each variable has gained values
        self._folded: dict[Statement, list[int]] = {}  # the changes that it had seen at each try
        waiting: dict[str, list[Relation]] = {}
        for relation in relations:
            waiting.setdefault(relation.name, []).append(relation)
        self._take(script, relations, data)
        require_definitions([each for each in relations if self._may_run(each)], {*data, *waiting})
        while True:
            stuck = {name: fault for name in waiting if (fault := self._try_to_define(name, waiting[name]))}
            has_changed = self._fold() or len(stuck) < len(waiting)
            waiting = {name: waiting[name] for name in stuck}
            if not has_changed:
                break
        if stuck:
            raise self.unresolved(next(iter(stuck.values())), list(stuck))

    def of(self, statement: Statement) -> NodeArray:
        return self.variables[statement.relation.name]

    def _take(
        self,
        script: Script,
        relations: Sequence[Relation],
        data: Mapping[str, np.ndarray],
    ) -> None:
        roots = [*(each for relation in relations for each in relation.expressions())]
        mentions = [each for root in roots for each in references(root)]
        ranks, declared_with = script.ranks(), [each for root in script.sizes for each in references(root)]
        spans = {name_of(each): each.span for each in [*declared_with, *mentions[::-1]]}
        for name, value in data.items():
            shape, rank = value.shape, ranks.get(name, value.ndim)
            kept = tuple(each for each in shape if each != 1)
            if len(shape) != rank and (rank == len(kept) or not kept):  # a vector of one is a scalar
                shape = kept or (1,) * rank
            if name in spans:
                self.variables[name] = NodeArray(name, spans[name], shape, value)
        for name in (each for each in self._sizes if each in self.variables):
            try:
                declared, variable = self._declared_shape(name), self.variables[name]
            except Unresolved:
                continue
            if (
                declared
                and np.empty(declared, bool).squeeze().shape
                != variable.given.reshape(variable.shape).squeeze().shape
            ):
                message = f"`{name}` has {describe_shape(variable.shape)} in the data, but is declared with"
                raise DataError(f"{message} {describe_shape(declared)}", self._sizes[name].span)

    def _declared_shape(self, name: str) -> tuple[int, ...]:
        sizes = []
        for each in indices_of(self._sizes[name]) if name in self._sizes else ():
            if isinstance(each, tree.Range) or (size := self.whole(each, ONCE)).ndim > 1 or size[0] < 0:
                raise ModelError("a size must be one whole number, 0 or more", each.span)
            sizes.append(int(size[0]))
        if math.prod(sizes) > MOST_ELEMENTS:
            raise ModelError(f"an array may have {MOST_ELEMENTS:,} elements at most", self._sizes[name].span)
        return tuple(sizes)

    # Loops and shapes

    def _may_run(self, relation: Relation) -> bool:
        try:
            return bool(self.counters(relation.loops).shape[1])
        except Unresolved:
            return True

    def counters(self, loops: tuple[Loop, ...]) -> np.ndarray:
        if loops not in self._loops:
            outer = self.counters(loops[:-1])
            rows, values = (
                self._iterations(loops[-1], outer) if outer.shape[1] else np.zeros((2, 0), np.int64)
            )
            self._loops[loops] = np.vstack([outer[:, rows], values])
        return self._loops[loops]

    def _iterations(self, loop: Loop, outer: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each iteration: that of the loops around it, and its counter."""
        over, count = loop.over, outer.shape[1]
        if isinstance(over, tree.Call) and over.name == ":":
            first, last = np.empty((2, count), np.int64)
            for rows, ends in grouped(partial(self.ends, over.arguments[0], over.arguments[1]), outer):
                first[rows], last[rows] = ends
            lengths = np.maximum(last - first + 1, 0)
            if lengths.sum() > MOST_ELEMENTS:
                raise ModelError(f"a loop may run {MOST_ELEMENTS:,} times at most", over.span)
            rows = np.repeat(np.arange(count), lengths)
            return rows, np.arange(len(rows)) + (first - np.cumsum(lengths) + lengths)[rows]
        rows, values = flattened(grouped(partial(self.whole, over), outer))
        order = np.argsort(rows, kind="stable")
        return rows[order], values[order]

    def _try_to_define(self, name: str, relations: list[Relation]) -> Unresolved | None:
        try:
            running = [each for each in relations if self.counters(each.loops).shape[1]]
            variable = self.variables.get(name)
            if variable is None:
                shape = self._declared_shape(name) or self._extent(relations[0], running)
                variable = self.variables[name] = NodeArray(name, relations[0].target.span, shape)
            statements = [self._statement(each, variable) for each in running]
        except Unresolved as fault:
            return fault
        for statement in (each for each in statements if each.count):
            statement.number = len(self.statements)
            self.statements.append(statement)
            self._mark(statement, variable)
        return None

    def _extent(self, first: Relation, relations: list[Relation]) -> tuple[int, ...]:
        """The largest index on any left side. Where there is none, the right side decides."""
        rank = max(len(indices_of(each.target)) for each in [first, *relations])
        if not rank:
            return self.right_shapes(relations[0], self.counters(relations[0].loops)) if relations else ()
        sizes, open_axes = [0] * rank, set[int]()
        for relation in relations:
            for axis, index in enumerate(indices_of(relation.target)):
                if isinstance(index, tree.Range) and index.lower is None:
                    open_axes.add(axis)
                    continue
                for _, values in grouped(partial(self.index, index), self.counters(relation.loops)):
                    if np.isnan(values).any():
                        raise Unresolved(index)  # type: ignore[arg-type]
                    sizes[axis] = max(sizes[axis], int(values.max()))
        for axis in sorted(each for each in open_axes if not sizes[each]):
            for relation in relations:
                ranges = [
                    at for at, each in enumerate(indices_of(relation.target)) if isinstance(each, tree.Range)
                ]
                if axis in ranges and not sizes[axis]:
                    shape = self.right_shapes(relation, self.counters(relation.loops)[:, :1])
                    sizes[axis] = shape[ranges.index(axis)] if len(shape) == len(ranges) else 1
        return tuple(sizes)

    def right_shapes(self, relation: Relation, counters: np.ndarray) -> tuple[int, ...]:
        return next(grouped(partial(self.right_shape, relation), counters))[1]

    def right_shape(self, relation: Relation, counters: np.ndarray) -> tuple[int, ...]:
        if not relation.is_stochastic or relation.distribution.name in OBSERVABLE:
            return self.value(relation.value, counters).shape[1:]
        spelling = spelling_of(relation)
        if not spelling.rank:
            return ()
        pairs = zip(spelling.arguments.items(), relation.distribution.arguments, strict=True)
        sized = [node for (name, argument), node in pairs if argument.rank and name not in ("adj", "weights")]
        return self.value(sized[0], counters).shape[1:2] * spelling.rank

    # Definitions

    def _statement(self, relation: Relation, variable: NodeArray) -> Statement:
        statement = Statement(relation, -1, self.counters(relation.loops))
        statement.rows, statement.elements = flattened(
            grouped(partial(self.positions, relation.target), statement.counters)
        )
        if (statement.elements < 0).any():
            raise Unresolved(relation.target)
        if not relation.only:
            return statement
        kept = variable.given[statement.firsts] == (relation.only == "observed")
        narrowed, holds = Statement(relation, -1, statement.counters[:, kept]), kept[statement.rows]
        narrowed.rows, narrowed.elements = (
            (np.cumsum(kept) - 1)[statement.rows[holds]],
            statement.elements[holds],
        )
        return narrowed

    def _mark(self, statement: Statement, variable: NodeArray) -> None:
        relation, elements = statement.relation, statement.elements
        marks = variable.drawn if relation.is_stochastic else variable.assigned
        for position in elements[marks[elements] >= 0][:1]:
            raise defined_twice(variable, position, self.statements[marks[position]], statement)
        marks[elements] = statement.number
        if np.count_nonzero(marks == statement.number) < len(elements):
            position = int(np.argmax(np.bincount(elements)))
            first, second = (statement.where(row) for row in statement.rows[elements == position][:2])
            message = f"{variable.element(position)} is defined more than once"
            hint = "Give it an index for each loop around it, or move it out of the loop."
            raise ModelError(
                message + (f": at {first} and at {second}" if first else ""), relation.target.span, hint
            )

    # Values

    def _fold(self) -> bool:
        """Works out the `<-` nodes that the data settle, and tells whether there were new ones."""
        has_changed = False
        for statement in self.statements:
            relation, tries = statement.relation, self._folded.setdefault(statement, [])
            if (relation.is_stochastic and not self._draw) or not len(statement.pending):
                continue
            names = {name_of(each) for root in relation.right() for each in references(root)}
            seen = sum(self._changes.get(name, 0) + (name in self.variables) for name in names)
            is_long = len(tries) > _MOST_FOLDS and not self._draw and relation.name not in self.structural
            if seen in tries[-1:] or is_long:
                continue
            tries.append(seen)
            is_fresh = len(statement.pending) == statement.count
            counters = statement.counters if is_fresh else statement.counters[:, statement.pending]
            try:
                groups = list(grouped(partial(self._sides, relation), counters))
            except Unresolved:
                continue
            if self._store(statement, groups):
                self._changes[relation.name] = self._changes.get(relation.name, 0) + 1
                has_changed = True
        return has_changed

    def _sides(self, relation: Relation, counters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        positions = squeezed(self.positions(relation.target, counters))
        if self._draw and relation.is_stochastic:
            value = squeezed(self._draw(self, relation, counters))
        else:
            value = self.value(relation.value, counters)
        require_same_shape(relation, positions.shape[1:], value.shape[1:])
        return positions, np.broadcast_to(value, positions.shape)

    def _store(
        self, statement: Statement, groups: Sequence[tuple[np.ndarray, tuple[np.ndarray, ...]]]
    ) -> bool:
        variable, is_settled = self.of(statement), np.zeros(len(statement.pending), bool)
        for rows, (positions, value) in groups:
            known = ~np.isnan(value).reshape(len(value), -1).any(axis=1)
            positions, value, is_settled[rows] = positions[known], value[known], known
            differs = variable.given[positions] & ~np.isclose(variable.values[positions], value, 1e-12, 0)
            for position in positions[differs][:1]:
                raise given_and_assigned(variable, position, statement)
            variable.values[positions] = value
        statement.pending = statement.pending[~is_settled]
        return bool(is_settled.any())

    def unresolved(self, fault: Unresolved, stuck: Sequence[str] = ()) -> MinipplError:
        nodes = list(references(fault.node))
        if fault.needs_shape:
            names = ", ".join(f"`{each}`" for each in stuck[:10]) or f"`{name_of(nodes[0])}`"
            hint = "If they are not defined by each other in a cycle, write their indices, as in x[1:K]."
            return ModelError(f"the size cannot be worked out for {names}", fault.node.span, hint)
        message = (
            f"`{fault.node.span.text}` must be settled by the data, but reads an unknown or a missing value"
        )
        hint = "That goes for the range of a loop, the ends of a:b, and the indices on the left."
        return DataError(message, fault.node.span, hint)


def flattened(groups: Iterator[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Every element of a value that was worked out in groups, and the instance of each."""
    pairs = [
        (np.repeat(rows, value[0].size), np.broadcast_to(value, (len(rows), *value.shape[1:])).ravel())
        for rows, value in groups
    ]
    return np.concatenate([rows for rows, _ in pairs]), np.concatenate([values for _, values in pairs])


def require_same_shape(relation: Relation, left: tuple[int, ...], right: tuple[int, ...]) -> None:
    if left != right:
        message = f"`{relation.target.span.text}` has {describe_shape(left)}, but the right side has"
        hint = None if right else "Write a loop over its elements."
        raise ModelError(f"{message} {describe_shape(right)}", relation.span, hint)


def defined_twice(variable: NodeArray, position: int, one: Statement, other: Statement) -> ModelError:
    first, second = sorted((one.relation, other.relation), key=lambda each: each.span.start)
    message = f"{variable.element(position)} is defined twice: on line {first.span.line}, and here"
    return ModelError(message, second.target.span)


def given_and_assigned(variable: NodeArray, position: int, statement: Statement) -> DataError:
    message = f"{variable.element(position)} is defined here by <-, but the data give it a value too"
    return DataError(
        message, statement.relation.target.span, "Leave it out of the data, or make it NA there."
    )
