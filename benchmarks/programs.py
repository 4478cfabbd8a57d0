"""The programs to time: other people's, from a folder, or our own."""

import json
import re
import zipfile
from pathlib import Path
from typing import NamedTuple

import cases
import numpy as np

LAYOUTS = """FOLDER may hold, at any depth:
  a copy of posteriordb, of which one data set is taken for each model
  NAME.stan, with NAME.data.json beside it
  JAGS scripts named *test*.cmd, as in the classic BUGS examples"""


class Program(NamedTuple):
    """One in Stan's language has a single JSON file of data, and no script."""

    name: str
    model: Path
    data: list[Path]
    script: Path | None = None  # for JAGS, which runs it in its folder


def add_selection(parser):
    parser.add_argument("--only", nargs="+", default=[""], metavar="PART", help="of the names to take")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take one program in so many")


def selected(found, arguments):
    return [each for each in found[:: arguments.every] if any(part in each.name for part in arguments.only)]


def in_folder(folder, scratch):
    found = [
        each for database in folder.rglob("posterior_database") for each in _posteriors(database, scratch)
    ]
    for model in sorted(folder.rglob("*.stan")):
        if (data := model.with_suffix(".data.json")).exists():
            found.append(Program(model.stem, model, [data]))
    for script in sorted(folder.rglob("*test*.cmd")):
        models, data = (
            [script.parent / name for name in operands(script, f"{e} in")] for e in ("model", "data")
        )
        if len(models) == 1:
            found.append(Program(f"{script.parent.name}/{script.stem}", models[0], data, script))
    return found


def _posteriors(database, scratch):
    by_model = {}
    for path in sorted(database.glob("posteriors/*.json")):
        entry = json.loads(path.read_text())
        if (archive := database / "data/data" / f"{entry['data_name']}.json.zip").exists():
            by_model.setdefault(entry["model_name"], archive)
    for name, archive in by_model.items():
        with zipfile.ZipFile(archive) as packed:
            data = Path(packed.extract(packed.namelist()[0], scratch))
        yield Program(name, database / "models/stan" / f"{name}.stan", [data])


def commands(script):
    """The lines of a JAGS script, less its comments."""
    text = re.sub(r"(?s)/\*.*?\*/", "", script.read_text())
    return [bare for line in text.splitlines() if (bare := line.partition("#")[0].strip())]


def operands(script, command):
    """What each such command names: a file, or a variable."""
    matches = (re.match(rf'{command}\s+"?([^"\s,\[]+)', line) for line in commands(script))
    return list(dict.fromkeys(each[1] for each in matches if each))


def own(scratch):
    found = []
    for case in (*cases.CONTINUOUS, *cases.MONITORED):
        name, values = case.__name__, cases.simulate(case)
        data = scratch / f"{name}.json"
        data.write_text(json.dumps({key: np.asarray(each).tolist() for key, each in values.items()}))
        script = _script(case, values, scratch) if case in cases.MONITORED else None
        found.append(Program(name, cases.source(case), [data], script))
    return found


def _script(case, data, scratch):
    name = case.__name__
    starts = {"occupied": np.ones(data["S"], int)} if "seen" in data else {}  # JAGS finds none for these
    for suffix, vectors in (("data", data), ("starts", starts)):
        lines = (f'"{key}" <- c({", ".join(map(str, np.ravel(each)))})\n' for key, each in vectors.items())
        (scratch / f"{name}.{suffix}").write_text("".join(lines))
    lines = [
        *(f'model in "{cases.source(case, "jags")}"', f"data in {name}.data", "compile"),
        *([f"parameters in {name}.starts"] if starts else []),
        *("initialize", "update 1000", *(f"monitor {each}" for each in cases.MONITORED[case]), "update 5000"),
    ]
    (script := scratch / f"{name}.cmd").write_text("\n".join(lines))
    return script
