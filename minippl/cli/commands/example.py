"""`minippl example [NAME]`."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from minippl.cli.output import note
from minippl.errors import OptionError
from minippl.resources import folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="the example to copy (default: list them)")
    parser.add_argument("--output", metavar="FOLDER", type=Path, default=Path(), help="where to copy it")


def run(arguments: argparse.Namespace) -> None:
    models = {
        path.stem: path for path in sorted(folder("models").iterdir()) if path.suffix in (".ppl", ".bug")
    }
    if arguments.name is None:
        width = max(map(len, models))
        for name, path in models.items():
            comment = path.read_text(encoding="utf-8").partition("\n")[0]
            print(f"{name:{width}}  {comment.lstrip('/# ')}")
        note("Copy one into this folder with `minippl example NAME`.")
    elif model := models.get(arguments.name.removesuffix(".ppl").removesuffix(".bug")):
        data = [path for path in model.parent.glob(f"{model.stem}.*") if path != model]
        copies = _copy([model, *data], arguments.output)
        print(*copies, sep="\n")
        note(f"Fit it with `minippl fit {shlex.join(map(str, copies))}`.")
    else:
        raise OptionError(f"There is no example {arguments.name!r}.", hint=f"There are: {', '.join(models)}.")


def _copy(paths: list[Path], destination: Path) -> list[Path]:
    contents = {destination / path.name: path.read_bytes() for path in paths}
    try:
        for copy, content in contents.items():
            if copy.exists() and copy.read_bytes() != content:
                raise OptionError(
                    f"{copy} exists and differs from the example, so nothing was copied.",
                    hint="Choose another folder with --output.",
                )
        destination.mkdir(parents=True, exist_ok=True)
        for copy, content in contents.items():
            if not copy.exists():
                copy.write_bytes(content)
    except OSError as cause:
        raise OptionError(f"Cannot write {cause.filename or destination}: {cause.strerror}.") from None
    return list(contents)
