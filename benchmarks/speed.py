"""Effective draws per second on one core, beside whichever of stanli and JAGS are installed."""

import argparse
import contextlib
import os
import statistics
from typing import NamedTuple

import cases
import numpy as np
import peers
from tables import figure, table

import minippl
from minippl.diagnostics.convergence import diagnose

DRAWS = {"stanli": 1000, "JAGS": 2500}
MOST_DISAGREEMENT = 6  # standard errors between the two samplers' means


class Result(NamedTuple):
    name: str
    ours: float
    theirs: float | None

    @property
    def ratio(self):
        return self.ours / self.theirs


class Score(NamedTuple):
    rate: float
    means: np.ndarray
    errors: np.ndarray


@contextlib.contextmanager
def one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def score(draws, seconds):
    columns = np.concatenate([each.reshape(*each.shape[:2], -1) for each in draws.values()], axis=2)
    found = diagnose(np.ascontiguousarray(np.moveaxis(columns, 2, 0)))
    errors = columns.std(axis=(0, 1)) / np.sqrt(found.ess_mean)
    return Score(found.ess_bulk.min() / seconds, columns.mean(axis=(0, 1)), errors)


def race(case, peer, seeds):
    data, run_peer = cases.simulate(case), peers.installed().get(peer)
    unknowns = minippl.Model.from_file(cases.source(case)).condition(data).native.unknowns
    names = [each.name for each in unknowns if not each.is_discrete]
    ours, theirs = [], []
    for seed in range(1, seeds + 1):
        ours.append(score(*peers.run_minippl(case, data, names, DRAWS[peer], seed)))
        if run_peer:
            theirs.append(score(*run_peer(case, data, names, DRAWS[peer], seed)))
            distance = np.abs(ours[-1].means - theirs[-1].means) / np.hypot(
                ours[-1].errors, theirs[-1].errors
            )
            if not distance.max() < MOST_DISAGREEMENT:
                raise SystemExit(f"{case.__name__}: minippl and {peer} disagree about the posterior")
    medians = [statistics.median(each.rate for each in side) if side else None for side in (ours, theirs)]
    return Result(case.__name__, *medians)


def measure(seeds=3, only=()):
    """The results of each peer's cases. Without the peer, they hold minippl's figures alone."""
    with one_core():
        return {
            peer: [race(case, peer, seeds) for case in listed if not only or case.__name__ in only]
            for peer, listed in cases.RACES.items()
        }


def mean_ratio(results):
    return statistics.geometric_mean(each.ratio for each in results)


def markdown(measured):
    tables = []
    for peer, results in measured.items():
        if results and results[0].theirs:
            rows = [[each.name, *map(figure, (each.ours, each.theirs, each.ratio))] for each in results]
            rows.append(["Geometric mean", "", "", f"**{figure(mean_ratio(results))}**"])
            tables.append(table(["Model", "minippl", peer, "Ratio"], rows))
        elif results:
            tables.append(table(["Model", "minippl"], [[each.name, figure(each.ours)] for each in results]))
    return "\n\n".join(tables)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="MODEL")
    parser.add_argument("--seeds", type=int, default=3)
    print(markdown(measure(**vars(parser.parse_args()))))
