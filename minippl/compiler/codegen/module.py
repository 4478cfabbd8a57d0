"""The text of an LLVM module: declarations, constants, and the small runtime that every function shares."""

from __future__ import annotations

from collections.abc import Sequence

from minippl.compiler.codegen import workspace as ws
from minippl.compiler.codegen.instructions import TYPES, literal, type_name
from minippl.compiler.codegen.jit import HASTE
from minippl.compiler.ir.builder import MOST_MESSAGE_VALUES
from minippl.compiler.ir.nodes import REAL, Buffer, Function

CONSTANTS = "@constants"


def _slots(*names: str) -> str:
    return "\n".join(f"  %{name} = getelementptr i64, ptr %ctx, i64 {getattr(ws, name)}" for name in names)


_VALUES = range(MOST_MESSAGE_VALUES)
_STORE_VALUES = "\n".join(
    f"  %p{i} = getelementptr i64, ptr %ctx, i64 {ws.VALUES + i}\n  store double %v{i}, ptr %p{i}"
    for i in _VALUES
)
_TALLIED = ["ptr %message", "i64 %place", *(f"double %v{i}" for i in _VALUES)]
_TALLY = "\n".join(
    f"  %t{i} = getelementptr i64, ptr %row, i64 {i}\n  store {each}, ptr %t{i}"
    for i, each in enumerate(_TALLIED, 1)
)
_RUNTIME = {
    "fail": f"""
define internal void @fail(ptr %ctx, i64 %kind, ptr %message, i64 %place, {", ".join(f"double %v{i}" for i in _VALUES)}) cold noinline {HASTE} {{
{_slots("FAILED", "MESSAGE", "PLACE", "STOP", "TALLY")}
  store i64 %kind, ptr %FAILED
  store ptr %message, ptr %MESSAGE
  store i64 %place, ptr %PLACE
{_STORE_VALUES}
  %slot = and i64 %place, {ws.TALLY_ROWS - 1}
  %row = getelementptr [{ws.TALLY_WIDTH} x i64], ptr %TALLY, i64 %slot
  %count = load i64, ptr %row
  %more = add i64 %count, 1
  store i64 %more, ptr %row
{_TALLY}
  %fatal = icmp eq i64 %kind, {ws.FATAL}
  br i1 %fatal, label %stop, label %done
stop:
  store i64 %kind, ptr %STOP
  br label %done
done:
  ret void
}}""",  # noqa: E501
    # Gives null if there is no memory. Even an empty array gets room for an element.
    "allocate": f"""
define internal ptr @allocate(ptr %ctx, i64 %words) noinline {{
{_slots("TOP", "END", "SERVICE")}
  %limited = call i64 @llvm.umin.i64(i64 %words, i64 {2**40})
  %exact = shl i64 %limited, 3
  %padded = add i64 %exact, {ws.ALIGNMENT}
  %bytes = and i64 %padded, -{ws.ALIGNMENT}
  %top = load i64, ptr %TOP
  %end = load i64, ptr %END
  %wanted = add i64 %top, %bytes
  %fits = icmp ule i64 %wanted, %end
  br i1 %fits, label %take, label %grow
grow:
  %service = load ptr, ptr %SERVICE
  %number = uitofp i64 %bytes to double
  %fresh = call i64 %service(ptr %ctx, i64 {ws.GROW}, ptr null, double %number)
  %refused = icmp eq i64 %fresh, 0
  br i1 %refused, label %none, label %take
none:
  ret ptr null
take:
  %start = phi i64 [%top, %0], [%fresh, %grow]
  %next = add i64 %start, %bytes
  store i64 %next, ptr %TOP
  %pointer = inttoptr i64 %start to ptr
  ret ptr %pointer
}}""",
    # If the mark is in an older chunk, then all of the newest one was allocated since.
    "release": f"""
define internal void @release(ptr %ctx, i64 %mark) noinline {{
{_slots("TOP", "START", "END")}
  %start = load i64, ptr %START
  %end = load i64, ptr %END
  %offset = sub i64 %mark, %start
  %size = sub i64 %end, %start
  %inside = icmp ule i64 %offset, %size
  %top = select i1 %inside, i64 %mark, i64 %start
  store i64 %top, ptr %TOP
  ret void
}}""",
}


class Module:
    def __init__(self, lanes: int, has_masks: bool) -> None:
        self.lanes = lanes  # of the widest vector of reals
        self.has_masks = has_masks
        self.definitions: list[str] = []
        self.pending: list[Function] = []  # routines that are called but not yet written
        self._declarations: dict[str, str] = {}
        self._globals: dict[object, str] = {}
        self.constants: dict[str, int] = {}  # literals, by their position among the vectors at `CONSTANTS`

    def text(self) -> str:
        shared = "\n".join(self._declarations.values())
        if all(HASTE in each for each in self.definitions):
            shared = shared.replace(" noinline {", f" noinline {HASTE} {{")
        vector = type_name(REAL, self.lanes)
        items = ", ".join(f"{vector} {each}" for each in self.constants)
        constants = f"{CONSTANTS} = private constant [{len(self.constants)} x {vector}] [{items}]"
        return "\n".join([constants, shared, *self.definitions])

    def declare(self, result: str, name: str, arguments: Sequence[str], attributes: str = "") -> None:
        if name in _RUNTIME:
            self._declarations[name] = _RUNTIME[name]
            self.declare("i64", "llvm.umin.i64", ["i64 0", "i64 0"])
        elif name not in self._declarations:
            types = (each[: each.index(">") + 1] if each[0] == "<" else each.split()[0] for each in arguments)
            self._declarations[name] = f"declare {result} @{name}({', '.join(types)}) {attributes}"

    def _global(self, key: object, definition: str) -> str:
        if key not in self._globals:
            name = self._globals[key] = f"@g{len(self._globals)}"
            self._declarations[name] = f"{name} = {definition}"
        return self._globals[key]

    def string(self, text: str) -> str:
        raw = text.encode(errors="replace") + b"\0"
        escaped = "".join(
            chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}" for byte in raw
        )
        return self._global(text, f'private constant [{len(raw)} x i8] c"{escaped}"')

    def table(self, buffer: Buffer) -> str:
        kind = TYPES[buffer.type]
        items = ", ".join(f"{kind} {literal(buffer.type, each)}" for each in buffer.table)
        return self._global(("table", items), f"private constant [{len(buffer.table)} x {kind}] [{items}]")

    def foreign_slot(self, name: str) -> str:
        return self._global(("foreign", name), "internal global i64 0")

    def routine(self, function: Function) -> str:
        if function not in self._globals:
            self._globals[function] = f"@{function.name}.{len(self._globals)}"
            self.pending.append(function)
        return self._globals[function]
