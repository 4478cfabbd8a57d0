"""Effective draws or gradients per second, beside whichever of stanli, CmdStan and JAGS are installed.

CmdStan is found through the variable CMDSTAN. With no FOLDER, the programs are those in benchmarks/models.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
import timeit
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import peers
import programs
from tables import figure, row, table

from minippl.diagnostics.convergence import diagnose

FAILURE = 0.1  # the ratio where minippl alone gives no answer
MOST_R_HAT = 1.05
MOST_DISAGREEMENT = 6  # standard errors between the two samplers' means
MOST_SCORED = 200  # elements


def capped(seconds, work, program):
    """The result from a process of its own. That may fail, crash or run out of time, which is raised here."""
    context, limit = multiprocessing.get_context("fork"), (resource.RLIMIT_CPU, (seconds, seconds))
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, context, resource.setrlimit, limit) as pool,
    ):
        return pool.submit(work, program, Path(scratch)).result()


class Score:
    def __init__(self, draws, seconds, labels):
        columns = [np.asarray(draws[label], float) for label in labels]
        found = [diagnose(each[None]) for each in columns]  # a script may thin each node differently
        self.r_hat, self.ess = np.array([(each.r_hat[0], each.ess_bulk[0]) for each in found]).T
        self.rates, self.means = self.ess / seconds, np.array([each.mean() for each in columns])
        self.errors = np.array([each.std() for each in columns]) / np.sqrt(
            [each.ess_mean[0] for each in found]
        )


def _scored(ours, theirs):
    """Elements that vary, spread evenly through each variable."""
    by_name = defaultdict(list)
    for label, draws in theirs.items():
        if (not ours or label in ours) and np.ptp(draws) > 1e-12 and not label.endswith("__"):
            by_name[label.partition("[")[0]].append(label)
    share = max(MOST_SCORED // max(len(by_name), 1), 1)
    return [label for labels in by_name.values() for label in labels[:: max(len(labels) // share, 1)]]


def race_draws(program, cap):
    """For each peer that gives an answer: its name, both rates, and a remark."""
    ours = None
    for peer, run in peers.installed(program).items():
        try:
            theirs = capped(cap, run, program)
        except Exception:
            continue
        try:
            ours = ours or capped(2 * cap, peers.run_minippl, program)
        except Exception:
            ours = {}, None
        if not (labels := _scored(ours[0], theirs[0])):
            continue
        their = Score(*theirs, labels)
        # A script often monitors nodes for which its run is too short, and the others still count.
        counts = (their.r_hat < 1.02) & (their.ess > 200) if program.script else their.r_hat <= MOST_R_HAT
        if not (counts.any() if program.script else counts.all()):
            continue
        their_rate = their.rates[counts].min()
        if not ours[0]:
            yield peer, FAILURE * their_rate, their_rate, "minippl gave no answer"
            continue
        our = Score(*ours, labels)
        distances = np.abs(our.means - their.means) / np.hypot(our.errors, their.errors)
        if not our.r_hat[counts].max() <= MOST_R_HAT:
            yield peer, np.fmin(our.rates[counts].min(), FAILURE * their_rate), their_rate, "not converged"
        else:
            remark = "" if distances[counts].max() < MOST_DISAGREEMENT else "the means differ"
            yield peer, our.rates[counts].min(), their_rate, remark


def _call_seconds(gradient, dim):
    points = np.random.default_rng(1).uniform(-0.5, 0.5, (8, dim))
    point = next(each for each in points if np.isfinite(gradient(each)[0]))
    count, seconds = timeit.Timer(lambda: gradient(point), timer=time.process_time).autorange()
    return seconds / count


def _our_gradient(program, scratch):
    posterior = peers.our_posterior(program)
    return _call_seconds(posterior.log_density_gradient, posterior.dim)


def _their_gradient(program, scratch):
    model = peers.stanli_model(program)
    return _call_seconds(model.log_prob_grad, model.n_unconstrained)


@cache
def _overheads():
    """Of a call from Python, on each side."""
    with tempfile.TemporaryDirectory() as scratch:
        empty = programs.Program("empty", Path(scratch, "empty.stan"), [Path(scratch, "empty.json")])
        empty.model.write_text("parameters { real x; } model { target += x; }")
        empty.data[0].write_text("{}")
        return [capped(60, each, empty) for each in (_our_gradient, _their_gradient)]


def race_gradients(program, cap):
    if "stanli" not in peers.installed(program):
        return
    our_overhead, their_overhead = _overheads()
    try:
        theirs = capped(cap, _their_gradient, program)
    except Exception:
        return
    if theirs < 3 * max(our_overhead, their_overhead):  # too short to time
        return
    their_rate = 1 / (theirs - their_overhead)
    try:
        ours = max(capped(2 * cap, _our_gradient, program) - our_overhead, our_overhead / 4)
    except Exception:
        yield "stanli", FAILURE * their_rate, their_rate, "minippl gave no answer"
    else:
        yield "stanli", 1 / ours, their_rate, ""


def main():
    description = f"{__doc__}\n{programs.LAYOUTS}"
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=lambda text: Path(text).resolve(), metavar="FOLDER")
    programs.add_selection(parser)
    parser.add_argument("--gradient", action="store_true", help="time gradients beside stanli, and not draws")
    parser.add_argument("--cap", type=int, default=60, help="seconds for a peer; minippl has twice as many")
    arguments, ratios = parser.parse_args(), defaultdict(list)
    race = race_gradients if arguments.gradient else race_draws
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        found = programs.in_folder(arguments.folder, scratch) if arguments.folder else programs.own(scratch)
        if not (found := programs.selected(found, arguments)) or not any(map(peers.installed, found)):
            parser.error("no peer of these programs is installed" if found else "no program was found")
        print(table(["Program", "Peer", "minippl", "The peer", "Ratio", "Remark"], []), flush=True)
        for program in found:
            if not (results := list(race(program, arguments.cap))):
                print(
                    row([program.name, "", "", "", "", "left out: no peer gave a usable figure"]), flush=True
                )
            for peer, ours, theirs, remark in results:
                ratios[peer].append(ours / theirs)
                print(
                    row([program.name, peer, *map(figure, (ours, theirs, ours / theirs)), remark]), flush=True
                )
    rows = [
        [peer, len(each), *map(figure, np.quantile(each, [0.5, 0.25, 0]))] for peer, each in ratios.items()
    ]
    print("", table(["Peer", "Programs", "Median", "Lower quartile", "Worst"], rows), sep="\n")


if __name__ == "__main__":
    main()
