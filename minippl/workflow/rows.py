"""Calling a model's native function once for each row of some arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from minippl.compiler.codegen.native import Closure, native, run_interruptibly
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir import builder
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.calls import call_closure
from minippl.errors import InferenceError, MinipplError, OptionError
from minippl.inference.backend import Option, whole_number
from minippl.inference.outputs import MOST_DRAW_BYTES
from minippl.runtime.bound import Bound

_BATCH_NUMBERS = 2**19
_TRIES = 100  # to meet a random rejection again, and learn its reason
_SEED = Option("seed", whole_number(0, 2**63 - 1), None, "")


def _each_row(closure: Any, rows: tuple[Stored, ...], results: Stored) -> None:
    with builder.loop(0, results.size) as i:
        results[i] = call_closure(closure, *(each[i] for each in rows))


def call_rows(bound: Bound, closure: Closure, workspace: Workspace, *arguments: np.ndarray) -> np.ndarray:
    """The results, with minus infinity where the model rejected. All rows share an argument with one axis."""
    count = len(arguments[0])
    rows = tuple(each if each.ndim == 2 else np.broadcast_to(each, (count, each.size)) for each in arguments)
    results = np.empty(count)
    run_interruptibly(workspace, native(_each_row).bind(workspace, closure.address, rows, results))
    bound.raise_if_fatal(workspace)
    return results


def why_rejected(bound: Bound, closure: Closure, row: int, lead: str, *arguments: np.ndarray) -> MinipplError:
    workspace = Workspace(verbose=True)
    for _ in range(_TRIES):
        closure(workspace, *(np.array(each[row] if each.ndim == 2 else each) for each in arguments))
        if failure := workspace.take_failure():
            return bound.error(failure, InferenceError, lead)
    return InferenceError(lead + "the density is zero")


def call_every_row(bound: Bound, closure: Closure, workspace: Workspace, *arguments: np.ndarray) -> None:
    """As `call_rows`, for where a rejection is a fault."""
    for row in np.flatnonzero(call_rows(bound, closure, workspace, *arguments) == -math.inf)[:1]:
        raise why_rejected(bound, closure, row, "the model rejects one of the draws: ", *arguments)


def batches(count: int, width: int) -> Iterator[slice]:
    step = max(1, _BATCH_NUMBERS // max(width, 1))
    return (slice(first, min(first + step, count)) for first in range(0, count, step))


def require_room(count: int, width: int) -> None:
    if 8 * count * width > MOST_DRAW_BYTES:
        raise OptionError(
            f"{count:,} draws of {width:,} numbers would pass the limit of {MOST_DRAW_BYTES >> 30} GiB.",
            hint="Use fewer draws.",
        )


def seed_or_random(seed: Any) -> int:
    checked = _SEED.read(seed)
    return int(np.random.default_rng().integers(2**31)) if checked is None else int(checked)
