"""How the time to bind capture histories, and that of a gradient, grow with the number of animals."""

import argparse
import time

import numpy as np
from scale import gradient_seconds
from tables import figure, table

import minippl
from minippl.rewrites.eliminate.plan import eliminate

OCCASIONS = 8
SOURCE = """
data { int N, T; array[N] int first; vector[N] x; array[N, T] int seen; }
parameters { real a, b; real<lower=0, upper=1> p; array[N, T] int<lower=0, upper=1> alive; }
model {
  a ~ normal(0, 2);
  b ~ normal(0, 2);
  for (i in 1:N) {
    for (t in 1:first[i]) alive[i, t] ~ bernoulli(t == first[i]);
    for (t in first[i] + 1:T) {
      alive[i, t] ~ bernoulli(inv_logit(a + b * x[i]) * alive[i, t - 1]);
      seen[i, t] ~ bernoulli(p * alive[i, t]);
    }
  }
}
"""


def histories(animals):
    """Each animal has a covariate of its own, so no two are summed as one."""
    rng = np.random.default_rng(1)
    first, x = rng.integers(1, OCCASIONS, animals), rng.normal(size=animals)
    is_later = np.arange(1, OCCASIONS + 1) > first[:, None]
    survives = rng.random(is_later.shape) < 1 / (1 + np.exp(-1 - x[:, None] / 2))
    alive = np.cumprod(survives | ~is_later, axis=1) * is_later
    return {"first": first, "x": x, "seen": alive * (rng.random(alive.shape) < 0.5)}


def growth(sizes=(1000, 10_000, 100_000)):
    model, rows = minippl.Model(SOURCE), []
    eliminate(model.condition(histories(sizes[0])).native)  # compiles
    for animals in sizes:
        data, start = histories(animals), time.perf_counter()
        found = eliminate(model.condition(data).native).model
        seconds = time.perf_counter() - start
        figures = seconds, 1e6 * seconds / animals, 1e6 * gradient_seconds(found)
        rows.append([f"{animals:,}", *map(figure, figures)])
    return table(["Animals", "Binding (s)", "For each animal (µs)", "Gradient (µs)"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("animals", nargs="*", type=int, default=[1000, 10_000, 100_000])
    print(growth(parser.parse_args().animals))
