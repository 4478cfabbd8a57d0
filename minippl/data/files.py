"""Opens data files, and reads JSON."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Container
from pathlib import Path
from typing import Any

from minippl.data.given import quote, read_real
from minippl.errors import DataError

MAX_FILE_BYTES = 2**30


def read_bytes(path: Path) -> bytes:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            if (size := os.fstat(file.fileno()).st_size) <= MAX_FILE_BYTES:
                content = file.read(size or MAX_FILE_BYTES + 1)  # a pipe has no size
                if len(content) <= MAX_FILE_BYTES:
                    return content
    except (OSError, ValueError) as cause:
        raise DataError(f"Cannot read the data file {path}: {getattr(cause, 'strerror', cause)}.") from None
    raise DataError(
        f"{path} is over the limit for a data file, which is {MAX_FILE_BYTES:,} bytes.",
        hint="Pass larger data as NumPy arrays, from Python.",
    )


def read_json(path: Path, wanted: Container[str]) -> dict[str, Any]:
    """The variables of a JSON object, or the columns of a list of records."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            ((key, count),) = Counter(key for key, _ in pairs).most_common(1)
            raise DataError(f"{path} has the key {quote(key)} {count} times.", hint="Keep only one of them.")
        return found

    try:
        content = json.loads(read_bytes(path), object_pairs_hook=without_repeats, parse_float=read_real)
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


def _malformed(path: Path, cause: json.JSONDecodeError) -> DataError:
    before, rest = cause.doc[: cause.pos].rstrip(), cause.doc[cause.pos : cause.pos + 30]
    hint = "Data are JSON, or a table in a file whose name ends in .csv or .tsv."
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
