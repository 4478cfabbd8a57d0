"""Time `optimize` beside stanli's on a folder of other people's Stan programs.

FOLDER is a copy of posteriordb, or a tree of NAME.stan files with NAME.data.json beside them. Compiling is
not timed. stanli climbs once, to the mode with the Jacobian; minippl climbs from several starts to the mode
without it, and adds standard errors. `Higher` is minippl's log density at its optimum less that at stanli's.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import peers
import programs
from tables import figure, row, table

FAILED = ["failed", "", ""]


def timed(work):
    """The least processor time of up to three calls, of which the first may compile."""
    seconds = []
    while len(seconds) < 3 and sum(seconds[1:]) < 0.2:
        start = time.process_time()
        result = work()
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def race(program):
    posterior, peer = peers.our_posterior(program), peers.stanli_model(program)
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
    programs.add_selection(parser)
    parser.add_argument("--most-bytes", type=int, default=10**6, help="pass over larger data")
    arguments, found = parser.parse_args(), []
    print(table(["Program", "Parameters", "minippl ms", "stanli ms", "Ratio", "Higher", "Converged"], []))
    with tempfile.TemporaryDirectory() as scratch:
        for program in programs.selected(programs.in_folder(arguments.folder, Path(scratch)), arguments):
            if program.script or program.data[0].stat().st_size > arguments.most_bytes:
                continue
            try:
                dim, ours, theirs, higher, converged = race(program)
            except Exception as fault:  # on either side
                print(f"| {program.name} | {type(fault).__name__}: {' '.join(str(fault).split())[:80]} |")
                continue
            found.append((theirs / ours, higher, ours, theirs))
            peer = [figure(1e3 * theirs), figure(theirs / ours), f"{higher:.3g}"] if theirs >= 0 else FAILED
            print(
                row([program.name, dim, figure(1e3 * ours), *peer, "yes" if converged else "no"]), flush=True
            )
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
