"""A model's native functions, each compiled when it is first asked for, and shared by all data sets."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Hashable
from typing import Any, NamedTuple, TypeVar, cast

from minippl import forking
from minippl.compiler.codegen.native import Compiled, compile_functions
from minippl.compiler.ir.nodes import Buffer, Function, Value
from minippl.compiler.passes.optimise import tidy
from minippl.compiler.passes.staging import Stages
from minippl.errors import ModelError
from minippl.frontend import tree
from minippl.frontend.limits import deep_recursion
from minippl.graph.roles import roles_of
from minippl.lowering.program import NOTHING_OMITTED, Lowered, Omitted

# `build(lowered, *options)` gives a tidy function, or the two stages of one.
Build = Callable[..., Stages | Function]
Made = TypeVar("Made")


class Unit(NamedTuple):
    main: Compiled
    setup: Compiled | None
    handed: list[Value | Buffer]


class Compiler:
    def __init__(
        self,
        program: tree.Program,
        missing: Collection[str],
        omitted: Omitted = NOTHING_OMITTED,
        whole: Compiler | None = None,
    ) -> None:
        self.whole: Compiler = whole or self  # which omits nothing, and keeps the time of all its variants
        self._seconds = 0.0
        self._lock: forking.Lock = whole._lock if whole else forking.Lock()
        self._made: dict[Hashable, Any] = {}
        places = whole.lowered.places if whole else None  # so that terms keep their roles
        self.lowered: Lowered = self.once(None, lambda: Lowered(program, missing, omitted, places))
        self.roles = self.once(roles_of, lambda: roles_of(self.lowered))  # every later term is told its role

    @property
    def seconds(self) -> float:
        return self.whole._seconds

    def variant(self, omitted: Omitted) -> Compiler:
        """For the same program and missing data, less some unknowns."""
        program, missing, whole = self.lowered.program, self.lowered.missing, self.whole
        found: Compiler = whole.once(omitted, lambda: Compiler(program, missing, omitted, whole))
        return found

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """The result of a step of compilation, such as an analysis, worked out the first time."""
        if key in self._made:  # the lock costs more than many of a small run's steps
            return cast("Made", self._made[key])
        with self._lock:
            if key not in self._made:
                before, start = self.seconds, time.perf_counter()
                try:
                    with deep_recursion():
                        self._made[key] = make()
                except RecursionError:
                    raise ModelError("the model's functions and statements nest too deeply") from None
                self.whole._seconds = before + time.perf_counter() - start
            made: Made = self._made[key]
            return made

    def unit(self, build: Build, *options: Hashable) -> Unit:
        def make() -> Unit:
            built = build(self.lowered, *options)
            if isinstance(built, Function):
                return Unit(compile_functions([built])[0], None, [])
            main, setup = compile_functions([built.main, built.setup])
            return Unit(main, setup, built.handed)

        return self.once((build, *options), make)


def binding(lowered: Lowered) -> Function:
    return tidy(lowered.bind)
