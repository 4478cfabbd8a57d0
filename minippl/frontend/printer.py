"""From an expression back to Stan's text, with only the parentheses that it needs."""

from __future__ import annotations

from collections.abc import Iterable

from minippl.frontend import tree
from minippl.frontend.limits import deep_recursion
from minippl.frontend.operators import INFIX

# How tightly each form binds, on the scale of `INFIX`.
_CONDITIONAL, _PREFIX, _POWER, _PRIMARY = 0, 8, 9, 10
_LOGICAL = {"||": 1, "&&": 2}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


def show(expression: tree.Expression) -> str:
    with deep_recursion():
        return _operand(expression, _CONDITIONAL)


def _operand(node: tree.Node | None, least: int) -> str:
    text, level = _text(node) if node else ("", _PRIMARY)
    return text if level >= least else f"({text})"


def _listed(nodes: Iterable[tree.Node]) -> str:
    return ", ".join([_text(node)[0] for node in nodes])


def _text(node: tree.Node) -> tuple[str, int]:
    match node:
        case tree.Literal():
            return repr(node.value), _PREFIX if node.value < 0 else _PRIMARY
        case tree.Name():
            return node.name, _PRIMARY
        case tree.Call(operator=str(operator)):
            return _operation(operator, node.arguments)
        case tree.Call(has_bar=True, arguments=[variate, *rest]) if rest:
            return f"{node.name}({_listed([variate])} | {_listed(rest)})", _PRIMARY
        case tree.Call():
            return f"{node.name}({_listed(node.arguments)})", _PRIMARY
        case tree.Logical():
            return _operation(node.operator, [node.left, node.right])
        case tree.Conditional():
            branches = f"{_text(node.then)[0]} : {_text(node.otherwise)[0]}"
            return f"{_operand(node.condition, _CONDITIONAL + 1)} ? {branches}", _CONDITIONAL
        case tree.Range():
            return ":".join([_operand(end, _CONDITIONAL + 1) for end in (node.lower, node.upper)]), _PRIMARY
        case tree.Index():
            return f"{_operand(node.base, _PRIMARY)}[{_listed(node.indices)}]", _PRIMARY
        case tree.Projection():
            return f"{_operand(node.base, _PRIMARY)}.{node.position}", _PRIMARY
        case tree.Container(bracket="(", items=[item]):
            return f"({_listed([item])},)", _PRIMARY
        case tree.Container():
            return f"{node.bracket}{_listed(node.items)}{_CLOSERS[node.bracket]}", _PRIMARY
    return "target()", _PRIMARY


def _operation(operator: str, operands: list[tree.Expression]) -> tuple[str, int]:
    if operator == "'":
        return f"{_operand(operands[0], _PRIMARY)}'", _PRIMARY
    if len(operands) == 1:
        return operator + _operand(operands[0], _PREFIX), _PREFIX
    level = _LOGICAL.get(operator) or INFIX[operator][1]
    left, right = (_PRIMARY, _PREFIX) if level == _POWER else (level, level + 1)
    gap = "" if operator == "^" else " "
    return gap.join([_operand(operands[0], left), operator, _operand(operands[1], right)]), level
