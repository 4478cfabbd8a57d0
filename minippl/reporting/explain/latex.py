"""An explanation as LaTeX, to paste into a document that loads amsmath."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from minippl.frontend.limits import deep_recursion
from minippl.reporting.explain.explanation import Explanation
from minippl.reporting.explain.formulas import ABSENT, ZERO, Formula
from minippl.reporting.explain.laws import Law
from minippl.reporting.explain.text import (
    CHOICE,
    LEVELS,
    POWER,
    PRIMARY,
    PRODUCT,
    SUM,
    has_bar,
    numeral,
    show,
    through,
)

_BIG = SUM + 0.5  # a sum or product sign reaches over all the factors that follow it
_ROW = 70  # characters of plain text that about fill a slide's width
_GREEK = {
    "alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "iota", "kappa", "lambda", "mu",
    "nu", "xi", "pi", "rho", "sigma", "tau", "upsilon", "phi", "chi", "psi", "omega",
    "Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Upsilon", "Phi", "Psi", "Omega",
}  # fmt: skip
_TESTS = {
    "==": "=",
    "!=": r"\ne",
    "<": "<",
    "<=": r"\le",
    ">": ">",
    ">=": r"\ge",
    "&&": r"\land",
    "||": r"\lor",
}
_SIGNS = {
    ".*": r"\odot", "./": r"\oslash", "%": r"\bmod", "%/%": r"\mathbin{\mathrm{div}}",
    "\\": r"\backslash",
}  # fmt: skip
_ESCAPES = {
    **{each: "\\" + each for each in "_#%&${}"}, "\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}",
    "<": "$<$", ">": "$>$", "|": "$|$", "`": "",
}  # fmt: skip
_BRACKETS = {"(": ("(", ")"), "[": ("[", "]"), "{": (r"\{", r"\}")}


def as_latex(explanation: Explanation) -> str:
    paragraphs = []
    with deep_recursion():
        for entry in explanation.entries:
            rows = " \\\\\n".join(f"  {row}" for law in entry.laws for row in _rows(law))
            notes = "; ".join([*(note for law in entry.laws for note in through(law)), *entry.notes])
            paragraphs.append(f"\\begin{{align*}}\n{rows}\n\\end{{align*}}\n{{\\small {_escaped(notes)}.}}")
    return "\n\n".join([*paragraphs, *map(_escaped, [*explanation.rewrites, explanation.choice])])


def _escaped(text: str) -> str:
    return "".join(_ESCAPES.get(each, each) for each in text)


def _rows(law: Law) -> Iterator[str]:
    subject = rf"{_show(law.subject)} \mid \text{{rest}}"
    if law.density:
        yield rf"{subject} &\sim {_show(law.density)}"
    elif sum(len(show(each)) for each in law.factors) <= _ROW:
        *first, last = law.factors
        yield rf"{subject} &\propto " + r" \, ".join(
            [*(_operand(each, PRODUCT) for each in first), _operand(last, _BIG)]
        )
    else:
        for at, each in enumerate(law.factors):
            yield (r"&\quad \times " if at else rf"{subject} &\propto ") + _operand(each, _BIG)
    for name, value in law.definitions:
        yield f"{_show(name)} &= {_show(value)}"
    if law.limits:
        yield r"&\quad \text{restricted to } " + r", \; ".join(map(_condition, law.limits))


def _name(name: str) -> str:
    head, _, tail = name.partition("_")
    if (head not in _GREEK and len(head) > 1) or name.endswith("_"):
        return rf"\mathit{{{_escaped(name)}}}"
    symbol = "\\" + head if head in _GREEK else head
    return rf"{symbol}_{{\mathrm{{{_escaped(tail)}}}}}" if tail else symbol


def _show(value: Formula) -> str:
    return _text(value)[0]


def _is_tall(text: str) -> bool:
    return bool(re.search(r"\\(frac|sum|prod|begin)", text))


def _bracketed(text: str, bracket: str = "(") -> str:
    opening, closing = _BRACKETS[bracket]

    return rf"\left{opening}{text}\right{closing}" if _is_tall(text) else f"{opening}{text}{closing}"


def _operand(value: Formula, least: float) -> str:
    text, level = _text(value)
    return text if level >= least else _bracketed(text)


def _listed(values: Iterable[Formula]) -> str:
    return ", ".join(map(_show, values))


def _condition(value: Formula, least: float = CHOICE) -> str:
    """Where a number is wanted instead, a condition stands in Iverson's brackets."""
    op, args = value.op, value.args
    if op == "ascending":
        return f" {_TESTS[value.data]} ".join(map(_show, args))
    if op == "is":
        return rf"\text{{{_escaped(value.data)} }} {_listed(args)}"
    if op == "!":
        return rf"\lnot {_condition(args[0], PRIMARY)}"
    if op not in _TESTS:
        return _operand(value, least)
    sides = (_condition(each, LEVELS[op]) if op in ("&&", "||") else _show(each) for each in args)
    text = f" {_TESTS[op]} ".join(sides)
    return text if LEVELS[op] >= least else _bracketed(text)


def _scripted(base: Formula, mark: str, script: str) -> tuple[str, float]:
    text = _operand(base, PRIMARY)
    return (
        f"{{{text}}}_{{{script}}}" if mark == "_" and "_{" in text else f"{text}{mark}{{{script}}}",
        PRIMARY if mark == "_" else POWER,
    )


def _over(value: Formula) -> tuple[str, float]:
    body, *clauses = value.args
    loops = [tuple(map(_show, each.args)) for each in clauses if each.op == "for"]
    guards = [_condition(each) for each in clauses if each.op != "for"]
    if not loops:  # a factor that is there or not
        condition = r" \land ".join(_condition(each, LEVELS["&&"]) for each in clauses)
        return _scripted(body, "^", _bracketed(condition, "["))
    if value.op in ("vector", "rows"):
        return rf"{_bracketed(_show(body))}_{{{loops[0][0]} = {loops[0][1]}}}^{{{loops[0][2]}}}", POWER
    signs = [rf"\{value.op}_{{{counter} = {first}}}^{{{last}}}" for counter, first, last in loops]
    if guards:
        counter, first, last = loops[-1]
        stack = r" \\ ".join(f"{{{each}}}" for each in [f"{counter} = {first}", *guards])
        signs[-1] = rf"\{value.op}_{{\substack{{{stack}}}}}^{{{last}}}"
    return " ".join([*signs, _operand(body, _BIG)]), _BIG


def _call(value: Formula) -> tuple[str, float]:
    name, args = value.data, [each for each in value.args if each != ABSENT]
    if value.op == "call" and name == "sqrt":
        return rf"\sqrt{{{_show(args[0])}}}", POWER
    if value.op == "call" and name in ("square", "inverse"):
        return _scripted(args[0], "^", "2" if name == "square" else "-1")
    if value.op == "call" and name == "sum":
        return rf"\sum {_operand(args[0], _BIG)}", _BIG
    if value.op == "call" and name == "identity_matrix":
        return rf"\mathrm{{I}}_{{{_show(args[0])}}}", PRIMARY
    inside = rf"{_show(args[0])} \mid {_listed(args[1:])}" if has_bar(value) else _listed(args)
    return rf"\mathrm{{{_escaped(name)}}}{_bracketed(inside)}", PRIMARY


def _number(value: Formula) -> tuple[str, float]:
    text = re.sub(r"(\d+) / (\d+)", r"\\frac{\1}{\2}", numeral(value.data))
    text = re.sub(r"e\+?(-?)0*(\d+)$", r" \\times 10^{\1\2}", text)
    return text, SUM if value.data < 0 else PRODUCT if "\\" in text else PRIMARY


def _text(value: Formula) -> tuple[str, float]:
    op, args = value.op, value.args
    match op:
        case "number":
            return _number(value)
        case "name" | "stale":
            return _name(value.data.name), PRIMARY
        case "absent":
            return "", PRIMARY
        case "call" | "density":
            return _call(value)
        case "T":
            lower, upper = _show(args[1]) or r"-\infty", _show(args[2]) or r"\infty"
            return rf"{_show(args[0])} \, \mathrm{{T}}{_bracketed(f'{lower}, {upper}', '[')}", PRODUCT
        case "index":
            return _scripted(args[0], "_", _listed(args[1:]))
        case "range":
            return "{:}".join(_operand(each, PRODUCT) for each in args), PRIMARY
        case "member":
            return f"{_operand(args[0], PRIMARY)}.{value.data}", PRIMARY
        case "list":
            return _bracketed(_listed(args), value.data), PRIMARY
        case "sum" | "prod" | "vector" | "rows":
            return _over(value)
        case "lines":
            return rf"\text{{{show(value)}}}", PRIMARY
        case "?:" if args[2] == ZERO:
            return rf"{_bracketed(_condition(args[0]), '[')} \, {_operand(args[1], PRODUCT)}", PRODUCT
        case "?:":
            first = rf"{_show(args[1])} & \text{{if }} {_condition(args[0])}"
            second = rf"{{}} {_show(args[2])} & \text{{otherwise}}"
            return rf"\begin{{cases}} {first} \\ {second} \end{{cases}}", CHOICE
        case "'":
            return _scripted(args[0], "^", r"\top")
        case "^" | ".^":
            return _scripted(args[0], "^", _show(args[1]))
        case "neg":
            return "-" + _operand(args[0], _BIG), SUM
        case "/" if args[1].type.is_scalar:
            (top, level), bottom = _text(args[0]), _show(args[1])
            if not _is_tall(top):
                return rf"\frac{{{top}}}{{{bottom}}}", PRODUCT
            return (
                rf"\frac{{1}}{{{bottom}}} {top if level >= _BIG else _bracketed(top)}",
                _BIG if level == _BIG else PRODUCT,
            )
        case "*":
            left, (right, level) = _operand(args[0], PRODUCT), _text(args[1])
            right = right if level >= _BIG else _bracketed(right)
            is_wordy = "mathit" in left + right or right[0].isdigit() or right.startswith(r"\frac")
            sign = r"\cdot" if is_wordy else r"\,"
            return f"{left} {sign} {right}", _BIG if level == _BIG else PRODUCT
    if op in _TESTS or op == "!":
        return _bracketed(_condition(value), "["), PRIMARY
    if op in ("+", "-"):
        return f"{_operand(args[0], SUM)} {op} {_operand(args[1], _BIG)}", SUM
    return f"{_operand(args[0], POWER)} {_SIGNS.get(op, op)} {_operand(args[1], POWER)}", SUM
