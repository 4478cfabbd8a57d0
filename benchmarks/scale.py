"""How time and memory grow with the data, the parameters and the cores. It needs Linux, for peak memory."""

import argparse
import math
import multiprocessing
import re
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import cases
import numpy as np
from tables import figure, table

import minippl
from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel

SIZES = [
    *((cases.logistic, rows) for rows in (30_000, 1_000_000, 4_000_000)),
    *((cases.linear, rows) for rows in (30_000, 4_000_000)),
    (cases.groups, 200_000, 20_000),
    *((cases.mixture, rows) for rows in (3000, 30_000)),
]
RUN = {"chains": 2, "warmup": 20, "draws": 20, "seed": 1, "progress": False}
MEGABYTE = 1e6


@kernel
def _repeat(closure: int, count: int, u: Stored, z: Stored, gradient: Stored) -> None:
    for _ in range(count):
        call_closure(closure, u, z, gradient)


def _seconds_each(run):
    """`run(count)` makes that many steps, with some cost of its own that the difference removes."""

    def best(count):
        return min(timeit.repeat(lambda: run(count), timer=time.process_time, number=1, repeat=3))

    count, once = 8, best(1)
    while (seconds := best(count + 1)) < 2 * once + 0.03:
        count *= 4
    return (seconds - once) / count


def _step_seconds(posterior):
    """Of a Gibbs sweep if the model has discrete unknowns, otherwise of a gradient."""
    if posterior.native.discrete_dim:
        once = {"chains": 1, "warmup": 20, "draws": 1, "seed": 1, "progress": False}
        return _seconds_each(lambda count: posterior.sample("gibbs", thin=count, **once))
    return gradient_seconds(posterior.native)


def gradient_seconds(model):
    point = np.full(model.dim, 0.1), np.zeros(model.discrete_dim, np.int64), np.zeros(model.dim)
    workspace, gradient = Workspace(), model.gradient
    return _seconds_each(lambda count: native(_repeat)(workspace, gradient.address, count, *point))


def _memory(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def _fit(model, data, folder):
    posterior = model.condition(data)
    fit = posterior.sample("gibbs" if posterior.native.discrete_dim else "nuts", **RUN)
    fit.summary(), fit.warnings, fit.save(folder / "fit.nc")
    return posterior, fit


def _row(case, folder):
    """Run in a new process. Memory is counted from after a small fit, which imports and compiles."""
    model = minippl.Model.from_file(cases.source(case))
    _fit(model, cases.simulate(case), folder)
    before = _memory("VmRSS")
    data = dict(np.load(folder / "data.npz"))
    posterior, fit = _fit(model, data, folder)
    sizes = sum(each.nbytes for each in data.values()), sum(fit[name].nbytes for name in fit)
    sizes += _memory("VmRSS") - before, _memory("VmHWM") - before
    return [
        case.__name__,
        f"{data['N']:,}",
        f"{sum(math.prod(each.shape) for each in posterior.native.unknowns):,}",
        figure(1e6 * _step_seconds(posterior)),
        *(f"{each / MEGABYTE:.0f}" for each in sizes),
    ]


def _in_new_process(case, *sizes):
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        np.savez(Path(scratch, "data.npz"), **cases.simulate(case, *sizes))
        return pool.submit(_row, case, Path(scratch)).result()


def growth():
    header = ["Model", "Rows", "Unknowns", "Step (µs)", "Data (MB)", "Draws (MB)", "Held (MB)", "Peak (MB)"]
    return table(header, [_in_new_process(*each) for each in SIZES])


def cores():
    """By the clock, so the machine must be idle."""
    model, found = minippl.Model.from_file(cases.source(cases.logistic)), []
    for rows, chains, length in ((10_000, 4, 1000), (1_000_000, 1, 100)):
        posterior = model.condition(cases.simulate(cases.logistic, rows))
        run = partial(posterior.sample, chains=chains, warmup=length, draws=length, seed=1, progress=False)
        rounds = [[timeit.timeit(partial(run, jobs=jobs), number=1) for jobs in (1, 2)] for _ in range(3)]
        one, two = np.min(rounds, axis=0)
        found.append([f"{rows:,}", chains, *map(figure, (one, two, two / one))])
    return table(["Rows", "Chains", "One core (s)", "Two cores (s)", "Share"], found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=(tables := {"growth": growth, "cores": cores}))
    print(tables[parser.parse_args().table]())
