"""A count may have several modes, as where its prior depends on a label. Its window must hold them all."""

import numpy as np
import pytest
from scipy import stats

import minippl
from minippl.inference.gibbs.marginal import summed_out
from minippl.workflow.pointwise import log_likelihood

SOURCE = """
data { int S; array[S, 2] int y; vector[2] rate; real p; }
parameters { real<lower=0, upper=1> psi; array[S] int<lower=0, upper=1> z; array[S] int<lower=0> N; }
model {
  z ~ bernoulli(psi);
  for (i in 1:S) { N[i] ~ poisson(rate[z[i] + 1]); y[i] ~ binomial(N[i], p); }
}
generated quantities { int total = sum(N); }
"""
COUNTS = np.arange(400)


@pytest.mark.parametrize(("rate", "p"), [((0.0, 60.0), 0.03), ((3.0, 100.0), 0.01)])
def test_every_mode_is_summed_in_the_fit_and_in_leave_one_out(rate, p):
    rng = np.random.default_rng(1)
    y = rng.binomial(rng.poisson(rng.choice(rate, 30))[:, None], p, (30, 2))
    posterior = minippl.Model(SOURCE).condition({"y": y, "rate": rate, "p": p})
    fit = posterior.sample(chains=2, seed=1, jobs=1, progress=False)
    visits = stats.binom.pmf(y[:, :, None], COUNTS, p)

    def prior(psi):
        return (1 - psi) * stats.poisson.pmf(COUNTS, rate[0]) + psi * stats.poisson.pmf(COUNTS, rate[1])

    grid = np.linspace(0, 1, 401)[1:-1, None]
    sites, sums = (prior(grid) * each @ visits.prod(axis=1).T for each in (1, COUNTS))
    weights = sites.prod(axis=1) / sites.prod(axis=1).sum()
    for name, values in (("psi", grid[:, 0]), ("total", (sums / sites).sum(axis=1))):
        row = fit.summary()[name]
        assert abs(row["mean"] - weights @ values) < 4.5 * row["mcse"]
    first = prior(fit["psi"][0, 0])
    expected = np.log((visits.prod(axis=1) @ first)[:, None] / (visits[:, ::-1] @ first))
    np.testing.assert_allclose(log_likelihood(fit)["y"][0, 0].reshape(y.shape), expected, atol=1e-3)


def test_a_mixture_written_out_by_hand_has_both_its_modes():
    source = """
    data { int y; } parameters { real<lower=0, upper=1> psi; int<lower=0> N; }
    model { target += log_mix(psi, poisson_lpmf(N | 100), poisson_lpmf(N | 3)); y ~ binomial(N, 0.01); }
    """
    row = minippl.Model(source).condition({"y": 1}).sample(seed=1, jobs=1, progress=False).summary()["psi"]
    many, few = stats.poisson.pmf(1, [1, 0.03])
    assert abs(row["mean"] - (2 * many + few) / (3 * (many + few))) < 4.5 * row["mcse"]


def test_widening_in_other_coordinates_does_not_depend_on_the_batches():
    source = """
    data { array[6] int y; }
    parameters { real m; real<lower=0> s; real<lower=0, upper=1> p; vector[6] e; array[6] int<lower=0> N; }
    model { m ~ normal(2, 2); s ~ normal(0, 0.2); e ~ normal(m, s); N ~ poisson_log(e); y ~ binomial(N, p); }
    """
    posterior = minippl.Model(source).condition({"y": [2, 3, 1, 2, 4, 2]})
    short, long = (
        posterior.sample(chains=1, warmup=250, draws=count, seed=1, jobs=1, progress=False)
        for count in (700, 2000)
    )
    assert long.diagnostics["widenings"][0] > 0 and long.diagnostics["reparameterised"]
    np.testing.assert_array_equal(short["N"], long["N"][:, :700])


WIDE = np.arange(-3000, 8000)
GEOMETRIC = stats.nbinom.pmf(WIDE, 1, 1 / 101)
FAR_MODES = {
    "an outlier": (
        "int<lower=0> N;",
        "N ~ neg_binomial_2(100, 1); 900 ~ student_t(3, N, 0.5);",
        GEOMETRIC * stats.t.pdf(900, 3, WIDE, 0.5),
    ),
    "a distance": (
        "int<lower=0> N;",
        "N ~ neg_binomial_2(100, 1); 40 ~ normal(abs(N - 50), 1);",
        GEOMETRIC * stats.norm.pdf(40, abs(WIDE - 50)),
    ),
    "either sign": (
        "int N;",
        "N ~ normal(10, 50); 40 ~ normal(abs(N), 1);",
        stats.norm.pdf(WIDE, 10, 50) * stats.norm.pdf(40, abs(WIDE)),
    ),
    "a label": (
        "int<lower=0, upper=1> z; int<lower=0> N;",
        "z ~ bernoulli(0.5); N ~ poisson(z ? 3000 : 3); 1 ~ binomial(N, z ? 0.0003 : 0.3);",
        sum(stats.poisson.pmf(WIDE, n) * stats.binom.pmf(1, abs(WIDE), 0.9 / n) for n in (3, 3000)),
    ),
}


@pytest.mark.parametrize("method", ["composite", "gibbs"])
@pytest.mark.parametrize("name", FAR_MODES)
def test_the_far_modes_of_a_count_are_found(name, method):
    parameters, body, weights = FAR_MODES[name]
    source = f"parameters {{ real m; {parameters} }} model {{ m ~ std_normal(); 1 ~ normal(m, 1); {body} }}"
    fit = (
        minippl.Model(source).condition().sample(method, chains=2, draws=400, seed=1, jobs=1, progress=False)
    )
    row = fit.summary()["N"]
    assert row["ess_bulk"] > 400 and abs(row["mean"] - weights @ WIDE / weights.sum()) < 4.5 * row["mcse"]


def test_a_mode_of_a_rate_beyond_the_first_window_is_not_cut_off():
    source = """parameters { real<lower=0> r; int<lower=0> N; } model {
    target += log_mix(0.5, gamma_lpdf(r | 30, 10), gamma_lpdf(r | 300, 2));
    N ~ poisson(r); 1 ~ binomial(N, 0.01); }"""
    assert summed_out(minippl.Model(source).condition().native).model.windows.upper[0] > 200
