"""From text to tokens, with `#include` expanded."""

from __future__ import annotations

import os
import re
import unicodedata
from pathlib import Path

from minippl.errors import ModelError, Source, Span
from minippl.frontend.lalr import Token
from minippl.frontend.limits import MAX_CHARACTERS, MAX_INCLUDES
from minippl.frontend.stan import removed
from minippl.frontend.tables import END, tables

_LOOKALIKES = {
    **dict.fromkeys("‘’′´`", "'"),
    **dict.fromkeys("“”„″", '"'),
    **dict.fromkeys("−–—‐‑", "-"),
    **dict.fromkeys("∼˜～", "~"),
    **dict.fromkeys("×∗·⋅", "*"),
    **{"÷": "/", "≤": "<=", "≥": ">=", "≠": "!=", "ˆ": "^", "∣": "|", "；": ";", "，": ",", "&": "&&"},
}


def read(path: Path, span: Span | None = None) -> str:
    """A model file's text. Comments may be in any encoding that extends ASCII."""
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            return file.read(MAX_CHARACTERS + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ModelError(f"cannot read the model file {path}: {reason}", span) from None


class Lexer:
    """The tokens of a model, and its text with the includes in place."""

    def __init__(self, text: str, name: str, folder: Path) -> None:
        self.tokens: list[Token] = []
        self._folder = folder
        self._characters = self._includes = 0
        self.text = self._scan(text, name, ())
        last = self.tokens[-1].span if self.tokens else Span(Source(name, self.text), 0, 0)
        self.tokens.append(Token(END, "", last._replace(start=last.end)))

    def _scan(self, text: str, name: str, within: tuple[Path, ...]) -> str:
        self._characters += len(text)
        if self._characters > MAX_CHARACTERS:
            raise ModelError(
                f"{name}: a model with its includes may have {MAX_CHARACTERS:,} characters at most"
            )
        text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        source = Source(name, text)
        next_token, literals = re.compile(tables("stan").pattern, re.ASCII).match, tables("stan").literals
        pieces, copied, position = [], 0, 0
        while position < len(text):
            match = next_token(text, position)
            if match is None:
                raise stray_character(Span(source, position, position + 1))
            start, position = match.span()
            if match.lastgroup == "SKIPPED":
                continue
            word, span = match.group(), Span(source, start, position)
            if match.lastgroup == "INCLUDE":
                pieces += [text[copied:start], self._include(word, span, within), "\n"]
                copied = position
            elif word == "/" and text.startswith("*", position):
                raise ModelError("this comment is never closed", span, "End it with */.")
            else:
                self.tokens.append(Token(literals.get(word) or str(match.lastgroup), word, span))
        return "".join([*pieces, text[copied:]])

    def _include(self, directive: str, span: Span, within: tuple[Path, ...]) -> str:
        name = directive.removeprefix("#include").strip().strip('"<>')
        folders = [self._folder, *(path.parent for path in within[-1:])]
        path = next((each / name for each in folders if os.path.isfile(each / name)), None)
        if path is None:
            raise ModelError(f"cannot find the file '{name}'", span, "Its path starts at the model's folder.")
        if path.resolve() in within:
            raise ModelError(f"'{name}' includes itself", span)
        self._includes += 1
        if self._includes > MAX_INCLUDES:
            raise ModelError(f"a model may have {MAX_INCLUDES} includes at most", span)
        return self._scan(read(path, span), str(path), (*within, path.resolve()))


def stray_character(span: Span) -> ModelError:
    text = span.source.text
    character = text[span.start]
    if "\0" in text:
        return ModelError(
            f"{span.source.name} is not plain text in UTF-8", hint="Save it again as UTF-8 text."
        )
    if text.startswith("#include", span.start):
        return ModelError("#include needs the name of a file", span)
    if character == "#":
        return removed.error("comments no longer start with #", span)
    if character == '"':
        return ModelError("this string is not closed on its line", span)
    if character == "\ufffd":
        return ModelError(
            "this character is not UTF-8", span, "Outside comments and strings, use ASCII only."
        )
    hint = None
    if character in _LOOKALIKES:
        hint = f"Type {_LOOKALIKES[character]} in its place."
    elif character.isspace() or not character.isprintable():
        hint = "It does not show in most editors. Delete it, or type the line again."
    elif character.isalpha() or character in "._":
        hint = "A name is made of the letters a-z and A-Z, digits and _, and starts with a letter."
    shown = f"{character} " if character.isprintable() else ""
    described = f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
    return ModelError(f"unexpected character {shown}({described})", span, hint)
