"""Small models in which a translation could go silently wrong, against exact posteriors."""

import numpy as np
import pytest
from scipy import integrate, stats

import minippl

NA = None


def fit(body, data=None, **options):
    posterior = minippl.Model(body if "model" in body else f"model {{ {body} }}").condition(data or {})
    return posterior.sample(seed=1, progress=False, jobs=1, chains=2, **options)


def assert_means(fitted, expected):
    summary = fitted.summary()
    for name, mean in expected.items():
        assert summary[name]["mean"] == pytest.approx(mean, abs=5 * (summary[name]["mcse"] or 0) + 1e-9), name
    assert not [each for each in fitted.warnings if "diverg" in each]


def mean_under(density, lower=0, upper=np.inf, of=lambda x: x):
    return (
        integrate.quad(lambda x: of(x) * density(x), lower, upper)[0]
        / integrate.quad(density, lower, upper)[0]
    )


def test_censoring_divides_by_nothing_and_truncation_does():
    body = """
    for (i in 1:3) { t[i] ~ dexp(a)  k[i] ~ dinterval(t[i], cuts) }  a ~ dgamma(1, 1)
    for (i in 1:2) { u[i] ~ dexp(b) I(2, ) }                          b ~ dgamma(1, 1)
    for (i in 1:2) { v[i] ~ dexp(c) T(2, ) }                          c ~ dgamma(1, 1)
    r ~ dround(w, 0)  w ~ dnorm(0, 1)
    n ~ dpois(3)  few ~ dinterval(n, 1)  sign ~ dinterval(w, 0)
    """
    data = {"t": [0.5, NA, NA], "k": [0, 1, 2], "cuts": [1, 3], "u": [1, NA], "v": [3, NA], "r": 1, "few": 0}
    fitted = fit(body, data, keep=["a", "b", "c", "t", "w", "n", "sign", "deviance"])
    a = mean_under(lambda a: a * np.exp(-4.5 * a) * (np.exp(-a) - np.exp(-3 * a)))
    assert_means(
        fitted, {"a": a, "b": 2 / 4, "c": 2 / 2, "w": stats.truncnorm(0.5, 1.5).mean(), "n": 3 / 4, "sign": 1}
    )
    assert (abs(fitted["t"][..., 1] - 2) < 1).all() and (fitted["t"][..., 2] > 3).all()
    a, b, c = (fitted[each] for each in "abc")
    np.testing.assert_allclose(fitted["deviance"], -2 * (np.log(a * b * c) - a / 2 - b - c))


def test_bounds_that_move():
    body = """
    top ~ dunif(0, 2)  below ~ dunif(0, top)  y ~ dnorm(below, 1e-8)
    x[1] ~ dunif(0, 1)  for (k in 2:3) { x[k] ~ dunif(x[k - 1], 1) }
    e[1] ~ dexp(1)  e[2] ~ dexp(2) T(e[1], )  e[3] ~ dbeta(1, 1) T(, x[1])
    o[1] ~ dexp(1) I(, o[2])  o[2] ~ dexp(1) I(o[1], o[3])  o[3] ~ dexp(1) I(o[2], )
    """
    expected = {
        "top": 1,
        "below": 0.5,
        "x[3]": 7 / 8,
        "e[1]": 1,
        "e[2]": 1.5,
        "e[3]": 0.25,
        "o[1]": 1 / 3,
        "o[2]": 5 / 6,
    }
    assert_means(fit(body, {"y": 0}, target_accept=0.95), expected)


def test_cut_points_may_be_unknown():
    body = "for (i in 1:3) { k[i] ~ dinterval(t[i], edge)  t[i] ~ dexp(1) }  edge ~ dexp(1)"
    fitted = fit(body, {"k": [0, 1, 1]})
    edge = (1 / 9 - 1 / 16) / (1 / 3 - 1 / 4)
    assert_means(fitted, {"edge": edge, "t[2]": edge + 1})
    assert fitted.method == "nuts" and (fitted["t"][..., 0] < fitted["edge"]).all()


def test_sums_are_kept():
    body = """
    a ~ dnorm(0, 1)  b ~ dnorm(0, 1 / 3)  total ~ dsum(a, b)
    for (k in 1:3) { n[k] ~ dpois(k) }  all ~ sum(n[])
    """
    fitted = fit(body, {"total": 2, "all": 12})
    assert_means(fitted, {"a": 0.5, "b": 1.5, "n[1]": 2, "n[3]": 6})
    assert (fitted["n"].sum(axis=-1) == 12).all()


def test_vectors_in_any_layout():
    body = """
    for (j in 1:2) { p[1:3, j] ~ ddirch(alpha[, j]) }  y ~ dmulti(p[, 1], sum(y))
    q ~ ddirch(alpha[, 1] * c(1, 0, 1))  k ~ dcat(q)
    again[1:3] ~ dmulti(alpha[, 1], 12)
    for (g in 1:2) { W[1:2, 1:2, g] ~ dwish(R, 3 * g) }
    """
    data = {"alpha": [[1, 2], [2, 1], [3, 1]], "y": [3, 0, 1], "k": 1, "R": [[2, 0], [0, 1]]}
    fitted = fit(body, data)
    expected = {
        "p[1,1]": 0.4,
        "p[1,2]": 0.5,
        "q[1]": 0.4,
        "q[2]": 0,
        "again[2]": 4,
        "again[3]": 6,
        "W[1,1,2]": 3,
    }
    assert_means(fitted, expected)


def test_neighbours_sum_to_zero_and_an_island_is_zero():
    body = """
    s[1:4] ~ car.normal(adj[], weights[], num[], 2)  for (j in 1:4) { weights[j] <- 1 }
    r ~ drw1(2, 1:3)
    level ~ dflat()  zero <- 0  zero ~ dloglik(-pow(level - 3, 2))
    for (i in 1:3) { y[i] ~ dnorm(s[i], 1)  z[i] ~ dnorm(r[i], 1) }
    """
    y = np.array([1.0, 0.0, 3.0])
    fitted = fit(body, {"adj": [2, 1, 3, 2], "num": [1, 2, 1, 0], "y": y, "z": y})
    mean = np.linalg.solve(2 * np.array([[1, -1, 0], [-1, 2, -1], [0, -1, 1]]) + np.eye(3), y - y.mean())
    assert_means(fitted, {"s[1]": mean[0], "s[3]": mean[2], "s[4]": 0, "r[3]": mean[2], "level": 3})


def test_an_element_that_nothing_defines_has_no_row():
    body = """
    p ~ dunif(0, 1)
    for (i in rows) { z[i, first[i]] <- 1
      for (t in (first[i] + 1):2) { z[i, t] ~ dbern(p)  y[i, t] ~ dbern(z[i, t]) } }
    d[2] <- 2 * p
    for (j in 1:0) { never[j] ~ dnorm(absent, 1) }
    """
    fitted = fit(body, {"rows": [2, 1], "first": [1, 2], "y": [[NA, 1], [NA, NA]]})
    assert set(fitted.summary()) == {"p", "z[1,1]", "z[1,2]", "z[2,2]", "d[2]"} and fitted.warnings == []
    assert np.isnan(fitted["z"][..., 1, 0]).all() and (fitted["z"][..., 1] == 1).all()


def test_a_data_block_draws_once():
    text = """data { for (i in 1:400) { y[i] ~ dnorm(5, 4) T(5, ) }  k ~ dcat(c(0, 1)) }
    model { m <- mean(y) * k }"""
    source = minippl.Model(text)._source
    first, second = (source.for_data(source.read({}))[1].values for _ in range(2))
    assert first["m"] == second["m"] == pytest.approx(2 * stats.halfnorm(5, 0.5).mean(), abs=4 * 0.03)
