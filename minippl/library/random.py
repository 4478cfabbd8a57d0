"""The random number generator (xoshiro256++) and the draws that all others are made from."""

from __future__ import annotations

from typing import Any

from minippl.codegen.workspace import RANDOM
from minippl.ir import builder
from minippl.ir.kernel import kernel
from minippl.ir.nodes import CONTEXT
from minippl.ir.ops import log, sqrt


def _rotate(bits: Any, places: int) -> Any:
    return bits << places | bits >> 64 - places


def random_bits() -> Any:
    a, b, c, d = (builder.load(CONTEXT, RANDOM + i) for i in range(4))
    result = _rotate(a + d, 23) + a
    c, d = c ^ a, d ^ b
    for i, word in enumerate((a ^ d, b ^ c, c ^ b << 17, _rotate(d, 45))):
        builder.store(CONTEXT, RANDOM + i, word)
    return result


def uniform() -> Any:
    """Strictly between 0 and 1."""
    return ((random_bits() >> 12) + 0.5) * 2.0**-52


@kernel
def normal() -> float:
    while True:
        x, y = 2 * uniform() - 1, 2 * uniform() - 1
        radius = x * x + y * y
        if radius < 1:
            return x * sqrt(-2 * log(radius) / radius)
