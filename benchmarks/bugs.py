"""The time to bind a BUGS model to many rows, and that of its gradient, beside its Stan form."""

import argparse
import time

import numpy as np
from scale import gradient_seconds
from tables import figure, table

import minippl

GROUPS = 100
SOURCES = {
    "BUGS": """
model {
  for (i in 1:N) {
    y[i] ~ dbern(p[i])
    logit(p[i]) <- a[group[i]] + inprod(X[i, ], b[])
  }
  for (j in 1:J) { a[j] ~ dnorm(0, pow(s, -2)) }
  for (k in 1:K) { b[k] ~ dnorm(0, 1) }
  s ~ dexp(1)
}
""",
    "Stan": """
data { int N, J, K; array[N] int y, group; matrix[N, K] X; }
parameters { vector[J] a; vector[K] b; real<lower=0> s; }
model {
  for (i in 1:N) y[i] ~ bernoulli_logit(a[group[i]] + X[i] * b);
  a ~ normal(0, s);
  b ~ normal(0, 1);
  s ~ exponential(1);
}
""",
}


def rows(count):
    rng = np.random.default_rng(1)
    x, group = rng.normal(size=(count, 5)), rng.integers(1, GROUPS + 1, count)
    return {"N": count, "J": GROUPS, "K": 5, "X": x, "group": group, "y": rng.integers(0, 2, count)}


def binding(sizes=(1000, 100_000)):
    """Each time is of a new model, whose machine code is in the cache."""
    found = []
    for count in sizes:
        data = rows(count)
        for language, source in SOURCES.items():
            seconds = []
            for _ in range(3):
                start = time.process_time()
                model = minippl.Model(source).condition(data).native
                seconds.append(time.process_time() - start)
            found.append(
                [f"{count:,}", language, figure(min(seconds)), figure(1e6 * gradient_seconds(model))]
            )
    return table(["Rows", "Language", "Binding (s)", "Gradient (µs)"], found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[1000, 100_000])
    print(binding(parser.parse_args().rows))
