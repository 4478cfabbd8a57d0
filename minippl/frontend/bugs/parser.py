"""From the text of a BUGS model to its relations."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from minippl.errors import ModelError, Source, Span
from minippl.frontend import tree
from minippl.frontend.bugs.syntax import Counter, Loop, Reference, Relation, Script, name_of
from minippl.frontend.lalr import Token, run
from minippl.frontend.limits import MAX_CHARACTERS, deep_recursion
from minippl.frontend.stan.lexer import stray_character
from minippl.frontend.tables import END, tables

_INVERSE_LINKS = {"log": "exp", "logit": "ilogit", "probit": "phi", "cloglog": "icloglog"}
_OPENERS = {")": "(", "]": "[", "}": "{"}
_NO_IF = "BUGS has no `if`. Choose between values with ifelse(test, a, b)."


class _Nest(NamedTuple):
    loop: Loop
    body: list[Relation | _Nest]


def parse(text: str, name: str = "<model>") -> Script:
    if text.startswith("CDOo"):
        hint = "Open it in WinBUGS or OpenBUGS, and save the model and the data as plain text."
        raise ModelError(f"{name} is a compound document (.odc), not text", hint=hint)
    if len(text) > MAX_CHARACTERS:
        raise ModelError(f"{name}: a model may have {MAX_CHARACTERS:,} characters at most")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    sizes, data, model = run(_tokens(Source(name, text)), "bugs", _Builder(), _diagnose)
    with deep_recursion():
        return Script(text, sizes or [], list(_flatten(data or [], ())), list(_flatten(model, ())))


def _tokens(source: Source) -> list[Token]:
    next_token, literals = re.compile(tables("bugs").pattern, re.ASCII).match, tables("bugs").literals
    tokens, position = [], 0
    while position < len(source.text):
        match = next_token(source.text, position)
        if match is None and source.text[position] in "\xa0\x1a":  # pasted from a page, or ended by DOS
            position += 1
            continue
        if match is None:
            raise stray_character(Span(source, position, position + 1))
        span, position = Span(source, *match.span()), match.end()
        if source.text.startswith("/*", span.start) and match.lastgroup != "SKIPPED":
            raise ModelError("this comment is never closed", span, "End it with */.")
        if match.lastgroup != "SKIPPED":
            tokens.append(Token(literals.get(match.group()) or str(match.lastgroup), match.group(), span))
    end = tokens[-1].span.end if tokens else 0
    return _with_keywords([*tokens, Token(END, "", Span(source, end, end))])


def _with_keywords(tokens: list[Token]) -> list[Token]:
    depth = 0
    for at, (_, word, _) in enumerate(tokens[:-1]):
        depth += (word == "{") - (word == "}")
        following, kind = tokens[at + 1].text, None
        if depth == 0 and ((word == "var" and at == 0) or (word in ("data", "model") and following in "{;")):
            kind = f"_{word.upper()}"
        elif word == "for" and following == "(":
            kind = "_FOR"
        elif word in ("in", "IN") and at >= 3 and tokens[at - 3].kind == "_FOR":
            kind = "_IN"
        elif word in ("T", "I", "C") and following == "(":
            kind = "BOUNDS"
        if kind:
            tokens[at] = tokens[at]._replace(kind=kind)
    return tokens[: -2 if len(tokens) > 1 and tokens[-2].text == ";" else -1] + tokens[-1:]


def _diagnose(tokens: list[Token], position: int, states: list[int]) -> ModelError:
    token, before = tokens[position], tokens[:position]
    opened: list[Token] = []
    for each in before:
        if each.text in _OPENERS.values():
            opened.append(each)
        elif each.text in _OPENERS:
            opened.pop()
    for each in [*before, token]:
        if each.text in ("if", "else") and each.span.line == token.span.line:
            return ModelError(f"unexpected '{each.text}'", each.span, _NO_IF)
    if not any(each.kind == "_MODEL" for each in before) and not opened:
        return ModelError("a BUGS model starts with `model {`", token.span)
    if opened and (token.kind == END or (opened[-1].text != "{" and token.text in ("~", "<-", "}", ";"))):
        return ModelError(f"this '{opened[-1].text}' is never closed", opened[-1].span)
    hint = None
    if not opened and before[-1].text == "}":
        hint = "The model has ended. Data and starting values go in files of their own."
    elif token.text in ("~", "<-"):
        hint = "Its left side must be a variable or a part of one, and the statement before must be complete."
    elif before[-1].text == "]" and token.text == "[":
        hint = "Put all the indices in one pair of brackets, as in x[i, j]."
    elif token.text == "=":
        hint = "Arguments go by position, and a test of equality is written ==."
    found = "end of the model" if token.kind == END else f"'{token.text}'"
    return ModelError(f"unexpected {found}", token.span, hint)


class _Builder:
    def program(self, span: Span, *parts: object) -> tuple[object, ...]:
        return parts

    def listed(self, span: Span, *items: object) -> list[object]:
        return list(items)

    def only(self, span: Span, item: object) -> object:
        return item

    def loop(self, span: Span, counter: Token, over: tree.Expression, body: list[Relation | _Nest]) -> _Nest:
        return _Nest(Loop(span, counter.text, over), body)

    def bounds(self, span: Span, kind: Token, *ends: tree.Expression | None) -> tuple[object, ...]:
        return kind.text if any(ends) else "", *ends

    def stochastic(
        self,
        span: Span,
        target: Reference,
        distribution: tree.Call,
        bounds: tuple[str, tree.Expression | None, tree.Expression | None] | None,
    ) -> Relation:
        return Relation(span, target, distribution, (), True, *bounds or ("", None, None))

    def deterministic(self, span: Span, target: Reference, value: tree.Expression) -> Relation:
        return Relation(span, target, value)

    def linked(self, span: Span, link: Token, target: Reference, value: tree.Expression) -> Relation:
        if link.text not in _INVERSE_LINKS:
            hint = f"Only {', '.join(_INVERSE_LINKS)} may stand on the left of <-."
            raise ModelError(f"'{link.text}' is not a link function", link.span, hint)
        return Relation(span, target, tree.Call(value.span, _INVERSE_LINKS[link.text], [value]))

    def infix(self, span: Span, left: tree.Expression, operator: Token, right: tree.Expression) -> tree.Call:
        return tree.Call(span, operator.text.replace("**", "^"), [left, right])

    def prefix(self, span: Span, operator: Token, operand: tree.Expression) -> tree.Expression:
        if operator.text == "-" and isinstance(operand, tree.Literal):
            return tree.Literal(span, -operand.value)
        name = {"-": "unary -", "!": "!"}.get(operator.text)
        return tree.Call(span, name, [operand]) if name else operand

    def number(self, span: Span, token: Token) -> tree.Literal:
        return tree.Literal(span, float(token.text))

    def name(self, span: Span, token: Token) -> tree.Name:
        return tree.Name(span, token.text)

    def indexed(self, span: Span, token: Token, *indices: tree.Expression | None) -> tree.Index:
        def index(node: tree.Expression | None) -> tree.Expression | tree.Range:
            if isinstance(node, tree.Call) and node.name == ":":
                return tree.Range(node.span, *node.arguments)
            return node or tree.Range(span, None, None)

        return tree.Index(span, tree.Name(token.span, token.text), list(map(index, indices)))

    def call(self, span: Span, token: Token, *arguments: tree.Expression) -> tree.Call:
        return tree.Call(span, token.text, list(arguments))


def _flatten(body: list[Relation | _Nest], loops: tuple[Loop, ...]) -> Iterator[Relation]:
    depths = {loop.counter: depth for depth, loop in enumerate(loops)}
    for each in body:
        if isinstance(each, _Nest):
            each.loop.over = _with_counters(each.loop.over, depths)
            yield from _flatten(each.body, (*loops, each.loop))
            continue
        if each.name in depths:
            raise ModelError(f"`{each.name}` counts a loop here, so it cannot be defined", each.target.span)
        _with_counters(each.target, depths)
        lower, upper = (end and _with_counters(end, depths) for end in (each.lower, each.upper))
        yield each._replace(value=_with_counters(each.value, depths), loops=loops, lower=lower, upper=upper)


def _with_counters(node: tree.Expression, depths: dict[str, int]) -> tree.Expression:
    """A counter hides a variable of the same name, unless that has indices."""
    if isinstance(node, tree.Name) and name_of(node) in depths:
        return Counter(node.span, depths[node.name])
    if isinstance(node, tree.Call):
        node.arguments = [_with_counters(each, depths) for each in node.arguments]
    elif isinstance(node, tree.Index):
        for at, index in enumerate(node.indices):
            if not isinstance(index, tree.Range):
                node.indices[at] = _with_counters(index, depths)
            elif index.lower and index.upper:
                index.lower, index.upper = (_with_counters(end, depths) for end in (index.lower, index.upper))
    return node
