"""Compiling LLVM assembly for this processor, caching the object code, and loading it."""

from __future__ import annotations

import itertools
import platform
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from minippl.cache import cached

_LOCK = threading.RLock()
_LIBRARY_NUMBERS = itertools.count()


@cache
def _features() -> Any:
    return llvm.get_host_cpu_features()


def host() -> str:
    """All that object code depends on besides its source."""
    return f"{llvmlite.__version__} {llvm.get_process_triple()} {llvm.get_host_cpu_name()} {_features().flatten()}"


def lanes() -> int:
    """How many reals a vector holds, on processors that can load and store under a mask."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return 1
    return (
        8 if _features().get("avx512dq") else 4 if _features().get("avx2") and _features().get("fma") else 1
    )


@cache
def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(
        llvm.get_host_cpu_name(), _features().flatten(), opt=2, reloc="pic", codemodel="small"
    )


@cache
def _linker() -> Any:
    _machine()
    return llvm.create_lljit_compiler(use_jit_link=platform.system() != "Windows")


def object_code(assembly: str) -> bytes:
    return cached("code", host() + assembly, lambda: _compile(assembly))


def _compile(assembly: str) -> bytes:
    with _LOCK:
        machine = _machine()
        module = llvm.parse_assembly(assembly, llvm.create_context())
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        # The IR's own passes have done the rest, in far less time than LLVM's standard pipeline takes.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_dead_code_elimination_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2)))
        return bytes(machine.emit_object(module))


def load(code: bytes, symbols: Sequence[str]) -> Any:
    """Link object code into this process. The result maps each symbol to its address, and owns the code."""
    with _LOCK:
        library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for symbol in symbols:
            library.export_symbol(symbol)
        return library.link(_linker(), f"minippl{next(_LIBRARY_NUMBERS)}")
