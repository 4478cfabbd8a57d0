"""Writing a function as LLVM assembly, with vectors in the loops that suit them.

The last few iterations of a vector loop are left to a scalar one, unless masks are cheaper.
"""

from __future__ import annotations

import math
from functools import reduce

from minippl.compiler.codegen.lanes import LONGEST_NESTED_LOOP, Shapes, can_vectorise, fills_vectors
from minippl.compiler.codegen.products import with_products
from minippl.compiler.codegen.scalar import ScalarWriter, allocates
from minippl.compiler.codegen.vector import VectorLoop
from minippl.compiler.ir.builder import ZERO, const
from minippl.compiler.ir.nodes import Check, For, Store

_SHORTEST_INNER_LOOP = 5  # that is worth a masked vector
_FILLING_BYTES = {ZERO: 0, const(0.0): 0, const(math.nan): -1}


class FunctionWriter(ScalarWriter):
    def write_For(self, node: For) -> None:
        if self._depth == 0 and self._fill(node):
            return None
        if self.function.is_cold:
            return self._scalar_loop(node)
        shapes = Shapes(node)
        lanes, is_masked = self._lanes(shapes), self._is_masked(shapes)
        least = lanes if not is_masked else _SHORTEST_INNER_LOOP if self._depth or shapes.nested else 1
        condition = self._suits_vectors(node, shapes, least)
        if condition == "false":
            return self._long_scalar_loop(node)
        start, stop, resume = self.name(node.start), self.name(node.stop), self.variable("i64")
        self.line(f"store i64 {start}, ptr {resume}")
        with self.when(condition):
            if not is_masked:
                stop = self.put(f"add i64 {start}, {self.put(f'and i64 {self._length(node)}, -{lanes}')}")
            self.line(f"store i64 {stop}, ptr {resume}")
            VectorLoop(self, node, shapes, lanes).write(stop, not is_masked, resume)
        if shapes.nested:
            self._long_scalar_loop(node, self.put(f"load i64, ptr {resume}"))
        elif not (least == 1 or fills_vectors(node, lanes)):
            self._scalar_loop(node, self.put(f"load i64, ptr {resume}"))

    def _long_scalar_loop(self, loop: For, start: str = "") -> None:
        before, loop, after = with_products(loop)
        self.block(before)
        self._scalar_loop(loop, start)
        self.block(after)

    def _is_masked(self, shapes: Shapes) -> bool:
        """AVX-512's masks cost next to nothing, unless elements are fetched one by one.

        But a masked load waits for the stores before it, which tells in a cheap loop that is entered often.
        """
        return self.module.lanes == 8 and (shapes.is_costly or self._depth == 0) and not shapes.is_scattered

    def _lanes(self, shapes: Shapes) -> int:
        """A likelihood with an exp and a log is one long chain. Two at once keep the processor busy."""
        ops = {each.op for each in shapes.inner}
        is_long = "exp" in ops and not ops.isdisjoint(("log", "log1p"))
        is_likelihood = self._depth == 0 and any(isinstance(each, Check) for each in shapes.statements)
        is_plain = not (shapes.nested or any(map(allocates, shapes.statements)))
        has_room = self.module.has_masks and (self.module.lanes == 4 or not shapes.is_scattered)
        return self.module.lanes * (2 if is_long and is_likelihood and is_plain and has_room else 1)

    def _fill(self, loop: For) -> bool:
        """Write a loop that only blanks an array as a call, which is quicker to compile."""
        store = loop.body[0] if len(loop.body) == 1 else None
        if not isinstance(store, Store) or store.adds or store.index is not loop.index:
            return False
        if store.value not in _FILLING_BYTES:
            return False
        words = self.call("i64", "llvm.smax.i64", [f"i64 {self._length(loop)}", "i64 0"])
        first = self.element(store.buffer, self.name(loop.start))
        size = self.put(f"shl i64 {words}, 3")
        self.call("ptr", "memset", [f"ptr {first}", f"i32 {_FILLING_BYTES[store.value]}", f"i64 {size}"])
        return True

    def _suits_vectors(self, loop: For, shapes: Shapes, least: int) -> str:
        tests = [self._repeats(loop, least, 2**62)]
        if tests == ["false"] or not can_vectorise(loop, shapes):
            return "false"
        if any(each.stop.op != "const" and fills_vectors(each, self.module.lanes) for each in shapes.nested):
            return "false"  # it was padded to be the vector loop
        tests += [
            self._repeats(each, 0, LONGEST_NESTED_LOOP) for each in shapes.nested if each not in shapes.ragged
        ]
        if "false" in tests:
            return "false"
        unsettled = [each for each in tests if each != "true"]
        return reduce(lambda a, b: self.put(f"and i1 {a}, {b}"), unsettled) if unsettled else "true"

    def _length(self, loop: For) -> str:
        return self.put(f"sub i64 {self.name(loop.stop)}, {self.name(loop.start)}")

    def _repeats(self, loop: For, least: int, most: int) -> str:
        if loop.start.op == loop.stop.op == "const":
            return "true" if least <= loop.stop.data - loop.start.data <= most else "false"
        return self.put(f"icmp ule i64 {self.put(f'sub i64 {self._length(loop)}, {least}')}, {most - least}")
