"""Makes a fork wait while another thread compiles. The child would inherit locks that nobody will release."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections import Counter
from types import FrameType
from typing import Any

_IMPORT_PATIENCE = 10.0  # seconds
_gate = threading.Condition()
_held: Counter[int] = Counter()  # how many of our locks each thread holds or waits for
ALSO_HELD: list[Any] = []  # the locks of libraries, which are held across a fork
_taken: list[Any] = []


class Lock:
    """A reentrant lock that no other thread holds when the process forks."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        _count(1)
        try:
            self._lock.acquire()
        except BaseException:
            _count(-1)
            raise

    def __exit__(self, *fault: object) -> None:
        self._lock.release()
        _count(-1)


def _count(change: int) -> None:
    with _gate:
        thread = threading.get_ident()
        _held[thread] += change
        if not _held[thread]:
            del _held[thread]
            _gate.notify_all()


def _imports_for_us(frame: FrameType | None) -> bool:
    """We import lazily, and Python has a lock for each module that is being imported."""
    packages = set()
    while frame:
        packages.add(str(frame.f_globals.get("__name__")).partition(".")[0])
        frame = frame.f_back
    return "minippl" in packages and not packages.isdisjoint(("importlib", "_frozen_importlib"))


def _before_fork() -> None:
    _gate.acquire()
    thread, deadline = threading.get_ident(), time.monotonic() + _IMPORT_PATIENCE
    while _held.keys() - {thread} or (
        time.monotonic() < deadline
        and any(other != thread and _imports_for_us(top) for other, top in sys._current_frames().items())
    ):
        _gate.wait(0.005)
    for each in ALSO_HELD:
        each.acquire()
        _taken.append(each)


def _after_fork() -> None:
    while _taken:
        _taken.pop().release()
    _gate.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
