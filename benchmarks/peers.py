"""Each sampler as a function of a program and a scratch folder, with the processor's seconds that it takes.

It gives the draws by element, such as `beta[1,2]`, in arrays of shape (chain, draw). Chains run one after
another, and compiling a Stan program is not timed.
"""

import importlib.util
import os
import resource
import shutil
import subprocess
import time

import numpy as np
from programs import commands, operands

import minippl

CHAINS = 2
LIKE_JAGS = {"chains": 4, "draws": 2500}  # about as many draws as a script of the classic examples keeps


def _by_element(name, draws):
    labels = (",".join(str(i + 1) for i in index) for index in np.ndindex(draws.shape[2:]))
    columns = np.moveaxis(draws.reshape(*draws.shape[:2], -1), 2, 0)
    return {f"{name}[{label}]" if label else name: each for label, each in zip(labels, columns, strict=True)}


def _timed(work, *arguments, **options):
    start = time.process_time()
    return work(*arguments, **options), time.process_time() - start


def process_seconds(command, **options):
    """Of the processor, for the whole process."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, capture_output=True, **options)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


def our_posterior(program):
    return minippl.Model.from_file(program.model).condition(program.data)


def stanli_model(program):
    import stanli

    return stanli.Model(stan_file=str(program.model), data=str(program.data[0]))


def run_minippl(program, scratch):
    """Of the parameters, or of what the script monitors."""
    posterior, options = our_posterior(program), {"jobs": 1, "seed": 1, "progress": False}
    names, lengths = [each.name for each in posterior.native.unknowns], {"chains": CHAINS}
    if program.script:
        names = options["keep"] = operands(program.script, "monitor")
        lengths = LIKE_JAGS
    posterior.sample(chains=1, warmup=10, draws=10, **options)  # compiles
    fit, seconds = _timed(posterior.sample, **lengths, **options)
    return {label: each for name in names for label, each in _by_element(name, fit[name]).items()}, seconds


def run_stanli(program, scratch):
    fit, seconds = _timed(stanli_model(program).sample, chains=CHAINS, seed=1, parallel_chains=1, refresh=0)
    return {label: fit.draws(label) for label in fit.names}, seconds


def run_cmdstan(program, scratch):
    """Its time includes reading the data and writing the draws."""
    built = scratch / "model"
    shutil.copy(program.model, built.with_suffix(".stan"))
    subprocess.run(["make", "-C", os.environ["CMDSTAN"], built], check=True, capture_output=True)
    seconds, chains = 0, []
    for chain in range(1, CHAINS + 1):
        options = ["data", f"file={program.data[0]}", "random", "seed=1", "output", "refresh=0"]
        seconds += process_seconds([built, "sample", f"id={chain}", *options], cwd=scratch)
        header, *rows = (each for each in (scratch / "output.csv").read_text().splitlines() if each[0] != "#")
        chains.append(np.loadtxt(rows, delimiter=","))
    parts = (each.split(".") for each in header.split(","))
    labels = [f"{name}[{','.join(index)}]" if index else name for name, *index in parts]
    return dict(zip(labels, np.moveaxis(chains, 2, 0), strict=True)), seconds


def run_jags(program, scratch):
    """The script with its own starts, lengths and thinning. The whole process is timed."""
    lines = [each for each in commands(program.script) if not each.startswith(("coda", "exit"))]
    lines = [f"compile, nchains({CHAINS})" if each.startswith("compile") else each for each in lines]
    (scratch / "script").write_text("\n".join(["load glm", *lines, f'coda *, stem("{scratch}/")', "exit\n"]))
    seconds = process_seconds(["jags", scratch / "script"], cwd=program.script.parent)
    values = np.array([np.genfromtxt(scratch / f"chain{each + 1}.txt")[:, 1] for each in range(CHAINS)])
    ranges = map(str.split, (scratch / "index.txt").read_text().splitlines())
    return {label: values[:, int(first) - 1 : int(last)] for label, first, last in ranges}, seconds


def installed(program):
    """The peers that can read it."""
    if program.script:
        return {"JAGS": run_jags} if shutil.which("jags") else {}
    found = {"stanli": run_stanli} if importlib.util.find_spec("stanli") else {}
    return found | ({"CmdStan": run_cmdstan} if "CMDSTAN" in os.environ else {})
