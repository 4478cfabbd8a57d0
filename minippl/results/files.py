"""Writing a file so that a failure never costs the one that was there before."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from minippl.errors import OptionError

IMAGE_FORMATS = ("png", "svg", "pdf")
StrPath = str | os.PathLike[str]


def check_writable(path: StrPath, inputs: Iterable[StrPath] = ()) -> None:
    """Refuse, before any long work, an output that cannot be written or is one of the `inputs`."""
    with _scratch_beside(path) as (_, target):
        for source in inputs:
            if target.exists() and os.path.exists(source) and target.samefile(source):
                raise OptionError(
                    f"the output {path} would overwrite the input {source}", hint="Choose another output."
                )


@contextlib.contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """An empty scratch file to write, which takes the place of `path` once it is whole and on disk."""
    with _scratch_beside(path) as (scratch, target):
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            scratch.chmod(stat.S_IMODE(target.stat().st_mode))
        scratch.replace(target)


@contextlib.contextmanager
def _scratch_beside(path: StrPath) -> Iterator[tuple[Path, Path]]:
    target = Path(os.path.realpath(os.path.expanduser(path)))  # so that a link stays a link
    scratch = target.parent / f".{target.name[:40]}.{os.urandom(4).hex()}.tmp"
    try:
        if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
            raise OptionError(f"cannot write {path}: it is a folder", hint="Name a file in it.")
        if target.exists() and not target.is_file():
            raise OptionError(f"cannot write {path}: it is not a regular file")
        if target.exists() and not os.access(target, os.W_OK):
            raise OptionError(f"cannot write {path}: it is read-only")
        if not target.parent.is_dir():
            raise OptionError(f"cannot write {path}: there is no folder {target.parent}")
        scratch.touch(exist_ok=False)
        yield scratch, target
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        is_held = os.name == "nt" and isinstance(error, PermissionError) and target.exists()
        hint = "Close any program that has it open, such as a notebook that read it with ArviZ."
        raise OptionError(f"cannot write {path}: {reason}", hint=hint if is_held else None) from error
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def format_of(path: StrPath) -> str:
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in IMAGE_FORMATS:
        raise OptionError(f"cannot tell the format of {path}", hint="End its name in .png, .svg or .pdf.")
    return suffix
