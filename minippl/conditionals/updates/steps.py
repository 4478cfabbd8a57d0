"""Kernels with their arguments tied to them, so that native code can call any of them in the same way."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from minippl.cache import cached, fingerprint
from minippl.compiler.codegen import jit
from minippl.compiler.codegen.native import assemble, describe_arguments, native, word
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir import ops
from minippl.compiler.ir.calls import call_closure, stage_function
from minippl.compiler.ir.nodes import INT, REAL
from minippl.compiler.passes.optimise import optimise

_ARRAY_WORDS = 3  # a vector is passed as its address, its size and its stride
# What a joint move is passed: u, z, the log density there, and whether warm-up is still on.
MOVE = (np.empty(0), np.empty(0, np.int64), 0.0, 0)


class Site(NamedTuple):
    """One unknown in the state of a chain. The units of one colour share no term, and can move together."""

    x: Any
    z: Any
    values: Any  # its part of x or z, with the units along the first axis
    lower: Any
    upper: Any
    members: Any  # the units, colour by colour
    starts: Any  # where each colour begins in `members`, and where the last one ends


class Step:
    """A closure that runs `kernel(*passed, *tied)`. `passed` gives an example of each number or vector.

    The kernel knows nothing of the model, so its code is cached once for all. It is not told the sizes of
    passed vectors.
    """

    def __init__(self, kernel: Callable[..., Any], passed: tuple[Any, ...], *tied: Any) -> None:
        words: list[Any] = []
        layout = describe_arguments((*passed, *tied), words)
        library, captured = _compiled(kernel, len(passed), layout)
        numbers = (word(words[i], REAL if isinstance(words[i], float) else INT) for i in captured)
        self._table = np.array([library["entry0"], *numbers], np.int64)
        self._alive = tied, library  # of two threads that compile at once, the cache keeps only one's code
        self.address: int = self._table.ctypes.data

    def __call__(self, workspace: Workspace, *passed: Any) -> float:
        return native(_call)(workspace, self.address, passed)


def _call(address: Any, passed: tuple[Any, ...]) -> Any:
    return call_closure(address, *passed)


@cache
def _compiled(kernel: Callable[..., Any], passed_count: int, layout: Any) -> tuple[Any, list[int]]:
    def make() -> bytes:
        def build(*arguments: Any) -> Any:
            result = kernel(*arguments)
            return None if result is None else ops.real(result)

        function = optimise(stage_function("step", build, layout))
        every, position = function.parameters, 0
        function.parameters = []
        for part in layout[2][:passed_count]:
            function.parameters.append(every[position])
            position += _ARRAY_WORDS if part[0] == "array" else 1
        captured = [every.index(each) for each in function.captures()]
        return json.dumps(captured).encode() + b"\0" + jit.object_code(assemble([function]))

    sources = fingerprint("compiler", "library", "conditionals", kernel.__module__.split(".")[1])
    key = f"{jit.host()} {sources} {kernel.__module__} {kernel.__name__} {layout}"
    captured, code = cached("kernels", key, make).split(b"\0", 1)
    return jit.Library(code), json.loads(captured)
