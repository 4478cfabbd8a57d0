"""The functions that every back-end uses. Each builder takes a `Lowered` program and gives its stages."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from minippl.compiler.ir import builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import ZERO
from minippl.compiler.ir.nodes import INT, REAL, Alloc, Buffer, Function, Value
from minippl.compiler.passes.batch import batch_calls
from minippl.compiler.passes.collapse import collapse
from minippl.compiler.passes.fission import split_off_sums
from minippl.compiler.passes.flatten import flatten_branches
from minippl.compiler.passes.fuse import drop_blanking, fuse
from minippl.compiler.passes.gradient import differentiate
from minippl.compiler.passes.group import group_rows
from minippl.compiler.passes.hoist import hoist
from minippl.compiler.passes.localise import localise
from minippl.compiler.passes.optimise import optimise, tidy
from minippl.compiler.passes.powers import expand_powers
from minippl.compiler.passes.prune import prune
from minippl.compiler.passes.staging import Stages, split
from minippl.compiler.passes.sums import forward_sums
from minippl.compiler.passes.tabulate import tabulate
from minippl.frontend import tree
from minippl.lowering.declarations import value_of
from minippl.lowering.frame import Frame
from minippl.lowering.program import Lowered
from minippl.lowering.terms import Collector, Term, log_density
from minippl.lowering.unknowns import Constrained, Unconstrained, Unconstraining, Unknown

DENSITY_BLOCKS = ("transformed parameters", "model")

# Changes how the log density, which is added up in the cell, is computed, but not its value.
Pass = Callable[[Lowered, Function, Buffer], Function]


def staged(function: Function, sums: Sequence[Buffer] = (), moves_rejections: bool = True) -> Stages:
    """A function without a gradient, ready to compile."""
    return split(optimise(function), sums, moves_rejections)


def with_gradient(function: Function, target: Buffer, inputs: Buffer, gradient: Buffer) -> Stages:
    """A function that also adds the derivative of `target` by `inputs` to `gradient`, ready to compile."""
    function = collapse(prune(hoist(localise(expand_powers(prune(function), inputs, target)))))
    stages = split_off_sums(group_rows(split(forward_sums(function, target), [target])))
    main = fuse(prune(batch_calls(tabulate(stages.main))))
    main = differentiate(main, target, {inputs: gradient})
    return stages._replace(main=drop_blanking(optimise(main)))


def reads_target(lowered: Lowered) -> bool:
    program = lowered.program
    roots = [*program.functions, *(each for block in DENSITY_BLOCKS for each in program.blocks[block])]
    return any(isinstance(each, tree.CurrentTarget) for root in roots for each in root.walk())


def log_density_body(
    lowered: Lowered, source: Constrained, collect: Callable[[], Collector] = Collector
) -> tuple[Buffer, Value]:
    """Emit the log density; the result is a cell that is only added to, and the value to return."""
    collector = collect()
    lowered.start(source, collector, *DENSITY_BLOCKS)
    target = collector.target
    if reads_target(lowered):
        target = builder.cell(REAL, 0.0, "target")
        builder.store(target, 0, builder.load(collector.target), adds=True)
    builder.state.memory.pop(target, None)
    total = builder.load(target)
    return target, ops.select(ops.is_nan(total), -math.inf, total)


def _after(passes: Sequence[Pass], lowered: Lowered, function: Function, target: Buffer) -> Function:
    function = flatten_branches(function)
    for each in passes:
        function = each(lowered, function, target)
    return function


def gradient(lowered: Lowered, *passes: Pass) -> Stages:
    """`(u, z, gradient)` gives the log density with its Jacobian, and fills the gradient."""
    u, z, result = Buffer(REAL, "u"), Buffer(INT, "z"), Buffer(REAL, "gradient")
    with builder.function_body() as body:
        Stored(result, [lowered.dim])[:] = 0.0
        target, total = log_density_body(lowered, Unconstrained(u, z))
    function = Function("gradient", [u, z, result], body, total)
    return with_gradient(_after(passes, lowered, function, target), target, u, result)


def _value_function(
    lowered: Lowered, source: type[Constrained], collect: Callable[[], Collector]
) -> tuple[Function, Buffer]:
    reals, z = Buffer(REAL, "reals"), Buffer(INT, "z")
    with builder.function_body() as body:
        target, total = log_density_body(lowered, source(reals, z), collect)
    return Function("density", [reals, z], body, total), target


def unstaged_density(lowered: Lowered, *passes: Pass) -> tuple[Function, Buffer]:
    """As a further pass would get it, with its target."""
    function, target = _value_function(lowered, Unconstrained, Collector)
    return _after(passes, lowered, function, target), target


def density(lowered: Lowered, *passes: Pass) -> Stages:
    """`(u, z)` gives the log density with its Jacobian."""
    function, target = unstaged_density(lowered, *passes)
    return staged(function, [target])


class _WithoutJacobian(Collector):
    def add(self, term: Term, value: Any) -> None:
        if term.role != "jacobian":
            super().add(term, value)


def joint(lowered: Lowered) -> Stages:
    """`(x, z)` gives the log density with no Jacobian."""
    function, target = _value_function(lowered, Constrained, _WithoutJacobian)
    return staged(function, [target])


class _Strict(Collector):
    def add(self, term: Term, value: Any) -> None:
        builder.require(ops.is_finite(value), "this adds {} to the log density", value)

    def instance(self, term: Term, arguments: Sequence[Any], check: Callable[[], None]) -> None:
        check()
        value, scalars = (
            log_density(term, arguments),
            [each for each in arguments if isinstance(each, Value)][:3],
        )
        names = (
            name for name, each in zip(term.distribution.domains, arguments, strict=False) if each in scalars
        )
        where = ", ".join(f"{name} is {{}}" for name, _ in zip(names, scalars, strict=False))
        message = f"{term.distribution.name}: the log density is {{}}" + (f" where {where}" if where else "")
        builder.require(ops.is_finite(value), message, value, *scalars)


def diagnosis(lowered: Lowered) -> Function:
    """`(u, z)` rejects at the first term that is not finite."""
    function = tidy(_value_function(lowered, Unconstrained, _Strict)[0])
    function.is_cold = True
    return function


def unconstrain(lowered: Lowered) -> Function:
    """`(x, z, u)` fills u."""
    x, z, u = Buffer(REAL, "x"), Buffer(INT, "z"), Buffer(REAL, "u")
    with builder.function_body() as body:
        lowered.start(Unconstraining(x, z, u), Collector())
    return optimise(Function("unconstrain", [x, z, u], body))


class _Overlaying(Unconstrained):
    def __init__(self, x: Buffer, z: Buffer, u: Buffer, given: Mapping[str, Value]) -> None:
        super().__init__(u, z)
        self.given, self.source = given, Unconstraining(x, z, u)

    def value(self, frame: Frame, unknown: Unknown) -> Any:
        with builder.when(ops.truth(self.given[unknown.leaf.name])):
            self.source.value(frame, unknown)
        return super().value(frame, unknown)


def overlay(lowered: Lowered) -> Function:
    """`(x, z, u, given)` changes u to stand for x in each unknown whose flag in `given` is set."""
    x, z, u, given = Buffer(REAL, "x"), Buffer(INT, "z"), Buffer(REAL, "u"), Buffer(INT, "given")
    with builder.function_body() as body:
        flags = {name: builder.load(given, position) for position, name in enumerate(lowered.unknowns)}
        lowered.start(_Overlaying(x, z, u, flags), Collector())
    return optimise(Function("overlay", [x, z, u, given], body))


class _Writer:
    """Appends values to a buffer of reals and one of ints."""

    def __init__(self) -> None:
        self.buffers = {REAL: Buffer(REAL, "reals"), INT: Buffer(INT, "ints")}
        self.ends = {REAL: ZERO, INT: ZERO}

    def write(self, value: Any) -> None:
        part = Stored(self.buffers[value.type], getattr(value, "shape", ()), self.ends[value.type])
        part[()] = value
        self.ends[value.type] += part.size

    def write_unknowns(self, lowered: Lowered, frame: Frame) -> None:
        for name, unknown in lowered.unknowns.items():
            self.write(frame.missing[name] if unknown.missing_elements else value_of(frame, unknown.leaf))


def constrain(lowered: Lowered) -> Function:
    """`(u, z, x)` fills x."""
    u, z, writer = Buffer(REAL, "u"), Buffer(INT, "z"), _Writer()
    writer.buffers[INT] = Buffer(INT, "unused")
    with builder.function_body() as body:
        builder.emit(Alloc(writer.buffers[INT], lowered.discrete_range.shape[1]))
        writer.write_unknowns(lowered, lowered.start(Unconstrained(u, z), Collector()))
    return optimise(Function("constrain", [u, z, writer.buffers[REAL]], body))


def generate(lowered: Lowered, quantities: bool = True) -> Stages:
    """`(u, z, reals, ints)` writes x and z, the transformed parameters and the generated quantities."""
    u, z, writer = Buffer(REAL, "u"), Buffer(INT, "z"), _Writer()
    with builder.function_body() as body:
        frame = lowered.start(Unconstrained(u, z), Collector())
        writer.write_unknowns(lowered, frame)
        for block in ("transformed parameters", "generated quantities")[: 1 + quantities]:
            lowered.run(frame, block)
            for leaf in lowered.reported[block]:
                writer.write(value_of(frame, leaf))
    return staged(Function("generate", [u, z, *writer.buffers.values()], body), moves_rejections=False)
