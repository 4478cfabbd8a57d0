"""Calls that are not inlined: routines, closures and foreign functions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from minippl.compiler.ir import arrays, builder
from minippl.compiler.ir.arrays import Array, Stored
from minippl.compiler.ir.builder import ONE, const, convert
from minippl.compiler.ir.flow import is_scalar
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.nodes import BOOL, CONTEXT, INT, REAL, Buffer, Call, Function, Print, Value, walk


class Routine:
    """A kernel compiled once for each set of argument types, and called. It returns a scalar or nothing.

    Scalars and arrays, also inside tuples, are passed at run time; any other argument specialises it.
    Gradients do not look inside: use it under `with_partials`, or give it an `adjoint`.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._inline = kernel(function)
        self.__doc__, self.__name__, self.__module__ = (
            function.__doc__,
            function.__name__,
            function.__module__,
        )
        self._instances: dict[Any, tuple[Function, list[int]]] = {}
        self.emit_adjoint: Callable[..., Any] | None = None
        self.in_haste = False
        self.for_columns: Callable[[Stored, Stored], Stored] | None = None  # as in `Function`

    def adjoint(self, function: Callable[..., Any]) -> Routine:
        """Give the derivative of a routine whose outputs are fresh arrays, which nothing writes afterwards.

        `function` takes the routine's arguments and then, for each, its adjoint: an array of the same
        shape, one of a single element for a scalar, or None where no gradient flows. It adds to the inputs'.
        """
        backward = Routine(function)
        self.emit_adjoint = backward
        return backward

    def __call__(self, *arguments: Any) -> Any:
        arguments = _prepared(arguments)
        layout = describe(arguments)
        if layout not in self._instances:
            function = stage_function(self.__name__, self._inline, layout)
            function.in_haste, function.for_columns = self.in_haste, self.for_columns
            written = {buffer for statement in walk(function.body) for buffer in statement.writes}
            buffers = [each for each in function.parameters if isinstance(each, Buffer)]
            self._instances[layout] = (
                function,
                [i for i, each in enumerate([*buffers, CONTEXT]) if each in written],
            )
        function, positions = self._instances[layout]
        passed = list(leaves(arguments))
        buffers = [*(each.buffer for each in passed if isinstance(each, Stored)), CONTEXT]
        outputs = [buffers[i] for i in positions]
        if self.emit_adjoint is not None:
            assert function.result is None and len(passed) == len(arguments)
            passed = [each if _stays(each, outputs) else _snapshot(each) for each in passed]
        result = None if function.result is None else builder.cell(function.result.type)
        builder.emit(Call(function, passed, outputs, result, self.emit_adjoint, builder.state.place))
        return None if result is None else builder.load(result)


routine = Routine


def rare_routine(function: Callable[..., Any]) -> Routine:
    """One that takes so little of a run that LLVM's time on it matters more than its own."""
    made = Routine(function)
    made.in_haste = True
    return made


def _stays(argument: Value | Stored, outputs: list[Buffer]) -> bool:
    """Whether the argument will still be as it is now when the adjoint needs it."""
    return isinstance(argument, Value) or argument.buffer.is_settled or argument.buffer in outputs


def _snapshot(array: Stored) -> Any:
    """A copy with the same unit stride, which the callee has been specialised on."""
    by_columns = array.ndim > 1 and array.strides[-2] is ONE and array.strides[-1] is not ONE
    return arrays.copy(array.T).T if by_columns else arrays.copy(array)


def _rebuilt(like: Any, items: Iterator[Any]) -> Any:
    return like(*items) if hasattr(like, "_fields") else tuple(items)


def _prepared(value: Any) -> Any:
    if isinstance(value, tuple):
        return _rebuilt(type(value), map(_prepared, value))
    if is_scalar(value):
        return convert(value, INT) if const(value).type == BOOL else const(value)
    return arrays.stored(value)


def leaves(value: Any) -> Iterator[Any]:
    """The parts of an argument that are passed at run time."""
    if isinstance(value, tuple):
        for each in value:
            yield from leaves(each)
    elif isinstance(value, Value | Array):
        yield value


def describe(value: Any) -> tuple[Any, ...]:
    """What a function is specialised on: types, ranks, unit strides, and whatever is not staged."""
    if isinstance(value, tuple):
        return "tuple", type(value), tuple(map(describe, value))
    if isinstance(value, Stored):
        unit_axis = max((axis for axis, stride in enumerate(value.strides) if stride is ONE), default=None)
        return "array", value.type, tuple(axis == unit_axis for axis in range(value.ndim))
    return ("scalar", value.type) if isinstance(value, Value) else ("fixed", value)


def stage_function(name: str, build: Callable[..., Any], layout: tuple[Any, ...]) -> Function:
    """The function that `build` emits for arguments as described. An array is passed as its address,
    its sizes and its strides."""
    parameters: list[Any] = []

    def declare(node: Any) -> Any:
        parameters.append(node)
        return node

    def argument(kind: str, detail: Any, parts: Any = None) -> Any:
        if kind == "tuple":
            return _rebuilt(detail, (argument(*each) for each in parts))
        if kind == "array":
            buffer = declare(Buffer(detail))
            shape = [declare(Value("param", INT)) for _ in parts]
            strides = [declare(Value("param", INT)) for _ in parts]
            return Stored(
                buffer, shape, 0, [ONE if unit else each for unit, each in zip(parts, strides, strict=True)]
            )
        return declare(Value("param", detail)) if kind == "scalar" else detail

    with builder.function_body() as body:
        result = build(*argument(*layout))
        if result is not None:
            result = convert(result, REAL if const(result).type == REAL else INT)
    return Function(name, parameters, body, result)


def call_closure(address: Any, *arguments: Any) -> Any:
    """Call a compiled model function by its `Closure.address`. An array is passed as its address alone.

    The result is a real: minus infinity if the function rejected. A fatal fault, or a request to stop,
    leaves the calling kernel as well.
    """
    passed = _prepared(arguments)
    outputs = [CONTEXT, *(each.buffer for each in passed if isinstance(each, Stored))]
    result = builder.cell(REAL)
    builder.emit(Call(const(address), passed, outputs, result))
    return builder.load(result)


def call_foreign(name: str, *arguments: Any, writes: Sequence[Stored]) -> None:
    """Call a Fortran-style function of a Cython module, such as "scipy.linalg.cython_blas:dgemm",
    or a ctypes callback of one of minippl's own modules.

    Every argument is passed by reference; a one-letter string is a character. The module is imported
    when the call first runs. An int that the function writes fills only the low half of its element.
    """
    passed = _prepared(tuple(ord(each) if isinstance(each, str) else each for each in arguments))
    builder.emit(Call(name, passed, [each.buffer for each in writes], place=builder.state.place))


def send(channel: int, text: str, value: Any = 0) -> None:
    builder.emit(Print(channel, text, const(value)))
