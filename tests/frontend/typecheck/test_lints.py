import pytest

from minippl.frontend.stan.parser import parse
from minippl.frontend.typecheck.checker import check
from minippl.frontend.typecheck.lints import lint
from minippl.library import registry


def warnings(parameters, model, transformed=""):
    program = parse(f"""
        functions {{ void prior_lp(real x) {{ x ~ normal(0, 1); }} }}
        data {{ int n; real y; }}
        parameters {{ {parameters} }}
        transformed parameters {{ {transformed} }}
        model {{ {model} }}
    """)
    check(program)
    return [each.text for each in lint(program)]


@pytest.mark.parametrize(
    ("parameters", "model", "expected"),
    [
        ("real a;", "", "4:22: the parameter 'a' is never used"),
        ("real a;", "y ~ normal(a, 1);", "'a' has no prior"),
        ("real<lower=0> a;", "target += normal_lpdf(y | 0, a);", "'a' has no prior"),
        ("real a, b;", "b ~ normal(a, 1);", "'a' has no prior"),
        ("real a;", "a ~ exponential(1);", "6:17: 'a' may take values that this 'exponential' rules out"),
        ("real<lower=-1> a;", "target += gamma_lpdf(a | 1, 1);", "with <lower=0>"),
        ("vector<lower=0>[2] a;", "for (i in 1:2) a[i] ~ beta(1, 1);", "with <upper=1>"),
        ("real a;", "a ~ uniform(-5, y);", "with <lower=-5, upper=...>"),
        ("real<lower=0, upper=20> a;", "a ~ uniform(0, 10);", "with <upper=10>"),
        ("real a;", "a ~ normal(0, 1) T[2, ];", "with <lower=2>"),
        ("vector<lower=0, upper=1>[2] a;", "a ~ dirichlet([1, 1]');", "as a simplex"),
        (
            "real<lower=0> a;",
            "log(a) ~ normal(0, 1);",
            "'log(a)' is a transform of parameters, with no Jacobian",
        ),
        ("real<lower=0> a;", "real b = 1 / a; b ~ gamma(1, 1);", "'b' is a transform"),
        ("real a, b;", "a * b ~ normal(0, 1);", "'a * b' is a transform"),
        ("vector[n] a;", "for (i in 1:n) a[i] ~ normal(2 * a + y, 1);", "Write a[i]"),
        ("vector[n] a;", "for (i in 1:size(a)) a ~ normal(0, 1);", "all of 'a' is used in each turn"),
        ("vector[n] a;", "for (i in 1:n) target += -square(a);", "Write a[i]"),
        ("", "y ~ normal(1 / n, 1);", "'1 / n' divides ints"),
    ],
)
def test_slips(parameters, model, expected):
    (warning,) = warnings(parameters, model)
    assert expected in warning


@pytest.mark.parametrize(
    ("parameters", "model", "transformed"),
    [
        ("real<lower=0> a;", "a ~ normal(0, 1);", ""),
        ("real<lower=0, upper=1> a; simplex[2] p;", "n ~ bernoulli(a * p[1]);", ""),
        ("real<lower=y> a;", "a ~ exponential(1);", ""),
        ("real<lower=0, upper=y> a;", "a ~ uniform(0, y);", ""),
        ("positive_ordered[2] a;", "a ~ gamma(1, 1);", ""),
        ("int z;", "z ~ bernoulli(0.5);", ""),
        ("real a;", "target += -a^2;", ""),
        ("real a;", "prior_lp(a);", ""),
        ("matrix[2, 2] a;", "to_vector(a) ~ normal(0, 1);", ""),
        ("vector[3] a;", "(a[2:] - a[:2]) / y ~ normal(0, 1); log(y) ~ normal(a[1], 1);", ""),
        ("real a;", "b ~ normal(0, 1);", "real b = 2 * a + y;"),
        ("real<lower=0> a;", "log(a) ~ normal(0, 1); target += -log(a);", ""),
        ("real a;", "b ~ gamma(1, 1);", "real b = exp(a); jacobian += a;"),
        ("vector[n / 2] a;", "int h = n / 2; a[n / 2] ~ normal(h, 1);", ""),
        ("vector[n] a;", "for (i in 1:n) a[i] ~ normal(mean(a), 1);", ""),
        ("simplex[n] a;", "for (i in 1:n) i ~ categorical(a);", ""),
        ("vector[n] a; array[n] vector[n] b;", "a ~ std_normal(); for (i in 1:n) b[i] ~ normal(a, 1);", ""),
        ("", "y ~ normal(n %/% 2, 1.0 / n);", ""),
    ],
)
def test_sound_models(parameters, model, transformed):
    assert warnings(parameters, model, transformed) == []


def test_the_support_of_every_scalar_density_can_be_read():
    checked = 0
    for name in registry.names():
        signature = registry.lookup(name)[0].signatures[0]
        if name.endswith("_lpdf") and set(str(signature).split(")")[0][1:].split(", ")) == {"reals"}:
            for argument in ("y", "0.5"):
                call = f"{name[:-5]}({', '.join([argument] * signature.count(','))})"
                assert all("Declare it with <" in each for each in warnings("real a;", f"a ~ {call};"))
            checked += 1
    assert checked > 20
