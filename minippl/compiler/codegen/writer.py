"""Writing a function as LLVM assembly, with vectors in the loops that suit them.

Where the processor has no masks, the last few iterations of a vector loop are left to a scalar one.
"""

from __future__ import annotations

from functools import reduce

from minippl.compiler.codegen.lanes import LONGEST_NESTED_LOOP, Shapes, can_vectorise, fills_vectors
from minippl.compiler.codegen.scalar import ScalarWriter
from minippl.compiler.codegen.vector import VectorLoop
from minippl.compiler.ir.nodes import For

_SHORTEST_VECTOR_LOOP = 4


class FunctionWriter(ScalarWriter):
    def write_For(self, node: For) -> None:
        if self.function.is_cold:
            return self._scalar_loop(node)
        shapes = Shapes(node)
        condition = self._suits_vectors(node, shapes)
        if condition == "false":
            return self._scalar_loop(node)
        resume = self.variable("i64")
        self.line(f"store i64 {self.name(node.start)}, ptr {resume}")
        is_whole = fills_vectors(node, self.module.lanes)
        leaves_rest = not (is_whole or self.module.has_masks)
        with self.when(condition):
            stop = self._end_of_whole_vectors(node) if leaves_rest else self.name(node.stop)
            self.line(f"store i64 {stop}, ptr {resume}")
            VectorLoop(self, node, shapes).write(stop, is_whole or leaves_rest, resume)
        if condition != "true" or shapes.ragged or leaves_rest:
            self._scalar_loop(node, self.put(f"load i64, ptr {resume}"))

    def _end_of_whole_vectors(self, loop: For) -> str:
        start, stop = self.name(loop.start), self.name(loop.stop)
        count = self.call("i64", "llvm.smax.i64", [f"i64 {self.put(f'sub i64 {stop}, {start}')}", "i64 0"])
        return self.put(f"add i64 {start}, {self.put(f'and i64 {count}, -{self.module.lanes}')}")

    def _suits_vectors(self, loop: For, shapes: Shapes) -> str:
        if not can_vectorise(loop, shapes):
            return "false"
        nested = shapes.nested
        tests = [self._repeats(each, 0, LONGEST_NESTED_LOOP) for each in nested if each not in shapes.ragged]
        # An inner loop is often very short, and then vectors cost more than they save.
        is_counted = loop.start.op == loop.stop.op == "const"
        if nested or is_counted or (self._depth > 0 and not fills_vectors(loop, self.module.lanes)):
            tests.append(self._repeats(loop, _SHORTEST_VECTOR_LOOP, 2**62))
        if "false" in tests:
            return "false"
        unsettled = [each for each in tests if each != "true"]
        return reduce(lambda a, b: self.put(f"and i1 {a}, {b}"), unsettled) if unsettled else "true"

    def _repeats(self, loop: For, least: int, most: int) -> str:
        if loop.start.op == loop.stop.op == "const":
            return "true" if least <= loop.stop.data - loop.start.data <= most else "false"
        count = self.put(f"sub i64 {self.name(loop.stop)}, {self.name(loop.start)}")
        return self.put(f"icmp ule i64 {self.put(f'sub i64 {count}, {least}')}, {most - least}")
