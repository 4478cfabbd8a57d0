"""Means that a model keeps in an array of its own, as in `m[t] = phi * x[t - 1]` and then `x ~ normal(m, s)`.

The map fills such an array before it has revealed the elements that go into it. So each store also notes its
*recipe*, with the ingredients that are final, and the element is worked out again when a prior reads it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.nodes import BOOL, INT, REAL, Alloc, Buffer, Statement, Store, Value
from minippl.compiler.passes.rewrite import Duplicator
from minippl.rewrites.reparameterise.effects import Effect, Effects

_NONE = -1


class Recipes:
    """Follows a copy of the statements that lead to the priors of one effect."""

    def __init__(self, effects: Effects, effect: Effect, copier: Duplicator) -> None:
        self.copier, self.holder, self.around = copier, effects.holders[effect.name], effects.graph.around
        self.stale = effects.graph.slices.forward([self.holder])
        needed, places = effects.slice_of(effect.sites), [self.around[each.anchor] for each in effect.sites]
        self.stores = {
            buffer: [each for each in writers if isinstance(each, Store) and not each.adds]
            for buffer in needed & self.stale
            if buffer is not self.holder and (writers := effects.writers.get(buffer))
            if buffer.kind == "array" and buffer.type == REAL
            if not any(isinstance(each, Alloc) and each.again for each in writers)
            # It outlives every prior, and is filled in loops of its own.
            if (outer := self.around[buffer]) is not None
            and all(each[: len(outer)] == outer for each in places)
            if not any(
                set(self.around[each][len(outer) :]) & set(place) for each in writers for place in places
            )
        }
        self.notes: dict[tuple[Buffer, Any], Buffer] = {}

    def follow(self, node: Statement) -> None:
        if isinstance(node, Alloc) and node.buffer in self.stores:
            size = self.copier.value(node.size)
            self.notes[node.buffer, None] = arrays.full(_NONE, size).buffer
            for store in self.stores[node.buffer]:
                for each in self._ingredients(store):
                    self.notes[node.buffer, each] = builder.allocate(
                        INT if each.type == BOOL else each.type, size
                    )
        elif isinstance(node, Store) and node in self.stores.get(node.buffer, ()):
            index, number = self.copier.value(node.index), self.stores[node.buffer].index(node)
            builder.store(self.notes[node.buffer, None], index, number if node.value in self.stale else _NONE)
            for each in self._ingredients(node):
                builder.store(self.notes[node.buffer, each], index, self.copier.value(each))

    def _is_redone(self, value: Value, within: tuple[Buffer, ...]) -> bool:
        if value.op == "load":
            return value.data is self.holder or (value.data in self.stores and value.data not in within)
        return value in self.stale and bool(value.args)

    def _ingredients(self, store: Store) -> Iterator[Value]:
        pending, seen = [store.value] if store.value in self.stale else [], set()
        while pending:
            if (value := pending.pop()) not in seen and value.op not in ("const", "param"):
                seen.add(value)
                if self._is_redone(value, (store.buffer,)):
                    pending += value.args
                elif self.around.get(value) != ():
                    yield value

    def fresh(self, value: Value) -> Any:
        """A value of a prior, from the elements that have been revealed by now."""
        if not self.stores:
            return self.copier.value(value)
        return self._redo(value, self.copier.value, (), {})

    def _redo(
        self, value: Value, final: Callable[[Value], Any], within: tuple[Buffer, ...], done: dict[Value, Any]
    ) -> Any:
        if value not in done:
            if not self._is_redone(value, within[-1:]):
                return final(value)
            args = [self._redo(each, final, within, done) for each in value.args]
            done[value] = self.copier.operation(value, args)
            if value.op == "load" and value.data in self.stores and value.data not in within:
                done[value] = self._element(value.data, args[0], done[value], within)
        return done[value]

    def _element(self, buffer: Buffer, index: Value, stored: Value, within: tuple[Buffer, ...]) -> Any:
        def noted(value: Value) -> Any:
            notes = self.notes.get((buffer, value))
            return (
                builder.convert(builder.load(notes, index), value.type) if notes else self.copier.value(value)
            )

        if (buffer, None) not in self.notes:
            return stored
        result, which = builder.cell(REAL, stored), builder.load(self.notes[buffer, None], index)
        for number, store in enumerate(self.stores[buffer]):
            if store.value in self.stale and store.value in self.copier.values:
                with builder.when(ops.eq(which, number)):
                    builder.store(result, 0, self._redo(store.value, noted, (*within, buffer), {}))
        return builder.load(result)
