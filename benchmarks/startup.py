"""The processor's seconds for a whole `minippl fit`, from start to saved fit, of small and long programs."""

import json
import math
import os
import statistics
import sys
import tempfile
from pathlib import Path

from peers import process_seconds
from tables import figure, table

from minippl.resources import folder


def _fit(model, data):
    return ["-m", "minippl", "fit", folder("models") / model, folder("models") / data]


# In this order, with one cache.
STEPS = {
    "The first fit after installing": _fit("robust.ppl", "robust.csv"),
    "A new model": _fit("linear.ppl", "linear.json"),
    "The same model again": _fit("linear.ppl", "linear.json"),
    "For scale: `import numpy`": ["-c", "import numpy"],
}


def _one_core():
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def _run(arguments, scratch):
    environment = {name: each for name, each in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment["MINIPPL_CACHE_DIR"] = scratch
    return process_seconds([sys.executable, *arguments], cwd=scratch, env=environment, preexec_fn=_one_core)


def _one_round():
    with tempfile.TemporaryDirectory() as scratch:
        return [_run(arguments, scratch) for arguments in STEPS.values()]


def measure(rounds=5):
    columns = zip(*[_one_round() for _ in range(rounds)], strict=True)
    return dict(zip(STEPS, map(statistics.median, columns), strict=True))


def markdown(measured):
    return table(["Run", "Seconds"], [[name, figure(seconds)] for name, seconds in measured.items()])


LENGTHS = 100, 200, 400, 800
# The mean and the scale of the prior of parameter i. Each has one observation too.
SHAPES = {
    "independent": lambda i: ("0", "1"),
    "chain": lambda i: (f"a{i - 1}" if i else "0", "1"),
    "hierarchy": lambda i: ("mu", "tau"),
}


def long_program(shape, language, length):
    """One that spells out each of its scalar parameters."""
    rows = [(f"a{i}", *SHAPES[shape](i), f"y[{i + 1}]") for i in range(length)]
    if language == "BUGS":
        lines = [f"{a} ~ dnorm({mean}, {scale}); {y} ~ dlogis({a}, 1)" for a, mean, scale, y in rows]
        return "\n".join(["model {", "mu ~ dnorm(0, 1); tau ~ dexp(1)", *lines, "}"])
    lines = [f"{a} ~ normal({mean}, {scale}); {y} ~ logistic({a}, 1);" for a, mean, scale, y in rows]
    declared = " ".join(f"real {row[0]};" for row in rows)
    head = f"data {{ vector[{length}] y; }} parameters {{ real mu; real<lower=0> tau; {declared} }}"
    return "\n".join([head, "model {", "mu ~ normal(0, 1); tau ~ exponential(1);", *lines, "}"])


def _long_fit(shape, language, length, scratch):
    """The run is short, so that its time is mostly that of compiling."""
    model, data = Path(scratch, "long.bug" if language == "BUGS" else "long.stan"), Path(scratch, "long.json")
    model.write_text(long_program(shape, language, length))
    data.write_text(json.dumps({"y": [3 * math.sin(i) for i in range(length)]}))
    return _run(
        ["-m", "minippl", "fit", model, data, "--chains", "1", "--draws", "200", "--seed", "1"], scratch
    )


def long_markdown():
    with tempfile.TemporaryDirectory() as scratch:
        _long_fit("hierarchy", "Stan", 3, scratch)  # compiles the sampler
        rows = [
            [f"{shape}, {language}", *(figure(_long_fit(shape, language, n, scratch)) for n in LENGTHS)]
            for shape in SHAPES
            for language in ("Stan", "BUGS")
        ]
    return table(["Parameters", *map(str, LENGTHS)], rows)


if __name__ == "__main__":
    print(markdown(measure()), long_markdown(), sep="\n\n")
