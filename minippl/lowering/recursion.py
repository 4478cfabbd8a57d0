"""Functions that are recursive, or too large to inline. Each is a routine, with another for its derivative.

The routine describes its result in an array of words: scalars by their bits, arrays by address and shape.
The caller then copies the real parts out, and that copy carries the derivative, by running the body again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Array, Stored
from minippl.compiler.ir.calls import Routine, describe, leaves, stage_function
from minippl.compiler.ir.nodes import CONTEXT, INT, REAL, Buffer, Call, Function, Value
from minippl.compiler.passes.gradient import differentiate
from minippl.compiler.passes.prune import prune
from minippl.compiler.passes.rewrite import Rewriter
from minippl.frontend import tree
from minippl.library.types import VOID
from minippl.lowering.frame import Frame
from minippl.lowering.functions import enter
from minippl.lowering.statements import run_function_body
from minippl.lowering.terms import Collector, Term
from minippl.lowering.values import each_leaf, placeholder, settle

DEEPEST = 2000  # well within a thread's stack


def _boxed(leaf: Any) -> Any:
    """Reals travel in dense arrays, so that their adjoints can be laid out alike."""
    if isinstance(leaf, Array):
        return arrays.copy(leaf)
    return arrays.full(leaf, 1) if leaf.type == REAL else leaf


def _is_real(leaf: Any) -> bool:
    return bool(leaf.type == REAL)


def _packed(parts: Sequence[Any]) -> Any:
    """The reals among these, in one array."""
    whole = arrays.empty(sum(getattr(each, "size", 1) for each in parts if _is_real(each)))
    for place, part in zip(_unpacked(whole, parts), parts, strict=True):
        if _is_real(part):
            place[()] = part
    return whole


def _unpacked(whole: Stored, parts: Sequence[Any]) -> Iterator[Any]:
    """For each real part, its place in `whole`; ints stand for themselves."""
    start = whole.offset
    for part in parts:
        if _is_real(part):
            part = Stored(whole.buffer, getattr(part, "shape", ()), start)
            start += part.size
        yield part


def _copy(result: Stored, source: Stored, *arguments: Any) -> None:
    result[()] = source


class _Recursive:
    def __init__(self, frame: Frame, definition: tree.FunctionDefinition, arguments: tuple[Any, ...]) -> None:
        self.frame, self.definition = frame, definition
        self.is_scalar = each_leaf(lambda leaf: isinstance(leaf, Value), arguments)
        with builder.block():
            result = () if definition.result == VOID else placeholder(definition.result)
        # What it adds to the target is one more result.
        self.like = (
            (result, builder.const(0.0)) if definition.name.endswith(("_lp", "_jacobian")) else (result,)
        )
        self.functions: dict[bool, Function] = {}

    def run_body(self, depth: Any, boxed: tuple[Any, ...]) -> list[Any]:
        with self.frame.at(self.definition):
            message = f"`{self.definition.name}` has called itself more than {DEEPEST} deep"
            builder.require(depth <= DEEPEST, message, fatal=True)
        arguments = each_leaf(
            lambda leaf, scalar: leaf[0] if scalar and _is_real(leaf) else leaf, boxed, self.is_scalar
        )
        inner = enter(self.frame, self.definition, arguments, None)
        inner.collector, inner.within, inner.depth, inner.calls = Collector(), None, depth, (self.definition,)
        result = run_function_body(inner, self.definition)
        added = (builder.load(inner.collector.target),) if len(self.like) > 1 else ()
        return list(leaves((result, *added)))

    def routine(self, is_adjoint: bool, build: Callable[..., None], arguments: tuple[Any, ...]) -> Function:
        """The function exists before its body does, since the body calls it."""
        if is_adjoint not in self.functions:
            function = self.functions[is_adjoint] = Function(self.definition.name, [], [])
            function.keeps_memory = not is_adjoint and any(
                isinstance(each, Array) for each in leaves(self.like)
            )
            function.is_recursive = True
            seeds: dict[Buffer, Buffer] = {}
            staged = stage_function(function.name, lambda *given: build(seeds, *given), describe(arguments))
            function.parameters, function.body = staged.parameters, staged.body
            if is_adjoint:
                function.body = differentiate(prune(Rewriter().function(staged)), None, seeds).body
        return self.functions[is_adjoint]

    def forward(self, seeds: Any, words: Stored, depth: Any, boxed: tuple[Any, ...]) -> None:
        described = []
        for leaf in self.run_body(depth, boxed):
            if isinstance(leaf, Array):
                described += [builder.address(arrays.copy(leaf).buffer), *leaf.shape]
            else:
                described.append(ops.to_bits(leaf) if _is_real(leaf) else leaf)
        for position, word in enumerate(described):
            words[position] = word

    def backward(self, boxed: tuple[Any, ...]) -> Callable[..., None]:
        """The adjoint of copying out the result."""

        def build(seeds: Any, result: Stored, seed: Stored, depth: Any, boxed: Any, adjoints: Any) -> None:
            result[()] = _packed(self.run_body(depth, boxed))
            reals = (each.buffer for each in leaves(boxed) if _is_real(each))
            seeds.update(
                zip((result.buffer, *reals), (each.buffer for each in (seed, *adjoints)), strict=True)
            )

        def adjoint(*both: Any) -> None:
            (result, _, depth, *flat), (seed, _, _, *given) = both[: len(both) // 2], both[len(both) // 2 :]
            pairs = [pair for pair in zip(flat, given, strict=True) if _is_real(pair[0])]
            adjoints = tuple(arrays.zeros(*leaf.shape) if each is None else each for leaf, each in pairs)
            items = iter(flat)
            arguments = (
                arrays.empty(*result.shape),
                seed,
                depth,
                each_leaf(lambda _: next(items), boxed),
                adjoints,
            )
            outputs = [each.buffer for each in (arguments[0], seed, *adjoints)]
            builder.emit(Call(self.routine(True, build, arguments), list(leaves(arguments)), outputs))

        return adjoint

    def call(self, depth: Any, boxed: tuple[Any, ...]) -> tuple[Any, ...]:
        count = sum(1 + getattr(each, "ndim", 0) for each in leaves(self.like))
        arguments = (arrays.empty(count, type=INT), depth, boxed)
        outputs = [arguments[0].buffer, *([CONTEXT] if self.definition.name.endswith("_rng") else [])]
        builder.emit(Call(self.routine(False, self.forward, arguments), list(leaves(arguments)), outputs))
        words = (arguments[0][i] for i in range(count))
        parts = [_received(like, words) for like in leaves(self.like)]
        if any(map(_is_real, parts)):
            source, copy = _packed(parts), Routine(_copy)
            result = arrays.empty(source.size)
            copy.emit_adjoint = self.backward(boxed)
            copy(result, source, depth, *leaves(boxed))
            parts = list(_unpacked(result, parts))
        items = (each.at() if isinstance(each, Array) and not each.ndim else each for each in parts)
        return each_leaf(lambda _: next(items), self.like)


def _received(like: Any, words: Iterator[Any]) -> Any:
    first = next(words)
    if not isinstance(like, Array):
        return ops.from_bits(first) if _is_real(like) else first
    source = Stored(Buffer(like.type, kind="absolute"), [next(words) for _ in like.shape], first)
    return source if _is_real(like) else arrays.copy(source)


def call_recursive(frame: Frame, definition: tree.FunctionDefinition, arguments: Sequence[Any]) -> Any:
    if definition not in frame.routines:
        frame.routines[definition] = _Recursive(frame, definition, tuple(arguments))
    boxed = each_leaf(_boxed, tuple(arguments))
    settle(boxed)
    result, *added = frame.routines[definition].call(builder.const(frame.depth + 1), boxed)
    if added:
        assert frame.collector is not None
        role = "jacobian" if definition.name.endswith("_jacobian") else "neither"
        frame.collector.bare(Term(definition, role), added[0])  # type: ignore[arg-type]
    return None if definition.result == VOID else result
