"""Compiling LLVM assembly for this processor, caching the object code, and loading it.

The loader is MCJIT. llvmlite calls its newer OrcJIT experimental, and reports that it corrupts memory on Arm.
"""

from __future__ import annotations

import ctypes
import marshal
import platform
import re
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from minippl import forking
from minippl.cache import cached

_LOCK = forking.Lock()
HASTE = '"haste"'  # the attribute of a function that compiles in a third of the time, and runs slower
# Those that we call, and those into which LLVM may turn a call or an instruction.
C_FUNCTIONS = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "pow", "sqrt", "cbrt", "hypot", "fmod", "fma"),
    *(
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "atan2",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "acosh",
        "atanh",
    ),
    *("erf", "erfc", "tgamma", "floor", "ceil", "round", "trunc", "ldexp", "memcpy", "memmove", "memset"),
)
_BESSEL = ("j0", "j1", "y0", "y1")

# llvmlite takes its own lock for every call, even those that the garbage collector makes.
forking.ALSO_HELD.append(llvm.ffi.lib._lock._lock)


@cache
def _features() -> Any:
    return llvm.get_host_cpu_features()


def host() -> str:
    """All that object code depends on besides its source."""
    return f"{llvmlite.__version__} {llvm.get_process_triple()} {_machine_options()}"


def _is_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


@cache
def _machine_options() -> dict[str, Any]:
    return {
        "cpu": llvm.get_host_cpu_name(),
        "features": _features().flatten(),
        "reloc": "static" if _is_x86() else "default",
        "codemodel": "jitdefault",  # reaches libm at any distance, and makes ELF on Windows, as MCJIT needs
        "jit": True,
    }


def has_masks() -> bool:
    """Whether the processor can load and store a vector under a mask. NEON and SSE cannot."""
    return bool(_features().get("avx2"))


def lanes() -> int:
    """How many reals a vector holds. Where a register holds two, a vector is two registers."""
    return 8 if _features().get("avx512dq") else 4


def bind_c_library(library: Any, add_symbol: Callable[[str, Any], None]) -> None:
    """On Windows, LLVM would take each function from the C library that was loaded last, however old."""
    for name in (*C_FUNCTIONS, *_BESSEL):
        function = library[f"_{name}" if name in _BESSEL else name]
        add_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)


@cache
def _target() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if sys.platform == "win32":
        bind_c_library(ctypes.cdll.ucrtbase, llvm.add_symbol)
    return llvm.Target.from_triple(llvm.get_process_triple())


def _new_machine(in_haste: bool = False) -> Any:
    return _target().create_target_machine(opt=0 if in_haste else 2, **_machine_options())


_machine = cache(_new_machine)


def _parse(assembly: str, machine: Any, context: Any) -> Any:
    module = llvm.parse_assembly(assembly, context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return module


def object_code(assembly: str) -> bytes:
    return cached("code", f"{host()} in parts {assembly}", lambda: _compile(assembly))


def _compile(assembly: str) -> bytes:
    """One object file for the functions that are compiled in haste, and one for the others."""
    hasty = set(re.findall(rf"^define [^@]*@([^(]+).* {HASTE}", assembly, re.MULTILINE))
    is_mixed = 0 < len(hasty) < len(re.findall("^define ", assembly, re.MULTILINE))
    # Left to the garbage collector, as after Ctrl-C, the context could be freed before its module.
    with (
        _LOCK,
        llvm.create_context() as context,
        _parse(assembly, machine := _machine(False), context) as module,
    ):
        module.verify()
        # The IR's own passes have done the rest, in far less time than LLVM's standard pipeline takes.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_dead_code_elimination_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2)))
        if not is_mixed:
            return marshal.dumps([_machine(bool(hasty)).emit_object(module)])
        return marshal.dumps([_part(module, hasty, in_haste) for in_haste in (False, True)])


def _part(module: Any, hasty: set[str], in_haste: bool) -> bytes:
    with module.clone() as part:
        for function in part.functions:
            if not function.is_declaration:
                is_here = (function.name in hasty) == in_haste
                function.linkage = "external" if is_here else "available_externally"
        return bytes(_machine(in_haste).emit_object(part))


class Library:
    """Object code linked into this process for as long as this object lives. It maps symbols to addresses."""

    def __init__(self, code: bytes) -> None:
        with _LOCK:
            machine = _new_machine()  # an engine frees the one that it is given
            # The garbage collector could free a context of the engine's own before the engine.
            empty = _parse("", machine, llvm.get_global_context())
            self._engine = llvm.create_mcjit_compiler(empty, machine)
            for part in marshal.loads(code):
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(part))
            self._engine.finalize_object()

    def __getitem__(self, symbol: str) -> int:
        return int(self._engine.get_function_address(symbol))
