"""Reads `.rds` and `.RData` files with the parser of the `rdata` library."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from rdata import parser
from rdata.parser import RObject, RObjectType

from minippl.data import arrays, files
from minippl.data.r.values import NULL, Value, named_list
from minippl.errors import DataError

_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_SIGNATURES = (b"RD", b"X\n", b"A\n", b"A\r\n", b"B\n")
_NUMBERS = (RObjectType.LGL, RObjectType.INT, RObjectType.REAL)


def parse(content: bytes, origin: str) -> Value:
    """The object in an `.rds` file, or a named list of those in a workspace."""
    try:
        with warnings.catch_warnings(action="ignore"):
            ranges = dict.fromkeys([b"compact_intseq", b"compact_realseq"], _Ranges(origin))
            parsed = parser.parse_data(
                _unpacked(content, origin), altrep_constructor_dict={**parser.DEFAULT_ALTREP_MAP, **ranges}
            )
            return _value(parsed.object, parsed.extra.encoding or "utf-8")
    except (DataError, MemoryError):
        raise
    except Exception as cause:  # the library has no exception of its own
        raise DataError(
            f"{origin} is damaged, or holds R objects that cannot be read ({type(cause).__name__}).",
            hint="Save only the data, as in saveRDS(list(N = N, y = y), file).",
        ) from None


def _unpacked(content: bytes, origin: str) -> bytes:
    """The library would unpack without any limit."""
    for signature, open_packed in _COMPRESSIONS.items():
        if content.startswith(signature):
            with open_packed(io.BytesIO(content)) as packed, io.BytesIO() as unpacked:
                while piece := packed.read(2**20):
                    if unpacked.write(piece) and unpacked.tell() > files.MAX_FILE_BYTES:
                        raise files.too_large(f"{origin}, once unpacked,")
                content = unpacked.getvalue()
            break
    if not content.startswith(_SIGNATURES):
        raise DataError(
            f"{origin} was not written by R's saveRDS or save.",
            hint="If it is text, as dump and dput write, end its name in .R.",
        )
    return content


class _Ranges:
    """Expands R's compact form of `1:n`, within our limit. The library's own cuts a falling range short."""

    def __init__(self, origin: str) -> None:
        self._origin, self._room = origin, arrays.MAX_VALUES

    def __call__(self, state: RObject) -> tuple[parser.RObjectInfo, np.ndarray]:
        count, first, step = state.value
        if not 0 <= count <= self._room:
            raise DataError(f"The ranges in {self._origin} hold more than {arrays.MAX_VALUES:,} values.")
        self._room -= int(count)
        return state.info, first + step * np.arange(int(count))


def _value(found: RObject, encoding: str) -> Value:
    kind = found.info.type
    if kind == RObjectType.LIST:
        return named_list(_pairs(found, encoding))
    if kind == RObjectType.NILVALUE:
        return NULL
    if kind not in (*_NUMBERS, RObjectType.STR, RObjectType.VEC):
        return Value(f"an R object of type {kind.name}")
    attributes = dict(_pairs(found.attributes, encoding))
    if kind in _NUMBERS:
        numbers = np.ma.filled(found.value.astype(np.float64), np.nan)
        return Value("numbers", np.where(np.isnan(numbers), np.nan, numbers), attributes, is_stated=True)
    if kind == RObjectType.STR:
        return Value("strings", [_text(each, encoding) for each in found.value], attributes, is_stated=True)
    return Value("list", [_value(each, encoding) for each in found.value], attributes)


def _pairs(link: RObject | None, encoding: str) -> list[tuple[str, Value]]:
    pairs = []
    while link is not None and link.info.type == RObjectType.LIST:
        symbol = link.tag and (link.tag.referenced_object or link.tag)
        item, link = link.value
        pairs.append(((symbol and _text(symbol.value, encoding)) or "", _value(item, encoding)))
    return pairs


def _text(found: RObject, encoding: str) -> str | None:
    flags = found.info.gp
    if flags & (parser.CharFlags.UTF8 | parser.CharFlags.ASCII):
        encoding = "utf-8"
    elif flags & parser.CharFlags.LATIN1:
        encoding = "cp1252"  # which is what R means by it
    return None if found.value is None else found.value.decode(encoding, "backslashreplace")
