"""What one thread's native code works with: memory, random numbers, and the record of a failure."""

from __future__ import annotations

import ctypes
import hashlib
import math
import sys
import time
import weakref
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from minippl.compiler.codegen.blas_threads import ONE_BLAS_THREAD
from minippl.compiler.ir.builder import MOST_MESSAGE_VALUES
from minippl.compiler.ir.nodes import OUTPUT, REASON

# Positions in the context, an array of 64-bit words whose address every native function receives.
TOP, START, END, FAILED, STOP, VERBOSE, SERVICE, MESSAGE, PLACE, RANDOM = range(10)
VALUES = RANDOM + 4
# Failures are tallied by their place: a count, and then the latest one's message, place and values.
TALLY, TALLY_ROWS, TALLY_WIDTH = VALUES + MOST_MESSAGE_VALUES, 64, 3 + MOST_MESSAGE_VALUES
_PADDING = 16  # so that threads share no cache line
# The chunks of a long loop, posted for other threads (see `sharing.py`).
_BOARD = TALLY + TALLY_ROWS * TALLY_WIDTH + _PADDING
LEFT, BACK, FINISHED, TABLE, INPUTS, RESULTS = range(_BOARD, _BOARD + 6)
_WORDS = RESULTS + _PADDING

REJECTED, FATAL, INTERRUPTED = 1, 2, 3  # in FAILED; the last two also in STOP

GROW, RESOLVE, SLEEP = -1, -2, -3  # what native code can ask of Python, besides printing to a channel

MOST_BYTES = 16 * 2**30
ALIGNMENT = 64
_FIRST_BYTES = 2**16
_SERVICE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_char_p, ctypes.c_double)


class Failure(NamedTuple):
    message: str
    place: int  # in the model's table of places, or -1
    is_fatal: bool


class Workspace:
    """Use one from one thread at a time; only `interrupt` may be called from another."""

    def __init__(self, seed: Any = 0, verbose: bool = False) -> None:
        self._words = np.zeros(_WORDS, np.int64)
        self.address = self._words.ctypes.data
        self._words[SERVICE], self._words[VERBOSE] = _service_address or 0, verbose
        self._chunks: list[np.ndarray] = []
        self._text = {OUTPUT: "", REASON: ""}
        self._grow(_FIRST_BYTES)
        self.seed(seed)
        _LIVE[self.address] = self

    def seed(self, seed: Any) -> None:
        """Restart the random numbers from an int or a sequence of ints."""
        self.random_state[:] = np.frombuffer(
            hashlib.sha256(repr(np.ravel(seed).tolist()).encode()).digest(), "<i8"
        )

    @property
    def random_state(self) -> np.ndarray:
        return self._words[RANDOM : RANDOM + 4]

    def interrupt(self) -> None:
        """Make the running native code return at its next loop, and all later calls as well."""
        self._words[STOP] = self._words[STOP] or INTERRUPTED

    @property
    def is_interrupted(self) -> bool:
        return bool(self._words[STOP] == INTERRUPTED)

    @property
    def posts_chunks(self) -> bool:
        """Whether its native code has ever had work for other threads."""
        return bool(self._words[TABLE])

    def take_failure(self) -> Failure | None:
        """Why the last call left early, if a check made it. The workspace is then fit for use again."""
        words = self._words
        is_fatal = bool(words[STOP] == FATAL)
        if not is_fatal and words[FAILED] != REJECTED:
            return None
        message = self._text[REASON] + _message(words[MESSAGE], words[VALUES:TALLY])
        self._text[REASON] = ""
        words[FAILED] = 0
        if is_fatal:
            words[STOP] = 0
        return Failure(message, int(words[PLACE]), is_fatal)

    def take_tally(self) -> list[tuple[int, Failure]]:
        """How often each check has failed since this was last asked, with one example."""
        rows = self._words[TALLY:][: TALLY_ROWS * TALLY_WIDTH].reshape(TALLY_ROWS, TALLY_WIDTH)
        if not np.count_nonzero(rows[:, 0]):
            return []
        found = [
            (int(row[0]), Failure(_message(row[1], row[3:]), int(row[2]), False))
            for row in rows[rows[:, 0] > 0]
        ]
        rows[:, 0] = 0
        return found

    def _grow(self, wanted: int) -> int:
        """Start a chunk of memory with room for `wanted` bytes. Earlier chunks may still be in use."""
        held = sum(each.size for each in self._chunks)
        if not 0 <= wanted <= MOST_BYTES - held:
            return 0
        try:
            chunk = np.empty(max(wanted, min(2 * held, MOST_BYTES - held)) + 2 * ALIGNMENT, np.uint8)
        except MemoryError:
            return 0
        self._chunks.append(chunk)
        start = -(-chunk.ctypes.data // ALIGNMENT) * ALIGNMENT
        self._words[TOP] = self._words[START] = start
        self._words[END] = start + chunk.size - 2 * ALIGNMENT
        return start

    def _receive(self, channel: int, text: str) -> None:
        channel = min(channel, REASON)
        self._text[channel] += text
        if channel == OUTPUT and text.endswith("\n"):
            sys.stderr.write(self._text[OUTPUT])  # standard output is for results
            self._text[OUTPUT] = ""


def _message(address: int, values: np.ndarray) -> str:
    return (
        ctypes.string_at(int(address)).decode().format(*map(format_number, values.view(np.float64).tolist()))
    )


def format_number(number: float) -> str:
    if math.isfinite(number) and number == int(number) and abs(number) < 1e15:
        return str(int(number))
    return f"{number:.10g}"


def _foreign_address(name: str) -> int:
    module, function = name.split(":")
    if module.startswith("minippl."):
        return ctypes.cast(getattr(import_module(module), function), ctypes.c_void_p).value or 0
    capsule = import_module(module).__pyx_capi__[function]
    ONE_BLAS_THREAD.notice_libraries()
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer_type = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(pointer_type(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, get_name(capsule)))


def _serve(context: int, request: int, text: bytes, number: float) -> int:
    """It never raises: ctypes would hand native code an undefined result, to be used as an address."""
    workspace = _LIVE[context]
    try:
        if request == GROW:
            return workspace._grow(int(number))
        if request == RESOLVE:
            return _foreign_address(text.decode())
        if request == SLEEP:
            time.sleep(number)
        else:
            workspace._receive(request, text.decode().format(format_number(number)))
    except BaseException:
        sys.excepthook(*sys.exc_info())
    return 0


_LIVE: weakref.WeakValueDictionary[int, Workspace] = weakref.WeakValueDictionary()
_service = _SERVICE(_serve)
_service_address = ctypes.cast(_service, ctypes.c_void_p).value
