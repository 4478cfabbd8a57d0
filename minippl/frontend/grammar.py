"""Reads a grammar in the part of Lark's notation that ours use, and expands it to plain rules."""

from __future__ import annotations

import re
from typing import NamedTuple

# What a reduction does with the children that it keeps, unless it names a function of the builder.
PASS, SPLICE = "", "*"

_WORD = re.compile(r'//.*|("(?:\\.|[^"\\])+"|/(?:\\.|[^/\\])+/|->|[\w.]+|\S)')

# Symbols, each with whether it is kept as a child. An empty one is the gap that an absent `[...]` leaves.
_Sequence = tuple[tuple[str, bool], ...]


class Rule(NamedTuple):
    symbol: str
    expansion: list[str]
    build: str
    kept: list[int | None]  # the positions of its children, with None for a gap


class Grammar:
    def __init__(self, text: str) -> None:
        self.rules: list[Rule] = []
        self.literals: dict[str, str] = {}  # the kind of each keyword and symbol
        self._terminals: dict[str, list[str]] = {}
        self._priorities: dict[str, int] = {}
        self._repeats: dict[tuple[_Sequence, ...], str] = {}
        productions = []
        for definition in re.split(r"\n(?=\S)", text):
            if ":" in (words := list(filter(None, _WORD.findall(definition)))):
                *marks, head = words[: (colon := words.index(":"))]
                if head.isupper():
                    self._terminal(head, words[colon + 1 :])
                else:
                    productions.append((head, marks, words[colon + 1 :]))
        for each in productions:
            self._production(*each)

    def pattern(self) -> str:
        """Matches one token, in a group named after its kind."""
        kinds = sorted(self._priorities, key=lambda kind: -self._priorities[kind])
        symbols = sorted((text for text in self.literals if not text.isalpha()), key=len, reverse=True)
        groups = {kind: self._pattern(kind) for kind in kinds} | {"SYMBOL": "|".join(map(re.escape, symbols))}
        return "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in groups.items())

    def _pattern(self, word: str) -> str:
        if word in self._terminals:
            return f"(?:{''.join(map(self._pattern, self._terminals[word]))})"
        if word[0] in '/"':
            return f"(?:{word[1:-1] if word[0] == '/' else re.escape(_unquoted(word))})"
        return "(?:" if word == "(" else word

    def _terminal(self, head: str, words: list[str]) -> None:
        kind, _, priority = head.partition(".")
        if len(words) == 1 and words[0][0] == '"':
            self.literals[_unquoted(words[0])] = kind
            return
        self._terminals[kind] = words
        if kind[0] != "_":
            self._priorities[kind] = int(priority or 0)

    def _production(self, symbol: str, marks: list[str], words: list[str]) -> None:
        usual = SPLICE if symbol[0] == "_" else PASS if "?" in marks else symbol
        unread = ["|", *reversed(words)]
        while unread:
            sequences, build = self._sequences(unread, "!" in marks), usual
            if unread.pop() == "->":
                build, _ = unread.pop(), unread.pop()
            self._add(symbol, sequences, build)

    def _add(self, symbol: str, sequences: list[_Sequence], build: str) -> None:
        for sequence in sequences:
            expansion, kept = list[str](), list[int | None]()
            for name, is_kept in sequence:
                kept += [len(expansion) if name else None] * is_kept
                expansion += [name] * bool(name)
            self.rules.append(Rule(symbol, expansion, build, kept))

    def _sequences(self, unread: list[str], keeps_all: bool) -> list[_Sequence]:
        """All that one alternative stands for."""
        found: list[_Sequence] = [()]
        while unread[-1] not in ("|", "->", ")", "]"):
            choices = self._choices(unread, keeps_all)
            suffix = unread.pop() if unread[-1] in ("?", "*", "+") else ""
            if suffix in ("*", "+"):
                choices = [((self._repeat(choices), True),)]
            if suffix in ("*", "?"):
                choices.append(())
            found = [before + after for before in found for after in choices]
        return found

    def _choices(self, unread: list[str], keeps_all: bool) -> list[_Sequence]:
        word = unread.pop()
        if word[0] == '"':
            text = _unquoted(word)
            return [((self.literals.setdefault(text, text.upper()), keeps_all),)]
        if word not in "([":
            return [((word, not (word.isupper() and word[0] == "_")),)]
        choices = self._sequences(unread, keeps_all)
        while unread.pop() == "|":
            choices += self._sequences(unread, keeps_all)
        return choices if word == "(" else [*choices, (("", True),)]

    def _repeat(self, choices: list[_Sequence]) -> str:
        """The symbol for one or more. Equal repeats share it, or they would conflict."""
        if (key := tuple(choices)) not in self._repeats:
            symbol = self._repeats[key] = f"_repeat{len(self._repeats)}"
            self._add(symbol, [*choices, *(((symbol, True), *each) for each in choices)], SPLICE)
        return self._repeats[key]


def _unquoted(word: str) -> str:
    return word[1:-1].replace("\\\\", "\\")
