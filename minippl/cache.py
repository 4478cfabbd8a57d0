"""A disk cache of bytes. A damaged, absent or read-only cache costs time and nothing else."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path

_DIGEST_SIZE = hashlib.sha256().digest_size


def folder() -> Path:
    if chosen := os.environ.get("MINIPPL_CACHE_DIR"):
        return Path(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("minippl")


def cached(kind: str, key: str, make: Callable[[], bytes]) -> bytes:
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
    return content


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
