"""From Stan's text to a syntax tree."""

from __future__ import annotations

import os
from pathlib import Path

from minippl.errors import ModelError
from minippl.frontend.lalr import Token, run
from minippl.frontend.stan import builder
from minippl.frontend.stan.lexer import Lexer, read
from minippl.frontend.tree import Program


def parse(text: str, name: str = "<model>", folder: Path | None = None) -> Program:
    """The tree of a model. Its includes are sought in `folder`, by default the current one."""
    lexer = Lexer(text, name, folder or Path())
    functions, blocks = run(lexer.tokens, "stan", builder, _diagnose)
    return Program(functions, blocks, lexer.text)


def parse_file(path: str | os.PathLike[str]) -> Program:
    return parse(read(Path(path)), os.fspath(path), Path(path).parent)


def _diagnose(tokens: list[Token], position: int, states: list[int]) -> ModelError:
    from minippl.frontend.stan.slips import diagnose

    return diagnose(tokens, position, states)
