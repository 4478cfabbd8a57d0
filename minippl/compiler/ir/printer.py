"""The IR as text, for people who work on the compiler."""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir.nodes import (
    Alloc,
    Block,
    Buffer,
    Call,
    Check,
    Factor,
    For,
    Function,
    If,
    Loop,
    Print,
    Store,
    Value,
)


def show(function: Function) -> str:
    numbers: dict[Any, int] = {}
    lines: list[str] = []

    def name(node: Any) -> str:
        if isinstance(node, Value) and node.op == "const":
            return repr(node.data)
        if not isinstance(node, Value | Buffer):
            return f"{name(node.buffer)}[{name(node.offset)}: {names(node.shape)}]"
        number = numbers.setdefault(node, len(numbers))
        return f"v{number}" if isinstance(node, Value) else f"{node.name or node.kind}.{number}"

    def names(nodes: Any) -> str:
        return ", ".join(map(name, nodes))

    def heading(node: Any) -> str:
        match node:
            case Value(op="load"):
                return f"{name(node)} = {name(node.data)}[{names(node.args)}]"
            case Value():
                detail = name(node.data) if node.op == "address" else node.data or ""
                return f"{name(node)} = {node.op}{f' {detail}' if detail else ''}({names(node.args)})"
            case Alloc():
                lead = "reallocate" if node.again else node.buffer.type
                return f"{lead} {name(node.buffer)}[{name(node.size)}]"
            case Store():
                return (
                    f"{name(node.buffer)}[{name(node.index)}] {'+=' if node.adds else '='} {name(node.value)}"
                )
            case If():
                return f"if {name(node.condition)}:"
            case For():
                return f"for {name(node.index)} in [{names(node.operands)}){' backwards' * node.backwards}:"
            case Loop():
                return f"repeat while {name(node.again)}:"
            case Check():
                return f"check {name(node.condition)} {node.message!r}"
            case Print():
                return f"print {node.text!r} {name(node.value)}"
            case Call():
                callee = (
                    name(node.callee)
                    if isinstance(node.callee, Value)
                    else getattr(node.callee, "name", node.callee)
                )
                return f"{names(node.writes)} <- {callee}({names(node.arguments)})"
        assert isinstance(node, Factor)
        return f"factor({names(node.arguments)}):"

    def write(block: Block, depth: int) -> None:
        for statement in block:
            lines.append("  " * depth + heading(statement))
            for position, inner in enumerate(statement.blocks):
                if position and inner:
                    lines.append("  " * depth + "else:")
                write(inner, depth + 1)

    lines.append(f"{function.name}({names(function.parameters)}):")
    write(function.body, 1)
    if function.result is not None:
        lines.append(f"  return {name(function.result)}")
    return "\n".join(lines)
