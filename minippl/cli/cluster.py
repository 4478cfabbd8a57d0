"""`--scheduler`: runs chains on a Dask cluster."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from minippl.errors import OptionError

if TYPE_CHECKING:
    from concurrent.futures import Executor


def add_scheduler(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on the workers of this Dask scheduler")


@contextmanager
def executor_of(arguments: argparse.Namespace) -> Iterator[Executor | None]:
    if arguments.scheduler is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise OptionError(
            "--scheduler needs Dask.", hint="Install it with: pip install distributed"
        ) from None
    try:
        client = Client(arguments.scheduler)
    except (OSError, ValueError) as cause:
        raise OptionError(f"Cannot reach a Dask scheduler at {arguments.scheduler}: {cause}") from None
    with client:
        yield client.get_executor(pure=False)
