"""The LLVM instruction for each pure operation, on scalars or on vectors of them."""

from __future__ import annotations

import struct
from collections.abc import Callable

from minippl.compiler.ir.nodes import BOOL, INT, REAL, Value

TYPES = {INT: "i64", REAL: "double", BOOL: "i1"}
_SUFFIXES = {INT: "i64", REAL: "f64", BOOL: "i1"}
_ON_INTS = {"lt": "icmp slt", "le": "icmp sle", "eq": "icmp eq", "ne": "icmp ne"}
# Contraction is allowed; nothing may assume that there is no NaN or infinity.
_ON_REALS = {
    "add": "fadd contract", "sub": "fsub contract", "mul": "fmul contract", "div": "fdiv", "neg": "fneg",
    "lt": "fcmp olt", "le": "fcmp ole", "eq": "fcmp oeq", "ne": "fcmp une",
}  # fmt: skip
_CONVERSIONS = {(BOOL, INT): "zext", (BOOL, REAL): "uitofp", (INT, REAL): "sitofp"}
# fmuladd is fused only where the processor can; elsewhere fma would be a slow call.
_INTRINSICS = {"sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "fabs": "fabs", "fma": "fmuladd"}
LIBRARY_CALLS = {"exp", "log", "log1p", "pow", "libm"}


def type_name(kind: str, lanes: int = 1) -> str:
    return TYPES[kind] if lanes == 1 else f"<{lanes} x {TYPES[kind]}>"


def suffix(kind: str, lanes: int = 1) -> str:
    return _SUFFIXES[kind] if lanes == 1 else f"v{lanes}{_SUFFIXES[kind]}"


def literal(kind: str, number: float, lanes: int = 1) -> str:
    text = "0x" + struct.pack(">d", number).hex().upper() if kind == REAL else str(int(number))
    return text if lanes == 1 else f"splat ({TYPES[kind]} {text})"


def instruction(
    node: Value, args: list[str], lanes: int, put: Callable[[str], str], call: Callable[..., str]
) -> str:
    """Emit `node` on operands named `args` and give the name of its result."""
    op, result = node.op, type_name(node.type, lanes)
    typed = [f"{type_name(each.type, lanes)} {name}" for each, name in zip(node.args, args, strict=True)]
    source = node.args[0].type
    if op == "select":
        return put(f"select {', '.join(typed)}")
    if op == "convert":
        return put(f"{_CONVERSIONS[source, node.type]} {typed[0]} to {result}")
    if op == "bitcast":
        return put(f"bitcast {typed[0]} to {result}")
    if op == "truncate":
        return call(result, f"llvm.fptosi.sat.{suffix(INT, lanes)}.{suffix(REAL, lanes)}", typed)
    if op in _INTRINSICS:
        return call(result, f"llvm.{_INTRINSICS[op]}.{suffix(REAL, lanes)}", typed)
    if op in LIBRARY_CALLS:
        return call(result, node.data or op, typed, "nounwind willreturn memory(none)")
    if op == "quotient":  # the processor traps on a divisor of 0, and on -1 with the least int
        one, flags = literal(INT, 1, lanes), type_name(BOOL, lanes)
        traps = put(f"icmp ule {result} {put(f'add {typed[1]}, {one}')}, {one}")
        divisor = put(f"select {flags} {traps}, {result} {one}, {typed[1]}")
        divided, multiplied = put(f"sdiv {typed[0]}, {divisor}"), put(f"mul {typed[0]}, {args[1]}")
        return put(f"select {flags} {traps}, {result} {multiplied}, {result} {divided}")
    name = _ON_REALS[op] if source == REAL else _ON_INTS.get(op, op)
    return put(f"{name} {', '.join([typed[0], *args[1:]])}")
