"""A disk cache of bounded size. A damaged, absent or read-only cache costs time and nothing else."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Literal, get_args

Kind = Literal["code", "grammar", "kernels", "library"]

MOST_BYTES = 500 * 10**6
_TRIMS = 100  # for each `MOST_BYTES` written
_ENTRY = r"[0-9a-f]{40}(\.\d+\.\d+)?"  # or the scratch file of a process that was killed
_DIGEST_SIZE = hashlib.sha256().digest_size


def folder() -> Path:
    if chosen := os.environ.get("MINIPPL_CACHE_DIR"):
        return Path(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("minippl")


def cached(kind: Kind, key: str, make: Callable[[], bytes]) -> bytes:
    """The bytes stored under `key`, made and stored if they are absent or damaged."""
    path = folder() / kind / hashlib.sha256(key.encode()).hexdigest()[:40]
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_DIGEST_SIZE:]).digest() == stored[:_DIGEST_SIZE]:
            return stored[_DIGEST_SIZE:]
    content = make()
    scratch = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            scratch.write_bytes(hashlib.sha256(content).digest() + content)
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    # Listing the cache takes a while, so the entry's name draws the lot for whether to do it now.
    if int(path.name, 16) % MOST_BYTES < _TRIMS * len(content):
        with contextlib.suppress(OSError):
            _trim()
    return content


def _trim() -> None:
    """Delete what was used longest ago, until there is room for all that may come before the next trim."""
    entries = []
    for path in (path for kind in get_args(Kind) for path in folder().glob(f"{kind}/*")):
        if re.fullmatch(_ENTRY, path.name):  # the folder may be one that the user keeps other things in
            with contextlib.suppress(OSError):
                status = path.stat()
                entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    room = 0.8 * MOST_BYTES
    for _, size, path in sorted(entries, reverse=True):
        if (room := room - size) < 0:
            with contextlib.suppress(OSError):
                path.unlink()


@cache
def fingerprint(*packages: str) -> str:
    """A key that changes whenever the source of these sub-packages does."""
    root = os.path.dirname(__file__)
    stamps = [sys.version, root]
    for package in packages:
        for parent, children, files in os.walk(os.path.join(root, package)):
            children[:] = sorted(set(children) - {"__pycache__"})
            for name in sorted(files):
                status = os.stat(os.path.join(parent, name))
                stamps.append(f"{name} {status.st_size} {status.st_mtime_ns}")
    return hashlib.sha256("\n".join(stamps).encode()).hexdigest()
