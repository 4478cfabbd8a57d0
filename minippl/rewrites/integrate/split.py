"""Dividing u into what the sampler moves and what is integrated out."""

from __future__ import annotations

from typing import Any, NamedTuple

from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.kernel import kernel


class Split(NamedTuple):
    gradient: int  # the address of the whole density's `(u, z, gradient)`
    dim: int
    kept: Any  # places in u
    slots: Any
    centre: Any  # where the integrated elements are probed, which matters only to rounding
    step: Any


@kernel
def fill(split: Split, u: Stored, v: Stored, gradient: Stored | None) -> None:
    for k in range(len(split.kept)):
        u[split.kept[k]] = v[k]
        if gradient is not None:
            gradient[k] = 0.0


@kernel
def add_kept(split: Split, gradient: Stored, whole: Stored, weight: float) -> None:
    for k in range(len(split.kept)):
        gradient[k] += weight * whole[split.kept[k]]
