"""The automatic log likelihood and `compare`, against hand-written ones, exact leave-one-out and ArviZ."""

import json

import numpy as np
import pytest
from scipy import stats
from support.draws import fit_from

import minippl
from minippl.cli import main
from minippl.results.arviz_lines import import_arviz, is_legacy
from minippl.results.record import Estimate
from minippl.workflow.pointwise import log_likelihood, pointwise

MEAN = """
data { int N; vector[N] y; real s; } parameters { real m; }
model { m ~ normal(0, 10); y ~ normal(m, s); }
"""
Y = np.random.default_rng(1).normal(1, 1, 30)


def flat(draws):
    return draws.reshape(-1, *draws.shape[2:])


def mean_posterior(y, s):
    variance = 1 / (0.01 + len(y) / s**2)
    return variance * y.sum() / s**2, variance


def mean_fit(s, y=Y, source=MEAN):
    centre, variance = mean_posterior(y, s)
    return fit_from(source, {"y": y, "s": s}, m=np.random.default_rng(2).normal(centre, variance**0.5, 3600))


def test_it_equals_a_hand_written_log_lik():
    source = """
        functions {
          real own_lpdf(real y, real m) { return -abs(y - m) - log(2); }
          void counts_lp(array[] int n, real m) { n ~ poisson_log(m); }
        }
        data { matrix[2, 3] a; array[2] vector[2] b; vector[3] c; array[2] int n; vector[3] d; vector[2] e; }
        transformed data { vector[2] f = e^2; }
        parameters { real m; }
        model {
          m ~ normal(0, 1);
          to_vector(a) ~ normal(m, 2);
          target += multi_normal_lpdf(b | [m, 0]', [[1, 0.3], [0.3, 1]]);
          for (t in 2:3) c[t] ~ normal(m * c[t - 1], 1) T[0, ];
          counts_lp(n, m);
          log(d) ~ normal(m, 1);
          for (i in 1:2) f[i] ~ own(m);
        }
        generated quantities {
          matrix[2, 3] la; vector[2] lb; vector[2] lc; vector[2] ln; vector[3] ld; vector[2] lf;
          for (i in 1:2) {
            for (j in 1:3) la[i, j] = normal_lpdf(a[i, j] | m, 2);
            lb[i] = multi_normal_lpdf(b[i] | [m, 0]', [[1, 0.3], [0.3, 1]]);
            lc[i] = normal_lpdf(c[i + 1] | m * c[i], 1) - normal_lccdf(0 | m * c[i], 1);
            ln[i] = poisson_log_lpmf(n[i] | m);
            lf[i] = own_lpdf(f[i] | m);
          }
          for (j in 1:3) ld[j] = normal_lpdf(log(d[j]) | m, 1);
        }"""
    data = {"a": [[1, 2, 3], [4, 5, 6]], "b": [[1, 2], [0, 1]], "c": [1, 2, 1], "n": [0, 3], "d": [1, 2, 3]}
    fit = (
        minippl.Model(source)
        .condition(data, e=[1, 2])
        .sample("nuts", chains=2, draws=20, seed=1, progress=False)
    )
    found = log_likelihood(fit)
    assert set(found) == {"a", "b", "c", "n", "log(d)", "f"}
    for name, values in found.items():
        assert values == pytest.approx(fit["ld" if name == "log(d)" else f"l{name}"])
    assert fit.to_arviz(log_likelihood=True).log_likelihood["a"].shape == (2, 20, 2, 3)


def test_missing_elements_have_none():
    source = """
        data { vector[3] y; array[3] vector[2] w; } parameters { real m; }
        model {
          y[1] ~ normal(m, 1); y[2:3] ~ normal(y[1:2], 1); w ~ multi_normal([m, m]', identity_matrix(2));
        }"""
    data = {"y": [1, None, 3], "w": [[1, 2], [3, None], [0, 0]]}
    found = pointwise(fit_from(source, data, m=[0.0, 1], y=[[2.0], [5]], w=[[1.0], [1]])._record)
    assert flat(found.arrays["y"]) == pytest.approx(stats.norm.logpdf([[1, 1], [0, 2]]))
    assert flat(found.arrays["w"]) == pytest.approx(
        stats.norm.logpdf([[[1, 2], [0, 0]], [[0, 1], [1, 1]]]).sum(2)
    )
    assert "partly missing" in found.warnings[0]


def test_a_users_log_lik_is_taken_as_it_is():
    source = """data { real y; } parameters { real m; } model { target += -(y - m)^2; }
        generated quantities { vector[2] log_lik; }"""
    own = np.arange(8.0).reshape(4, 2)
    assert np.array_equal(
        flat(log_likelihood(fit_from(source, {"y": 1}, m=np.ones(4), log_lik=own))["log_lik"]), own
    )
    with pytest.raises(minippl.ModelError, match=r":1:\d+: .*neither"):
        log_likelihood(fit_from(source, {"y": 1}, m=np.ones(4)))


def test_a_site_is_summed_out_and_loo_is_exact():
    """Occupancy, whose posterior of (psi, p) is had on a grid."""
    source = """
        data { int S; int V; array[S, V] int seen; }
        parameters { real<lower=0, upper=1> psi; real<lower=0, upper=1> p; array[S] int<lower=0, upper=1> z; }
        model { z ~ bernoulli(psi); for (s in 1:S) seen[s] ~ bernoulli(z[s] * p); }"""
    random = np.random.default_rng(1)
    seen = (random.random((40, 1)) < 0.6) * (random.random((40, 3)) < 0.4) * 1
    psi, p = (each.reshape(-1, 1) for each in np.meshgrid(*[np.arange(0.005, 1, 0.01)] * 2))

    def site(hits, visits):
        return psi * p**hits * (1 - p) ** (visits - hits) + (1 - psi) * (hits == 0)

    hits = seen.sum(axis=1)
    chances = site(hits, 3).prod(axis=1)
    chances /= chances.sum()
    given_rest = np.stack([site(hits, 3) / site(hits - seen[:, v], 2) for v in range(3)], axis=2)
    exact = -np.log(np.tensordot(chances, 1 / given_rest, 1)).sum()

    picked = random.choice(len(chances), 3600, p=chances)
    absent = (1 - psi[picked]) * (hits == 0) / site(hits, 3)[picked]
    z = (random.random(absent.shape) > absent) * 1
    fit = fit_from(source, {"seen": seen}, psi=psi[picked, 0], p=p[picked, 0], z=z)
    assert flat(log_likelihood(fit)["seen"]) == pytest.approx(np.log(given_rest[picked]))
    comparison = minippl.compare({"a": fit, "b": fit})
    assert comparison["a"]["elpd"] == pytest.approx(exact, abs=0.2)
    assert not any("biased" in each for each in comparison.warnings)

    gapped = np.where(np.arange(120).reshape(40, 3) == 3 * np.argmin(hits), np.nan, seen)
    fit = fit_from(
        source, {"seen": gapped}, psi=[0.5, 0.5], p=[0.5, 0.5], z=np.ones((2, 40), int), seen=[[1], [0]]
    )
    assert flat(log_likelihood(fit)["seen"])[:, 3 * np.argmin(hits)] == pytest.approx(
        np.log([0.625 / 0.75] * 2)
    )


def test_labels_branches_and_unbounded_counts_are_summed_out():
    source = """
        data { vector[3] y; array[2] int n; }
        parameters {
          real m; array[3] int<lower=1, upper=2> k; array[3] int<lower=0, upper=1> wide;
          array[2] int<lower=0> total;
        }
        model {
          vector[2] centres = [0, m]';
          for (i in 1:3) {
            k[i] ~ categorical([0.3, 0.7]');
            wide[i] ~ bernoulli(0.1);
            if (wide[i]) y[i] ~ normal(centres[k[i]], 5); else y[i] ~ normal(centres[k[i]], 1);
          }
          total ~ poisson(3);
          n ~ binomial(total, 0.5);
        }"""
    y, ones = np.array([0.0, 1, 6]), np.ones((2, 3), int)
    fit = fit_from(source, {"y": y, "n": [1, 4]}, m=[2.0, 2], k=ones, wide=0 * ones, total=[[1, 4], [9, 11]])
    found = pointwise(fit._record)
    parts = [
        a * b * stats.norm.pdf(y, m, s) for a, m in ((0.3, 0), (0.7, 2)) for b, s in ((0.1, 5), (0.9, 1))
    ]
    assert found.arrays["y"][0, 0] == pytest.approx(np.log(sum(parts)))
    assert found.arrays["n"][0, 0] == pytest.approx(stats.poisson.logpmf([1, 4], 1.5))
    assert not found.warnings


def test_a_chain_of_states_is_summed_out():
    source = """
        data { vector[4] y; } parameters { array[4] int<lower=0, upper=1> z; }
        model { for (t in 2:4) z[t] ~ bernoulli(0.2 + 0.6 * z[t - 1]); y ~ normal(to_vector(z), 1); }"""
    y, paths = np.array([0.2, -1, 2, 0.5]), np.indices([2] * 4).reshape(4, -1).T
    found = pointwise(fit_from(source, {"y": y}, z=[[0, 0, 1, 1]] * 2)._record)
    densities = stats.norm.pdf(y, paths)
    joint = np.where(np.diff(paths), 0.2, 0.8).prod(axis=1) * densities.prod(axis=1)
    assert found.arrays["y"][0, 0] == pytest.approx(np.log(joint.sum() / (joint @ (1 / densities))))
    assert not found.warnings


def test_states_that_cannot_be_summed_out_get_a_warning():
    source = """
        data { vector[12] y; } parameters { real m; array[12] int<lower=0, upper=1> z; }
        model { y ~ normal(m * dot_product(to_vector(z), sqrt(linspaced_vector(12, 1, 2))), 1); }"""
    found = pointwise(fit_from(source, {"y": np.zeros(12)}, m=[0.0, 0], z=np.ones((2, 12), int))._record)
    assert found.arrays["y"][0, 0] == pytest.approx(stats.norm.logpdf(np.zeros(12)))
    assert "conditional on z" in found.warnings[0]
    assert "whatever Pareto k says" in found.warnings[0]


def test_compare_equals_arviz_and_exact_leave_one_out():
    fits = {"wide": mean_fit(2.0), "right": mean_fit(1.0)}
    comparison = minippl.compare(fits)
    direct = import_arviz().compare(
        {name: fit.to_arviz(log_likelihood=True) for name, fit in fits.items()},
        **({} if is_legacy() else {"round_to": "none"}),
    )
    assert list(comparison) == list(direct.index) == ["right", "wide"]
    for name, row in comparison.items():
        theirs = direct.loc[name]
        assert row["elpd"] == pytest.approx(theirs["elpd_loo" if is_legacy() else "elpd"])
        assert -row["elpd_diff"] == pytest.approx(abs(theirs["elpd_diff"]))
        assert [row[c] for c in ("se", "dse", "weight")] == pytest.approx(
            list(theirs[["se", "dse", "weight"]])
        )
    left_out = [mean_posterior(np.delete(Y, i), 1) for i in range(len(Y))]
    exact = sum(stats.norm.logpdf(y, m, (1 + v) ** 0.5) for y, (m, v) in zip(Y, left_out, strict=True))
    assert comparison["right"]["elpd"] == pytest.approx(exact, abs=0.1)
    assert not comparison.warnings


def test_the_command_gives_bayes_factors_and_pareto_warnings(tmp_path, capsys):
    y = np.append(Y[:5], 40)
    for name, s, evidence in (("a", 1.0, Estimate(-10, 0.3)), ("b", 20.0, Estimate(-12, 0.4))):
        minippl.Fit(mean_fit(s, y)._record._replace(log_evidence=evidence)).save(tmp_path / f"{name}.nc")
    assert main(["compare", str(tmp_path / "a.nc"), str(tmp_path / "b.nc"), "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    row = document["comparison"]["b"]
    assert (row["log_bayes_factor"], row["bayes_factor_se"]) == pytest.approx((-2, 0.5))
    assert document["warnings"][0].startswith("a: Pareto k is above 0.7")


@pytest.mark.parametrize(
    ("y", "source"),
    [(Y[1:], MEAN), (Y + 1, MEAN), (Y, MEAN.replace("y ~", "exp(y) ~"))],
    ids=["fewer", "other", "scale"],
)
def test_fits_to_different_observations_are_refused(y, source):
    with pytest.raises(minippl.OptionError, match="same observations"):
        minippl.compare(mean_fit(1.0), mean_fit(1.0, y, source))


def test_an_own_log_lik_does_not_hide_another_scale_or_other_data():
    def own(y):
        source = MEAN.replace("parameters", "transformed data { vector[N] e = exp(y); } parameters")
        source = source.replace("y ~", "e ~") + "generated quantities { vector[N] log_lik; }"
        m = np.random.default_rng(1).normal(4, 0.1, 200)
        return fit_from(source, {"y": y, "s": 9}, m=m, log_lik=stats.norm.logpdf(np.exp(y), m[:, None], 9))

    fits = [
        minippl.Fit(each._record._replace(log_evidence=Estimate(-9, 1))) for each in (mean_fit(1.0), own(Y))
    ]
    comparison = minippl.compare(*fits)
    assert "models `e`" in comparison.warnings[0]
    assert [row["log_bayes_factor"] for row in comparison.values()] == [None, None]
    with pytest.raises(minippl.OptionError, match="same observations"):
        minippl.compare(own(Y), own(Y + 1))


@pytest.mark.parametrize(("read", "warns"), [("to_vector(z)", True), ("y", False)])
def test_an_own_log_lik_that_reads_labels_gets_a_warning(read, warns):
    source = f"""
        data {{ vector[2] y; }} parameters {{ array[2] int<lower=0, upper=1> z; }}
        generated quantities {{ vector[2] log_lik = {read}; }}"""
    fit = fit_from(source, {"y": [0, 0]}, z=np.zeros((2, 2), int), log_lik=np.zeros((2, 2)))
    assert any("conditional on z" in each for each in pointwise(fit._record).warnings) == warns


def test_a_missing_discrete_predictor_is_summed_out():
    source = """data { array[4] int x; vector[4] y; } parameters { real<lower=0, upper=1> q; }
    model { x ~ bernoulli(q); y ~ normal(3 * to_vector(x), 1); }"""
    posterior = minippl.Model(source).condition(x=[1, 1, None, None], y=[2.9, 3.2, 8.5, None])
    fit = posterior.sample(seed=1, draws=50, progress=False)
    wanted = np.log(fit["q"] * stats.norm.pdf(8.5, 3) + (1 - fit["q"]) * stats.norm.pdf(8.5))
    np.testing.assert_allclose(log_likelihood(fit)["y"][..., 2], wanted)


@pytest.mark.parametrize("rate", [60, 2000])
def test_a_total_is_summed_over_the_range_of_its_prior(rate):
    source = f"""data {{ array[3] int y; }} parameters {{ array[3] int<lower=0> total; }}
    model {{ total ~ poisson({rate}); y ~ binomial(total, 0.99); }}"""
    y = rate + np.array([-2, 0, 3])
    found = pointwise(minippl.Model(source).condition(y=y).sample(seed=1, draws=200, progress=False)._record)
    assert not found.warnings
    assert np.allclose(found.arrays["y"], stats.poisson.logpmf(y, 0.99 * rate), atol=0.01)
