"""What to say when the parser meets a token that cannot come next."""

from __future__ import annotations

from difflib import get_close_matches

from minippl.errors import ModelError
from minippl.frontend.lalr import Token
from minippl.frontend.stan import removed
from minippl.frontend.tables import END, tables
from minippl.frontend.tree import BLOCKS
from minippl.library.types import KINDS

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_BLOCK_NAMES = ("functions", *BLOCKS)
_FOREIGN_TYPES = {"double": "real", "float": "real", "numeric": "real", "bool": "int", "long": "int"}

# Habits from other languages: the token before, the offending one, and the advice.
_HABITS = {
    ("*", "*"): "A power is written ^.",
    ("%", "*"): "The matrix product is written *.",
    ("target", "="): "Write target += to add to the log density.",
    ("target", "-="): "Write target += with a minus sign.",
    ("=", "<"): "Write <= with the < first.",
    ("=", ">"): "Write >= with the > first.",
    ("]", "<"): "Constraints come before sizes, as in vector<lower=0>[N].",
    ("array", "<"): "Constraints belong to the elements, as in array[N] real<lower=0>.",
    ("lower", ">"): "A bound is written lower=0.",
    ("lower", ">="): "A bound is written lower=0.",
    ("upper", "<"): "A bound is written upper=1.",
    ("upper", "<="): "A bound is written upper=1.",
    ("T", "("): "Truncation is written T[lower, upper].",
    (")", "I"): "Truncation is written T[lower, upper].",
    (")", "~"): "The right of ~ is one distribution.",
}


def diagnose(tokens: list[Token], position: int, states: list[int]) -> ModelError:
    """The error for `tokens[position]`, which the parser in `states` cannot take."""
    slip = _Slip(tokens, position, states)
    return (
        removed.find(slip.token.span)
        or slip.outside_blocks()
        or slip.missing_semicolon()
        or slip.unbalanced()
        or slip.not_a_type()
        or slip.misplaced_word()
        or slip.unexpected()
    )


class _Slip:
    def __init__(self, tokens: list[Token], position: int, states: list[int]) -> None:
        self.tokens, self.position = tokens, position
        self.token, self.previous = tokens[position], tokens[max(position - 1, 0)]
        self.before = ["", "", *(each.text for each in tokens[:position])]
        self.ahead = " ".join(each.text for each in tokens[position : position + 3])
        self.states = states
        self.open: list[Token] = []  # the brackets not yet closed
        self.opened_by: list[str] = []  # the token before each
        for before, each in zip(self.before[1:], tokens[:position], strict=False):
            if each.text in _CLOSERS:
                self.open.append(each)
                self.opened_by.append(before)
            elif each.text in _CLOSERS.values():
                self.open.pop()
                self.opened_by.pop()

    def accepts(self, word: str) -> bool:
        """Whether a symbol, a keyword or a kind of token could come next."""
        _, literals, _, _, actions, rules = tables("stan")
        states, kind = list(self.states), literals.get(word, word)
        while (action := actions[states[-1]].get(kind)) is not None and action < 0:
            symbol, length, _, _ = rules[~action]
            del states[len(states) - length :]
            states.append(actions[states[-1]][symbol])
        return action is not None

    def outside_blocks(self) -> ModelError | None:
        if self.open or not self.accepts("model") or self.token.text in _CLOSERS.values():
            return None
        near = get_close_matches(self.token.text.lower(), _BLOCK_NAMES, 1, 0.55)
        hint = f"The blocks are: {', '.join(_BLOCK_NAMES)}."
        if near and "{" in self.ahead:
            hint = f"Did you mean '{near[0]}'?"
        elif self.previous.text == "}":
            hint = f"The }} on line {self.previous.span.line} ended the block before. Is it one too many?"
        return ModelError(f"expected the name of a block, not '{self.token.text}'", self.token.span, hint)

    def missing_semicolon(self) -> ModelError | None:
        if not self.accepts(";") or self.accepts("if"):
            return None
        ends_line = self.token.span.line != self.previous.span.line or self.token.kind in (END, "TYPE")
        if not ends_line and (self.token.text != "}" or self.open[-1:] == []):
            return None
        end = self.previous.span._replace(start=self.previous.span.end)
        return ModelError(f"a semicolon is missing after '{self.previous.text}'", end)

    def unbalanced(self) -> ModelError | None:
        text = self.token.text
        if text in _CLOSERS.values() and not any(_CLOSERS[each.text] == text for each in self.open):
            return ModelError(f"this {text} closes nothing", self.token.span)
        if not self.open:
            return None
        opener = self.open[-1]
        starts_block = self.ahead.startswith(tuple(f"{name} {{" for name in _BLOCK_NAMES))
        if opener.text == "{" and starts_block:
            hint = f"The {{ on line {opener.span.line} is still open."
            return ModelError("a } is missing before this block", self.token.span, hint)
        is_stop = self.token.kind == END or text in (";", "{", *_CLOSERS.values())
        if is_stop and self.accepts(_CLOSERS[opener.text]):
            return ModelError(f"this {opener.text} is not closed by a {_CLOSERS[opener.text]}", opener.span)
        return None

    def not_a_type(self) -> ModelError | None:
        is_constrained = self.token.kind == "CONSTRAINT" and self.previous.text == "<"
        position = self.position - 1 - is_constrained
        if not (is_constrained or self.token.kind == "NAME") or self.tokens[position].kind != "NAME":
            return None
        _, word, span = self.tokens[position]
        near = [_FOREIGN_TYPES[word]] if word in _FOREIGN_TYPES else get_close_matches(word.lower(), KINDS)
        if near and self.tokens[position - 1].text in (";", "{", "}", "]", "(", ","):
            return ModelError(f"'{word}' is not a type", span, f"Did you mean '{near[0]}'?")
        return None

    def misplaced_word(self) -> ModelError | None:
        word = self.token.text
        if word == "else":
            hint = "Put braces round the statements of the `if`, with no semicolon after them."
            return ModelError("this 'else' follows no 'if'", self.token.span, hint)
        is_keyword = word.isidentifier() and self.token.kind not in ("NAME", "T")
        is_c_loop = self.opened_by[-1:] == ["for"] and self.token.kind == "TYPE"
        if is_keyword and self.accepts("NAME") and not is_c_loop:
            return ModelError(f"'{word}' is a reserved word", self.token.span, "Choose another name.")
        return None

    def unexpected(self) -> ModelError:
        found = "the end of the model" if self.token.kind == END else f"'{self.token.text}'"
        return ModelError(f"expected {self._expected()}, not {found}", self.token.span, self._advice())

    def _expected(self) -> str:
        for kind, wording in {
            "if": "a statement",
            "INTEGER": "an expression",
            "TYPE": "a type",
            "NAME": "a name",
            "CONSTRAINT": "lower=, upper=, offset= or multiplier=",
            "STRING": "a string",
        }.items():
            if self.accepts(kind):
                return wording
        symbols = [",", ";", ")", "]", "}", ":", "=", "~", "in", "+=", "data", "parameters", "quantities"]
        is_operand = self.accepts("+")
        symbols += ["(", "[", "{"] if not is_operand else [] if self.accepts("<") else [">"]
        choices = [f"'{each}'" for each in symbols if self.accepts(each)] + ["an operator"] * is_operand
        return " or ".join(filter(None, [", ".join(choices[:-1]), *choices[-1:]]))

    def _advice(self) -> str | None:
        word, inside = self.token.text, self.opened_by[-1] if self.open else ""
        if habit := _HABITS.get((self.previous.text, word)):
            return habit
        if inside == "for":
            return "A loop is written for (n in 1:N)."
        if word == "=" and inside in ("if", "while"):
            return "To compare, write ==."
        if word == "=" and self.open and self.open[-1].text == "(":
            return "Arguments are given by position, not by name."
        if word == "|":
            return "A | follows the variate in a call such as normal_lpdf(y | mu, sigma). Logical or is ||."
        if self.previous.text == "~" or self.before[-2] == "~":
            return "The right of ~ is a distribution with its arguments, such as normal(0, 1)."
        if self.before[-2:] == ["+", "+"]:
            return "To add one, write += 1."
        if self.previous.kind in ("INTEGER", "REAL") and self.accepts("=="):
            return "To multiply, write *." if self.token.kind == "NAME" or word == "(" else None
        if word == "[" and self.previous.kind == "TYPE":
            return "The types of a function have no sizes."
        if word == "(" and self.before[-2] in KINDS:
            return "A function is defined in the 'functions' block."
        return None
