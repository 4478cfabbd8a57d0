"""Staged arrays. They index from 0 as in NumPy, without negative indices, and without checks.

Arithmetic on arrays is lazy, so that a whole expression fuses into the loop that consumes it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import Any

from minippl.compiler.ir import builder, ops
from minippl.compiler.ir.builder import ONE, ZERO, const, convert
from minippl.compiler.ir.scalars import BOOL, INT, REAL, Buffer, Value

MOST_ELEMENTS = 2**31 - 1


def _lifted(function: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[[Any, Any], Any]:
    return lambda self, other: elementwise(function, *((other, self) if reflected else (self, other)))


class Array:
    """A shape and a way to compute each element."""

    def __init__(self, shape: Sequence[Any], element: Callable[..., Any], type: str = REAL) -> None:
        self.shape: tuple[Any, ...] = tuple(convert(each, INT) for each in shape)
        self.type = type
        self._element = element

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return reduce(ops.mul, self.shape, ONE)

    @property
    def T(self) -> Any:
        """With the last two axes swapped."""
        *outer, rows, columns = self.shape
        return Array((*outer, columns, rows), lambda *i: self.at(*i[:-2], i[-1], i[-2]), self.type)

    def at(self, *indices: Any) -> Any:
        return convert(self._element(*indices), self.type)

    def _pick(self, key: Any) -> tuple[list[Any], list[int], list[Any]]:
        """For a key of ints and slices: the first index on each axis, the axes kept, and their sizes."""
        keys = key if isinstance(key, tuple) else (key,)
        keys += (slice(None),) * (self.ndim - len(keys))
        starts, kept, shape = [], [], []
        for axis, (each, size) in enumerate(zip(keys, self.shape, strict=True)):
            if isinstance(each, slice):
                starts.append(convert(0 if each.start is None else each.start, INT))
                kept.append(axis)
                shape.append(ops.sub(size if each.stop is None else each.stop, starts[-1]))
            else:
                starts.append(convert(each, INT))
        return starts, kept, shape

    def __getitem__(self, key: Any) -> Any:
        starts, kept, shape = self._pick(key)

        def element(*indices: Any) -> Any:
            steps = dict(zip(kept, indices, strict=True))
            return self.at(*(start + steps.get(axis, 0) for axis, start in enumerate(starts)))

        return Array(shape, element, self.type) if kept else element()

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError("a lazy array cannot be written; copy() it first")

    def __len__(self) -> int:
        raise TypeError("the length of a staged array is shape[0] outside a @kernel")

    def __iter__(self) -> Iterator[Any]:
        raise TypeError("loop over a staged array by index, with range() in a @kernel")

    def __neg__(self) -> Any:
        return elementwise(operator.neg, self)

    __add__, __radd__ = _lifted(operator.add), _lifted(operator.add, True)
    __sub__, __rsub__ = _lifted(operator.sub), _lifted(operator.sub, True)
    __mul__, __rmul__ = _lifted(operator.mul), _lifted(operator.mul, True)
    __truediv__, __rtruediv__ = _lifted(operator.truediv), _lifted(operator.truediv, True)
    __pow__ = _lifted(operator.pow)


class Stored(Array):
    """A view of a buffer. Without `strides` it is dense, with the last index moving fastest."""

    def __init__(
        self, buffer: Buffer, shape: Sequence[Any], offset: Any = 0, strides: Sequence[Any] | None = None
    ) -> None:
        super().__init__(shape, lambda *indices: builder.load(buffer, self.position(*indices)), buffer.type)
        self.buffer, self.offset = buffer, const(offset)
        self.strides = tuple(map(const, _dense_strides(self.shape) if strides is None else strides))

    @property
    def is_dense(self) -> bool:
        """Whether it is known, while compiling, to have no gaps and its last index moving fastest."""
        return all(_same(a, b) for a, b in zip(self.strides, _dense_strides(self.shape), strict=True))

    @property
    def T(self) -> Any:
        shape, strides = ((*each[:-2], each[-1], each[-2]) for each in (self.shape, self.strides))
        return Stored(self.buffer, shape, self.offset, strides)

    def position(self, *indices: Any) -> Any:
        steps = (ops.mul(i, s) for i, s in zip(indices, self.strides, strict=True))
        found = reduce(ops.add, steps, self.offset)
        builder.note((self.buffer, found), (self, indices))
        return found

    def __getitem__(self, key: Any) -> Any:
        starts, kept, shape = self._pick(key)
        if not kept:
            return self.at(*starts)
        return Stored(self.buffer, shape, self.position(*starts), [self.strides[axis] for axis in kept])

    def __setitem__(self, key: Any, value: Any) -> None:
        self.write(key, value, adds=False)

    def write(self, key: Any, value: Any, adds: bool) -> None:
        """Assign or add, element by element: `value` must not read what an earlier element overwrote."""
        starts, kept, _ = self._pick(key)
        if not kept:
            builder.store(self.buffer, self.position(*starts), value, adds)
            return
        part = self[key]
        if part.ndim > 1 and part.is_dense and (not isinstance(value, Array) or _is_dense(value)):
            part, value = flat(part), flat(value) if isinstance(value, Array) else value
        with loops(part.shape) as indices:
            builder.store(self.buffer, part.position(*indices), element_of(value, indices), adds)


def _same(a: Value, b: Value) -> bool:
    return a is b or (a.op == b.op == "mul" and all(map(_same, a.args, b.args)))


def _dense_strides(shape: Sequence[Any]) -> list[Any]:
    strides = [ONE] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = ops.mul(strides[axis], shape[axis])
    return strides


def _is_dense(array: Array) -> bool:
    return isinstance(array, Stored) and array.is_dense


def element_of(value: Any, indices: Sequence[Any]) -> Any:
    """An element of an array, or the scalar that stands for all of them."""
    return value.at(*indices) if isinstance(value, Array) else const(value)


def elementwise(function: Callable[..., Any], *arguments: Any, type: str | None = None) -> Any:
    """Apply a scalar function lazily to arrays of one shape, and scalars."""
    arrays = [each for each in arguments if isinstance(each, Array)]
    if not arrays:
        return function(*arguments)

    def element(*indices: Any) -> Any:
        return function(*(element_of(each, indices) for each in arguments))

    if type is None:
        with builder.block():  # a rehearsal, to learn the type
            probes = [
                Value("param", each.type) if isinstance(each, Array) else const(each) for each in arguments
            ]
            type = REAL if const(function(*probes)).type == REAL else INT
    return Array(arrays[0].shape, element, type)


@contextmanager
def loops(shape: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """Nested loops over every index of a shape."""
    with ExitStack() as stack:
        yield tuple(stack.enter_context(builder.loop(ZERO, size)) for size in shape)


def checked_size(shape: Sequence[Any]) -> Any:
    """The number of elements, once it is known that an array can have this shape."""
    for size in shape:
        builder.require(ops.le(0, size), "a size is {}, but must not be negative", size, fatal=True)
    count = reduce(ops.mul, map(ops.real, shape), const(1.0))
    message = f"an array would have {{}} elements, but the limit is {MOST_ELEMENTS}"
    if len(shape) > 1:  # a single size cannot overflow, and the workspace limits memory
        builder.require(count <= MOST_ELEMENTS, message, count, fatal=True)
    return reduce(ops.mul, shape, ONE)


def empty(*shape: Any, type: str = REAL, name: str = "") -> Any:
    return Stored(builder.allocate(INT if type == BOOL else type, checked_size(shape), name), shape)


def full(value: Any, *shape: Any) -> Any:
    result = empty(*shape, type=const(value).type)
    result[()] = value
    return result


def zeros(*shape: Any) -> Any:
    return full(0.0, *shape)


def copy(array: Array, type: str | None = None) -> Any:
    result = empty(*array.shape, type=type or array.type)
    result[()] = array
    return result


def stored(value: Any) -> Any:
    """The same value, computed now if it is a lazy array."""
    if type(value) is tuple:
        return tuple(map(stored, value))
    return copy(value) if isinstance(value, Array) and not isinstance(value, Stored) else value


def dense(array: Array) -> Any:
    return array if _is_dense(array) else copy(array)


def flat(array: Array) -> Any:
    """One axis, in the order in which the last index moves fastest. A view if the array is dense."""
    return array if array.ndim == 1 else reshape(array, array.size)


def reshape(array: Array, *shape: Any) -> Any:
    source = dense(array)
    return Stored(source.buffer, shape, source.offset)


def as_real(value: Any) -> Any:
    if isinstance(value, Array):
        return value if value.type == REAL else Array(value.shape, value.at, REAL)
    return ops.real(value)


def table(numbers: Sequence[float]) -> Any:
    """A constant array, built into the code."""
    kind = INT if all(isinstance(each, int) for each in numbers) else REAL
    contents = tuple(numbers) if kind == INT else tuple(map(float, numbers))
    return Stored(Buffer(kind, table=contents), [len(contents)])


def total(value: Any) -> Any:
    """The sum of all elements."""
    if not isinstance(value, Array):
        return value
    result = builder.cell(value.type, 0)
    source = flat(value) if _is_dense(value) else value
    with loops(source.shape) as indices:
        builder.store(result, 0, source.at(*indices), adds=True)
    return builder.load(result)
