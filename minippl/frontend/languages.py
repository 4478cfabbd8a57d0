"""Which language a model is in, and its checked tree: a Stan program, or BUGS that awaits its data."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from minippl.errors import ModelError
from minippl.frontend.stan.lexer import read
from minippl.frontend.stan.parser import parse
from minippl.frontend.tree import Program
from minippl.frontend.typecheck.checker import check
from minippl.library.types import KINDS

if TYPE_CHECKING:
    from minippl.frontend.bugs.syntax import Script

BUGS_SUFFIXES, STAN_SUFFIXES = (".bug", ".bugs", ".jags"), (".ppl", ".stan")

_COMMENT = r"/\*.*?\*/|#(?!include)[^\n]*"
_STAN_ONLY = (
    rf"\b(?:{'|'.join(KINDS)}|array|tuple|complex)\s*(?:<[^-]|(?:\[[^\]]*\])?[ \t]*\b[a-zA-Z])"
    r"|\b(?:functions|parameters|quantities)\s*\{|\btransformed\s+data|\btarget\s*\+=|//|#include"
)


def read_model(path: Path) -> Program | Script:
    return parse_model(read(path), str(path), path.parent, path.suffix.lower())


def parse_model(text: str, name: str, folder: Path | None = None, suffix: str = "") -> Program | Script:
    """Unless the suffix tells, what is not valid Stan and declares no typed variable is BUGS."""
    if suffix in BUGS_SUFFIXES:
        return _bugs(text, name)
    try:
        check(program := parse(text, name, folder))
    except ModelError as stan_fault:
        if suffix in STAN_SUFFIXES:
            raise
        try:
            return _bugs(text, name)
        except ModelError:
            if re.search(_STAN_ONLY, re.sub(_COMMENT, " ", text, flags=re.DOTALL)):
                raise stan_fault from None
            raise
    return program


def _bugs(text: str, name: str) -> Script:
    from minippl.frontend.bugs import names, parser

    script = parser.parse(text, name)
    names.check_names(script)
    return script
