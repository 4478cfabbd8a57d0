"""Random draws against their cdfs. Each comparison fails by chance once in a million times."""

import math

import numpy as np
import pytest
from scipy import special, stats
from support.distributions import FAMILIES

import minippl
from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir import builder
from minippl.compiler.ir.kernel import kernel
from minippl.library import random
from minippl.library.registry import lookup
from minippl.library.truncation import log_mass, truncated_draw

CHANCE = 1e-6
LEVELS = np.array([0.001, 0.01, *np.arange(0.05, 1, 0.05), 0.99, 0.999])


@kernel
def fill(out, draw, arguments):
    for i in range(len(out)):
        out[i] = draw(*arguments)


def sample(draw, *arguments, size=100_000):
    out, workspace = np.empty(size), Workspace(1)
    native(fill)(workspace, out, draw, arguments)
    failure = workspace.take_failure()
    return out if failure is None else failure.message


def distribution_named(name):
    return lookup(name + "_rng")[0].distribution


def assert_follows(draws, cuts, cdf):
    """A chi-squared test on the cells between the cuts."""
    cuts = np.unique(cuts)
    expected = np.diff([0, *cdf(cuts), 1]) * len(draws)
    counts = np.bincount(np.searchsorted(cuts, draws), minlength=len(expected))
    is_possible = expected > 1e-6
    assert not counts[~is_possible].any()
    assert stats.chisquare(counts[is_possible], expected[is_possible], sum_check=False).pvalue > CHANCE


@pytest.mark.parametrize("name", FAMILIES)
def test_draws_follow_the_cdf(name):
    for arguments in FAMILIES[name].arguments:
        reference = FAMILIES[name].scipy(*arguments)
        assert_follows(
            sample(distribution_named(name).draws, *arguments), reference.ppf(LEVELS), reference.cdf
        )


@pytest.mark.parametrize("name", [each for each in FAMILIES if distribution_named(each).mean])
def test_the_declared_mean(name):
    for arguments in FAMILIES[name].arguments:
        wanted = FAMILIES[name].scipy(*arguments).mean()
        if name == "frechet" and arguments[0] <= 1:
            wanted = math.inf  # SciPy applies its formula where it does not hold
        with builder.function_body():
            found = builder.known(distribution_named(name).mean(*arguments))
        found = sample(distribution_named(name).mean, *arguments, size=1)[0] if found is None else found
        assert found == pytest.approx(wanted) if np.isfinite(wanted) else not np.isfinite(found)


def test_the_ziggurat_is_right_in_every_layer_and_in_the_tail():
    assert_follows(sample(random.normal, size=5_000_000), np.linspace(-4.2, 4.2, 169), special.ndtr)


def test_a_tiny_shape_keeps_its_draws_on_the_log_scale():
    shape = 1e-5  # P(G <= x) is then x^shape / Gamma(1 + shape) wherever x is small
    cuts = np.log(LEVELS[:-1]) / shape
    assert_follows(sample(random.log_gamma, shape), cuts, lambda t: np.exp(shape * t) / math.gamma(1 + shape))
    assert_follows(sample(random.beta, shape, 3 * shape), [0.5], lambda _: [0.75])


def test_draws_at_the_edges():
    binomial, poisson = (distribution_named(name).draws for name in ("binomial", "poisson"))
    for trials, chance in [(0, 0.5), (50, 0.0), (50, 1.0)]:
        assert set(sample(binomial, trials, chance, size=50)) == {trials * chance}
    assert not sample(poisson, 0.0, size=50).any()
    assert "must be less than 2^30" in sample(poisson, 1e10)
    assert "alpha is 2, but must be less than beta" in sample(distribution_named("uniform").draws, 2.0, 1.0)
    assert np.isnan(sample(random.gamma, math.nan, size=5)).all()


def test_containers_give_an_array_of_draws():
    model = minippl.Model("""
        transformed data {
          array[3] real x = normal_rng([0, 100, 200]', 1e-9);
          array[2] int n = binomial_rng({3, 5}, 1);
          real one = normal_rng(7, 1e-9);
        }
        parameters { real p; }
        model { target += x[3] + n[2] + one; }""")
    assert model.condition({}).log_density([0.0]) == pytest.approx(212)


TRUNCATED = [
    (
        "normal",
        (1.0, 2.0),
        [(0.0, None), (81.0, None), (None, -3.0), (0.5, 1.6), (-1.0, 9.0), (21.0, 21.1), (-9.0, -6.0)],
    ),
    ("gamma", (2.5, 3.0), [(0.5, 1.0), (40.0, None), (None, 1e-30), (0.7, 0.7001)]),
    ("student_t", (3.0, 0.0, 1.0), [(None, -1e4), (-1e-3, 1e-3)]),
    ("poisson", (4.0,), [(1, None), (40, None), (25, 27), (None, 1)]),
    ("binomial", (300, 0.5), [(None, 100)]),
]


@pytest.mark.parametrize(("name", "arguments", "intervals"), TRUNCATED, ids=[each[0] for each in TRUNCATED])
def test_truncated_draws_and_masses(name, arguments, intervals):
    ours, reference = distribution_named(name), FAMILIES[name].scipy(*arguments)

    @kernel
    def mass(arguments, lower, upper):
        tails = lambda y: ours.log_cdf(y, *arguments), lambda y: ours.log_ccdf(y, *arguments)
        return log_mass(*tails, lower, upper, ours.is_discrete)

    for lower, upper in intervals:
        before = -np.inf if lower is None else lower - ours.is_discrete
        last = np.inf if upper is None else upper

        def log_mass_to(y, before=before):
            if before > reference.median():
                return reference.logsf(before) + np.log1p(
                    -np.exp(reference.logsf(y) - reference.logsf(before))
                )
            return reference.logcdf(y) + np.log1p(-np.exp(reference.logcdf(before) - reference.logcdf(y)))

        total = log_mass_to(last)
        assert native(mass)(Workspace(), arguments, lower, upper) == pytest.approx(total, rel=1e-9)
        draws = sample(truncated_draw, ours, arguments, lower, upper, size=4000)
        assert before < draws.min() and draws.max() <= last
        cuts = np.quantile(draws[:200], [0.1, 0.3, 0.5, 0.7, 0.9], method="lower")
        assert_follows(draws[200:], cuts, lambda y, total=total: np.exp(log_mass_to(y) - total))


def test_a_truncated_angle_is_taken_from_the_turn_that_the_bounds_are_in():
    cdf = stats.vonmises(2.0, -1.0).cdf
    draws = sample(truncated_draw, distribution_named("von_mises"), (-1.0, 2.0), -math.pi, math.pi, size=9000)
    assert_follows(draws, np.linspace(-3, 3, 9), lambda y: cdf(y) - cdf(-math.pi))


def test_bounds_with_no_mass_between_them_reject():
    message = sample(truncated_draw, distribution_named("gamma"), (2.5, 3.0), -2.0, -1.0)
    assert message == "gamma has no mass between -2 and -1"
