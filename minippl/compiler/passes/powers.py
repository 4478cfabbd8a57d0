"""Powers of parameters as `exp(b log a)`, which vectorises, and whose logarithm can often leave the loop.

Other powers stay as they are, since a whole number must come out exactly.
"""

from __future__ import annotations

import math

from minippl.compiler.ir import ops
from minippl.compiler.ir.nodes import Buffer, For, Function, Value, walk
from minippl.compiler.ir.ops import eq, select
from minippl.compiler.passes.activity import active_nodes
from minippl.compiler.passes.rewrite import Rewriter


def expand_powers(function: Function, inputs: Buffer, target: Buffer) -> Function:
    in_loops = walk(each for each in function.body if isinstance(each, For))
    powers = {each for each in in_loops if isinstance(each, Value) and each.op == "pow"}
    if powers:
        powers &= active_nodes(function.body, [inputs], [target])
    return _Expander(powers).function(function) if powers else function


class _Expander(Rewriter):
    def __init__(self, powers: set[Value]) -> None:
        super().__init__()
        self.powers = powers

    def operation(self, node: Value, args: list[Value]) -> Value:
        result: Value = _power(*args) if node in self.powers else super().operation(node, args)
        return result


def _power(base: Value, exponent: Value) -> Value:
    log = ops.log(ops.absolute(base))
    size = ops.exp(select(eq(exponent, 0) | eq(log, 0), 0.0, exponent * log))
    parity = exponent - 2 * ops.floor(0.5 * exponent)
    sign = select(eq(parity, 1), -1.0, select((parity > 0) & (base > -math.inf), math.nan, 1.0))
    value = select(base < 0, sign, 1.0) * size
    is_flat = eq(base, 0) | eq(size, 0)
    result: Value = ops.with_partials(
        value,
        (base, select(is_flat, select(eq(exponent, 1), 1.0, 0.0), value * exponent * (1 / base))),
        (exponent, select(is_flat, 0.0, value * select(base < 0, math.nan, log))),
    )
    return result
