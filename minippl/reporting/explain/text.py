"""An explanation as plain text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise

from minippl.frontend.limits import deep_recursion
from minippl.frontend.operators import INFIX
from minippl.reporting.explain.explanation import Entry, Explanation
from minippl.reporting.explain.formulas import ABSENT, Formula, Quantity
from minippl.reporting.explain.laws import Law

WIDTH = 100
PROPORTIONAL = "\N{PROPORTIONAL TO}"
# How tightly each form binds.
CHOICE, SUM, PRODUCT, PREFIX, POWER, PRIMARY = 0, INFIX["+"][1], INFIX["*"][1], 8, 9, 10
LEVELS = {"||": 1, "&&": 2, **{operator: level for operator, (_, level) in INFIX.items()}}
_GRAPHS = [(" for ", " if "), (" + ", " - "), (" * ", " / ", " .* ", " ./ ", " | ")]
_MARGIN = "    "
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


def as_text(explanation: Explanation, proportional: str = PROPORTIONAL) -> str:
    with deep_recursion():
        entries = ["\n".join(_entry(each, proportional)) for each in explanation.entries]
    return "\n\n".join([*entries, "\n".join([*explanation.rewrites, explanation.choice])])


def _entry(entry: Entry, proportional: str) -> Iterator[str]:
    for law in entry.laws:
        head = f"{show(law.subject)} | rest  {'~' if law.density else proportional}  "
        yield from _product(head, [law.density] if law.density else law.factors)
        width = max((len(show(name)) for name, _ in law.definitions), default=0)
        for at, (name, value) in enumerate(law.definitions):
            yield from _wrapped(
                f"{_MARGIN}{'      ' if at else 'where '}{show(name):{width}} = ", show(value)
            )
        if law.limits:
            yield from _wrapped(f"{_MARGIN}restricted to ", ", ".join(map(show, law.limits)))
        for note in through(law):
            yield from _wrapped(_MARGIN, note)
    for note in entry.notes:
        yield from _wrapped(_MARGIN, note)


def through(law: Law) -> list[str]:
    """Notes on the names that stand for more than they show."""
    found = {each for formula in law.formulas for each in formula.walk() if each.op in ("name", "stale")}
    passing = {
        each.data
        for each in found
        if each.data.is_computed and (each.op == "stale" or not each.data.is_nameable)
    }
    notes = {
        f"{show(law.subject).partition('[')[0]} enters through": set(law.through),
        "computed along the way:": passing - set(law.through),
    }
    return [f"{lead} {_located(variables)}" for lead, variables in notes.items() if variables]


def _located(variables: Iterable[Quantity]) -> str:
    ordered = sorted((each.line, each.name) for each in variables)
    return ", ".join(f"{name} (line {line})" for line, name in ordered)


def _product(head: str, factors: Iterable[Formula]) -> Iterator[str]:
    parts = [_operand(each, PRODUCT) for each in factors]
    if len(line := head + " * ".join(parts)) <= WIDTH - 2:
        parts = [line[len(head) :]]
    for at, part in enumerate(parts):
        yield from _wrapped(" " * len(head) + "* " if at else head, part)


def _wrapped(head: str, text: str) -> list[str]:
    first, *rest = _broken(text, max(WIDTH - len(head) - 2, 40))
    return [head + first, *(" " * (len(head) + 2) + each for each in rest)]


def _broken(text: str, room: int) -> list[str]:
    """Lines that end where the text is least deep in brackets, and there at its loosest joints."""
    ranks, depth = {}, 0
    for at, character in enumerate(text):
        depth += (character in "([{") - (character in ")]}")
        if character == " ":
            joints = [text[at - 1] == ",", *(text.startswith(each, at) for each in _GRAPHS), True]
            ranks[at] = (joints.index(True) > len(_GRAPHS), depth, joints.index(True))
    if len(text) <= room or not ranks:
        return [text]
    loosest = min(ranks.values())
    ends = [-1, *(at for at, rank in ranks.items() if rank == loosest), len(text)]
    lines: list[str] = []
    for start, end in pairwise(ends):
        first, *rest = _broken(text[start + 1 : end], room)
        if lines and len(lines[-1]) + 1 + len(first) <= room and (not rest or len(lines[-1]) < room // 3):
            first = f"{lines.pop()} {first}"
        lines += [first, *rest]
    return lines


def show(value: Formula) -> str:
    return _text(value)[0]


def numeral(value: Fraction) -> str:
    """A decimal, or a simple ratio where no decimal is exact."""
    if value.denominator == 1 and abs(value) < 10**9:
        return str(value)
    decimal = (
        f"{Decimal(value.numerator) / value.denominator:.12g}"
        if abs(value) > 1e308
        else f"{float(value):.12g}"
    )
    is_ratio = Fraction(decimal) != value and 1 < value.denominator < 10**4
    return f"{value.numerator} / {value.denominator}" if is_ratio else decimal


def _operand(value: Formula, least: int) -> str:
    text, level = _text(value)
    return text if level >= least else f"({text})"


def _listed(values: Iterable[Formula]) -> str:
    return ", ".join(map(show, values))


def _over(value: Formula) -> str:
    body, *clauses = value.args
    loops = [
        f" for {show(each.args[0])} in {show(Formula('range', each.args[1:]))}"
        for each in clauses
        if each.op == "for"
    ]
    guards = " && ".join(_operand(each, LEVELS["&&"]) for each in clauses if each.op != "for")
    return show(body) + "".join(loops) + (guards and f" if {guards}")


def has_bar(value: Formula) -> bool:
    if value.op == "density":
        return value.args[0] != ABSENT and len(value.args) > 1
    return value.data.endswith(("_lpdf", "_lpmf", "_cdf", "_lcdf", "_lccdf")) and len(value.args) > 1


def _text(value: Formula) -> tuple[str, int]:
    op, args = value.op, value.args
    match op:
        case "number":
            text = numeral(value.data)
            return text, PRODUCT if "/" in text else PREFIX if value.data < 0 else PRIMARY
        case "name" | "stale":
            return value.data.name, PRIMARY
        case "absent":
            return "", PRIMARY
        case "call" | "density" if has_bar(value):
            return f"{value.data}({show(args[0])} | {_listed(args[1:])})", PRIMARY
        case "call" | "density":
            return f"{value.data}({_listed(each for each in args if each != ABSENT)})", PRIMARY
        case "T":
            return f"{show(args[0])} T[{_listed(args[1:])}]", PRIMARY
        case "index":
            return f"{_operand(args[0], PRIMARY)}[{_listed(args[1:])}]", PRIMARY
        case "range":
            return ":".join(_operand(each, PREFIX) for each in args), PRIMARY
        case "member":
            return f"{_operand(args[0], PRIMARY)}.{value.data}", PRIMARY
        case "list":
            return f"{value.data}{_listed(args)}{_CLOSERS[value.data]}", PRIMARY
        case "sum" | "prod":
            return f"{op * any(each.op == 'for' for each in args)}({_over(value)})", PRIMARY
        case "vector":
            return f"[{_over(value)}]'", PRIMARY
        case "rows":
            return f"[{_over(value)}]", PRIMARY
        case "lines":
            return f"(the terms of line {value.data})", PRIMARY
        case "is":
            return " ".join([value.data, *map(show, args)]), CHOICE
        case "ascending":
            return f" {value.data} ".join(_operand(each, SUM) for each in args), CHOICE
        case "?:":
            return f"{_operand(args[0], 1)} ? {_operand(args[1], 1)} : {show(args[2])}", CHOICE
        case "'":
            return f"{_operand(args[0], PRIMARY)}'", PRIMARY
        case "neg":  # -a * b is the same whichever is done first
            return "-" + _operand(args[0], PRODUCT if args[0].op in ("*", "/") else POWER), PRODUCT
        case "!":
            return "!" + _operand(args[0], PRIMARY), PREFIX
    level = LEVELS[op]
    if level == POWER:
        return (
            f"{_operand(args[0], PRIMARY)}{op if op == '^' else f' {op} '}{_operand(args[1], PRIMARY)}",
            POWER,
        )
    left = PREFIX if op in ("%/%", "\\") else SUM if level < SUM and op not in ("&&", "||") else level
    return (
        f"{_operand(args[0], left)} {op} {_operand(args[1], max(left, level + 1))}",
        SUM if op == "%/%" else level,
    )
