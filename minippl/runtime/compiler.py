"""A model's native functions, each compiled when it is first asked for, and shared by all data sets."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Hashable
from typing import Any, NamedTuple

from minippl import forking
from minippl.compiler.codegen.native import Compiled, compile_functions
from minippl.compiler.ir.nodes import Buffer, Function, Value
from minippl.compiler.passes.optimise import tidy
from minippl.compiler.passes.staging import Stages
from minippl.errors import ModelError
from minippl.frontend import tree
from minippl.frontend.limits import deep_recursion
from minippl.graph.roles import roles_of
from minippl.lowering.program import Lowered

# `build(lowered, *options)` gives a tidy function, or the two stages of one.
Build = Callable[..., Stages | Function]


class Unit(NamedTuple):
    main: Compiled
    setup: Compiled | None
    handed: list[Value | Buffer]


class Compiler:
    def __init__(
        self, program: tree.Program, missing: Collection[str], skipped: Collection[str] = ()
    ) -> None:
        self.seconds = 0.0
        self._lock = forking.Lock()
        self._made: dict[Hashable, Any] = {}
        self.lowered: Lowered = self.once(None, lambda: Lowered(program, missing, skipped))
        self.roles = self.once(roles_of, lambda: roles_of(self.lowered))  # every later term is told its role

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """The result of a step of compilation, such as an analysis, worked out the first time."""
        with self._lock:
            if key not in self._made:
                before, start = self.seconds, time.perf_counter()
                try:
                    with deep_recursion():
                        self._made[key] = make()
                except RecursionError:
                    raise ModelError("the model's functions and statements nest too deeply") from None
                self.seconds = before + time.perf_counter() - start
            return self._made[key]

    def unit(self, build: Build, *options: Hashable) -> Unit:
        def make() -> Unit:
            built = build(self.lowered, *options)
            if isinstance(built, Function):
                return Unit(compile_functions([built])[0], None, [])
            main, setup = compile_functions([built.main, built.setup])
            return Unit(main, setup, built.handed)

        return Unit(*self.once((build, *options), make))


def binding(lowered: Lowered) -> Function:
    return tidy(lowered.bind)
