"""The random number generator (xoshiro256++) and the draws that all others are made from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from minippl.compiler.codegen.workspace import RANDOM
from minippl.compiler.ir import builder
from minippl.compiler.ir.arrays import Stored, table
from minippl.compiler.ir.calls import rare_routine, routine
from minippl.compiler.ir.nodes import CONTEXT
from minippl.compiler.ir.ops import exp, log, select, sqrt

# The ziggurat covers half the normal curve with 256 layers of equal area. The lowest ends at _TAIL.
_LAYERS, _TAIL = 256, 3.6541528853610088


def _rotate(bits: Any, places: int) -> Any:
    return bits << places | bits >> 64 - places


def _advance(state: Sequence[Any]) -> tuple[Any, tuple[Any, ...]]:
    """64 bits, and the next state."""
    a, b, c, d = state
    result = _rotate(a + d, 23) + a
    c, d = c ^ a, d ^ b
    return result, (a ^ d, b ^ c, c ^ b << 17, _rotate(d, 45))


def _state() -> tuple[Any, ...]:
    return tuple(builder.load(CONTEXT, RANDOM + i) for i in range(4))


def _keep(state: Sequence[Any]) -> None:
    for i, word in enumerate(state):
        builder.store(CONTEXT, RANDOM + i, word)


def random_bits() -> Any:
    result, state = _advance(_state())
    _keep(state)
    return result


def uniform() -> Any:
    """Strictly between 0 and 1."""
    return ((random_bits() >> 12) + 0.5) * 2.0**-52


def exponential() -> Any:
    return -log(uniform())


@cache
def _layer_widths() -> list[float]:
    height = math.exp(-_TAIL * _TAIL / 2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    widths = [area / height, _TAIL]
    while len(widths) < _LAYERS:
        height += area / widths[-1]
        widths.append(math.sqrt(-2 * math.log(height)))
    return [*widths, 0.0]


def _in_layer(bits: Any) -> tuple[Any, Any, Any]:
    """A point, with the widths of its layer and of the next. The layer and the place have separate bits."""
    widths, layer = table(_layer_widths()), bits & _LAYERS - 1
    outer = widths[layer]
    return ((bits >> 12) - (2.0**51 - 0.5)) * 2.0**-51 * outer, outer, widths[layer + 1]


@routine
def normal() -> float:
    """By Marsaglia and Tsang's ziggurat."""
    x, outer, inner = _in_layer(random_bits())
    return x if abs(x) < inner else _at_edge(x, outer, inner)


@routine
def fill_normal(out: Stored) -> None:
    """As `normal` would, with the generator's state in registers."""
    a, b, c, d = _state()
    for i in range(len(out)):
        bits, (a, b, c, d) = _advance((a, b, c, d))
        x, outer, inner = _in_layer(bits)
        if not abs(x) < inner:
            _keep((a, b, c, d))
            x = _at_edge(x, outer, inner)
            a, b, c, d = _state()
        out[i] = x
    _keep((a, b, c, d))


@rare_routine
def _at_edge(x: float, outer: float, inner: float) -> float:
    """One point in seventy lies where its layer may stick out of the curve."""
    while not abs(x) < inner:
        if inner == _TAIL:
            x = select(x < 0, -1, 1) * normal_beyond(_TAIL)
            break
        bottom, top = exp(-0.5 * outer * outer), exp(-0.5 * inner * inner)
        if bottom + uniform() * (top - bottom) < exp(-0.5 * x * x):
            break
        x, outer, inner = _in_layer(random_bits())
    return x


@routine
def normal_beyond(least: float) -> float:
    """A standard normal draw given that it exceeds `least` >= 0, by Robert's exponential proposal."""
    lead = 2 / (least + sqrt(least * least + 4))  # of the proposal's best rate over `least`
    while True:
        excess = exponential() / (least + lead)
        if not 2 * exponential() < (excess - lead) ** 2:
            return least + excess


@routine
def _gamma_from_one(shape: float) -> float:
    """By Marsaglia and Tsang's method. Each test lets NaN through."""
    centre = shape - 1 / 3
    spread = 1 / sqrt(9 * centre)
    while True:
        x = normal()
        cube = (1 + spread * x) ** 3
        if cube <= 0:
            continue
        u = uniform()
        if u < 1 - 0.0331 * (x * x) ** 2 or not log(u) > 0.5 * x * x + centre * (1 - cube + log(cube)):
            return centre * cube


@routine
def gamma(shape: float) -> float:
    """With a rate of 1. A tiny shape gives draws that round to 0: see `log_gamma`."""
    draw = _gamma_from_one(select(shape < 1, shape + 1.0, shape))
    return draw * exp(-exponential() / shape) if shape < 1 else draw


@routine
def log_gamma(shape: float) -> float:
    """The log of a gamma draw with a rate of 1."""
    draw = log(_gamma_from_one(select(shape < 1, shape + 1.0, shape)))
    return draw - exponential() / shape if shape < 1 else draw


@routine
def beta(a: float, b: float) -> float:
    if a < 1 and b < 1:  # both gamma draws could round to 0
        return 1 / (1 + exp(log_gamma(b) - log_gamma(a)))
    first = gamma(a)
    return first / (first + gamma(b))
