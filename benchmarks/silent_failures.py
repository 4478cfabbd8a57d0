"""Count the fits that are wrong and say nothing, on hard posteriors with known answers, beside stanli.

Each program has a quantity `q`. A fit is wrong if the mean or the sd of `q` is off by more than 0.15 sd.
It is silent if minippl gives no warning, or if none of the checks of stanli's `diagnose` fails.
"""

import argparse
import importlib.util

import numpy as np
from tables import table

import minippl

TOLERANCE = 0.15
GROUPS = """
data { int J; vector[J] y; real se; }
parameters { real mu; real<lower=0> tau; vector[J] a; }
model { mu ~ normal(0, 10); tau ~ normal(0, 5); %s }
generated quantities { real q = log(tau); }"""
CENTRED = "a ~ normal(mu, tau); y ~ normal(a, se);"
NON_CENTRED = "a ~ std_normal(); y ~ normal(mu + tau * a, se);"
# The same density as CENTRED, in a form that shows no hierarchy to rewrite.
BY_HAND = "target += -J * log(tau) - 0.5 * dot_self(a - mu) / square(tau); y ~ normal(a, se);"
TWO_MODES = """
data { real share, far, width; }
parameters { real q; vector[2] x; }
model { x ~ std_normal(); target += log_mix(share, normal_lpdf(q | far, width), normal_lpdf(q | 0, 0.3)); }"""


def groups(statements, count, spread, se):
    """Outcomes at evenly spaced quantiles. The effects and their mean are integrated out in closed form."""
    y = np.quantile(np.random.default_rng(0).normal(0, spread, 10**5), (np.arange(count) + 0.5) / count)
    q = np.linspace(-16, 6, 5000)
    variance = np.exp(2 * q) + se**2
    precision = count / variance + 0.01
    misfit = y @ y / variance - (y.sum() / variance) ** 2 / precision + np.exp(2 * q) / 25
    log_density = q - 0.5 * (count * np.log(variance) + np.log(precision) + misfit)
    weights = np.exp(log_density - log_density.max())
    mean = np.average(q, weights=weights)
    sd = np.sqrt(np.average((q - mean) ** 2, weights=weights))
    return GROUPS % statements, {"J": count, "y": y.tolist(), "se": se}, mean, sd


def two_modes(share, far, width):
    variance = share * width**2 + (1 - share) * 0.3**2 + share * (1 - share) * far**2
    return TWO_MODES, {"share": share, "far": far, "width": width}, share * far, variance**0.5


def plain(parameters, statements, sd, generated=""):
    source = f"parameters {{ {parameters} }} model {{ {statements} }} generated quantities {{ {generated} }}"
    return source, {}, 0.0, sd


POSTERIORS = {
    "Centred, weak data": groups(CENTRED, 8, 1.0, 1.0),
    "Centred, a remote neck": groups(CENTRED, 20, 1.5, 1.0),
    "Non-centred, strong data": groups(NON_CENTRED, 8, 2.0, 0.2),
    "Funnel by hand, 8 groups": groups(BY_HAND, 8, 1.7, 1.0),
    "Funnel by hand, 20 groups": groups(BY_HAND, 20, 1.5, 1.0),
    "Neal's funnel": plain("real q; vector[9] x;", "q ~ normal(0, 3); x ~ normal(0, exp(q / 2));", 3.0),
    "Banana": plain("real q, b;", "q ~ std_normal(); b ~ normal(2 * square(q), 0.3);", 1.0),
    "Heavy tails": plain("vector[5] x;", "x ~ cauchy(0, 1);", np.pi / 12**0.5, "real q = atan(x[1]);"),
    "Two equal modes": two_modes(0.5, 4.0, 0.3),
    "A decoy near the starts": two_modes(1 - 1e-12, 6.0, 0.3),
    "Units of a billionth": plain(
        "real a; real<lower=0> s;", "a ~ normal(0, 1e-9); s ~ normal(0, 1e-9);", 1.0, "real q = 1e9 * a;"
    ),
}


def with_minippl(source, data, seeds, **options):
    posterior = minippl.Model(source).condition(data)
    for seed in seeds:
        fit = posterior.sample(seed=seed, jobs=1, progress=False, **options)
        yield fit["q"], bool(fit.warnings)


def with_stanli(source, data, seeds):
    import stanli

    model = stanli.Model(stan_code=source, data=data)
    for seed in seeds:
        fit = model.sample(seed=seed, parallel_chains=1, refresh=0)
        yield fit.draws("q"), "failed" in fit.diagnose().strip().splitlines()[-1]


def counts(fits, mean, sd):
    """Of the fits that are wrong and silent, that are wrong, and that warn."""
    verdicts = [(max(abs(q.mean() - mean), abs(q.std() - sd)) > TOLERANCE * sd, warns) for q, warns in fits]
    wrong, warns = np.transpose(verdicts)
    return np.count_nonzero([wrong & ~warns, wrong, warns], axis=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("only", nargs="*", help="parts of the posteriors' names")
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--alone", action="store_true", help="leave out stanli")
    arguments = parser.parse_args()
    samplers = {"minippl": with_minippl, "`--as-written`": lambda *case: with_minippl(*case, as_written=True)}
    if importlib.util.find_spec("stanli") and not arguments.alone:
        samplers["stanli"] = with_stanli
    print(f"Of {arguments.seeds} seeds: wrong and silent (wrong; warned).\n")
    print(table(["Posterior", *samplers], []))
    seeds, totals = range(1, arguments.seeds + 1), np.zeros((len(samplers), 3), int)

    def show(name, rows):
        cells = (f"**{silent}** ({wrong}; {warned})" for silent, wrong, warned in rows)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)

    for name, (source, data, mean, sd) in POSTERIORS.items():
        if not arguments.only or any(part in name for part in arguments.only):
            rows = [counts(sample(source, data, seeds), mean, sd) for sample in samplers.values()]
            totals += rows
            show(name, rows)
    show("All", totals)


if __name__ == "__main__":
    main()
