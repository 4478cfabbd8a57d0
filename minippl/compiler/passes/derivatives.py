"""The chain rule for each scalar operation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.nodes import Value

LINEAR = {"add", "sub", "neg", "select", "fabs"}  # their partials are always finite
PRODUCTS = {"mul", "fma"}
SATURATING = {
    "select",
    "exp",
    "div",
    "pow",
    "partials",
}  # these can make an infinite argument a finite result


def pull_back(node: Value, position: int, adjoint: Any, primal: Callable[[Value], Any]) -> Any:
    """`adjoint` times the partial of `node` with respect to its argument at `position`."""
    args = node.args
    match node.op, position:
        case ("add", _) | ("sub", 0) | ("fma", 2):
            return adjoint
        case ("sub", 1) | ("neg", _):
            return -adjoint
        case ("mul" | "fma", _):
            return adjoint * primal(args[1 - position])
        case "div", 0:
            return adjoint / primal(args[1])
        case "div", 1:
            inverse = primal(node) if args[0].op == "const" and args[0].data == 1 else None
            return -(
                adjoint / primal(args[1]) * primal(node) if inverse is None else adjoint * inverse * inverse
            )
        case "select", _:
            return ops.select(primal(args[0]), *((adjoint, 0.0) if position == 1 else (0.0, adjoint)))
        case "fabs", _:
            x = primal(args[0])
            return ops.select(x < 0, -adjoint, ops.select(x > 0, adjoint, 0.0))
        case "sqrt", _:  # at 0 the slope is taken as 0, as in Stan: the argument has usually underflowed
            return ops.select(ops.eq(primal(node), 0), 0.0, 0.5 * adjoint / primal(node))
        case "exp", _:
            return adjoint * primal(node)
        case "log", _:
            return adjoint / primal(args[0])
        case "log1p", _:
            return adjoint / (1 + primal(args[0]))
        case "pow", _:
            base, exponent = map(primal, args)
            at_zero = ops.select(ops.eq(exponent, 1), adjoint, 0.0) if position == 0 else 0.0
            factor = exponent / base if position == 0 else ops.log(base)
            is_flat = ops.eq(base, 0) | ops.eq(primal(node), 0)
            return ops.select(is_flat, at_zero, adjoint * primal(node) * factor)
        case "partials", _:
            return adjoint * primal(args[position + 1])
    raise TypeError(f"{node.data or node.op} has no derivative; give it one with with_partials")
