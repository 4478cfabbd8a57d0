"""One function for each rule of the grammar. It takes the rule's span and children, and builds its node."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from minippl.errors import ModelError, Span
from minippl.frontend import tree
from minippl.frontend.lalr import Token
from minippl.frontend.operators import INFIX, PREFIX
from minippl.frontend.stan import removed
from minippl.frontend.tree import Expression, SizedType, Statement
from minippl.library.types import KINDS, VOID, Type

_ORDER = ("functions", *tree.BLOCKS)
_LARGEST_INT = 2**31 - 1
_RESERVED = "repeat until then true false struct typedef export auto extern var static"

# A declaration of several variables is one statement to the grammar and several to the tree.
_Statements = Statement | list[Statement]


class _Section(NamedTuple):
    name: str
    span: Span
    body: list[Any]


def _listed(span: Span, *items: Any) -> list[Any]:
    return list(items)


expressions = parameters = constraints = printables = truncation = constraint = _listed


def same(span: Span, node: tree.Node) -> tree.Node:
    return node


# Programs


def start(
    span: Span, *sections: _Section
) -> tuple[list[tree.FunctionDefinition], dict[str, list[Statement]]]:
    found: dict[str, list[Any]] = {}
    for each in sections:
        if each.name in found:
            raise ModelError(f"there is a second '{each.name}' block", each.span, "Merge it into the first.")
        if later := [name for name in found if _ORDER.index(name) > _ORDER.index(each.name)]:
            hint = f"The order is: {', '.join(_ORDER)}."
            raise ModelError(f"the '{each.name}' block must come before '{later[0]}'", each.span, hint)
        found[each.name] = each.body
    return found.get("functions", []), {name: found.get(name, []) for name in tree.BLOCKS}


def block_name(span: Span, *words: Token) -> str:
    return " ".join(word.text for word in words)


def functions(span: Span, *definitions: tree.FunctionDefinition) -> _Section:
    return _Section("functions", span, list(definitions))


def section(span: Span, name: str, *statements: _Statements) -> _Section:
    body = _flatten(statements)
    if name in ("data", "parameters"):
        body = [each for each in body if each.span.text != ";"]
        for each in body:
            if not isinstance(each, tree.Declaration):
                home = "model" if isinstance(each, tree.Tilde | tree.Increment) else f"transformed {name}"
                hint = f"Move this statement to the '{home}' block."
                raise ModelError(f"the '{name}' block holds only declarations", each.span, hint)
            if each.value is not None:
                hint = f"Move this declaration to the 'transformed {name}' block."
                raise ModelError(
                    f"a variable of the '{name}' block cannot be given a value", each.value.span, hint
                )
    return _Section(name, span, body)


def _flatten(statements: tuple[_Statements, ...]) -> list[Statement]:
    return [each for group in statements for each in (group if isinstance(group, list) else [group])]


def _new_name(token: Token) -> str:
    if token.text in _RESERVED.split():
        raise ModelError(f"'{token.text}' is a reserved word", token.span, "Choose another name.")
    if token.text.endswith("__"):
        raise ModelError("a name cannot end in two underscores", token.span)
    return token.text


# Functions


def function(
    span: Span,
    result: Type,
    name: Token,
    parameters: list[tree.Parameter] | None,
    body: Statement | None = None,
) -> tree.FunctionDefinition:
    return tree.FunctionDefinition(name.span, _new_name(name), parameters or [], result, body)


def parameter(span: Span, data: Token | None, type: Type, name: Token) -> tree.Parameter:
    return tree.Parameter(_new_name(name), type, data is not None, name.span)


def void(span: Span) -> Type:
    return VOID


def unsized_element(span: Span, keyword: Token) -> Type:
    base, _ = _kind(keyword)
    if base != keyword.text:
        raise ModelError("the types of a function have no constraints", span, f"Write {base} here.")
    return Type(base)


def unsized_array(span: Span, *commas_and_element: Any) -> Type:
    element: Type = commas_and_element[-1]
    return element.array(len(commas_and_element))


def unsized_tuple(span: Span, *items: Type) -> Type:
    return Type("tuple", 0, items)


# Declarations


def _kind(keyword: Token) -> tuple[str, tuple[int, ...]]:
    if keyword.text not in KINDS:
        raise ModelError(f"complex numbers are not supported, so neither is '{keyword.text}'", keyword.span)
    return KINDS[keyword.text]


def sized_element(
    span: Span,
    keyword: Token,
    constraints: list[tuple[Token, Expression]] | None,
    sizes: list[Expression] | None,
) -> SizedType:
    kind, (base, counts) = keyword.text, _kind(keyword)
    if len(sizes or []) not in counts:
        form = ("", "[N]", "[M, N]")[counts[0]]
        hint = f"Write {kind}{form}." if form else f"For several values, write array[N] {kind}."
        raise ModelError(f"'{kind}' takes {('no size', 'one size', 'two sizes')[counts[0]]}", span, hint)
    given: dict[str, Any] = {}
    for word, value in constraints or []:
        is_bound = word.text in ("lower", "upper")
        if kind != base or (kind == "int" and not is_bound):
            raise ModelError(f"'{kind}' cannot have '{word.text}'", word.span)
        if word.text in given:
            raise ModelError(f"'{word.text}' is given twice", word.span)
        if any((other in ("lower", "upper")) != is_bound for other in given):
            raise ModelError("a type has either bounds or an offset and multiplier, not both", word.span)
        given[word.text] = value
    return SizedType(span, kind, [], sizes or [], **given)


def sized_tuple(span: Span, *items: SizedType) -> SizedType:
    return SizedType(span, "tuple", [], [], items=list(items))


def sized_array(span: Span, dims: list[Expression], element: SizedType) -> SizedType:
    element.span, element.dims = span, dims
    return element


def declarator(span: Span, name: Token, value: Expression | None) -> tuple[str, Expression | None]:
    return _new_name(name), value


def declarations(span: Span, declared: SizedType, *named: tuple[str, Expression | None]) -> list[Statement]:
    statements: list[Statement] = []
    for name, value in named:
        # A variable exists, unset, within its own definition: `vector[N] x = rep_vector(0, rows(x))`.
        if value and any(isinstance(each, tree.Name) and each.name == name for each in value.walk()):
            assigned = tree.Assignment(span, tree.Name(span, name), value)
            statements += [tree.Declaration(span, name, declared, None), assigned]
        else:
            statements.append(tree.Declaration(span, name, declared, value))
    return statements


# Statements


def _body(statement: _Statements) -> Statement:
    return tree.Block(statement[0].span, statement) if isinstance(statement, list) else statement


def braces(span: Span, *statements: _Statements) -> Statement:
    return tree.Block(span, _flatten(statements))


def profile(span: Span, label: Token, block: Statement) -> Statement:
    return block


def assignment(span: Span, target: Expression, operator: Token, value: Expression) -> Statement:
    if symbol := operator.text[:-1]:
        value = tree.Call(span, INFIX[symbol][0], [target, value], symbol)
    return tree.Assignment(span, target, value, operator.text)


def tilde(
    span: Span, variate: Expression, name: Token, arguments: list[Expression] | None, bounds: list[Any] | None
) -> Statement:
    density = tree.Call(span, name.text, [variate, *(arguments or [])], has_bar=True)
    return tree.Tilde(span, density, *(bounds or []))


def call_statement(span: Span, expression: Expression) -> Statement:
    if isinstance(expression, tree.Call) and expression.operator is None:
        return tree.CallStatement(span, expression)
    raise removed.find(span) or ModelError(
        "this expression is not a statement",
        span,
        "Assign it with =, or add it to the density with target +=.",
    )


def increment(span: Span, accumulator: Token, value: Expression) -> Statement:
    return tree.Increment(span, accumulator.text, value)


def message(span: Span, kind: Token, parts: list[Expression | Token]) -> Statement:
    return tree.Message(
        span, kind.text, [each.text[1:-1] if isinstance(each, Token) else each for each in parts]
    )


def jump(span: Span, kind: Token, value: Expression | None = None) -> Statement:
    return tree.Jump(span, kind.text, value)


def branch(
    span: Span, condition: Expression, then: _Statements, otherwise: _Statements | None = None
) -> Statement:
    return tree.If(span, condition, _body(then), None if otherwise is None else _body(otherwise))


def while_loop(span: Span, condition: Expression, body: _Statements) -> Statement:
    return tree.While(span, condition, _body(body))


def for_loop(
    span: Span, name: Token, first: Expression, last: Expression | None, body: _Statements
) -> Statement:
    if last is None:
        return tree.ForEach(span, _new_name(name), first, _body(body))
    return tree.For(span, _new_name(name), first, last, _body(body))


# Expressions


def name(span: Span, token: Token) -> Expression:
    return tree.Name(span, token.text)


def number(span: Span, token: Token) -> Expression:
    if token.kind == "IMAGINARY":
        raise ModelError(f"complex numbers are not supported, so neither is '{token.text}'", span)
    value = float(token.text)
    if math.isinf(value):
        raise ModelError(
            "this number is too large for a real", span, "For infinity, write positive_infinity()."
        )
    if token.kind != "INTEGER":
        return tree.Literal(span, value)
    if value > _LARGEST_INT:
        raise ModelError(f"an int can be {_LARGEST_INT} at most", span, "Add .0 to make it a real.")
    if value and token.text[0] == "0":
        raise ModelError("an int cannot start with 0", span, f"Write {int(value)}.")
    return tree.Literal(span, int(value))


def call(span: Span, name: Token, arguments: list[Expression] | None) -> Expression:
    return tree.Call(span, name.text, arguments or [])


def conditioned_call(
    span: Span, name: Token, variate: Expression, rest: list[Expression] | None
) -> Expression:
    return tree.Call(span, name.text, [variate, *(rest or [])], has_bar=True)


def current_target(span: Span) -> Expression:
    return tree.CurrentTarget(span)


def infix(span: Span, left: Expression, operator: Token, right: Expression) -> Expression:
    return tree.Call(span, INFIX[operator.text][0], [left, right], operator.text)


def prefix(span: Span, operator: Token, operand: Expression) -> Expression:
    return tree.Call(span, PREFIX[operator.text], [operand], operator.text)


def transpose(span: Span, operand: Expression) -> Expression:
    return tree.Call(span, "transpose", [operand], "'")


def logical(span: Span, left: Expression, operator: Token, right: Expression) -> Expression:
    return tree.Logical(span, operator.text, left, right)


conditional = tree.Conditional


def tuple_expression(span: Span, first: Expression, rest: list[Expression] | None) -> Expression:
    return tree.Container(span, "(", [first, *(rest or [])])


def array(span: Span, items: list[Expression]) -> Expression:
    return tree.Container(span, "{", items)


def row(span: Span, items: list[Expression] | None) -> Expression:
    return tree.Container(span, "[", items or [])


def indexed(span: Span, base: Expression, *indices: Expression | tree.Range) -> Expression:
    return tree.Index(span, base, list(indices))


def index_range(span: Span, lower: Expression | None = None, upper: Expression | None = None) -> tree.Range:
    return tree.Range(span, lower, upper)


def projection(span: Span, base: Expression, position: Token) -> Expression:
    return tree.Projection(span, base, int(min(float(position.text[1:]), _LARGEST_INT)))
