"""Run the examples of one page of the manual, in page order, in an empty folder with a copy of models/.

  sh            is lines of `minippl ...`, which are run without a shell, since Windows has none like it
  python        is run, and shares its names with the page's other Python blocks
  stan          is written to NAME if its first line is `// NAME`
  json, csv, r  are written to NAME if the line before them ends in `NAME`:

Other blocks are not run.
"""

import argparse
import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import types
from pathlib import Path
from typing import NamedTuple

from minippl import resources

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    code: str
    line: int
    file: str | None  # the name that it is saved under


def blocks(page):
    text = page.read_text(encoding="utf-8")
    for fence in FENCE.finditer(text):
        indent, language, code = fence.groups()
        code, before = re.sub(f"(?m)^{indent}", "", code), text[: fence.start()]
        if language == "stan":
            named = re.match(r"// (\S+\.(?:ppl|stan))\n", code)
        else:
            named = re.search(rf"`([^`\s]+\.{language})`:\s*\Z", before, re.IGNORECASE)
        yield Block(language, code, before.count("\n") + 1, named and named[1])


def succeeds(line):
    print("+", line, file=sys.stderr, flush=True)
    command, _, file = line.partition(" > ")
    if "'" in command:
        sys.exit("Windows's cmd takes only double quotes.")
    done = subprocess.run(
        [sys.executable, "-m", *shlex.split(command)], stdout=subprocess.PIPE if file else None
    )
    if file:
        Path(file).write_bytes(done.stdout)
    return done.returncode == 0


def run_page(page, folder):
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copytree(resources.folder("models"), folder / "models")
    os.environ["MPLBACKEND"] = "Agg"
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    module = sys.modules["page"] = types.ModuleType("page")  # a real module, so that its classes pickle
    for block in blocks(page):
        if block.file:
            Path(block.file).write_text(block.code, encoding="utf-8")
        elif block.language == "python":
            exec(compile("\n" * block.line + block.code, page, "exec"), vars(module))
        elif block.language == "sh" and not all(map(succeeds, block.code.splitlines())):
            sys.exit(f"{page}:{block.line}: this example failed")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("page", type=Path)
    parser.add_argument("--folder", type=Path, help="run here and keep the files")
    arguments = parser.parse_args()
    # Windows cannot delete the current folder, so it is left first.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(Path.cwd()):
        run_page(arguments.page.resolve(), Path(arguments.folder or scratch).resolve())


if __name__ == "__main__":
    main()
