"""Each sampler as a function that gives the draws of some variables and the seconds of warm-up and sampling.

Draws have shape (chain, draw, ...). Chains run one after another, and compiling is not timed.
"""

import importlib.util
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from cases import source

import minippl

CHAINS = 4
JAGS_WARMUP = 1000


def run_minippl(case, data, names, draws, seed):
    posterior = minippl.Model.from_file(source(case)).condition(data)
    posterior.sample(chains=1, warmup=10, draws=10, progress=False)  # compiles
    start = time.perf_counter()
    fit = posterior.sample(chains=CHAINS, draws=draws, seed=seed, jobs=1, progress=False)
    seconds = time.perf_counter() - start
    return {name: fit[name] for name in names}, seconds


def run_stanli(case, data, names, draws, seed):
    import stanli

    listed = {name: np.asarray(values).tolist() for name, values in data.items()}
    model = stanli.Model(stan_code=source(case).read_text(), data=listed)
    start = time.perf_counter()
    fit = model.sample(chains=CHAINS, samples=draws, seed=seed, parallel_chains=1, refresh=0)
    seconds = time.perf_counter() - start
    return {name: fit.draws(name) for name in names}, seconds


def run_jags(case, data, names, draws, seed):
    starts = {"occupied": np.ones(data["S"], int)} if "seen" in data else {}  # JAGS finds none for these
    script = [
        *("load glm", f'model in "{source(case, "jags")}"', "data in data.R", f"compile, nchains({CHAINS})"),
        *(f"parameters in start{chain}.R, chain({chain + 1})" for chain in range(CHAINS)),
        *("initialize", "pwd", f"update {JAGS_WARMUP}", *(f"monitor {name}" for name in names)),
        *(f"update {draws}", "pwd", "coda *", "exit"),
    ]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        (folder / "script").write_text("\n".join(script) + "\n")
        (folder / "data.R").write_text(_in_r(data))
        for chain in range(CHAINS):
            generator = f'".RNG.name" <- "base::Mersenne-Twister"\n".RNG.seed" <- {seed * CHAINS + chain}\n'
            (folder / f"start{chain}.R").write_text(_in_r(starts) + generator)
        # JAGS has no clock, so the two lines that `pwd` prints are timed as they arrive.
        with subprocess.Popen(["jags", "script"], cwd=folder, stdout=subprocess.PIPE, text=True) as process:
            start, end = [time.perf_counter() for line in process.stdout if str(folder) in line]
        return _read_coda(folder, names, draws), end - start


def _in_r(vectors):
    return "".join(
        f'"{name}" <- c({", ".join(map(str, np.ravel(each)))})\n' for name, each in vectors.items()
    )


def _read_coda(folder, names, draws):
    elements = [line.split()[0] for line in (folder / "CODAindex.txt").read_text().splitlines()]
    values = [np.loadtxt(folder / f"CODAchain{chain + 1}.txt", usecols=1) for chain in range(CHAINS)]
    table = np.reshape(values, (CHAINS, len(elements), draws)).swapaxes(1, 2)
    rows = sorted(
        range(len(elements)), key=lambda row: [(len(part), part) for part in elements[row].split(",")]
    )
    return {name: table[..., [row for row in rows if elements[row].split("[")[0] == name]] for name in names}


def installed():
    peers = {"stanli": run_stanli} if importlib.util.find_spec("stanli") else {}
    return peers | ({"JAGS": run_jags} if shutil.which("jags") else {})
