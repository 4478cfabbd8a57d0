"""Stan's values as staged scalars, arrays, and tuples of them. An array of tuples is a tuple of arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Array, Stored
from minippl.compiler.ir.builder import const, convert
from minippl.compiler.ir.calls import send
from minippl.compiler.ir.nodes import INT, REAL
from minippl.library.define import require_same_shape
from minippl.library.types import Type


def each_leaf(function: Callable[..., Any], *values: Any) -> Any:
    if isinstance(values[0], tuple):
        return tuple(each_leaf(function, *parts) for parts in zip(*values, strict=True))
    return function(*values)


def first_leaf(value: Any) -> Any:
    return first_leaf(value[0]) if isinstance(value, tuple) else value


def promote(value: Any, wanted: Type) -> Any:
    if wanted.base == "tuple":
        return tuple(promote(item, kind) for item, kind in zip(value, wanted.items, strict=True))
    if wanted.base in ("function", "void"):
        return value
    if wanted.base != "int":
        return arrays.as_real(value)
    return value if isinstance(value, Array) else convert(value, INT)


def snapshot(value: Any) -> Any:
    """A value that no later assignment changes."""
    return each_leaf(lambda leaf: arrays.copy(leaf) if isinstance(leaf, Array) else leaf, value)


def stack(*items: Any) -> Any:
    """Equally shaped scalars or arrays along a new first axis."""
    require_same_shape("the items in brackets", *items)
    first = items[0]
    kind = first.type if isinstance(first, Array) else const(first).type
    if not isinstance(first, Array) and all(builder.known(each) is not None for each in items):
        result = arrays.table([builder.known(each) for each in items])
        result.buffer.is_settled = True
        return result
    result = arrays.empty(len(items), *getattr(first, "shape", ()), type=kind)
    for position, item in enumerate(items):
        result[position] = item
    return result


def require_shape(shape: Sequence[Any], value: Array, name: str) -> None:
    is_empty = const(False)  # an array with no items says nothing of their sizes
    for axis, (wanted, given) in enumerate(zip(shape, value.shape, strict=True)):
        where = f" in dimension {axis + 1}" if len(shape) > 1 else ""
        message = f"`{name}` has size {{}}{where}, but is given a value of size {{}}"
        builder.require(ops.eq(wanted, given) | is_empty, message, wanted, given, fatal=True)
        is_empty |= ops.eq(wanted, 0)


def unset(kind: str) -> Any:
    return const(-(2**31) if kind == INT else float("nan"))


def show(channel: int, value: Any, dims: int = 0) -> None:
    """Print a value as Stan does. `dims` are those of an array of tuples."""
    if isinstance(value, Array) or (isinstance(value, tuple) and dims):
        send(channel, "[")
        with builder.loop(0, first_leaf(value).shape[0]) as i:
            with builder.when(i > 0):
                send(channel, ",")
            show(channel, each_leaf(lambda leaf: leaf[i], value), max(dims - 1, 0))
        send(channel, "]")
    elif isinstance(value, tuple):
        for position, item in enumerate(value):
            send(channel, "," if position else "(")
            show(channel, item)
        send(channel, ")")
    else:
        send(channel, "{}", value)


def kind_of(type: Type) -> str:
    return INT if type.base == "int" else REAL


def settle(value: Any, is_data: bool = False) -> None:
    """Note that nothing writes this value's arrays from here on."""

    def mark(leaf: Any) -> None:
        if isinstance(leaf, Stored):
            leaf.buffer.is_settled = True
            if is_data and not leaf.buffer.data_shape:  # a later variable is a view of the first
                leaf.buffer.data_shape = leaf.shape

    each_leaf(mark, value)


def placeholder(type: Type, dims: int = 0) -> Any:
    """An empty value of a type, for code that is never reached."""
    if type.base == "tuple":
        return tuple(placeholder(each, dims + type.dims) for each in type.items)
    rank = dims + type.rank
    return arrays.empty(*[0] * rank, type=kind_of(type)) if rank else unset(kind_of(type))
