"""Formulas with the distributions, functions and names of a model that was written in BUGS."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction

from minippl.compiler.ir.nodes import Factor
from minippl.library.bugs.table import SPELLINGS
from minippl.library.bugs.written import FUNCTIONS, RESTORED, RETYPINGS, UNLINKED, USUAL
from minippl.library.types import REAL
from minippl.reporting.explain.algebra import Algebra
from minippl.reporting.explain.formulas import Formula, Quantity, call
from minippl.reporting.explain.names import Names

_POWERS = {"inv": Fraction(-1), "inv_square": Fraction(-2), "inv_sqrt": Fraction(-1, 2)}
_UNDONE = {"inv_square": ("inv_sqrt",), "inverse": ("inverse", "inverse_spd")}


def _users_name(name: str) -> str:
    """The translation keeps parts of the user's array `x` as `x'` and `x'known`, and tables as `x'word`."""
    base, _, word = name.partition("'")
    if word.rstrip("'") in ("", "known", "up"):
        return base
    repeats = word.count("'")
    return f"{base}.{word}".rstrip("'").lstrip(".") + (str(repeats + 1) if repeats else "")


class InBugs:
    def __init__(self, names: Names) -> None:
        self.names = names
        factors = (each for each in names.graph.position if isinstance(each, Factor))
        written = {each.term.node.span.text.partition("(")[0].strip() for each in factors}
        self.used = {SPELLINGS[each].name for each in written if each in SPELLINGS}
        # For each of the library's names: the one in the table, and the alias that the model has for it.
        self.spellings: dict[str, tuple[str, str]] = {}
        for name, spelling in SPELLINGS.items():
            usual = next(each for each in SPELLINGS if SPELLINGS[each] is spelling)
            if " " not in name and (name in written or spelling.name not in self.spellings):
                self.spellings[spelling.name] = usual, name

    def __call__(self, value: Formula) -> Formula:
        return self._spelt(self._restored(value))

    def reason(self, text: str) -> str:
        """Why a conditional is not conjugate. BUGS has its own names, and its own order of arguments."""

        def spelt(match: re.Match[str]) -> str:
            name = UNLINKED.get(match[2], (match[2],))[0]
            lead = "in an argument" if "argument" in match[1] else match[1]
            return f"{lead} of {self.spellings.get(name, ('', name))[1]}"

        return re.sub(r"((?:part of )?the (?:\w+ argument|variate|truncation)) of ([\w.]+)", spelt, text)

    def _restored(self, value: Formula) -> Formula:
        """With the arguments that BUGS gives to each distribution."""
        value = value.with_args([self._restored(each) for each in value.args]) if value.args else value
        if value.op != "density":
            return value
        name, args = value.data, value.args
        if other := UNLINKED.get(name) or (name not in self.used and USUAL.get(name)):
            name, args = other[0], (*args[:-1], _apply(other[1], args[-1]))
        usual, alias = self.spellings.get(name, ("", name.removeprefix("bugs.")))
        if usual:
            args = (
                tuple(map(_weights, args))
                if any(each.is_weights for each in SPELLINGS[usual].arguments.values())
                else args
            )
        arguments = RESTORED[usual](_apply, *args) if usual in RESTORED else args[1:]
        return Formula("density", (args[0], *arguments), data=alias)

    def _spelt(self, value: Formula) -> Formula:
        if value.op in ("name", "stale") and "'" in value.data.name:
            return Formula(value.op, (), value.type, self._renamed(value.data))
        args = [self._spelt(each) for each in value.args]
        if (
            value.op == "call"
            and value.data in RETYPINGS
            and len(args) == 1
            and args[0].type.rank == value.type.rank
        ):
            return args[0]
        if value.op == "call":
            return call(FUNCTIONS.get(value.data, value.data.removeprefix("bugs.")), *args, type=value.type)
        is_number = value.op in ("*", "/", "^") and _are_numbers(args)  # a precision, as it was given
        value = value.with_args(args) if args else value
        return Algebra.of(value).formula if is_number else value

    def _renamed(self, variable: Quantity) -> Quantity:
        name, homes = _users_name(variable.name), self.names.homes
        if name in self.names.given and not variable.is_computed:
            return self.names.given[name]
        if variable not in self.names.aliases:
            alias = self.names.aliases[variable] = replace(variable, name=name)
            homes |= {alias: homes[variable]} if variable.is_computed else {}
        return self.names.aliases[variable]


def _are_numbers(values: Iterable[Formula]) -> bool:
    return all(each.op == "number" and each.data for each in values)


def _weights(value: Formula) -> Formula:
    """BUGS divides them by their sum without being told."""
    is_divided = value.op == "/" and value.args[1] == call("sum", value.args[0])
    return value.args[0] if is_divided else value


def _apply(name: str, value: Formula) -> Formula:
    """A function of a formula, which may undo the one that the translation applied."""
    if value.op == "call" and value.data in _UNDONE.get(name, ()):
        return value.args[0]
    if value.op == "call" and value.data == "rep_vector" and name in _POWERS:
        return value.with_args([_apply(name, value.args[0]), value.args[1]])
    if name not in _POWERS:
        return call(name, value, type=REAL if name == "sum" else value.type)
    if not value.type.is_scalar:
        return Formula("^", (value, Algebra.of(_POWERS[name]).formula), value.type)
    return (Algebra.of(value) ** _POWERS[name]).formula
