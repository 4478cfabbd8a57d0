"""Compiled functions, and calling them from Python."""

from __future__ import annotations

import ctypes
import os
import struct
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import Any

import numpy as np

from minippl import forking
from minippl.cache import cached, fingerprint
from minippl.compiler.codegen import jit
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.nodes import INT, REAL, Buffer, Call, Function, Loop, Value, walk

_C_TYPES: dict[str, Any] = {INT: ctypes.c_int64, REAL: ctypes.c_double}
_SCALARS: Any = float, np.floating, int, np.integer, np.bool_
_DTYPES = {np.dtype(np.float64): REAL, np.dtype(np.int64): INT}
_STACK_BYTES, _STACK_LOCK = 32 * 2**20, forking.Lock()
_IDLE: list[tuple[threading.Thread, SimpleQueue[Callable[[], None] | None]]] = []

# What captured values and buffers are, as 64-bit words: an int, the bits of a real, or an address.
Environment = Mapping[Value | Buffer, int]


def word(number: float, kind: str) -> int:
    return int(struct.unpack("q", struct.pack("d", number))[0]) if kind == REAL else int(number)


def assemble(functions: Sequence[Function]) -> str:
    """One LLVM module in which `entry0`, `entry1` and so on are these functions, which must be tidy."""
    from minippl.compiler.codegen.module import Module
    from minippl.compiler.codegen.writer import FunctionWriter
    from minippl.compiler.passes.optimise import optimise
    from minippl.compiler.passes.outline import outline

    module = Module(jit.lanes(), jit.has_masks())
    for position, function in enumerate(functions):
        FunctionWriter(module, outline(function)).write(f"@entry{position}", function.captures())
    while module.pending:
        routine = module.pending.pop()
        optimised = routine if routine.is_outlined else optimise(routine)
        optimised.in_haste |= all(each.in_haste for each in functions)
        FunctionWriter(module, optimised).write(module.routine(routine), None)
    return module.text()


class Compiled:
    """A function's native code, not yet tied to what it captures."""

    def __init__(self, function: Function, library: jit.Library, symbol: str) -> None:
        self.captures, self.exports = function.captures(), function.exports
        self.has_open_loops = _has_open_loops(function)
        self._library, self.code = library, library[symbol]
        types = [
            ctypes.c_void_p if isinstance(each, Buffer) else _C_TYPES[each.type]
            for each in function.parameters
        ]
        result = _C_TYPES[REAL if function.result is None else function.result.type]
        self.call = ctypes.CFUNCTYPE(result, ctypes.c_void_p, ctypes.c_void_p, *types)(self.code)


def _has_open_loops(function: Function) -> bool:
    """Whether anything in it repeats other than a counted number of times."""
    callees = {each.callee for each in walk(function.body) if isinstance(each, Call)}
    return (
        function.is_recursive
        or any(isinstance(each, Loop) for each in walk(function.body))
        or any(_has_open_loops(each) for each in callees if isinstance(each, Function))
        or any(isinstance(each, Value) for each in callees)
    )


def compile_functions(functions: Sequence[Function]) -> list[Compiled]:
    library = jit.Library(jit.object_code(assemble(functions)))
    return [Compiled(function, library, f"entry{position}") for position, function in enumerate(functions)]


class Closure:
    """A compiled function with its captures. Kernels call it by `address`, through `call_closure`."""

    def __init__(self, compiled: Compiled, environment: Environment, owner: object = None) -> None:
        self._compiled, self._owner = compiled, owner  # the owner keeps the captured memory alive
        captured = [environment[each] for each in compiled.captures]
        self._table = np.array([compiled.code, *captured, *[0] * len(compiled.exports)], np.int64)
        self.address: int = self._table.ctypes.data
        self.has_open_loops = compiled.has_open_loops

    def __call__(self, workspace: Workspace, *arguments: Any) -> Any:
        """Arrays must be contiguous, and of the function's types and sizes."""
        passed = (each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments)
        return self._compiled.call(workspace.address, self.address, *passed)

    def exported(self) -> list[int]:
        return list(self._table[1 + len(self._compiled.captures) :].tolist())


def start_thread(work: Callable[[], None]) -> None:
    """With a stack that holds the deepest recursion. The platform's own may be a megabyte or less.

    A thread that has finished waits for more work, since a new one costs as much as a small run.
    """
    with suppress(IndexError):
        return _IDLE.pop()[1].put(work)
    inbox = SimpleQueue[Callable[[], None] | None]()
    inbox.put(work)
    with _STACK_LOCK:
        usual = threading.stack_size(_STACK_BYTES)
        try:
            threading.Thread(target=_serve, args=[inbox], daemon=True).start()
        finally:
            threading.stack_size(usual)


def _serve(inbox: SimpleQueue[Callable[[], None] | None]) -> None:
    while work := inbox.get():
        work()
        del work
        _IDLE.append((threading.current_thread(), inbox))


def _end_idle_threads() -> None:
    with suppress(IndexError):
        while True:
            thread, inbox = _IDLE.pop()
            inbox.put(None)
            thread.join()


if hasattr(os, "register_at_fork"):  # a child has none of the threads, and Python warns if there are any
    os.register_at_fork(before=_end_idle_threads, after_in_child=_IDLE.clear)


def run_interruptibly(workspace: Workspace, work: Callable[[], Any]) -> Any:
    """Python handles Ctrl-C only on its main thread, so the native code runs on another."""
    results: list[Any] = []
    ended = threading.Event()  # an interrupted `Thread.join` takes the thread for ended

    def run() -> None:
        try:
            results.append(work())
        finally:
            ended.set()

    try:
        start_thread(run)
        while not ended.wait(0.1):  # on Windows, Ctrl-C does not cut a wait short
            pass
    except KeyboardInterrupt:
        workspace.interrupt()
        ended.wait(1)
        raise
    return results[0]


class Native:
    """A kernel that Python can call: `native(kernel)(workspace, *arguments)`.

    Arguments are ints, floats, None, float64 or int64 arrays whose last axis is contiguous, and (named)
    tuples of these. The result is a float. The GIL is released meanwhile. If the kernel left early, the
    result is minus infinity, and the workspace says why. The code is cached until minippl's source changes.
    """

    def __init__(self, build: Callable[..., Any], in_haste: bool = False) -> None:
        self._build, self._in_haste = build, in_haste
        self._instances: dict[Any, tuple[Any, Any]] = {}
        self._lock = forking.Lock()

    def __call__(self, workspace: Workspace, *arguments: Any) -> float:
        return self.bind(workspace, *arguments)()

    @property
    def is_compiled(self) -> bool:
        return bool(self._instances)

    def bind(self, workspace: Workspace, *arguments: Any) -> Callable[[], float]:
        """The call, ready to be made many times at little cost."""
        passed: list[Any] = []
        layout = describe_arguments(arguments, passed)
        call, library = self._instances.get(layout) or self._instance(layout, passed)
        return lambda alive=(library, arguments): call(workspace.address, None, *passed)  # type: ignore[misc]

    def _instance(self, layout: tuple[Any, ...], passed: list[Any]) -> tuple[Any, Any]:
        with self._lock:
            if layout not in self._instances:
                library = jit.Library(self._object_code(layout))
                types = [ctypes.c_double if isinstance(each, float) else ctypes.c_int64 for each in passed]
                prototype = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_void_p, *types)
                self._instances[layout] = prototype(library["entry0"]), library
            return self._instances[layout]

    def _object_code(self, layout: tuple[Any, ...]) -> bytes:
        def make() -> bytes:
            from minippl.compiler.ir import ops
            from minippl.compiler.ir.calls import stage_function
            from minippl.compiler.passes.optimise import optimise

            def build(*arguments: Any) -> Any:
                result = self._build(*arguments)
                return None if result is None else ops.real(result)

            function = stage_function("kernel", build, layout)
            function.in_haste = self._in_haste
            return jit.object_code(assemble([optimise(function)]))

        module, name = self._build.__module__, self._build.__qualname__
        if "<" in name or not module.startswith("minippl."):  # it may depend on more than our source
            return make()
        sources = fingerprint("compiler", "library", module.split(".")[1])
        return cached("kernels", f"{jit.host()} {sources} {module} {name} {self._in_haste} {layout}", make)


native = cache(Native)


class Described:
    """An argument for many calls, described once."""

    def __init__(self, value: Any) -> None:
        self.value, self.words = value, list[Any]()
        self.layout = describe_arguments(value, self.words)


def describe_arguments(value: Any, passed: list[Any]) -> tuple[Any, ...]:
    """Describe an argument as `ir.calls.describe` would, and collect the words that pass it."""
    if isinstance(value, np.ndarray):
        strides, kind = [each // 8 for each in value.strides], _DTYPES.get(value.dtype)
        if kind is None or (strides[-1] != 1 and value.size and value.shape[-1] > 1):
            raise TypeError("a kernel takes float64 and int64 arrays whose last axis is contiguous")
        passed += value.ctypes.data, *value.shape, *strides
        return "array", kind, (False,) * (value.ndim - 1) + (True,)
    if isinstance(value, _SCALARS):
        is_real = isinstance(value, _SCALARS[:2])
        passed.append(float(value) if is_real else int(value))
        return "scalar", REAL if is_real else INT
    if isinstance(value, tuple):
        return "tuple", type(value), tuple([describe_arguments(each, passed) for each in value])
    if isinstance(value, Described):
        passed += value.words
        return value.layout
    return "fixed", value
