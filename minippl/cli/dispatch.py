"""Picks the command, runs it, and turns whatever stops it into a message and an exit status."""

from __future__ import annotations

import argparse
import atexit
import errno
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from minippl.cli.arguments import attach_reading_options
from minippl.cli.commands import COMMANDS
from minippl.errors import MinipplError, OptionError
from minippl.version import VERSION

INTERRUPTED = 130
_PIPE_CLOSED = 141  # as a shell reports a program that SIGPIPE ended


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """The usage runs to many lines, which would bury the fault."""
        raise OptionError(message, hint=f"`{self.prog} --help` lists the arguments.")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line, by default that of this process, and returns its exit status."""
    if argv is None:
        _prepare_process()
    try:
        try:
            return _dispatch(list(sys.argv[1:] if argv is None else argv))
        finally:
            sys.stdout.flush()
    except SystemExit as stop:  # after --help or --version
        return int(stop.code or 0)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
    except Exception as fault:
        if _is_closed_pipe(fault):
            _discard_output()
            return _PIPE_CLOSED
        if os.environ.get("MINIPPL_TRACEBACK"):
            raise
        return _report(fault)


def _is_closed_pipe(fault: Exception) -> bool:
    """Windows calls a write to one an invalid argument. A bad path is one too, but has its name."""
    if sys.platform == "win32" and isinstance(fault, OSError) and fault.errno == errno.EINVAL:
        return fault.filename is None
    return isinstance(fault, BrokenPipeError)


def _prepare_process() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Chains use one BLAS thread each, so a pool would only slow the import of NumPy.
    for name in ("OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):  # the second is Apple's Accelerate
        os.environ.setdefault(name, "1")
    os.environ["MPLBACKEND"] = "Agg"  # plots go to files, and a desktop's back-end may not even load
    if sys.argv[1:2] != ["calibrate"]:  # whose many fits each leave garbage
        gc.set_threshold(500_000)  # most of what importing and compiling make stays in use
    atexit.register(gc.freeze)  # collecting garbage on the way out is a seventh of a small fit's time


def _dispatch(argv: list[str]) -> int:
    if not argv or argv[0] not in COMMANDS:
        overview = _overview()
        overview.parse_args(argv or ["--help"])
        overview.error("the command must come first")
    name, *rest = argv
    command = import_module(f"minippl.cli.commands.{name}")
    parser = _Parser(f"minippl {name}", description=COMMANDS[name], allow_abbrev=False)
    command.add_arguments(parser)
    parse = getattr(command, "parse", argparse.ArgumentParser.parse_intermixed_args)
    if "array_order" in (arguments := parse(parser, rest)):
        attach_reading_options(arguments)
    return command.run(arguments) or 0


def _overview() -> argparse.ArgumentParser:
    parser = _Parser(
        "minippl",
        description="Bayesian inference in Stan's language, with discrete parameters and missing data.",
        epilog="`minippl COMMAND --help` lists a command's options. To begin, try `minippl example`.",
    )
    parser.add_argument("--version", action="version", version=f"minippl {VERSION}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, description in COMMANDS.items():
        commands.add_parser(name, help=description)
    return parser


def _report(fault: Exception) -> int:
    if isinstance(fault, MinipplError):
        print(f"error: {fault}", file=sys.stderr)
        return fault.exit_status
    if isinstance(fault, MemoryError):
        message = "there is not enough memory. Try fewer --draws, or --thin or --keep."
    elif isinstance(fault, OSError):
        message = str(fault)
    else:
        message = (
            f"minippl failed unexpectedly ({type(fault).__name__}: {fault}).\n"
            "This is a bug. Set MINIPPL_TRACEBACK=1 to see where it arose."
        )
    print(f"error: {message}", file=sys.stderr)
    return 1


def _discard_output() -> None:
    """Python flushes again as it exits, and would complain a second time."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
