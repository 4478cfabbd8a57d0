"""Whether a loop's iterations can run side by side, one in each lane of a vector."""

from __future__ import annotations

from collections import Counter, defaultdict

from minippl.compiler.codegen.instructions import LIBRARY_CALLS
from minippl.compiler.codegen.vector_math import INLINE
from minippl.compiler.ir import builder
from minippl.compiler.ir.nodes import (
    CONTEXT,
    INT,
    Alloc,
    Buffer,
    Check,
    For,
    If,
    Statement,
    Store,
    Value,
    walk,
)

LONGEST_NESTED_LOOP = 12
_ARITHMETIC = {"add", "sub", "mul", "neg", "lt", "le", "select"}


class Shapes:
    """How each value changes with the loop's index: not at all, by one, by a fixed step, or in any way."""

    def __init__(self, loop: For) -> None:
        self.statements = list(walk(loop.body))
        self.nested = [each for each in self.statements if isinstance(each, For)]
        self.private = {each.buffer for each in self.statements if isinstance(each, Alloc)}  # to an iteration
        self.reserved: set[Value] = set()  # addresses in memory that an iteration reserves
        self.varying: set[Value] = {loop.index}
        self.consecutive: set[Value] = {loop.index}
        self.distinct: set[Value] = {loop.index}  # differs between any two iterations
        self.stepping = {each.index for each in self.nested}  # changes within one iteration
        self.inner = {each for each in self.statements if isinstance(each, Value)} | self.stepping
        self.is_costly = any(each.op in INLINE for each in self.inner)
        self.always = set(loop.body)
        # Cells that carry one address, the same for all lanes, from a branch to its reverse.
        self.pointers: set[Buffer] = set()
        # Lanes that agree on `size` run together, so it counts as the same in all. So do the `sized` values.
        self.size, self.sized = _ragged_size(loop, self)
        self.ragged = [each for each in self.nested if not self.sized.isdisjoint(each.operands)]
        stores = Counter(each.buffer for each in self.statements if isinstance(each, Store))
        self.written = set(stores)
        for node in self.statements:
            if isinstance(node, Store) and node.index in self.reserved:
                self.private.add(node.buffer)
            elif isinstance(node, Store) and node.value.op == "reserve" and node.buffer.kind == "cell":
                if node.buffer in self.private and stores[node.buffer] == 1:
                    self.private.remove(node.buffer)
                    self.pointers.add(node.buffer)
            elif node is self.size:
                self.stepping.add(node)
            elif isinstance(node, Value):
                self._classify(node)

    @property
    def is_scattered(self) -> bool:
        """Whether the lanes reach shared elements that are not adjacent."""
        return any(
            each.operands[0] in self.varying and each.operands[0] not in self.consecutive
            for each in self.statements
            if isinstance(each, Store) or getattr(each, "op", "") == "load"
        )

    def _classify(self, node: Value) -> None:
        moving = [each for each in node.args if each in self.varying]
        if not self.stepping.isdisjoint(node.args):
            self.stepping.add(node)
        is_offset = node.op in ("add", "sub") and not self.reserved.isdisjoint(node.args)
        if node.op == "reserve" or is_offset or not self.pointers.isdisjoint(node.reads):
            self.reserved.add(node)
        if moving or (node.op == "load" and (node.data in self.private or node.args[0] in self.reserved)):
            self.varying.add(node)
        if node.type == INT and len(moving) == 1 and node.op in ("add", "sub", "mul"):
            if moving[0] in self.consecutive and (
                node.op == "add" or (node.op == "sub" and moving[0] is node.args[0])
            ):
                self.consecutive.add(node)
            if moving[0] in self.distinct and (
                node.op != "mul" or any(each.op == "const" for each in node.args)
            ):
                self.distinct.add(node)

    def allows(self, node: Statement, loop: For) -> bool:
        if not self.pointers.isdisjoint(node.writes):
            return True
        is_access = isinstance(node, Store) or (isinstance(node, Value) and node.op == "load")
        for buffer in (*node.reads, *node.writes) if is_access else ():
            if buffer.kind == "absolute" and (node.operands[0] in self.reserved) != (buffer in self.private):
                return False
        # A reserved address counts vectors, not words, so it must be used for nothing else.
        if node not in self.reserved and not self.reserved.isdisjoint(node.operands[is_access:]):
            return False
        if isinstance(node, Alloc) and node.buffer.kind == "cell":
            return True
        if isinstance(node, Alloc) or (isinstance(node, Value) and node.op == "reserve"):
            is_new = not getattr(node, "again", False)
            return is_new and not loop.keeps_memory and self.varying.isdisjoint(node.operands)
        if isinstance(node, Value):
            return node.op != "address" and (self.is_costly or node.op not in LIBRARY_CALLS)
        if isinstance(node, For):
            return self.inner.isdisjoint(set(node.operands) - self.sized) and loop.index not in node.operands
        return isinstance(node, Store | If | Check)


def _ragged_size(loop: For, shapes: Shapes) -> tuple[Value | None, set[Value]]:
    """The one int that an iteration looks up for the lengths of its loops, and the arithmetic on it."""
    pending, traced = [end for each in shapes.nested for end in each.operands], set[Value]()
    while pending:
        if (node := pending.pop()) not in traced and (node in shapes.inner or node is loop.index):
            traced.add(node)
            pending += node.args if node.op in _ARITHMETIC else ()
    sources = [each for each in traced if each.op not in _ARITHMETIC]
    if len(sources) != 1 or (size := sources[0]).op != "load" or size not in shapes.always:
        return None, set()
    # What comes before it may be done twice, if a long row hands the rest to the scalar loop.
    before = walk(loop.body[: loop.body.index(size)])
    if size.data.kind == "absolute" or any(not shapes.private.issuperset(each.writes) for each in before):
        return None, set()
    return size, traced


def can_vectorise(loop: For, shapes: Shapes) -> bool:
    accesses: dict[Buffer, list[tuple[str, Value]]] = defaultdict(list)
    for node in shapes.statements:
        if not shapes.allows(node, loop):
            return False
        if isinstance(node, Value) and node.op == "load":
            accesses[node.data].append(("load", node.args[0]))
        elif isinstance(node, Store):
            accesses[node.buffer].append(("add" if node.adds else "store", node.index))
    for buffer, found in accesses.items():
        kinds, indices = {kind for kind, _ in found}, {index for _, index in found}
        if buffer in shapes.private or buffer in shapes.pointers or kinds in ({"load"}, {"add"}):
            continue
        if shapes.nested and not indices <= shapes.distinct - shapes.stepping:
            return False
        # Lanes are scattered in ascending order, so a lone store needs nothing more.
        is_lone_store = len(found) == 1 and found[0][1] in shapes.varying and not loop.backwards
        if buffer is CONTEXT or not (is_lone_store or (len(indices) == 1 and indices <= shapes.distinct)):
            return False
    return True


def fills_vectors(loop: For, lanes: int) -> bool:
    """Whether the loop counts from 0 to an evident multiple of the lanes, and so needs no mask."""
    factor = builder.known(loop.stop.args[1]) if loop.stop.op == "mul" else None
    return loop.start is builder.ZERO and factor is not None and factor % lanes == 0
