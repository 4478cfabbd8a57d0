"""How time and memory grow with the data, the parameters and the cores. It needs Linux, for peak memory."""

import argparse
import math
import multiprocessing
import os
import re
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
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
    *((cases.groups, rows) for rows in (1000, 10_000, 100_000)),
    (cases.groups, 200_000, 20_000),
    *((cases.logistic, rows) for rows in (3000, 30_000, 300_000, 1_000_000)),
    *((cases.mixture, rows) for rows in (300, 3000, 30_000)),
]
RUN = {"chains": 2, "draws": 250, "seed": 1, "progress": False}
MEGABYTE = 1e6


@kernel
def _repeat(closure: int, count: int, u: Stored, z: Stored, gradient: Stored) -> None:
    for _ in range(count):
        call_closure(closure, u, z, gradient)


def _seconds_each(run):
    """`run(count)` makes that many steps, with some cost of its own that the difference removes."""

    def best(count):
        return min(timeit.repeat(lambda: run(count), number=1, repeat=3))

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


def _row(case, folder):
    """Run in a new process, so that the peak is this fit's alone."""
    os.environ["MINIPPL_CACHE_DIR"] = str(folder)
    data = dict(np.load(folder / "data.npz"))
    posterior = minippl.Model.from_file(cases.source(case)).condition(data)
    fit = posterior.sample("gibbs" if posterior.native.discrete_dim else "nuts", **RUN)
    fit.summary(), fit.warnings, fit.save(folder / "fit.nc")
    peak = 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])
    compiling = posterior.native.compile_seconds
    return [
        case.__name__,
        f"{data['N']:,}",
        f"{sum(math.prod(each.shape) for each in posterior.native.unknowns):,}",
        figure(1e6 * _step_seconds(posterior)),
        figure(compiling),
        f"{sum(each.nbytes for each in data.values()) / MEGABYTE:.0f}",
        f"{sum(fit[name].nbytes for name in fit) / MEGABYTE:.0f}",
        f"{peak / MEGABYTE:.0f}",
    ]


def _in_new_process(case, *sizes):
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        np.savez(Path(scratch, "data.npz"), **cases.simulate(case, *sizes))
        return pool.submit(_row, case, Path(scratch)).result()


def growth(only=()):
    header = ["Model", "Rows", "Unknowns", "Step (µs)", "Compile (s)", "Data (MB)", "Draws (MB)", "Peak (MB)"]
    return table(header, [_in_new_process(*each) for each in SIZES if not only or each[0].__name__ in only])


def cores():
    data = cases.simulate(cases.logistic, 10_000)
    posterior = minippl.Model.from_file(cases.source(cases.logistic)).condition(data)

    def seconds(jobs):
        start = time.perf_counter()
        posterior.sample(chains=4, jobs=jobs, seed=1, progress=False)
        return time.perf_counter() - start

    one, two = np.min([[seconds(1), seconds(2)] for _ in range(3)], axis=0)
    return table(["Cores", "Seconds", "Share"], [[1, figure(one), "1"], [2, figure(two), figure(two / one)]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="MODEL")
    only = parser.parse_args().only
    print(growth(only), *([] if only else [cores()]), sep="\n\n")
