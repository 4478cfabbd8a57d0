"""Padding, unused elements and barren ones."""

import itertools
import pickle

import numpy as np
import pytest
from scipy import stats
from support.moments import assert_follows, assert_mean

import minippl
from minippl.rewrites import order
from minippl.runtime.ground import ground_of


def sample(source, data=None, method="auto", **options):
    return minippl.Model(source).condition(data).sample(method, seed=1, jobs=1, progress=False, **options)


def sampled(source, data=None, method="auto"):
    """How many elements of each unknown are left."""
    model = order.rewritten(minippl.Model(source).condition(data).native, method)
    return {each.name: int(np.prod(each.shape)) for each in model.unknowns}


RAGGED = """data { int N; array[N] int n; array[N, 3] int g; array[N, 3] real y; }
parameters { vector[2] mu; matrix<lower=0>[N, 3] e; }
model {
  mu ~ std_normal();
  for (i in 1:N) for (j in 1:n[i]) { e[i, j] ~ std_normal(); y[i, j] ~ normal(mu[g[i, j]] + e[i, j], 1); }
}"""
PADDED = {"n": [2, 1], "g": [[1, 1, None], [2, None, None]], "y": [[1, None, None], [2, None, None]]}
# The sum of a half-normal and two standard normals.
SUM = stats.skewnorm(0.5**0.5, scale=3**0.5)


@pytest.mark.parametrize(
    ("method", "options"),
    [("auto", {"evidence": True}), ("auto", {"as_written": True}), ("gibbs", {}), ("importance", {})],
)
def test_padding_is_ignored_and_unused_elements_have_no_value(method, options):
    fit = sample(RAGGED, PADDED, method, **options)
    assert list(fit.summary()) == ["mu[1]", "mu[2]", "e[1,1]", "e[1,2]", "e[2,1]", "y[1,2]"]
    assert fit.warnings == [] and "g" not in fit
    for name in ("e", "y"):
        assert np.isnan(fit[name]).any(axis=(0, 1)).tolist() == [[False, False, True], [False, True, True]]
    assert_follows(fit["e"][..., 0, 1], stats.halfnorm)
    assert_follows(fit["y"][..., 0, 1] - fit["e"][..., 0, 1] - fit["mu"][..., 0], stats.norm)
    assert_follows(fit["e"][..., 1, 0], stats.truncnorm(-(2 / 3) * 1.5**0.5, np.inf, 2 / 3, (2 / 3) ** 0.5))
    if evidence := fit.log_evidence:
        assert evidence.estimate == pytest.approx(SUM.logpdf([1, 2]).sum(), abs=4.5 * evidence.se)


def test_a_padded_fit_is_saved_resumed_and_sent_to_other_processes(tmp_path):
    posterior = minippl.Model(RAGGED).condition(PADDED)
    assert posterior.dim == 2 + 6 + 1
    whole, first = (posterior.sample(seed=1, draws=draws, progress=False) for draws in (30, 10))
    first.save(tmp_path / "fit.nc")
    loaded = minippl.load(tmp_path / "fit.nc")
    assert list(loaded.summary()) == list(first.summary()) and "e[1,3]" not in loaded.summary().table(["e"])
    np.testing.assert_array_equal(posterior.sample(resume=loaded, draws=20, progress=False)["y"], whole["y"])
    for as_written, dim in ((False, 4), (True, 6)):
        model = pickle.loads(pickle.dumps(order.rewritten(posterior.native, as_written=as_written)))
        assert (model.dim, model.may_be_rewritten) == (dim, not as_written)


def test_as_written_is_kept_for_resuming():
    posterior = minippl.Model(RAGGED).condition(PADDED)
    whole, first = (posterior.sample(seed=1, draws=n, as_written=True, progress=False) for n in (30, 10))
    np.testing.assert_array_equal(posterior.sample(resume=first, draws=20, progress=False)["e"], whole["e"])


@pytest.mark.parametrize(
    "blocks",
    [
        "model { y[1] ~ normal(m + x[2], 1); }",
        "model { y[1] ~ normal(m, 1); if (m > x[2]) reject(1); }",
        "model { y[1] ~ normal(m, 1); } generated quantities { real s = sum(x); }",
        "transformed parameters { vector[2] w = m * x; } model { y[1] ~ normal(w[1], 1); }",
    ],
)
def test_a_null_that_anything_reads_is_refused(blocks):
    model = minippl.Model("data { vector[2] x, y; } parameters { real m; }" + blocks)
    with pytest.raises(minippl.DataError, match=r"`x\[2\]` is missing"):
        model.condition(x=[1, None], y=[1, None])


def test_padding_that_is_computed_with_and_then_dropped_leaves_the_gradient_finite():
    source = """data { matrix[2, 1] x; } parameters { vector[1] b; }
    model { vector[2] m = exp(x * b); 1 ~ normal(m[1], 1); }"""
    assert minippl.Model(source).condition(x=[[2], [None]]).log_density_gradient([0.0])[1] == [0]


def test_a_bounded_unused_element_is_flat_and_reading_it_is_warned_of():
    source = """parameters { vector<lower=1, upper=3>[2] p; array[2] int<lower=0, upper=4> k; array[2] int<lower=0> n; }
    model { p[1] ~ normal(2, 1); k[1] ~ binomial(4, 0.5); n[1] ~ poisson(3); }"""  # noqa: E501
    fit = sample(source + "generated quantities { int fine = k[1]; int total = sum(k); }")
    assert_follows(fit["p"][..., 1], stats.uniform(1, 2))
    assert_follows(fit["k"][..., 1], stats.randint(0, 5))
    assert_follows(fit["n"][..., 0], stats.poisson(3))
    assert np.isnan(fit["n"][..., 1]).all() and "n[2]" not in fit.summary()
    assert len(fit.warnings) == 1 and fit.warnings[0].startswith("total reads k[2],")


def test_a_multiplier_still_applies_to_the_elements_that_are_left():
    source = """parameters { real<lower=0> s; matrix<offset=[[1, 2], [3, 4]], multiplier=s>[2, 2] e; }
    model { s ~ lognormal(0, 1); e[2, 1] ~ normal(3, s); e[1, 2] ~ normal(2, s); }"""
    fit = sample(source)
    assert_follows((fit["e"][..., 1, 0] - 3) / fit["s"], stats.norm)
    assert_follows(fit["s"], stats.lognorm(1))


MISSING = {
    "y ~ normal(m, 1);": 0,
    "for (n in 1:3) if (m > 0) y[n] ~ normal(m, 1); else y[n] ~ cauchy(m, 2) T[-9, ];": 0,
    "y[1] ~ normal(m, 1); y[2:] ~ normal(y[:2], 1);": 0,
    "y[3] ~ normal(m, 1); y[:2] ~ normal(y[2:], 1);": 2,
    "y ~ normal(m, 1); y[2] ~ normal(0, 2);": 1,
    "y ~ normal(m, 1); if (m > 0) y[2] ~ normal(0, 2);": 1,
    "y ~ normal(m, 1); if (y[2] > 0) 1 ~ normal(m, 1);": 1,
    "y ~ normal(m, 1); target += -square(sum(y));": 2,
    "y ~ multi_normal([m, m, m]', identity_matrix(3) + 1);": 2,
    "y[1] ~ normal(m, 1); y[2:] ~ multi_normal([m, m]', identity_matrix(2) + 1);": 0,
}


@pytest.mark.parametrize("statements", MISSING)
def test_which_missing_values_are_left(statements):
    source = f"data {{ vector[3] y; }} parameters {{ real m; }} model {{ m ~ std_normal(); {statements} }}"
    assert sampled(source, {"y": [1, None, None]}, "mh").get("y", 0) == MISSING[statements]


PARAMETERS = {
    "real a; | a ~ normal(m, 1);": {},
    "real a, b; | a ~ normal(m, 1); b ~ normal(a, exp(a));": {},
    "real a; int<lower=0, upper=1> b; | a ~ normal(m, 1); b ~ bernoulli(inv_logit(a));": {},
    "real<lower=0> a; int<lower=0> b; | a ~ normal(0, 1); b ~ poisson(2 * a);": {},
    "vector[2] a; | a ~ multi_normal([m, m]', identity_matrix(2));": {},
    "simplex[2] a; int<lower=1, upper=2> b; | a ~ dirichlet([1, 2]'); b ~ categorical(a);": {},
    "vector[3] a; | a ~ normal(m, 1); 1 ~ normal(a[{3, 3}], 1);": {"a": 1},
    "real a, b; | a ~ normal(m, 1); b ~ normal(0, a);": {"a": 1, "b": 1},  # which keeps a positive
    "real a, b; | a ~ normal(m, 1); b ~ normal(log(a), 1);": {"a": 1, "b": 1},
    "real<lower=0> a; | a ~ normal(m, 1);": {"a": 1},  # the mass above 0 depends on m
    "real a; real<lower=a> b; | a ~ normal(m, 1); b ~ std_normal();": {"a": 1, "b": 1},
    "real a; | a ~ normal(m, 1); if (a < 0) reject(a);": {"a": 1},
    "real a; | exp(a) ~ normal(m, 1);": {"a": 1},
    "real a, b; | a ~ normal(b, 1); b ~ normal(a / 2, 1);": {"a": 1, "b": 1},
    "ordered[2] a; | a ~ normal([m, 0]', 1);": {"a": 2},
    "tuple(real, real) t; | t.1 ~ std_normal(); t.2 ~ normal(m, 1);": {"t.1": 1, "t.2": 1},
    "int a; | a ~ normal(m, 1);": {"a": 1},
}


def with_parameters(text):
    declarations, statements = text.split("|")
    return f"parameters {{ real m; {declarations} }} model {{ 1 ~ normal(m, 1); {statements} }}"


@pytest.mark.parametrize("text", PARAMETERS)
def test_which_parameters_are_left(text):
    assert sampled(with_parameters(text)) == {"m": 1} | PARAMETERS[text]


def test_barren_parameters_are_drawn_from_their_statements():
    text = """vector[3] a; array[2] int<lower=0, upper=1> k; int<lower=0> n; vector[2] v; |
    a[1] ~ normal(m, 1); a[2:] ~ normal(a[:2], 1); 1 ~ normal(a[1], 1); n ~ poisson(3 * k[2]);
    k ~ bernoulli(0.3); 1 ~ bernoulli(0.1 + 0.5 * k[1]); v ~ multi_normal([a[3], 0]', [[1, 1], [1, 4]]);"""
    assert sampled(with_parameters(text)) == {"m": 1, "a": 1, "k": 2}
    fit = sample(with_parameters(text))
    assert_follows(fit["v"][..., 0], stats.norm(1, (2 / 3 + 3) ** 0.5))
    assert_mean((fit["v"][..., 0] - fit["a"][..., 2]) * fit["v"][..., 1], 1)
    assert_mean(fit["k"][..., 0], 0.18 / 0.25)
    assert_mean(fit["n"] * fit["k"][..., 1], 0.9)
    assert fit.warnings == []


def test_parameters_stay_for_a_named_method_or_where_nothing_is_observed():
    assert sampled(with_parameters("real a; | a ~ normal(m, 1);"), method="gibbs") == {"m": 1, "a": 1}
    assert sampled("parameters { real a; } model { a ~ std_normal(); }") == {"a": 1}


@pytest.mark.parametrize(("g", "is_needed"), [([1, 2, 2], False), ([2, 2, 2], True)])
def test_the_ground_graph_is_compiled_only_if_it_may_find_something(g, is_needed):
    source = """data { array[3] int g; matrix[3, 2] X; } parameters { real<lower=0> s; vector[2] a, b; }
    model { a ~ normal(0, s); vector[3] m = a[g] + X * b; 1 ~ normal(m, 1); }"""
    model = minippl.Model(source).condition(g=g, X=np.eye(3, 2)).native
    order.rewritten(model, "nuts")
    assert (model.once((ground_of, False), lambda: None) is not None) == is_needed


NETWORK = minippl.Model("""
data { int K, M; array[K] int parent, is_stated; array[M] int of, y; array[K + M, 2] real p; }
parameters { array[K] int<lower=0, upper=1> k; }
model {
  for (n in 1:K) if (is_stated[n]) k[n] ~ bernoulli(inv_logit(p[n, parent[n] ? k[parent[n]] + 1 : 1]));
  for (m in 1:M) if (of[m]) y[m] ~ bernoulli(inv_logit(p[K + m, k[of[m]] + 1]));
}""")


@pytest.mark.parametrize("seed", range(8))
def test_random_networks_against_enumeration(seed):
    """Parents come in any order, and some networks have cycles, flat nodes, unused ones and padding."""
    rng, size = np.random.default_rng(seed), 6
    parent, is_stated = rng.integers(0, size + 1, size), rng.random(size) < 0.8
    of, p = np.r_[1, rng.integers(0, size + 1, 3)], rng.normal(0, 1.5, (size + 4, 2))
    y = [1, *(each if each < 2 else None for each in rng.integers(0, 4, 3))]
    data = {"parent": parent, "is_stated": 1 * is_stated, "of": of, "y": y, "p": p}
    fit = NETWORK.condition(data).sample(seed=1, jobs=1, progress=False)

    k = np.array(list(itertools.product([0, 1], repeat=size)))
    one = stats.logistic.cdf(p[np.arange(size + 4), np.c_[0 * k[:, 0], k][:, np.r_[parent, of]]])
    weights = stats.bernoulli.pmf(k, one[:, :size])[:, is_stated].prod(axis=1)
    for m in (m for m in range(4) if of[m] and y[m] is not None):
        weights *= stats.bernoulli.pmf(y[m], one[:, size + m])
    for n in range(size):
        both = fit["k"][..., n] * fit["k"][..., parent[n] - 1]
        assert_mean(both, np.average(k[:, n] * k[:, parent[n] - 1], weights=weights))
    for m in (m for m in range(4) if y[m] is None):
        if of[m]:
            assert_mean(fit["y"][..., m], np.average(one[:, size + m], weights=weights))
        assert (f"y[{m + 1}]" in fit.summary()) == bool(of[m])


def test_a_grid_does_not_call_exact_what_is_drawn_afterwards():
    source = "data { array[3] int y; } model { y ~ bernoulli(0.5); 1 ~ bernoulli(0.2 + 0.5 * y[1]); }"
    row = sample(source, {"y": [None, None, 1]}, "grid").summary()["y[2]"]
    assert row["mean"] == pytest.approx(0.5, abs=4.5 * row["mcse"]) and row["mcse"] > 0


def test_in_bugs_a_replicate_is_pruned_whatever_its_arguments():
    source = """model { p ~ dbeta(1, 1); q[1] <- p; q[2] <- 1 - p; y ~ dcat(q[]); y.rep ~ dcat(q[]);
    n ~ dbin(p * p + 0.5 * p * (1 - p), 6) }"""
    assert sampled(source, {"y": 1}) == {"p": 1}
    fit = sample(source, {"y": 1})
    assert_mean(fit["y.rep"] == 1, 2 / 3)
    assert_mean(fit["n"], 3.5)


def test_optimize_passes_over_padding_and_unused_elements():
    source = RAGGED.replace("matrix<lower=0>", "matrix")
    found = minippl.Model(source).condition(PADDED).optimize()
    wanted = {"mu[1]": 1 / 3, "mu[2]": 2 / 3, "e[1,1]": 1 / 3, "e[1,2]": 0, "e[2,1]": 2 / 3}
    assert found.estimate == pytest.approx(wanted, abs=1e-6) and found.warnings == []
    assert found.se["mu[1]"] == pytest.approx((2 / 3) ** 0.5) and np.isnan(found.values["e"][1, 1])
