"""How the model spelt what the IR holds, like a compiler's debugging information.

Notes are taken only while the factor graph is built, and change nothing in the IR.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from minippl.compiler.ir import builder
from minippl.compiler.ir.arrays import Array, Stored
from minippl.compiler.ir.nodes import Alloc, Value
from minippl.frontend import tree


class Application(NamedTuple):
    """A function, or brackets, applied to staged values. Noted of its result, and of that one's memory."""

    node: tree.Call | tree.Container
    arguments: Sequence[Any]
    result: Any
    element: tuple[Any, ...] = ()  # the indices, where the note is of one element of a lazy result
    member: int = 0  # from 1, where the result is that item of a tuple


class Named(NamedTuple):
    """Noted of the program: the last value of a variable, or the value of a loop's counter."""

    node: tree.Declaration | tree.For
    value: Any


def name(node: tree.Declaration | tree.For, value: Any) -> None:
    builder.note(Named, Named(node, value))


def applied(node: tree.Call | tree.Container, arguments: Sequence[Any], build: Callable[[], Any]) -> Any:
    """What `build` gives, with a note of where it came from."""
    if builder.state.notes is None:
        return build()
    start = len(builder.state.block)
    result = build()
    new = _new_since(start)
    if isinstance(result, tuple):
        return tuple(
            _noted(Application(node, arguments, each, member=at), new) for at, each in enumerate(result, 1)
        )
    return _noted(Application(node, arguments, result), new)


def _new_since(start: int) -> set[Any]:
    """A value that was there before has been noted already, or is another's by chance."""
    return {each.buffer if isinstance(each, Alloc) else each for each in builder.state.block[start:]}


def _noted(application: Application, new: set[Any]) -> Any:
    result = application.result
    if isinstance(result, Stored) and (result.buffer in new or len(result.buffer.table)):
        builder.note(result.buffer, application)
        builder.note(result, application)
    elif isinstance(result, Value) and result in new:
        builder.note(result, application)
    elif type(result) is Array and not any(result is each for each in application.arguments):

        def element(*indices: Any) -> Any:
            start = len(builder.state.block)
            value = result.at(*indices)
            if value in _new_since(start):
                builder.note(value, application._replace(element=indices))
            return value

        watched = Array(result.shape, element, result.type)
        builder.note(watched, application)
        return watched
    return result
