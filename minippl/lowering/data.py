"""The data and transformed data blocks, as the function that runs when data are bound."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from minippl.ir import arrays, builder, ops
from minippl.ir.arrays import Stored
from minippl.ir.calls import leaves
from minippl.ir.nodes import INT, REAL, Buffer, Value
from minippl.lowering.declarations import Leaf, build, check_constraints, leaves_of, shape_of, value_of
from minippl.lowering.frame import Frame
from minippl.lowering.statements import run_all
from minippl.lowering.values import settle
from minippl.syntax import tree


class Input(NamedTuple):
    """What Python supplies for a leaf of the data: a scalar, or an array with the shape that it has."""

    value: Value | Buffer
    shape: list[Value]
    mask: Buffer | None = None  # for a variable with missing elements: 1 where it has one


def read_data_block(frame: Frame, program: tree.Program, missing: Collection[str]) -> dict[str, Input]:
    inputs: dict[str, Input] = {}

    def read(leaf: Leaf) -> Any:
        given = [Value("param", INT) for _ in leaf.sizes]
        mask = Buffer(INT, "mask") if leaf.name in missing else None
        source = Buffer(leaf.kind, leaf.name) if given or mask else Value("param", leaf.kind)
        inputs[leaf.name] = Input(source, given, mask)
        value: Any = source
        if isinstance(source, Buffer):
            shape = shape_of(frame, leaf)
            _require_declared_shape(frame, leaf, shape, given)
            value = Stored(source, shape)
        check_constraints(frame, leaf, value, mask and Stored(mask, value.shape))
        return value if given or not mask else builder.load(value.buffer)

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
