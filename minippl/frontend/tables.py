"""A grammar's LALR tables as plain data. Lark builds them; once they are cached it is not imported."""

from __future__ import annotations

import marshal
import re
from functools import cache
from typing import Any, NamedTuple

from minippl import resources
from minippl.cache import cached, fingerprint

END = "$END"
SYMBOL = "SYMBOL"  # the group of `Tables.pattern` that matches any punctuation

# What a reduction does with the children that it keeps, unless it names a function of the builder.
PASS, SPLICE = "", "*"


class Tables(NamedTuple):
    pattern: str  # matches one token, in a group named after its kind
    literals: dict[str, str]  # the kind of each keyword and symbol
    start: int
    accept: int
    # For each state and symbol: the next state, or ~n to reduce by rule n.
    actions: list[dict[str, int]]
    # For each rule: its symbol, its length, what builds it, and which children it keeps (None for a gap).
    rules: list[tuple[str, int, str, list[int | None]]]


@cache
def tables(language: str) -> Tables:
    grammar = (resources.folder("grammar") / f"{language}.lark").read_text(encoding="utf-8")
    key = grammar + fingerprint("frontend")
    return Tables(*marshal.loads(cached("grammar", key, lambda: _build(grammar))))


def _build(grammar: str) -> bytes:
    from lark import Lark
    from lark.parsers.lalr_analysis import Shift

    lark = Lark(grammar, parser="lalr", lexer="basic", maybe_placeholders=True)
    table = lark.parse_interactive("").parser_state.parse_conf.parse_table
    numbers = {rule: number for number, rule in enumerate(lark.rules)}
    actions = [
        {str(symbol): to if action is Shift else ~numbers[to] for symbol, (action, to) in row.items()}
        for _, row in sorted(table.states.items())
    ]
    literals = {each.pattern.value: str(each.name) for each in lark.terminals if each.pattern.type == "str"}
    groups = [
        f"(?P<{each.name}>{each.pattern.to_regexp()})"
        for each in sorted(lark.terminals, key=lambda each: -each.priority)
        if each.pattern.type == "re"
    ]
    symbols = sorted((text for text in literals if not text.isalpha()), key=len, reverse=True)
    pattern = "|".join([*groups, f"(?P<{SYMBOL}>{'|'.join(map(re.escape, symbols))})"])
    rules = [_describe(rule) for rule in lark.rules]
    ends = table.start_states["start"], table.end_states["start"]
    return marshal.dumps((pattern, literals, *ends, actions, rules))


def _describe(rule: Any) -> tuple[str, int, str, list[int | None]]:
    """A rule with Lark's conventions for shaping the tree worked out."""
    symbols = iter(enumerate(rule.expansion))
    kept: list[int | None] = []
    for is_gap in rule.options.empty_indices or [False] * len(rule.expansion):
        if is_gap:
            kept.append(None)
            continue
        position, symbol = next(symbols)
        if rule.options.keep_all_tokens or not (symbol.is_term and symbol.filter_out):
            kept.append(position)
    name = str(rule.origin.name)
    builder = str(rule.alias or (SPLICE if name[0] == "_" else PASS if rule.options.expand1 else name))
    return name, len(rule.expansion), builder, kept
