"""Time `optimize` beside stanli's on a folder of other people's Stan programs.

FOLDER is a copy of posteriordb, or a tree of NAME.stan files with NAME.data.json beside them. Compiling is
not timed. stanli climbs once, to the mode with the Jacobian; minippl climbs from several starts to the mode
without it, and adds standard errors. `Higher` is minippl's log density at its optimum less that at stanli's.
"""

import argparse
import json
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
from tables import figure, table

import minippl

FAILED = ["failed", "", ""]


def programs(folder, scratch):
    """The name, the program and the data file of each, with one data set for a program."""
    database = folder / "posterior_database"
    for program in sorted(folder.rglob("*.stan")):
        if (data := program.with_suffix(".data.json")).exists():
            yield program.stem, program, data
    seen = set()
    for path in sorted(database.glob("posteriors/*.json")):
        entry = json.loads(path.read_text())
        name, archive = entry["model_name"], database / "data/data" / f"{entry['data_name']}.json.zip"
        if name not in seen and archive.exists():
            seen.add(name)
            with zipfile.ZipFile(archive) as packed:
                (scratch / "data.json").write_bytes(packed.read(packed.namelist()[0]))
            yield name, database / "models/stan" / f"{name}.stan", scratch / "data.json"


def timed(work):
    """The least processor time of up to three calls, of which the first may compile."""
    seconds = []
    while len(seconds) < 3 and sum(seconds[1:]) < 0.2:
        start = time.process_time()
        result = work()
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def race(program, data):
    import stanli

    posterior = minippl.Model.from_file(program).condition(data)
    peer = stanli.Model(stan_file=str(program), data=str(data))
    ours, our_seconds = timed(posterior.optimize)
    try:
        theirs, their_seconds = timed(peer.optimize)
    except RuntimeError:
        return posterior.dim, our_seconds, np.nan, np.nan, ours.converged
    height = posterior.log_joint(posterior.constrain(theirs.unconstrained))
    return posterior.dim, our_seconds, their_seconds, ours.log_density - height, ours.converged


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("only", nargs="*", help="parts of names")
    parser.add_argument("--every", type=int, default=1, help="take one program in so many")
    parser.add_argument("--most-bytes", type=int, default=10**6, help="pass over larger data")
    arguments, found = parser.parse_args(), []
    print(table(["Program", "Parameters", "minippl ms", "stanli ms", "Ratio", "Higher", "Converged"], []))
    with tempfile.TemporaryDirectory() as scratch:
        for position, (name, program, data) in enumerate(programs(arguments.folder, Path(scratch))):
            is_wanted = not arguments.only or any(part in name for part in arguments.only)
            if position % arguments.every or not is_wanted or data.stat().st_size > arguments.most_bytes:
                continue
            try:
                dim, ours, theirs, higher, converged = race(program, data)
            except Exception as fault:  # on either side
                print(f"| {name} | {type(fault).__name__}: {' '.join(str(fault).split())[:80]} |")
                continue
            found.append((theirs / ours, higher, ours, theirs))
            peer = [figure(1e3 * theirs), figure(theirs / ours), f"{higher:.3g}"] if theirs >= 0 else FAILED
            cells = [name, dim, figure(1e3 * ours), *peer]
            print(f"| {' | '.join(map(str, cells))} | {'yes' if converged else 'no'} |", flush=True)
    if not (both := [each for each in found if each[0] >= 0]):
        return
    ratios, higher, ours, theirs = np.transpose(both)
    worst, quartile, median = map(figure, np.quantile(ratios, [0, 0.25, 0.5]))
    print(
        f"\nSpeed against stanli on {len(both)} programs: median {median}, lower quartile {quartile}, ",
        end="",
    )
    print(f"worst {worst}, in total {figure(theirs.sum() / ours.sum())}.")
    print(f"The optimum is lower than stanli's on {np.count_nonzero(higher < -1e-3)}.")
    print(f"stanli found no optimum on {len(found) - len(both)} more.")


if __name__ == "__main__":
    main()
