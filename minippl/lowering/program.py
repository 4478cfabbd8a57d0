"""A whole program: the function that binds its data, and the stretch from unknowns to any block's end."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import ZERO
from minippl.compiler.ir.flow import Flow
from minippl.compiler.ir.nodes import INT, REAL, Buffer, Function, Value
from minippl.compiler.passes.rewrite import Rewriter
from minippl.frontend import tree
from minippl.lowering.accumulators import gather
from minippl.lowering.data import (
    Input,
    forget_missing_scalars,
    nodes_of,
    read_data_block,
    refuse_reads_of_nulls,
    run_checked_block,
)
from minippl.lowering.declarations import Leaf, build, leaves_of, limits, shape_of, value_of
from minippl.lowering.expressions import evaluate
from minippl.lowering.frame import Frame, Places
from minippl.lowering.statements import run_all
from minippl.lowering.syntax import names_read
from minippl.lowering.terms import EVERY_ELEMENT, Collector
from minippl.lowering.unknowns import (
    Constrained,
    MissingElements,
    Unknown,
    completed,
    free_shape,
)
from minippl.lowering.values import each_leaf, settle

UNBOUNDED = 2**62  # stands for no bound on a discrete unknown
MOST_REPORTED = 50_000_000  # numbers in one draw
REPORTED_BLOCKS = ("parameters", "transformed parameters", "generated quantities")


class Omitted(NamedTuple):
    """The variables in which unknown elements have been replaced by stand-ins, which are supplied as data."""

    wholly: frozenset[str] = frozenset()  # no element is unknown any more
    partly: frozenset[str] = frozenset()  # parameters, whose other elements are laid out as missing data are
    skipping: frozenset[str] = frozenset()  # a mask says which elements have no terms


NOTHING_OMITTED = Omitted()
INTS = "$z"  # names the one mask of the int parameters that skip terms but keep their elements


class Lowered:
    """A checked program, for data that have missing elements in the variables named.

    `bind` exports the data, the transformed data and the layout; every other function captures them.
    """

    dim: Value
    constrained_dim: Value
    discrete_range: Stored

    def __init__(
        self,
        program: tree.Program,
        missing: Collection[str] = (),
        omitted: Omitted = NOTHING_OMITTED,
        places: Places | None = None,
    ) -> None:
        self.program, self.missing, self.omitted = program, missing, omitted
        self.places = places or Places(program)
        self.unknowns: dict[str, Unknown] = {}
        self.shapes: dict[str, list[Value]] = {}  # of all that is reported
        self.reported = {block: leaves_of(program.declarations(block)) for block in REPORTED_BLOCKS}
        with builder.function_body() as body:
            frame = Frame(self.places, Flow({}), program.blocks["transformed data"])
            self.inputs = read_data_block(frame, program, missing)
            run_checked_block(frame, program, "transformed data")
            forget_missing_scalars(frame, program, missing)
            self.constants = {
                name: value for name, value in frame.variables.items() if not name.startswith("$")
            }
            data = leaves_of(program.declarations("data"))
            self._lay_out(frame, [each for each in data if each.name in missing])
        exported = (
            tuple(self.constants.values()),
            tuple(map(tuple, self.shapes.values())),
            tuple(
                (each.offset, each.free_offset, each.free_size, each.free_strides)
                for each in self.unknowns.values()
            ),
            (self.dim, self.constrained_dim, self.discrete_range),
        )
        self.bind = Function("bind", [], body, None, list(dict.fromkeys(nodes_of(exported))))
        if missing:
            refuse_reads_of_nulls(self.bind, program, self.inputs, self.places)
        for leaf in self.reported["parameters"]:
            if leaf.name in omitted.wholly | omitted.partly:
                shape, source = [Value("param", INT) for _ in leaf.sizes], Buffer(leaf.kind, leaf.name)
                self.inputs[leaf.name] = Input(source, shape, Buffer(INT, "mask"), Buffer(leaf.kind))
        masks = (name if name in self.inputs else INTS for name in sorted(omitted.skipping))
        self.skips = {name: Buffer(INT, "skipped") for name in masks}
        self.bind.is_cold = self.bind.keeps_memory = True
        self.handed = self._capture()

    def _capture(self) -> list[Value | Buffer]:
        """Refer to the exports of `bind` as other functions see them."""
        names = Rewriter()
        captured = names.capture(self.bind.exports)
        self.constants = {name: each_leaf(names.argument, value) for name, value in self.constants.items()}
        self.shapes = {name: [names.value(each) for each in shape] for name, shape in self.shapes.items()}
        for name, (leaf, *layout, missing_elements, strides, is_parameter) in self.unknowns.items():
            offset, free_offset, size = map(names.value, layout)
            self.unknowns[name] = Unknown(
                leaf,
                offset,
                free_offset,
                size,
                missing_elements,
                tuple(map(names.value, strides)),
                is_parameter,
            )
        self.dim, self.constrained_dim = names.value(self.dim), names.value(self.constrained_dim)
        self.discrete_range = names.argument(self.discrete_range)
        return captured

    def _lay_out(self, frame: Frame, with_nulls: list[Leaf]) -> None:
        total = ZERO
        for leaf in (each for block in self.reported.values() for each in block):
            with frame.at(leaf.declared):
                self.shapes[leaf.name] = shape_of(frame, leaf)
                total += arrays.checked_size(self.shapes[leaf.name])
                message = f"with `{leaf.name}`, a draw has {{}} numbers, but the limit is {MOST_REPORTED}"
                builder.require(total <= MOST_REPORTED, message, total, fatal=True)
        ends = {REAL: ZERO, INT: ZERO, "free": ZERO}
        for leaf in [*self.reported["parameters"], *with_nulls]:
            if leaf.name in self.omitted.wholly:
                continue
            missing_elements = None
            if leaf in with_nulls or leaf.name in self.omitted.partly:
                count = self.shapes[leaf.name] = [Value("param", INT)]
                missing_elements = MissingElements(
                    *(Stored(Buffer(kind, "missing"), count) for kind in (INT, REAL, REAL))
                )
            shape = self.shapes[leaf.name]
            with frame.at(leaf.declared):
                size = arrays.checked_size(shape)
                free = (
                    ZERO
                    if leaf.kind == INT
                    else size
                    if missing_elements
                    else arrays.checked_size(free_shape(leaf, shape))
                )
            self.unknowns[leaf.name] = Unknown(
                leaf, ends[leaf.kind], ends["free"], free, missing_elements, (), leaf not in with_nulls
            )
            ends[leaf.kind], ends["free"] = ends[leaf.kind] + size, ends["free"] + free
        for node in self.program.declarations("parameters"):
            if node.declared.kind == "tuple":
                start = self.unknowns[leaves_of([node])[0].name].free_offset
                self._interleave(node.name, node.declared, 0, start)
        self.dim, self.constrained_dim = ends["free"], ends[REAL]
        self.discrete_range = arrays.empty(2, ends[INT], type=INT)  # the least and greatest values
        for unknown in self.unknowns.values():
            if unknown.is_discrete:
                self._fill_range(frame, unknown)

    def _interleave(self, name: str, declared: tree.SizedType, depth: int, start: Value) -> Value:
        """Place a member of a tuple, inside `depth` axes, in u, and give the room that one takes."""
        if declared.kind != "tuple":
            unknown = self.unknowns[name] = self.unknowns[name]._replace(free_offset=start)
            return arrays.checked_size(free_shape(unknown.leaf, self.shapes[name])[depth:])
        size, inner = ZERO, depth + len(declared.dims)
        for position, item in enumerate(declared.items, 1):
            size += self._interleave(f"{name}.{position}", item, inner, start + size)
        members = [each for each in self.unknowns if each.startswith(name + ".")]
        for count in reversed(self.shapes[members[0]][depth:inner]):
            for each in members:
                unknown = self.unknowns[each]
                self.unknowns[each] = unknown._replace(free_strides=(size, *unknown.free_strides))
            size *= count
        return size

    def _fill_range(self, frame: Frame, unknown: Unknown) -> None:
        """Bounds that move with other parameters count as their extremes here; the density checks them."""
        shape = self.shapes[unknown.leaf.name]
        for side, (name, default) in enumerate((("lower", -UNBOUNDED), ("upper", UNBOUNDED))):
            row = self.discrete_range[side]
            part = Stored(row.buffer, shape, row.offset + unknown.offset)
            bound = getattr(unknown.leaf.declared, name)
            if unknown.missing_elements or bound is None:
                part[()] = default
            elif self.varies(bound):
                end = self._extreme(frame, bound, side)
                part[()] = default if end is None else ops.select(ops.absolute(end) < 2**31, end, default)
            else:
                limit = limits(frame, unknown.leaf, shape, [name])
                part[()] = (
                    arrays.Array(shape, lambda *i, limit=limit: limit(*i)[0], INT) if shape else limit()[0]
                )

    def _extreme(self, frame: Frame, node: tree.Expression, side: int) -> Value | None:
        """The least or greatest value of a sum of data and int parameters. None for anything else."""
        if not (node.type.is_scalar and node.type.base == INT):
            return None
        if not self.varies(node):
            return evaluate(frame, node)
        match node:
            case tree.Name():
                end = self.discrete_range[side, self.unknowns[node.name].offset]
                return ops.minimum(ops.maximum(end, -(2**50)), 2**50)
            case tree.Call(name="add" | "subtract" as name, arguments=[left, right], operator=str()):
                a, b = self._extreme(frame, left, side), self._extreme(frame, right, side ^ (name != "add"))
                return None if a is None or b is None else a + b if name == "add" else a - b
        return None

    def varies(self, *bounds: tree.Node | None) -> bool:
        """Whether these parts of a parameter's declaration read another parameter."""
        names = names_read(each for each in bounds if each is not None)
        return any(each.name in names for each in self.program.declarations("parameters"))

    def frame(self, collector: Collector | None = None) -> Frame:
        """One that has the data and the transformed data."""
        return Frame(self.places, Flow(self.constants), [], collector)

    def start(self, source: Constrained, collector: Collector, *blocks: str) -> Frame:
        """Emit the parameters, taken from `source`, and then these blocks in turn."""
        frame = self.frame(collector)
        for node in self.program.declarations("data"):
            if any(self.inputs[leaf.name].mask for leaf in leaves_of([node])):
                self._declare(frame, node, lambda leaf: self._completed(frame, source, leaf))
        for node in self.program.declarations("parameters"):
            self._declare(frame, node, lambda leaf: self._parameter(frame, source, leaf))
        self.run(frame, *blocks)
        return frame

    def run(self, frame: Frame, *blocks: str) -> None:
        """Transformed parameters that only gather terms have no value if the model block runs with them."""
        if "model" in blocks:
            gather(frame, [each for block in blocks for each in self.program.blocks[block]])
        for block in blocks:
            statements = self.program.blocks[block]
            frame.add_statements(statements)
            if block != "model":
                run_checked_block(frame, self.program, block)
            elif statements:  # its variables are local
                run_all(frame, [tree.Block(statements[0].span, statements)])

    def _declare(self, frame: Frame, node: tree.Declaration, make: Callable[[Leaf], object]) -> None:
        with frame.at(node):
            frame.variables[node.name] = build(node, make)
        settle(frame.variables[node.name])

    def _parameter(self, frame: Frame, source: Constrained, leaf: Leaf) -> Any:
        if leaf.name in self.inputs:
            return self._completed(frame, source, leaf)
        unknown = self.unknowns[leaf.name]
        value = source.value(frame, unknown)
        if leaf.name in self.omitted.skipping:
            value.buffer.skipped = self.skips[INTS], unknown.offset - value.offset
        return value

    def _completed(self, frame: Frame, source: Constrained, leaf: Leaf) -> Any:
        name, is_parameter = leaf.name, leaf in self.reported["parameters"]
        unknown, given = self.unknowns.get(name), self.inputs[name].unguarded
        if given is None or not (unknown or is_parameter or name in self.skips):
            return value_of(frame, leaf)
        shape = shape_of(frame, leaf) if is_parameter else getattr(value_of(frame, leaf), "shape", ())
        if unknown:
            frame.missing[name] = source.value(frame, unknown)
        whole = completed(frame, name, Stored(given, shape), unknown and unknown.missing_elements)
        if name in self.skips:
            whole.buffer.skipped = EVERY_ELEMENT if is_parameter and not unknown else self.skips[name], ZERO
        builder.state.memory.pop(whole.buffer, None)  # so that even a scalar is loaded from its place
        return whole if whole.ndim else whole.at()
