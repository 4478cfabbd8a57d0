"""Decorators that enter a kernel, or a staged Python function, in the table of built-ins.

A function receives scalars, arrays (perhaps lazy, and never to be written) and tuples, already promoted
to its signature's types. An array of tuples arrives as a tuple of arrays. Nothing is checked for it:
before it indexes, it must `require` the sizes that it relies on.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, elementwise
from minippl.compiler.ir.builder import require
from minippl.library.registry import Definition, Signature, define
from minippl.library.types import Type

Build = TypeVar("Build", bound=Callable[..., Any])


def function(
    *signatures: Signature, name: str | Sequence[str] = (), callback: Any = None
) -> Callable[[Build], Build]:
    """Define a function under its own name, less a trailing underscore, or under the names given."""

    def enter(build: Build) -> Build:
        for each in [name] if isinstance(name, str) else name or [build.__name__.rstrip("_")]:
            define(Definition(each, signatures, build, build.__module__, callback))
        return build

    return enter


class Elementwise:
    """The signatures of a scalar function that also applies to each element of containers."""

    def __init__(self, parameters: Sequence[str], result: str) -> None:
        self.parameters, self.result = parameters, result

    def __call__(self, types: Sequence[Type]) -> tuple[Sequence[Type], Type] | None:
        if len(types) != len(self.parameters) or any(
            each.base in ("tuple", "function", "void") for each in types
        ):
            return None
        pairs = list(zip(types, self.parameters, strict=True))
        if any(wanted == "int" != given.base for given, wanted in pairs):
            return None
        promoted = [given._replace(base=wanted) if given.base == "int" else given for given, wanted in pairs]
        containers = [each for each in promoted if each.rank]
        shaped = {each for each in containers if each.base != "int"} or set(containers) or {Type("real")}
        if len(shaped) > 1 or len({each.rank for each in containers}) > 1:
            return None
        result = shaped.pop()
        return promoted, result._replace(base=self.result) if result.base in ("int", "real") else result

    def __str__(self) -> str:
        return f"({', '.join(self.parameters)}) -> {self.result}, also for each element of containers"


def vectorised(signature: str = "(real) -> real", name: str | Sequence[str] = ()) -> Callable[[Build], Build]:
    """Define a function of ints and reals, and with it the forms that apply to containers."""
    parameters, result = signature[1:].split(") -> ")

    def enter(scalar: Build) -> Build:
        names = [name] if isinstance(name, str) else name or [scalar.__name__.rstrip("_")]

        def build(*arguments: Any) -> Any:
            require_same_shape(names[0], *arguments)
            return elementwise(scalar, *arguments, type=result)

        build.__module__, build.__doc__ = scalar.__module__, scalar.__doc__
        function(Elementwise(parameters.split(", "), result), name=names)(build)
        return scalar

    return enter


def require_same_size(who: str, first: Any, second: Any) -> None:
    require(ops.eq(first, second), f"{who}: sizes {{}} and {{}} must be equal", first, second, fatal=True)


def require_same_shape(who: str, *values: Any) -> None:
    """Scalars among the values are passed over."""
    shapes = [each.shape for each in values if isinstance(each, Array)]
    for shape in shapes[1:]:
        for first, second in zip(shapes[0], shape, strict=True):
            require_same_size(who, first, second)
