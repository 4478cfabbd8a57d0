"""Models that need several unknowns to move at once, against enumeration, quadrature and closed forms."""

import itertools

import numpy as np
import pytest
from scipy import special, stats
from support.moments import assert_mean

import minippl
from minippl.inference.auto import choice_for
from minippl.inference.gibbs.joint import switches_of


def sample(source, data=None, method="auto", **options):
    fit = minippl.Model(source).condition(data).sample(method, seed=1, progress=False, **options)
    assert fit.warnings == []
    return fit


def mean_of(values, logs):
    return np.average(values, weights=special.softmax(logs), axis=0)


def test_a_switch_on_a_group_under_vague_priors_in_a_glm():
    source = """data { array[3] int y; } parameters { real a; vector[2] b; int<lower=0, upper=1> on; }
    model { a ~ normal(0, 100); b ~ normal(0, 100); y ~ poisson_log(a + on * append_row(0, b)); }"""
    y = np.array([100, 168, 98])
    # The priors are flat where the likelihood is, and each free log rate integrates to a gamma function.
    log_odds = special.gammaln(y).sum() - special.gammaln(y.sum()) + y.sum() * np.log(3)
    on = special.expit(log_odds + 2 * stats.norm.logpdf(0, 0, 100))
    assert 0.1 < on < 0.9
    assert_mean(sample(source, {"y": y})["on"], on)


@pytest.mark.parametrize("method", ["gibbs", "composite"])
def test_switches_in_another_order_than_their_correlated_coefficients(method):
    source = """data { matrix[30, 3] X; vector[30] y; }
    parameters { array[3] int<lower=0, upper=1> g; vector[3] b; real a; }
    model { a ~ normal(0, 50); b ~ normal(0, 50); y ~ normal(a + X * (to_vector(g[{3, 1, 2}]) .* b), 1); }"""
    rng = np.random.default_rng(0)
    X = 5 + rng.normal(size=(30, 1)) + 0.3 * rng.normal(size=(30, 3))
    y, models = X.mean(axis=1) + rng.normal(size=30), np.array(list(itertools.product([0, 1], repeat=3)))
    covariances = [np.eye(30) + 2500 * (1 + (X * g[[2, 0, 1]]) @ X.T) for g in models]
    wanted = mean_of(models, [stats.multivariate_normal.logpdf(y, cov=each) for each in covariances])
    fit = sample(source, {"X": X, "y": y}, method, draws=2000)
    for k in range(3):
        assert_mean(fit["g"][..., k], wanted[k])


def test_a_switch_governs_what_it_multiplies_and_a_label_governs_nothing():
    source = """parameters { array[2] int<lower=0, upper=1> g; matrix[2, 2] b; real a;
                             array[4] int<lower=1, upper=2> k; vector[2] m; }
    model { to_vector(b) ~ normal(0, 10); a ~ normal(0, 10); m ~ normal(0, 10);
            for (i in 1:2) for (j in 1:2) if (g[j]) 1 ~ normal(a + b[i, j], 1); else 1 ~ normal(a, 1);
            [1, 2, 3, 4] ~ normal(m[k], 1); }"""
    found = switches_of(minippl.Model(source).condition().native)
    assert found.names == {"g"} and [each.governed.tolist() for each in found.each] == [[0, 1], [2, 3]]


@pytest.mark.parametrize("kind", ["int<lower=1", "real<lower=0"])
def test_one_chain_visits_both_modes_of_a_change_point(kind):
    source = f"""data {{ array[60] int y; }} parameters {{ {kind}, upper=60> c; real<lower=0> a, b; }}
    model {{ a ~ gamma(2, 1); b ~ gamma(2, 1); for (t in 1:60) y[t] ~ poisson(t < c ? a : b); }}"""
    y, c = np.repeat([1, 12, 1], [20, 20, 20]) + np.eye(60, dtype=int)[0], np.arange(1, 61)
    before = np.append(0, np.cumsum(y))[:60]
    parts = (2 + before, c), (2 + y.sum() - before, 62 - c)
    logs = sum(special.gammaln(shape) - shape * np.log(rate) for shape, rate in parts)
    assert_mean(sample(source, {"y": y}, chains=1, draws=4000)["c"] > 30, mean_of(c > 30, logs))


def test_large_counts_with_fixed_sums_move_with_their_rate():
    source = """data { array[4] int t; } parameters { real<lower=0> r; array[4] int<lower=0> a, b; }
    model { r ~ gamma(20, 0.02); a ~ poisson(r); b ~ poisson(20);
            for (k in 1:4) if (a[k] + b[k] != t[k]) reject("no"); }"""
    t, r = np.array([950, 1020, 1100, 990]), np.linspace(800, 1200, 2001)
    logs = stats.gamma.logpdf(r, 20, scale=50) + stats.poisson.logpmf(t[:, None], r + 20).sum(axis=0)
    fit = sample(source, {"t": t}, "gibbs")
    assert_mean(fit["r"], mean_of(r, logs))
    assert_mean(fit["b"][..., 0], mean_of(t[0] * 20 / (r + 20), logs))


def test_a_table_with_both_margins_fixed_is_hypergeometric():
    source = """data { array[3] int rows, columns; } parameters { array[3, 3] int<lower=0> n; }
    model { for (i in 1:3) { n[i] ~ poisson(1); rows[i] ~ discrete_range(sum(n[i]), sum(n[i]));
                             1 ~ bernoulli(sum(n[:, i]) == columns[i]); } }"""
    n = sample(source, {"rows": [300, 40, 60], "columns": [100, 150, 150]}, draws=2000)["n"]
    cell = stats.hypergeom(400, 300, 100)
    assert_mean(n[..., 0, 0], cell.mean())
    assert_mean((n[..., 0, 0] - cell.mean()) ** 2, cell.var())


def test_a_difference_is_kept_as_a_sum_is():
    source = """parameters { int<lower=0> a, b; }
    model { a ~ poisson(3000); b ~ poisson(2000); 1 ~ bernoulli(a - b == 900); }"""
    b = np.arange(1500, 2500)
    logs = stats.poisson.logpmf(b, 2000) + stats.poisson.logpmf(b + 900, 3000)
    assert_mean(sample(source)["b"], mean_of(b, logs))


def test_survivors_and_recruits_that_only_their_prior_tells_apart():
    """A thinned Poisson count is Poisson, so the data say nothing of the share."""
    source = """data { array[5] int y; } parameters { real<lower=0, upper=1> p; array[5] int<lower=0> s, r; }
    model { p ~ beta(30, 20); s ~ poisson(5000 * p); r ~ poisson(5000 * (1 - p));
            for (t in 1:5) y[t] ~ binomial(s[t] + r[t], 0.9); }"""
    p = sample(source, {"y": [4500, 4420, 4600, 4550, 4480]}, "gibbs")["p"]
    assert_mean(p, 0.6)
    assert_mean((p - 0.6) ** 2, stats.beta(30, 20).var())


def test_an_epidemic_against_weighted_simulations():
    source = """parameters { real<lower=0, upper=1> p; array[4] int<lower=0> new; }
    model { int left = 200; int ill = 3; p ~ beta(8, 992);
            for (t in 1:4) { new[t] ~ binomial(left, 1 - (1 - p) ^ ill); left -= new[t]; ill = new[t]; }
            25 ~ poisson(1 + 0.5 * (200 - left)); }"""
    rng = np.random.default_rng(0)
    p, left, ill = rng.beta(8, 992, 400_000), 200, 3
    for _ in range(4):
        ill = rng.binomial(left, 1 - (1 - p) ** ill)
        left = left - ill
    logs = stats.poisson.logpmf(25, 1 + 0.5 * (200 - left))
    fit = sample(source, None, "gibbs")
    assert_mean(fit["p"], mean_of(p, logs))
    assert_mean(fit["new"][..., 3], mean_of(ill, logs))


def test_a_real_change_point_gets_slices_and_a_hinge_keeps_nuts():
    source = """data { vector[20] y; } parameters { real c, a; }
    model { c ~ normal(2010, 4); a ~ logistic(0, 1);
            for (t in 1:20) y[t] ~ normal(2000 + t < c ? 0 : %s, 1); }"""
    t, y = np.arange(1, 21), np.random.default_rng(0).normal(size=20) + 1.5 * (np.arange(20) > 7)
    c, a = np.meshgrid(np.arange(-10, 30) + 0.5, np.linspace(-4, 6, 201))
    logs = stats.norm.logpdf(y, a[..., None] * (t >= c[..., None])).sum(axis=2) + stats.logistic.logpdf(a)
    logs += np.log(stats.norm.cdf(c + 0.5, 10, 4) - stats.norm.cdf(c - 0.5, 10, 4))
    fit = sample(source % "a", {"y": y})
    assert fit.method == "composite"
    assert_mean(fit["c"] < 2008, mean_of(c.ravel() < 8, logs.ravel()))
    assert_mean(fit["a"], mean_of(a.ravel(), logs.ravel()))
    assert choice_for(minippl.Model(source % "a * (2000 + t - c)").condition(y=y).native).method == "nuts"


def test_resuming_a_chain_with_joint_moves_changes_no_draw():
    source = """parameters { int<lower=0, upper=1> g; real b, t; }
    model { b ~ normal(0, g ? 3 : 0.001); t ~ std_normal(); 2 ~ student_t(4, b + 3 * (t > 0), 1); }"""
    posterior = minippl.Model(source).condition()
    whole, first = (posterior.sample(seed=1, draws=draws, progress=False) for draws in (40, 15))
    resumed = posterior.sample(resume=first, draws=25, progress=False)
    assert whole.method == "composite" and all(np.array_equal(resumed[name], whole[name]) for name in "gbt")


@pytest.mark.parametrize("method", ["composite", "gibbs"])
@pytest.mark.parametrize(
    ("bounds", "stretch", "rates"), [("<lower=1>", 15, (20, 80, 20)), ("<lower=1, upper=N>", 401, (2, 9, 2))]
)
def test_both_places_of_a_change_point_with_many_values(bounds, stretch, rates, method):
    """Each is too sharp for a grid over the range to find."""
    source = f"""data {{ int N; array[N] int c; }} parameters {{ int{bounds} at; real<lower=0> a, b; }}
    model {{ at ~ neg_binomial_2(N / 2.0, 2); a ~ gamma(2, 1); b ~ gamma(2, 1);
             for (t in 1:N) c[t] ~ poisson(t < at ? a : b); }}"""
    counts = np.repeat(rates, stretch)
    values, before = 1 + np.arange(len(counts)), np.cumsum(counts) - counts
    sides = (before, values - 1), (counts.sum() - before, len(counts) + 1 - values)
    logs = sum(special.gammaln(2 + total) - (2 + total) * np.log(1 + length) for total, length in sides)
    chances = special.softmax(logs + stats.nbinom.logpmf(values, 2, 4 / (4 + len(counts))))
    posterior = minippl.Model(source).condition({"c": counts})
    row = posterior.sample(method, chains=2, seed=1, jobs=1, progress=False).summary()["at"]
    assert row["ess_bulk"] > 100 and abs(row["mean"] - chances @ values) < 4.5 * row["mcse"]


@pytest.mark.parametrize("statement", ["uniform(0, top)", "uniform(0, 50) T[, top]"])
def test_the_end_of_a_support_is_a_jump(statement):
    """The posterior is Pareto."""
    source = f"""parameters {{ real<lower=0, upper=50> top; }}
    model {{ for (y in {{1.2, 3.4, 2.2, 0.5, 1.9, 3.0, 0.1}}) y ~ {statement}; }}"""
    fit = minippl.Model(source).condition().sample(seed=1, jobs=1, progress=False)
    row = fit.summary()["top"]
    assert fit.method == "gibbs" and abs(row["mean"] - stats.pareto.mean(6, scale=3.4)) < 4.5 * row["mcse"]


@pytest.mark.parametrize(
    ("likelihood", "names"),
    [
        ("y[i] ~ binomial(5, z[i] * exp(-square(s[i] - 0.6) - 0.1));", set()),
        ("y[i] ~ poisson_log(z[i] * s[i]); 1 ~ bernoulli(i > 1 || z[i]);", {"z"}),
    ],
)
def test_the_flags_of_data_augmentation_are_no_switches(likelihood, names):
    source = f"""data {{ array[6] int y; }} parameters {{ vector[6] s; array[6] int<lower=0, upper=1> z; }}
    model {{ s ~ normal(0, 30); z ~ bernoulli(0.5); for (i in 1:6) {{ {likelihood} }} }}"""
    assert switches_of(minippl.Model(source).condition({"y": [2, 4, 0, 0, 0, 0]}).native).names == names
