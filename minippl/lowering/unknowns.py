"""Where each unknown lives in the flat vectors, and how its value is had from them.

`u` holds the continuous unknowns on the unconstrained scale, in Stan's order; `x` holds the same ones on
their own scale, each with its last index moving fastest; `z` holds the discrete ones likewise. In each,
the parameters come first and then the missing elements of the data. Only `u` interleaves the members of
an array of tuples, so reach it through `free_view`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from minippl.compiler.ir import arrays, builder
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.nodes import INT, Buffer, Value
from minippl.library.transforms import bounds
from minippl.lowering.declarations import Leaf, check_constraints, limits, shape_of
from minippl.lowering.frame import Frame
from minippl.lowering.terms import Term

_SCALING = ("offset", "multiplier")


class MissingElements(NamedTuple):
    """The missing elements of a data variable: their flat positions, and the real ends of their supports."""

    positions: Stored
    lower: Stored
    upper: Stored


class Unknown(NamedTuple):
    """A parameter, or the missing elements of a data variable. The offsets are staged ints."""

    leaf: Leaf
    offset: Value  # in x, or in z
    free_offset: Value  # in u
    free_size: Value
    missing_elements: MissingElements | None = None
    free_strides: tuple[Value, ...] = ()  # of the arrays of tuples around it, whose members take turns in u
    is_parameter: bool = True

    @property
    def is_discrete(self) -> bool:
        return self.leaf.kind == INT

    def shape(self, frame: Frame) -> list[Value]:
        return (
            list(self.missing_elements.positions.shape)
            if self.missing_elements
            else shape_of(frame, self.leaf)
        )

    def view(self, frame: Frame, flat: Buffer) -> Stored:
        """Its part of x or of z. A scalar's has no axes."""
        return Stored(flat, self.shape(frame), self.offset)


def free_shape(leaf: Leaf, shape: Sequence[Value]) -> list[Value]:
    """Of a parameter's part of u: one axis for a constrained vector or matrix, and else by columns."""
    outer = len(leaf.dims)
    if leaf.transform:
        return [*shape[:outer], leaf.transform.free_size(*shape[outer:])]
    return [*shape[:outer], *reversed(shape[outer:])]


def free_view(unknown: Unknown, shape: Sequence[Value], u: Buffer) -> Stored:
    """Its part of u: shaped like the value, or with one last axis for a constrained vector or matrix."""
    dense = Stored(u, shape if unknown.missing_elements else free_shape(unknown.leaf, shape))
    strides = [*unknown.free_strides, *dense.strides[len(unknown.free_strides) :]]
    view = Stored(u, dense.shape, unknown.free_offset, strides)
    return view.T if unknown.leaf.declared.kind == "matrix" and not unknown.missing_elements else view


def _elementwise_transform(
    frame: Frame, unknown: Unknown, shape: Sequence[Value]
) -> tuple[Any, Any, Any] | None:
    """The functions that constrain and unconstrain one element, and the one that gives their arguments."""
    declared = unknown.leaf.declared
    if (
        (missing_elements := unknown.missing_elements)
        and (declared.offset or declared.multiplier)
        and unknown.is_parameter
    ):
        whole = Stored(missing_elements.positions.buffer, shape_of(frame, unknown.leaf))
        scaling, axes = (
            limits(frame, unknown.leaf, whole.shape, _SCALING),
            [*zip(whole.strides, whole.shape, strict=True)],
        )
        return (
            bounds.scale,
            bounds.unscale,
            lambda i: scaling(*(missing_elements.positions[i] // a % b for a, b in axes)),
        )
    if missing_elements:
        return (
            bounds.constrain,
            bounds.unconstrain,
            lambda i: (missing_elements.lower[i], missing_elements.upper[i]),
        )
    if declared.lower or declared.upper:
        return bounds.constrain, bounds.unconstrain, limits(frame, unknown.leaf, shape)
    if declared.offset or declared.multiplier:
        return bounds.scale, bounds.unscale, limits(frame, unknown.leaf, shape, _SCALING)
    return None


def _plain(view: Stored) -> Any:
    return view if view.ndim else view.at()


class Constrained:
    """Takes the unknowns from `x` and `z`, and rejects values that are not as declared."""

    def __init__(self, x: Buffer, z: Buffer) -> None:
        self.reals, self.ints = x, z
        x.is_settled = z.is_settled = True

    def value(self, frame: Frame, unknown: Unknown) -> Any:
        """Of a parameter; for missing data, the vector of the missing elements."""
        value = _plain(unknown.view(frame, self.ints if unknown.is_discrete else self.reals))
        if not unknown.missing_elements:
            check_constraints(frame, unknown.leaf, value)
        elif unknown.is_parameter:
            declared, message = unknown.leaf.declared, f"an element of `{unknown.leaf.name}` is out of bounds"
            with frame.at(declared), builder.loop(0, value.size) as i:
                builder.require(not declared.lower or value[i] >= unknown.missing_elements.lower[i], message)
                builder.require(not declared.upper or value[i] <= unknown.missing_elements.upper[i], message)
        return value


class Unconstrained(Constrained):
    """Takes the continuous unknowns from `u`, and hands their log Jacobians to the collector."""

    def value(self, frame: Frame, unknown: Unknown) -> Any:
        if unknown.is_discrete:
            return super().value(frame, unknown)
        assert frame.collector is not None
        leaf, shape = unknown.leaf, unknown.shape(frame)
        free, term = free_view(unknown, shape, self.reals), Term(leaf.declared, "jacobian", leaf.name)
        if leaf.transform and not unknown.missing_elements:
            result = arrays.empty(*shape, name=leaf.name)
            with arrays.loops(shape[: len(leaf.dims)]) as indices:
                frame.collector.bare(term, leaf.transform.constrain(free[indices], result[indices]))
            return result
        elementwise = _elementwise_transform(frame, unknown, shape)
        if elementwise is None:
            return _plain(free) if free.is_dense else arrays.copy(free)
        constrain, _, arguments = elementwise
        result = arrays.empty(*shape, name=leaf.name) if shape else None
        with arrays.loops(shape) as indices:
            value, log_jacobian = constrain(free.at(*indices), *arguments(*indices))
            frame.collector.bare(term, log_jacobian)
            if result is not None:
                result[indices] = value
        return result if shape else value


class Unconstraining(Constrained):
    """Takes the unknowns from `x` and `z`, and writes `u` on the way."""

    def __init__(self, x: Buffer, z: Buffer, u: Buffer) -> None:
        super().__init__(x, z)
        self.free = u

    def value(self, frame: Frame, unknown: Unknown) -> Any:
        value = super().value(frame, unknown)
        if not unknown.is_discrete:
            unconstrain(frame, unknown, value, self.free)
        return value


def unconstrain(frame: Frame, unknown: Unknown, value: Any, u: Buffer) -> None:
    """Write a continuous unknown's part of `u`."""
    leaf, shape = unknown.leaf, unknown.shape(frame)
    free = free_view(unknown, shape, u)
    if leaf.transform and not unknown.missing_elements:
        with arrays.loops(shape[: len(leaf.dims)]) as indices:
            leaf.transform.unconstrain(value[indices], free[indices])
    elif elementwise := _elementwise_transform(frame, unknown, shape):
        _, inverse, arguments = elementwise
        with arrays.loops(shape) as indices:
            free[indices] = inverse(arrays.element_of(value, indices), *arguments(*indices))
    else:
        free[()] = value


def completed(frame: Frame, name: str, given: Stored, missing_elements: MissingElements | None) -> Stored:
    """A copy of a variable that is partly given, with the values of `frame.missing` in their places."""
    whole: Stored = arrays.empty(*given.shape, type=given.type, name=name)
    whole[()] = _plain(given)
    whole.buffer.is_partly_missing = True
    if missing_elements:
        with builder.loop(0, missing_elements.positions.shape[0]) as i:
            builder.store(whole.buffer, missing_elements.positions[i], frame.missing[name][i])
        frame.completed[whole.buffer] = name
    return whole
