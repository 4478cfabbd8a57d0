"""The faults that minippl reports, and the places in a model that they point to."""

from __future__ import annotations

from typing import NamedTuple

_CONTEXT = 100  # characters shown on either side of a fault in a very long line


class Source(NamedTuple):
    """A model file, or a file that it includes."""

    name: str
    text: str


class Span(NamedTuple):
    """The characters `text[start:end]` of a source."""

    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    @property
    def text(self) -> str:
        """The spanned code on one line."""
        return " ".join(self.source.text[self.start : self.end].split())

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    def excerpt(self) -> str:
        """The first line of the span, with carets beneath."""
        line = self.source.text.split("\n")[self.line - 1]
        column = self.column - 1
        if len(line) > 2 * _CONTEXT:
            skipped = max(0, column - _CONTEXT)
            line, column = line[skipped : skipped + 2 * _CONTEXT], column - skipped
        before = len(line[:column].expandtabs(4))
        width = max(1, min(self.end - self.start, len(line) - column))
        number = str(self.line)
        return f"  {number} | {line.expandtabs(4)}\n  {' ' * len(number)} | {' ' * before}{'^' * width}"


class MinipplError(Exception):
    """A fault that is the user's to mend. `str()` gives the whole message."""

    exit_status = 2

    def __init__(self, message: str, span: Span | None = None, hint: str | None = None) -> None:
        super().__init__(message, span, hint)
        self.message, self.span, self.hint = message, span, hint

    def __str__(self) -> str:
        lines = [f"{self.span}: {self.message}", self.span.excerpt()] if self.span else [self.message]
        return "\n".join([*lines, self.hint] if self.hint else lines)


class ModelError(MinipplError):
    """The model is malformed, or uses something that is not supported."""


class DataError(MinipplError):
    """The data, or a saved fit, cannot be read or do not suit the model."""


class OptionError(MinipplError):
    """An option is invalid, or the method does not suit the model."""


class InferenceError(MinipplError):
    """The model and data are valid, but the method could not finish."""

    exit_status = 1
