"""Opens data files, and reads JSON."""

from __future__ import annotations

import io
import json
import os
from collections import Counter
from collections.abc import Container, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

from minippl.data.given import quote, read_real
from minippl.errors import DataError, OptionError

MAX_FILE_BYTES = 2**30
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")  # those that spreadsheets write
_TOP = 200  # lines


class DataFile(os.PathLike[str]):
    """A path, with what the user has said about how to read it."""

    def __init__(
        self, path: Path, encoding: str | None, array_order: Literal["rows", "columns"] | None
    ) -> None:
        self.path, self.encoding, self.array_order = path, encoding, array_order

    @classmethod
    def of(cls, path: str | os.PathLike[str], encoding: Any = None, array_order: Any = None) -> DataFile:
        if isinstance(path, DataFile):
            encoding, array_order = encoding or path.encoding, array_order or path.array_order
        if array_order not in (None, "rows", "columns"):
            raise OptionError(f"array_order must be rows or columns, not {array_order!r}.")
        try:
            io.TextIOWrapper(io.BytesIO(), "utf-8" if encoding is None else encoding)
        except (LookupError, TypeError, ValueError):
            hint = "Some are utf-8, cp1250 (Central European), cp1251 (Cyrillic) and shift_jis."
            raise OptionError(f"There is no encoding called {encoding!r}.", hint=hint) from None
        return cls(Path(path), encoding, array_order)

    @classmethod
    def among(cls, given: Any, encoding: Any = None, array_order: Any = None) -> Any:
        """A source of data, or a list of them, with these options attached to each path."""
        if type(given) in (list, tuple):
            return [cls.among(each, encoding, array_order) for each in given]
        return cls.of(given, encoding, array_order) if isinstance(given, str | os.PathLike) else given

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__

    def read_bytes(self) -> bytes:
        try:
            with open(os.path.expanduser(self), "rb") as file:
                if (size := os.fstat(file.fileno()).st_size) <= MAX_FILE_BYTES:
                    content = file.read(size or MAX_FILE_BYTES + 1)  # a pipe has no size
                    if len(content) <= MAX_FILE_BYTES:
                        return content
        except (OSError, ValueError) as cause:
            reason = getattr(cause, "strerror", cause)
            raise DataError(f"Cannot read the data file {self}: {reason}.") from None
        raise too_large(str(self))


def too_large(subject: str) -> DataError:
    return DataError(
        f"{subject} is over the limit for a data file, which is {MAX_FILE_BYTES:,} bytes.",
        hint="Pass larger data as NumPy arrays, from Python.",
    )


class Text:
    """The lines of a file, which can be gone through once. The first are in `top` too."""

    def __init__(self, file: DataFile) -> None:
        import chardet

        self.file, self.content = file, file.read_bytes()
        if self.content.startswith(b"CDOo"):
            raise DataError(f"{file} is a WinBUGS document.", hint="Copy the data to a plain text file.")
        size = len(self.content) + 1
        found = (
            file.encoding
            or chardet.detect(self.content, max_bytes=size, include_encodings=_ENCODINGS)["encoding"]
        )
        self.guessed_encoding = (
            None if file.encoding or (found or "").lower().startswith("utf") else found or "utf-8"
        )
        self._rest = self._decoded(found or "utf-8")
        self.top = list(islice(self._rest, _TOP))
        self.top[:1] = [each.removeprefix("\ufeff") for each in self.top[:1]]

    def _decoded(self, encoding: str) -> Iterator[str]:
        errors = "strict" if self.file.encoding else "backslashreplace"
        try:
            yield from io.TextIOWrapper(io.BytesIO(self.content), encoding, errors, "")
        except UnicodeError:
            raise DataError(f"{self.file} is not text in the encoding {encoding}.") from None

    def __iter__(self) -> Iterator[str]:
        return chain(self.top, self._rest)


def read_json(path: DataFile, encoded: bytes, wanted: Container[str]) -> dict[str, Any]:
    """The variables of a JSON object, or the columns of a list of records."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            ((key, count),) = Counter(key for key, _ in pairs).most_common(1)
            raise DataError(f"{path} has the key {quote(key)} {count} times.", hint="Keep only one of them.")
        return found

    try:
        content = json.loads(encoded, object_pairs_hook=without_repeats, parse_float=read_real)
    except json.JSONDecodeError as cause:
        raise _malformed(path, cause) from None
    except UnicodeDecodeError:
        raise DataError(
            f"{path} is not text in the UTF-8 encoding.", hint="Save the data as JSON in UTF-8, or as CSV."
        ) from None
    except (RecursionError, ValueError):
        raise DataError(f"{path} is nested too deeply, or has a number with too many digits.") from None
    if content and isinstance(content, list) and all(isinstance(each, dict) for each in content):
        keys = dict.fromkeys(key for record in content for key in record)
        return {key: [record.get(key) for record in content] for key in keys if key in wanted}
    if not isinstance(content, dict):
        raise DataError(
            f'{path} must hold one JSON object with a key for each variable, as in {{"y": [1, 2]}}.'
        )
    return content


def _malformed(path: DataFile, cause: json.JSONDecodeError) -> DataError:
    before, rest = cause.doc[: cause.pos].rstrip(), cause.doc[cause.pos : cause.pos + 30]
    hint = "The name of a table ends in .csv or .tsv, and that of an R dump in .R."
    if not cause.doc.strip():
        return DataError(f"{path} is empty.")
    if not rest.strip():
        hint = "The file ends too soon: a closing bracket is missing, or the file was cut short."
    elif rest.startswith(("//", "/*", "#")):
        hint = "JSON has no comments."
    elif (before.endswith(",") and rest[0] in "]}") or "trailing comma" in cause.msg:
        hint = "JSON allows no comma before a closing bracket."
    elif rest[0] in "'‘’“”„":
        hint = f'JSON needs straight double quotes ("), not {rest[0]}.'
    elif not rest[0].isascii():
        import unicodedata

        hint = f"The character here is U+{ord(rest[0]):04X} {unicodedata.name(rest[0], '')}; retype it."
    elif rest.lower().startswith(("na", "none", "null", "true", "false", "inf", "-inf")):
        hint = "JSON spells its words null (for a missing value), true, false, NaN and Infinity."
    elif rest[0] in ".+" or (rest[0].isdigit() and before.endswith("0")):
        hint = "JSON writes numbers as 0.5, 5.0 and 5, never as .5, 5., +5 or 05."
    elif before:
        hint = ""
    return DataError(
        f"{path}:{cause.lineno}:{cause.colno}: this is not valid JSON: "
        f"{cause.msg.removesuffix(' at').lower()} at {quote(rest.splitlines()[0] if rest else 'the end')}.",
        hint=hint or None,
    )
