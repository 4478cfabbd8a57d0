"""A grammar's LALR tables as plain data. Lark would take ten times as long to build them."""

from __future__ import annotations

import marshal
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from minippl import resources
from minippl.cache import cached, fingerprint
from minippl.frontend.grammar import PASS, Grammar, Rule

END = "$END"

_Item = tuple[int, int]  # a rule, and how much of it has been read
_Shift = tuple[int, str]  # a state, and a rule's symbol on which it moves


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


def _build(text: str) -> bytes:
    grammar = Grammar(text)
    rules = [Rule("", ["start", END], PASS, []), *grammar.rules]
    numbers = defaultdict[str, list[int]](list)
    for number, rule in enumerate(rules):
        numbers[rule.symbol].append(number)
    shifts = _automaton(rules, numbers)
    actions: list[dict[str, int]] = [{} for _ in shifts]
    for (state, number), following in _lookaheads(rules, numbers, shifts).items():
        assert following.isdisjoint(actions[state]), f"two rules could end where {rules[number]} does"
        actions[state] |= dict.fromkeys(following, ~number)
    actions = [row | moves for row, moves in zip(actions, shifts, strict=True)]  # `else` joins the last `if`
    described = [(each.symbol, len(each.expansion), each.build, each.kept) for each in rules]
    return marshal.dumps((grammar.pattern(), grammar.literals, 0, shifts[0]["start"], actions, described))


def _automaton(rules: list[Rule], numbers: dict[str, list[int]]) -> list[dict[str, int]]:
    """The LR(0) states: where each goes on each symbol."""
    kernels: list[tuple[_Item, ...]] = [((0, 0),)]
    states, shifts = {kernels[0]: 0}, []
    for kernel in kernels:
        items, moved = list(kernel), dict[str, list[_Item]]()
        for number, dot in items:
            if dot < len(expansion := rules[number].expansion):
                if (symbol := expansion[dot]) not in moved:
                    moved[symbol] = []
                    items += [(each, 0) for each in numbers.get(symbol, ())]
                moved[symbol].append((number, dot + 1))
        row = {}
        for symbol, following in moved.items():
            row[symbol] = states.setdefault(key := tuple(sorted(following)), len(kernels))
            if row[symbol] == len(kernels):
                kernels.append(key)
        shifts.append(row)
    return shifts


def _lookaheads(
    rules: list[Rule], numbers: dict[str, list[int]], shifts: list[dict[str, int]]
) -> dict[tuple[int, int], set[str]]:
    """The tokens on which each state reduces by each rule, after DeRemer and Pennello (1982)."""
    empty: set[str] = set()
    while more := {each.symbol for each in rules if empty.issuperset(each.expansion)} - empty:
        empty |= more

    @cache
    def read(state: int) -> frozenset[str]:
        beyond = (read(to) for symbol, to in shifts[state].items() if symbol in empty)
        return frozenset(shifts[state].keys() - numbers.keys()).union(*beyond)

    follows = {
        (state, symbol): read(to)
        for state, row in enumerate(shifts)
        for symbol, to in row.items()
        if symbol in numbers
    }
    heirs, origins = defaultdict[_Shift, list[_Shift]](list), defaultdict[tuple[int, int], list[_Shift]](list)
    for shift in follows:
        for number in numbers[shift[1]]:
            state, last = shift[0], list[_Shift]()  # the shifts with which the rule may end
            for symbol in rules[number].expansion:
                last = last if symbol in empty else []
                if symbol in numbers:
                    last.append((state, symbol))
                state = shifts[state][symbol]
            heirs[shift] += last
            origins[state, number].append(shift)
    changed = list(follows)
    for shift in changed:
        for heir in heirs[shift]:
            if not follows[shift] <= follows[heir]:
                follows[heir] |= follows[shift]
                changed.append(heir)
    return {key: set().union(*(follows[each] for each in found)) for key, found in origins.items()}
