"""Runs a grammar's tables over tokens."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from minippl.errors import ModelError, Span
from minippl.frontend.grammar import PASS, SPLICE
from minippl.frontend.limits import MAX_BRACKETS, MAX_DEPTH
from minippl.frontend.tables import tables

_BRACKETS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


class Token(NamedTuple):
    kind: str
    text: str
    span: Span


# Takes the tokens, the position of one that is out of place, and the parser's states.
Diagnose = Callable[[list[Token], int, list[int]], ModelError]


class _Spliced(list[Any]):
    """Children that take the place of their rule among its siblings."""


def _limit_brackets(tokens: list[Token]) -> None:
    depth = 0
    for token in tokens:
        depth += _BRACKETS.get(token.text, 0)
        if depth > MAX_BRACKETS:
            raise ModelError(f"brackets may be nested {MAX_BRACKETS} deep at most", token.span)


def run(tokens: list[Token], language: str, builder: object, diagnose: Diagnose) -> Any:
    """What `builder`, which has a function for each rule of the grammar, makes of the tokens."""
    _limit_brackets(tokens)
    _, _, start, accept, actions, rules = tables(language)
    # Parallel stacks: each symbol's state, value, first token and the depth of its tree.
    states, values, firsts, depths = [start], list[Any]([None]), [0], [0]
    position = 0
    while states[-1] != accept:
        token, row = tokens[position], actions[states[-1]]
        action = row.get(token.kind, row.get("NAME") if token.text == "T" else None)
        if action is None:
            raise diagnose(tokens, position, states)
        if action >= 0:
            states.append(action)
            values.append(token)
            firsts.append(position)
            depths.append(0)
            position += 1
            continue
        symbol, length, build, kept = rules[~action]
        base = len(states) - length
        if build == PASS:
            states[-1] = actions[states[-2]][symbol]
            continue
        first, depth = firsts[base] if length else position, max(depths[base:], default=0)
        value = _gather([None if each is None else values[base + each] for each in kept])
        if build != SPLICE:
            span = _between(tokens[first].span, tokens[max(first, position - 1)].span)
            value, depth = getattr(builder, build)(span, *value), depth + 1
            if depth > MAX_DEPTH:
                hint = (
                    "Each term of a sum and each `else if` is one level. Use a loop, or several statements."
                )
                raise ModelError(
                    f"expressions and statements may be nested {MAX_DEPTH} deep at most", span, hint
                )
        states[base:] = [actions[states[base - 1]][symbol]]
        values[base:], firsts[base:], depths[base:] = [value], [first], [depth]
    return values[-1]


def _gather(children: list[Any]) -> _Spliced:
    # Extending the first child in place keeps a long list linear.
    gathered = children.pop(0) if children and type(children[0]) is _Spliced else _Spliced()
    for child in children:
        gathered += child if type(child) is _Spliced else [child]
    return gathered


def _between(first: Span, last: Span) -> Span:
    return Span(first.source, first.start, last.end) if first.source is last.source else first
