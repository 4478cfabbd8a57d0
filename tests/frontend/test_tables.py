"""Our parsers' tables are those that Lark builds from the same grammars."""

import random
import re

import pytest

from minippl import resources
from minippl.frontend.tables import END, tables

Lark = pytest.importorskip("lark").Lark
Shift = pytest.importorskip("lark.parsers.lalr_analysis").Shift


@pytest.fixture(scope="module", params=["stan", "bugs"])
def pair(request):
    grammar = (resources.folder("grammar") / f"{request.param}.lark").read_text(encoding="utf-8")
    return tables(request.param), Lark(grammar, parser="lalr", lexer="basic", maybe_placeholders=True)


def test_the_automata_are_the_same(pair):
    ours, lark = pair
    theirs = lark.parse_interactive("").parser_state.parse_conf.parse_table
    names = {
        each.name: ours.literals[each.pattern.value] for each in lark.terminals if each.pattern.type == "str"
    }
    pending = [(ours.start, theirs.start_states["start"])]
    for state, twin in pending:
        row, others = (
            ours.actions[state],
            {names.get(key, key): to for key, to in theirs.states[twin].items()},
        )
        if state == ours.accept:
            assert set(row) == {END} and twin == theirs.end_states["start"]
            continue
        repeats = [name for name in row if name.startswith("_repeat")]
        assert set(row) - set(repeats) == {name for name in others if not name.startswith("__")}
        for symbol, (action, to) in others.items():
            if symbol.startswith("__"):  # a repeat, which is known by what may come after it
                known = {names.get(each, each) for each in theirs.states[to] if not each.startswith("__")}
                [symbol] = [each for each in repeats if is_like(ours.actions[row[each]], known)]
            assert (row[symbol] >= 0) == (action is Shift)
            if action is not Shift:
                _, length, _, kept = ours.rules[~row[symbol]]
                assert length == len(to.expansion)
                assert kept.count(None) == sum(to.options.empty_indices)
            elif (row[symbol], to) not in pending:
                pending.append((row[symbol], to))
    assert len(pending) == len(theirs.states)


def is_like(row, symbols):
    return {each for each in row if not each.startswith("_repeat")} == symbols


def test_each_kind_of_token_matches_the_same_text(pair):
    ours, lark = pair
    terminals = sorted(
        (each for each in lark.terminals if each.pattern.type == "re"), key=lambda t: -t.priority
    )
    theirs = re.compile("|".join(f"(?P<{each.name}>{each.pattern.to_regexp()})" for each in terminals))
    pieces, rng = [*'0123._eEi+-"/*%# \nx', "real", "lower", "print", "#include", "<a>"], random.Random(1)
    for _ in range(5000):
        text = "".join(rng.choices(pieces, k=5))
        found, expected = re.match(ours.pattern, text), theirs.match(text)
        if expected:
            assert (found.lastgroup, found[0]) == (expected.lastgroup, expected[0]), text
        else:
            assert not found or found[0] in ours.literals, text
