"""Seconds for a whole `minippl fit` of a small model on one core, from start to saved fit."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from speed import one_core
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


def _one_round():
    environment = {name: each for name, each in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryDirectory() as scratch:
        for arguments in STEPS.values():
            start = time.perf_counter()
            subprocess.run(
                [sys.executable, *arguments],
                cwd=scratch,
                env=environment | {"MINIPPL_CACHE_DIR": scratch},
                check=True,
                capture_output=True,
            )
            yield time.perf_counter() - start


def measure(rounds=5):
    with one_core():
        columns = zip(*[list(_one_round()) for _ in range(rounds)], strict=True)
    return dict(zip(STEPS, map(statistics.median, columns), strict=True))


def markdown(measured):
    return table(["Run", "Seconds"], [[name, figure(seconds)] for name, seconds in measured.items()])


if __name__ == "__main__":
    print(markdown(measure()))
