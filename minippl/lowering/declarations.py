"""Declared types: their shapes, the arrays that hold them, and the checks of their constraints."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Array
from minippl.frontend import tree
from minippl.library.transforms.kinds import Transform, transform
from minippl.library.types import KINDS, Type
from minippl.lowering.expressions import evaluate
from minippl.lowering.frame import Frame
from minippl.lowering.values import kind_of, unset

_UNCONSTRAINED = {"int", "real", "vector", "row_vector", "matrix"}


class Leaf(NamedTuple):
    """A variable, or one member of a tuple, which is then named `t.1`."""

    name: str
    declared: tree.SizedType
    dims: tuple[tree.Expression, ...]  # of all the arrays around it, outermost first

    @property
    def kind(self) -> str:
        return kind_of(self.declared.type)

    @property
    def sizes(self) -> list[tree.Expression]:
        """An expression for each axis."""
        own = self.declared.sizes
        return [*self.dims, *own * (Type(KINDS[self.declared.kind][0]).rank // max(len(own), 1))]

    @property
    def transform(self) -> Transform | None:
        return None if self.declared.kind in _UNCONSTRAINED else transform(self.declared.kind)


def build(node: tree.Declaration, make: Callable[[Leaf], Any]) -> Any:
    """A variable's value, from the value of each of its leaves."""

    def visit(name: str, declared: tree.SizedType, dims: tuple[tree.Expression, ...]) -> Any:
        dims = (*dims, *declared.dims)
        if declared.kind != "tuple":
            return make(Leaf(name, declared, dims))
        return tuple(
            visit(f"{name}.{position}", each, dims) for position, each in enumerate(declared.items, 1)
        )

    return visit(node.name, node.declared, ())


def leaves_of(declarations: Sequence[tree.Declaration]) -> list[Leaf]:
    found: list[Leaf] = []
    for node in declarations:
        build(node, found.append)
    return found


def value_of(frame: Frame, leaf: Leaf) -> Any:
    name, *path = [leaf.name] if leaf.name in frame.variables else leaf.name.split(".")
    value = frame.variables[name]
    for position in path:
        value = value[int(position) - 1]
    return value


def shape_of(frame: Frame, leaf: Leaf) -> list[Any]:
    shape = [evaluate(frame, each) for each in leaf.sizes]
    for size, node in zip(shape, leaf.sizes, strict=True):
        with frame.at(node):
            for holds, rule in (
                (size >= 0, "must not be negative"),
                (size <= arrays.MOST_ELEMENTS, f"the greatest int is {arrays.MOST_ELEMENTS}"),
            ):
                builder.require(holds, f"a size of `{leaf.name}` is {{}}, but {rule}", size, fatal=True)
    return shape


def fresh(frame: Frame, leaf: Leaf, is_filled: bool = True) -> Any:
    if not leaf.sizes:
        return unset(leaf.kind)
    array = arrays.empty(*shape_of(frame, leaf), type=leaf.kind, name=leaf.name)
    if is_filled:
        array[()] = unset(leaf.kind)
    return array


def limits(frame: Frame, leaf: Leaf, shape: Sequence[Any], names: Sequence[str] = ("lower", "upper")) -> Any:
    """A function from an element's indices to its two bounds (or offset and multiplier), or None for each."""
    found = []
    for name in names:
        node = getattr(leaf.declared, name)
        value = None if node is None else arrays.stored(evaluate(frame, node))
        if isinstance(value, Array):
            for size, given in zip(shape[len(shape) - value.ndim :], value.shape, strict=True):
                message = f"`{leaf.name}` has size {{}}, but its {name} has size {{}}"
                builder.require(ops.eq(size, given), message, size, given, fatal=True)
        found.append(value)
    return lambda *indices: [
        each.at(*indices[-each.ndim :]) if isinstance(each, Array) else each for each in found
    ]


def element_name(leaf: Leaf, indices: Sequence[Any]) -> tuple[str, list[Any]]:
    """A template for `a[2,1]`, and its values. A message has room for two indices."""
    slots = ["{}"] * min(len(indices), 2) + ["..."] * (len(indices) > 2)
    return f"`{leaf.name}[{','.join(slots)}]`" if indices else f"`{leaf.name}`", [i + 1 for i in indices[:2]]


def check_constraints(frame: Frame, leaf: Leaf, value: Any, skips: Array | None = None) -> None:
    """Reject unless the value is as declared. `skips` marks elements that are not checked."""
    shape = getattr(value, "shape", ())
    with frame.at(leaf.declared):
        if constrained := leaf.transform:
            with arrays.loops(shape[: len(leaf.dims)]) as indices:
                name, position = element_name(leaf, indices)
                holds = constrained.holds(value[indices])
                holds = holds if skips is None else holds | (arrays.total(skips[indices]) > 0)
                builder.require(holds, f"{name} must be {constrained.description}", *position)
        elif leaf.declared.lower or leaf.declared.upper:
            bounds = limits(frame, leaf, shape)
            with arrays.loops(shape) as indices:
                element, (name, position) = arrays.element_of(value, indices), element_name(leaf, indices)
                skipped = False if skips is None else ops.truth(arrays.element_of(skips, indices))
                for bound, words, holds in _sides(element, *bounds(*indices)):
                    builder.require(
                        holds | skipped,
                        f"{name} is {{}}, but must be {words} {{}}",
                        *position,
                        element,
                        bound,
                    )


def _sides(element: Any, lower: Any, upper: Any) -> Iterator[tuple[Any, str, Any]]:
    if lower is not None:
        yield lower, "at least", element >= lower
    if upper is not None:
        yield upper, "at most", element <= upper
