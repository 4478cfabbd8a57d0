"""Variables and control flow, for both front ends: turns assignments, branches and jumps into the IR."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Array, Stored
from minippl.compiler.ir.builder import ONE, ZERO, const, known
from minippl.compiler.ir.nodes import BOOL, INT, REAL, Alloc, Block, Buffer, Store, Value, walk

RUNNING, CONTINUE, BREAK, RETURN = range(4)
_JUMP, _RESULT = "$jump", "$result"
_ABSENT = object()
# Short branches of cheap operations are both computed, which keeps their values in plain sight.
_COSTLY = {"load", "libm", "pow", "exp", "log", "log1p", "reserve", "address"}
_MOST_SPECULATED = 16

Item = TypeVar("Item")


def is_scalar(value: Any) -> bool:
    return isinstance(value, Value | int | float)


class Slot:
    """Carries a value out of nested blocks. Its storage is declared in the block open at its creation."""

    def __init__(self, kind: str | None = None) -> None:
        self._home, self._kind = builder.state.block, kind
        self._buffer: Buffer | None = None
        self._parts: list[Slot] = []

    def set(self, value: Any) -> None:
        if isinstance(value, tuple):
            self._set_parts(value)
        elif isinstance(value, Array):
            buffer = self._declare(value.type, "array", ZERO)
            builder.emit(
                Alloc(buffer, arrays.checked_size(value.shape), again=True, place=builder.state.place)
            )
            Stored(buffer, value.shape)[()] = value
            self._set_parts(value.shape)
        else:
            builder.store(self._declare(const(value).type, "cell", ONE), 0, value)

    def get(self) -> Any:
        parts = tuple(part.get() for part in self._parts)
        if self._buffer is None:
            return parts
        return builder.load(self._buffer) if self._buffer.kind == "cell" else Stored(self._buffer, parts)

    def _declare(self, type: str, kind: str, size: Value) -> Buffer:
        if self._buffer is None:
            type = self._kind or type
            self._buffer = Buffer(INT if type == BOOL else type, kind=kind)
            self._home.append(Alloc(self._buffer, size))
            if kind == "cell":  # zero sizes make an array that was never set empty
                self._home.append(Store(self._buffer, ZERO, builder.convert(0, self._buffer.type)))
        return self._buffer

    def _set_parts(self, values: Sequence[Any]) -> None:
        if not self._parts:
            self._parts = [Slot() for _ in values]
            for part in self._parts:
                part._home = self._home
        for part, value in zip(self._parts, values, strict=True):
            part.set(value)


class Flow:
    """The variables of one function body, as it is staged."""

    def __init__(self, variables: dict[str, Any], returns_from_loops: bool = False) -> None:
        self.variables = {**variables, _JUMP: RUNNING}
        self._returned = Slot() if returns_from_loops else None

    @property
    def result(self) -> Any:
        return self.variables.get(_RESULT) if self._returned is None else self._returned.get()

    @property
    def has_returned(self) -> Any:
        return ops.eq(self.variables[_JUMP], RETURN)

    def jump(self, kind: int, value: Any = None) -> None:
        if value is not None and self._returned is not None:
            self._returned.set(value)
        elif value is not None:
            self.variables[_RESULT] = value
        self.variables[_JUMP] = kind

    def sequence(self, statements: Sequence[Item], run: Callable[[Item], None]) -> None:
        """Run statements in turn, each only if no earlier one jumped."""
        for position, statement in enumerate(statements):
            jump = self.variables[_JUMP]
            if known(jump) is None:
                self.branch(ops.eq(jump, RUNNING), self._resumed(statements[position:], run))
            if known(jump) != RUNNING:
                return
            run(statement)

    def _resumed(self, statements: Sequence[Item], run: Callable[[Item], None]) -> Callable[[], None]:
        def resume() -> None:
            self.variables[_JUMP] = RUNNING
            self.sequence(statements, run)

        return resume

    def choose(self, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """The value of one of two expressions; the other is not evaluated."""

        def keep(evaluate: Callable[[], Any]) -> Callable[[], None]:
            def run() -> None:
                value = evaluate()
                self.variables["$choice"] = value

            return run

        self.branch(condition, keep(then), keep(otherwise))
        return self.variables.pop("$choice")

    def branch(
        self, condition: Any, then: Callable[[], None], otherwise: Callable[[], None] = lambda: None
    ) -> None:
        condition = ops.truth(condition)
        if condition.op == "const":
            (then if condition.data else otherwise)()
            return
        before, blocks, outcomes = self.variables, [], []
        for arm in (then, otherwise):
            self.variables = dict(before)
            with builder.block() as body:
                arm()
            blocks.append(body)
            outcomes.append(self.variables)
        changed = {}
        for name in {**outcomes[0], **outcomes[1]}:
            pair = [outcome.get(name, _ABSENT) for outcome in outcomes]
            # A variable that only one arm sets lives on if the other arm jumps away.
            unset = [outcome for outcome in outcomes if name not in outcome]
            if pair[0] is not pair[1] and (name == _RESULT or all(known(each[_JUMP]) for each in unset)):
                changed[name] = pair
        self.variables = {
            name: each for name, each in outcomes[0].items() if outcomes[1].get(name, _ABSENT) is each
        }
        self.variables.update(_Merger(condition, blocks).merge_all(changed))

    def count(
        self,
        start: Any,
        stop: Any,
        assigned: Iterable[str],
        jumps: set[int],
        body: Callable[[Any], None],
        step: int = 1,
    ) -> None:
        """Run `body(i)` for `start <= i < stop`, downwards if `step` is -1. `jumps` are those it may take."""
        if jumps & {BREAK, RETURN}:
            counter = builder.cell(INT, start if step == 1 else stop - 1)

            def in_range() -> Any:
                return builder.load(counter) < stop if step == 1 else builder.load(counter) >= start

            def advance() -> None:
                index = builder.load(counter)
                builder.store(counter, 0, index + step)
                body(index)

            self.repeat(in_range, assigned, jumps, advance)
            return
        with (
            self._carrying(assigned) as iteration,
            builder.loop(start, stop, step == -1) as index,
            iteration(),
        ):
            body(index)
        self.variables[_JUMP] = RUNNING

    def repeat(
        self, condition: Callable[[], Any], assigned: Iterable[str], jumps: set[int], body: Callable[[], None]
    ) -> None:
        """Run `body` while `condition` holds."""
        ending = builder.cell(INT, RUNNING) if RETURN in jumps else None
        with self._carrying(assigned) as iteration, builder.repeat() as again, iteration():
            holds = ops.truth(condition())
            self.branch(holds, body)
            jump = self.variables[_JUMP]
            builder.store(again, 0, holds & ops.lt(jump, BREAK))
            if ending:
                builder.store(ending, 0, jump)
        self.variables[_JUMP] = (
            ops.select(ops.eq(builder.load(ending), RETURN), RETURN, RUNNING) if ending else RUNNING
        )

    @contextmanager
    def _carrying(self, assigned: Iterable[str]) -> Iterator[Callable[[], Any]]:
        """Keep the scalars that a loop assigns in cells; yields the context of one iteration."""
        outer = dict(self.variables)
        cells = {name: _map_leaves(_to_cell, outer[name]) for name in assigned if name in outer}

        def reload() -> None:
            self.variables = {
                **outer,
                **{name: _map_leaves(_from_cell, each) for name, each in cells.items()},
            }

        @contextmanager
        def iteration() -> Iterator[None]:
            reload()
            first = dict(self.variables)
            yield
            for name, each in cells.items():
                _carry(name, each, first[name], self.variables[name])

        yield iteration
        reload()


def _map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    return tuple(_map_leaves(function, each) for each in value) if type(value) is tuple else function(value)


def _to_cell(value: Any) -> Any:
    return builder.cell(REAL if const(value).type == REAL else INT, value) if is_scalar(value) else value


def _from_cell(value: Any) -> Any:
    return builder.load(value) if isinstance(value, Buffer) else value


def _carry(name: str, cells: Any, first: Any, last: Any) -> None:
    if first is last:
        return
    if type(cells) is tuple:
        for each in zip(cells, first, last, strict=True):
            _carry(name, *each)
    elif not isinstance(cells, Buffer):
        raise TypeError(f"a loop rebinds the array {name}; write into it with {name}[:] = ...")
    elif (increment := _increment(last, first)) is not None:
        builder.store(cells, 0, increment, adds=True)  # as a sum, the loop can run in any order
    else:
        builder.store(cells, 0, last)


def _increment(last: Any, first: Value) -> Any:
    """`last - first`, where `last` was made by adding to `first`."""
    if last is first:
        return 0
    if not isinstance(last, Value) or last.op not in ("add", "sub", "select"):
        return None
    if last.op == "select":
        then, otherwise = (_increment(each, first) for each in last.args[1:])
        return None if then is None or otherwise is None else ops.select(last.args[0], then, otherwise)
    left, right = last.args
    if right is first and last.op == "add":
        return left
    earlier = _increment(left, first)
    return None if earlier is None else ops.REBUILD[last.op](earlier, right)


class _Merger:
    """Emits a branch, and joins the values that its two arms give to the same names."""

    def __init__(self, condition: Value, arms: list[Block]) -> None:
        self.condition, self.arms = condition, arms
        self.inner = {each.buffer if isinstance(each, Alloc) else each for arm in arms for each in walk(arm)}
        self.speculates = False

    def merge_all(self, pairs: dict[str, list[Any]]) -> dict[str, Any]:
        statements = [*self.arms[0], *self.arms[1]]
        self.speculates = (
            len(statements) <= _MOST_SPECULATED
            and all(isinstance(each, Value) and each.op not in _COSTLY for each in statements)
            and all(is_scalar(each) or each is _ABSENT for pair in pairs.values() for each in pair)
        )
        if self.speculates:
            builder.state.block.extend(statements)
        joined = {name: self._merge(*pair) for name, pair in pairs.items()}
        if not self.speculates:
            builder.branch(self.condition, *self.arms)
        return {name: get() for name, get in joined.items() if get is not None}

    def _merge(self, a: Any, b: Any) -> Callable[[], Any] | None:
        """Prepare to join two values; the result gives the joined one once the branch is emitted."""
        present = [each for each in (a, b) if each is not _ABSENT]
        first, last = present[0], present[-1]
        if a is b:  # an item of a tuple that neither arm changes
            return lambda: a
        if all(map(is_scalar, present)):
            if self.speculates or not any(const(each) in self.inner for each in present):
                return lambda: ops.select(self.condition, first, last)
            return self._through_slot(a, b, [const(each).type for each in present])
        if all(type(each) is tuple and len(each) == len(first) for each in present):
            sides = [[_ABSENT] * len(first) if each is _ABSENT else each for each in (a, b)]
            parts = [self._merge(*pair) for pair in zip(*sides, strict=True)]
            return lambda: tuple(None if get is None else get() for get in parts)
        if not all(isinstance(each, Array) and each.ndim == first.ndim for each in present):
            return (lambda: first) if first is last else None
        if all(
            isinstance(each, Stored) and each.buffer is first.buffer not in self.inner for each in present
        ):
            view = self._merge(
                *(each if each is _ABSENT else (each.shape, each.offset, each.strides) for each in (a, b))
            )
            assert view is not None
            return lambda: Stored(first.buffer, *view())
        return self._through_slot(a, b, [each.type for each in present])

    def _through_slot(self, a: Any, b: Any, types: list[str]) -> Callable[[], Any]:
        slot = Slot(REAL if REAL in types else INT)
        for arm, value in zip(self.arms, (a, b), strict=True):
            if value is not _ABSENT:
                with builder.block(arm):
                    slot.set(value)
        return (lambda: ops.truth(slot.get())) if set(types) == {BOOL} else slot.get
