"""Syntax that Stan has removed. Its error shows the line as it is written today."""

from __future__ import annotations

import re
from collections.abc import Callable

from minippl.errors import ModelError, Span
from minippl.library.types import KINDS

_RENAMED = {
    "fabs": "abs",
    "get_lp": "target",
    "multiply_log": "lmultiply",
    "binomial_coefficient_log": "lchoose",
    "cov_exp_quad": "gp_exp_quad_cov",
}
FUNCTIONS = (*_RENAMED, "increment_log_prob", "if_else")

_LONGEST = 1000  # no textbook's line is longer, and the patterns below are not linear
_DISCRETE = "bernoulli|(beta_|neg_)?binomial|poisson|categorical|multinomial|hypergeometric|ordered_"
_INSIDE = r"(?:[^][;]|\[(?:[^][;]|\[[^][;]*\])*\])*"  # of square brackets
_TYPE = rf"\b(?:{'|'.join(KINDS)})\b"
_TEXT = r'"[^"\n]*"|//.*|/\*(?s:.*?)\*/|#(?!include).*'


def find(span: Span) -> ModelError | None:
    """The error for removed syntax on the line of `span`, if there is any."""
    _, faults = _modernise(span)
    return error(faults[0], span) if faults else None


def error(message: str, span: Span) -> ModelError:
    rewritten, _ = _modernise(span)
    return ModelError(message, span, rewritten and f"In today's syntax:\n    {rewritten}")


def _modernise(span: Span) -> tuple[str | None, list[str]]:
    """The line in today's syntax, if that differs, and what was wrong with it."""
    original = _statement_line(span)
    if len(original) > _LONGEST:
        return None, []
    # Strings and comments are set aside, so that nothing in them is rewritten.
    texts = iter([re.sub("^#+", "//", each) for each in re.findall(_TEXT, original)])
    code, faults = re.sub(_TEXT, "\0", original), []
    steps: dict[str, Callable[[str], str]] = {
        "an array's size no longer follows its name": _move_sizes,
        "an array's brackets no longer follow its type": _move_brackets,
        "assignment is no longer written <-": _replace_arrows,
        "'lp__' has been removed from Stan": _replace_lp,
    }
    for fault, step in steps.items():
        code, before = step(code), code
        faults += [fault] * (code != before)
    code = _replace_calls(code, span.source.text)
    rewritten = re.sub("\0", lambda _: next(texts, ""), code)
    return rewritten if rewritten != original else None, faults


def _statement_line(span: Span) -> str:
    """The lines of a span, and any after them that its parentheses run on to."""
    text = span.source.text
    start = text.rfind("\n", 0, span.start) + 1
    lines = text[start : start + 2 * _LONGEST].split("\n")
    count, code = span.source.text.count("\n", span.start, span.end) + 1, ""
    for number, line in enumerate(lines, 1):
        code += re.sub(_TEXT, "", line)
        if number >= count and (code.count("(") <= code.count(")") or ";" in line):
            break
    return "\n".join(lines[:number]).strip()


def _move_sizes(code: str) -> str:
    declaration = rf"({_TYPE}\s*(?:<[^;>]*>)?\s*(?:\[{_INSIDE}\])?)\s*(\w+)\s*\[({_INSIDE})\]"
    return re.sub(declaration, lambda found: f"array[{found[3]}] {found[1].strip()} {found[2]}", code)


def _move_brackets(code: str) -> str:
    return re.sub(rf"({_TYPE})\s*(\[[\s,]*\])", r"array\2 \1", code)


def _replace_arrows(code: str) -> str:
    # Only after the target that starts a statement: elsewhere, `a<-1` is a comparison.
    before = rf"(?:^|[;{{}}\0]|\)(?=\s*\w)|\belse\b)\s*(?:{_TYPE}[^;=~]*?)?\w+(?:\s*\[{_INSIDE}\])*"
    return re.sub(rf"({before})\s*<-[ \t]*", r"\1 = ", code)


def _replace_lp(code: str) -> str:
    code = re.sub(r"\blp__\s*(?:=\s*lp__\s*(?:\+|(-))|\+=)\s*", r"target += \1", code)
    return re.sub(r"\blp__\b", "target()", code)


def _replace_calls(code: str, source: str) -> str:
    # From the right, so that inner calls come first and earlier positions stay put.
    for found in reversed(list(re.finditer(r"(~\s*|\breal\s+)?\b(\w+)\s*\(", code))):
        name, (arguments, end) = found[2], _arguments(code, found.end())
        is_users = not name.endswith(("pdf", "pmf", "cdf")) and re.search(rf"\breal\s+{name}\s*\(", source)
        if found[1] or end is None or is_users:
            continue
        stands_alone = re.search(r"([^=<>!]=|[(,]|return)\s*$", code[: found.start()])
        if call := _modern_call(name, arguments, not (stands_alone and re.match(r"\s*[;),]", code[end:]))):
            code = code[: found.start()] + call + code[end:]
    return code


def _arguments(code: str, start: int) -> tuple[list[str], int | None]:
    """The arguments that begin at `start`, and where their closing parenthesis ends."""
    arguments, depth = [], 0
    for position in range(start, len(code)):
        depth += (code[position] in "([{") - (code[position] in ")]}")
        if depth < 0 or (depth == 0 and code[position] == ","):
            arguments.append(code[start:position].strip())
            start = position + 1
        if depth < 0:
            return arguments, start
    return arguments, None


def _modern_call(name: str, arguments: list[str], is_operand: bool) -> str | None:
    if name in _RENAMED:
        return f"{_RENAMED[name]}({', '.join(arguments)})"
    if name == "increment_log_prob":
        return f"target += {', '.join(arguments)}"
    if name == "if_else" and len(arguments) == 3:
        choice = "{} ? {} : {}".format(*arguments)
        return f"({choice})" if is_operand else choice
    name = re.sub("_(c?cdf)_log$", r"_l\1", name)
    name = re.sub("_log$", "_lpmf" if re.match(_DISCRETE, name) else "_lpdf", name)
    if not re.search("_(lu?p[dm]f|cdf|lc?cdf)$", name) or re.search(
        r"(?<!\|)\|(?!\|)", _outside(arguments[0])
    ):
        return None
    return f"{name}({' | '.join(filter(None, [arguments[0], ', '.join(arguments[1:])]))})"


def _outside(code: str) -> str:
    """The code without what its parentheses enclose."""
    while (shorter := re.sub(r"\([^()]*\)", "", code)) != code:
        code = shorter
    return code
