"""The data and transformed data blocks, as the function that runs when data are bound."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.calls import leaves
from minippl.compiler.ir.nodes import INT, REAL, Block, Buffer, Function, Value
from minippl.compiler.passes.prune import prune
from minippl.compiler.passes.tape import inserted
from minippl.errors import DataError
from minippl.frontend import tree
from minippl.lowering.declarations import Leaf, build, check_constraints, leaves_of, shape_of, value_of
from minippl.lowering.frame import Frame, Places
from minippl.lowering.statements import run_all
from minippl.lowering.syntax import design_matrices, names_read
from minippl.lowering.values import settle, unset

_READ_TOO_EARLY = (
    "is missing, but a size, a bound or transformed data read it. "
    "Move that work to transformed parameters or the model block."
)


class Input(NamedTuple):
    """What Python supplies for a leaf of the data: a scalar, or an array with the shape that it has."""

    value: Value | Buffer
    shape: list[Value]
    # For a variable with missing elements: 1 where it has one, and a name for `value` that may read them.
    mask: Buffer | None = None
    unguarded: Buffer | None = None
    by_columns: bool = False


def read_data_block(frame: Frame, program: tree.Program, missing: Collection[str]) -> dict[str, Input]:
    inputs: dict[str, Input] = {}
    by_columns = design_matrices(program).difference(missing)

    def read(leaf: Leaf) -> Any:
        given = [Value("param", INT) for _ in leaf.sizes]
        mask = Buffer(INT, "mask") if leaf.name in missing else None
        source = Buffer(leaf.kind, leaf.name) if given or mask else Value("param", leaf.kind)
        unguarded = mask and Buffer(leaf.kind)
        inputs[leaf.name] = Input(source, given, mask, unguarded, leaf.name in by_columns)
        value: Any = source
        if isinstance(source, Buffer):
            shape = shape_of(frame, leaf)
            _require_declared_shape(frame, leaf, shape, given)
            value = Stored(source, shape[::-1]).T if leaf.name in by_columns else Stored(source, shape)
        if mask is None or unguarded is None:
            check_constraints(frame, leaf, value)
            return value
        check_constraints(frame, leaf, Stored(unguarded, value.shape), Stored(mask, value.shape))
        frame.changing.add(value.buffer)  # so that transformed data copy it, which is a read
        return value if given else value.at()

    for node in program.declarations("data"):
        with frame.at(node):
            frame.variables[node.name] = build(node, read)
        settle(frame.variables[node.name], is_data=True)
    return inputs


def _require_declared_shape(frame: Frame, leaf: Leaf, shape: list[Any], given: list[Value]) -> None:
    both_empty = ops.eq(arrays.checked_size(shape), 0) & ops.eq(Stored(Buffer(REAL), given).size, 0)
    for axis, (node, wanted, actual) in enumerate(zip(leaf.sizes, shape, given, strict=True)):
        where = f" in dimension {axis + 1}" if len(shape) > 1 else ""
        with frame.at(node):
            message = f"`{leaf.name}` has size {{}}{where} in the data, but is declared with size {{}}"
            builder.require(ops.eq(wanted, actual) | both_empty, message, actual, wanted, fatal=True)


def forget_missing_scalars(frame: Frame, program: tree.Program, missing: Collection[str]) -> None:
    """Exporting one would count as reading it."""

    def kept(leaf: Leaf) -> Any:
        return unset(leaf.kind) if leaf.name in missing and not leaf.sizes else value_of(frame, leaf)

    for node in program.declarations("data"):
        frame.variables[node.name] = build(node, kept)


def refuse_reads_of_nulls(
    bind: Function, program: tree.Program, inputs: Mapping[str, Input], places: Places
) -> None:
    """A missing element has no value for a size, a bound or transformed data to read."""
    guarded = {each.value: (name, each) for name, each in inputs.items() if each.mask}

    def guard(block: Block) -> None:
        for node in list(block):
            for inner in node.blocks:
                guard(inner)
            for name, (_, shape, mask, *_) in (guarded[each] for each in node.reads if each in guarded):
                assert mask is not None
                with inserted(block, block.index(node)), ExitStack() as stack:
                    whole = Stored(mask, shape)
                    stack.enter_context(places.at(declared[name]))
                    position = (
                        node.args[0]
                        if isinstance(node, Value)
                        else stack.enter_context(builder.loop(0, whole.size))
                    )
                    indices = [
                        position // stride % size + 1
                        for size, stride in zip(shape, whole.strides, strict=True)
                    ][:4]
                    element = f"{name}[{','.join(['{}'] * len(indices))}]" if indices else name
                    message = f"`{element}` {_READ_TOO_EARLY}"
                    builder.require(ops.eq(builder.load(mask, position), 0), message, *indices, fatal=True)

    declared = {leaf.name: leaf.declared for leaf in leaves_of(program.declarations("data"))}
    guard(prune(bind).body)
    for node in (each for block in tree.BLOCKS[2:] for each in program.declarations(block)):
        for name in names_read([node.declared]) & {name for name, _ in guarded.values()}:
            raise DataError(
                f"`{name}` has missing elements, so a size or a bound cannot read it", node.declared.span
            )


def run_checked_block(frame: Frame, program: tree.Program, block: str) -> None:
    """Run a block whose variables' constraints are checked at its end."""
    run_all(frame, program.blocks[block])
    for leaf in leaves_of(program.declarations(block)):
        check_constraints(frame, leaf, value_of(frame, leaf))
    for node in program.declarations(block):
        settle(frame.variables[node.name], is_data=block == "transformed data")
        frame.changing -= {
            each.buffer for each in leaves((frame.variables[node.name],)) if isinstance(each, Stored)
        }


def nodes_of(value: Any) -> list[Value | Buffer]:
    """What has to be exported for a staged value to be used in another function."""
    found: list[Any] = []
    for each in leaves((value,)):
        found += (
            [each.buffer, each.offset, *each.shape, *each.strides] if isinstance(each, Stored) else [each]
        )
    return [each for each in found if not (each.op == "const" if isinstance(each, Value) else each.table)]
