"""What is printed is right: it is evaluated, and compared with the joint density."""

import numpy as np
import pytest
from reporting.agreement import check

from minippl.reporting.explain.text import show

RNG = np.random.default_rng(1)
DATA = {
    "N": 5,
    "K": 3,
    "x": RNG.normal(size=5),
    "y": RNG.normal(size=5),
    "w": RNG.uniform(0.5, 2, 5),
    "X": RNG.normal(size=(5, 3)),
    "g": [1, 3, 3, 2, 1],
    "h": [2, 3, 1, 2, 2],
    "count": [0, 2, 1, 0, 3],
    "flag": [0, 1, 1, 0, 1],
    "S": [[2, 0.3, 0], [0.3, 1, 0.2], [0, 0.2, 1.5]],
}
HEAD = """data {
  int<lower=2> N; int K; vector[N] x; vector[N] y; vector[N] w; matrix[N, K] X; matrix[K, K] S;
  array[N] int g; array[N] int h; array[N] int count; array[N] int<lower=0, upper=1> flag;
}"""


def explained(source, derived=lambda names: {}, **data):
    """The closed forms, and None for each unknown that is shown by its factors."""
    entries = check(HEAD + source, DATA | data, derived)
    return {name: each.laws[0].density and show(each.laws[0].density) for name, each in entries.items()}


def test_chances():
    found = explained("""
        parameters {
          real<lower=0, upper=1> p; real<lower=0, upper=1> q; real<lower=0.2, upper=0.9> r;
          vector<lower=0, upper=1>[K] each; array[N] int<lower=0, upper=1> z; real<lower=0, upper=1> odd;
        }
        model {
          p ~ beta(2, 3); flag ~ bernoulli(p); z ~ bernoulli(1 - q); count ~ binomial(4, r);
          for (n in 1:N) {
            flag[n] ~ bernoulli(z[n] ? each[g[n]] : 1 - each[g[n]]);
            z[n] * flag[n] ~ bernoulli(z[n] * each[h[n]]);
            if (x[n] > 0) count[n] ~ binomial(5, flag[n] ? q : 1 - q);
          }
          count ~ neg_binomial(3, odd / (1 - odd));
        }""")
    assert found["p"] == "beta(2 + sum(flag), 3 + N - sum(flag))"
    assert found["r"] == "beta(1 + sum(count), 1 + 4 * N - sum(count)) T[0.2, 0.9]"
    assert found["q"] and found["each"] and found["odd"]


def test_rates_and_variances():
    found = explained(
        """
        parameters {
          real<lower=0> shape; real<lower=0> rate; vector<lower=0>[N] lambda; real<lower=0> tau;
          vector<lower=0>[K] v; real<lower=0> early; real<lower=1> late; int<lower=1, upper=N> change;
        }
        transformed parameters { real<lower=0> sigma = inv_sqrt(tau); }
        model {
          shape ~ exponential(1); rate ~ gamma(0.1, 1); lambda ~ gamma(shape, rate);
          count ~ poisson(lambda .* w);
          tau ~ gamma(2, 1); y ~ normal(x, sigma * w); w ~ lognormal(x, 2 * pow(tau, -0.5));
          v ~ inv_gamma(3, 2); x ~ normal(y, sqrt(v[g] ./ w));
          early ~ exponential(2); late ~ gamma(2, 1) T[, 6];
          for (t in 2:N) count[t] ~ poisson(t < change ? early : 3 * late);
          for (each in w) each ~ exponential(early * (N / 2));
        }""",
        lambda names: {"sigma": names["tau"] ** -0.5},
    )
    assert found["rate"] == "gamma(0.1 + N * shape, 1 + sum(lambda))"
    assert found["lambda"] == "gamma(shape + count[n], rate + w[n])"
    assert found["late"].endswith("T[1, 6]")
    assert found["tau"] and found["v"] and found["early"]
    assert not found["shape"]


def test_normal_means():
    found = explained(
        """
        parameters {
          real a; real<lower=0> b; vector[K] group; vector[N] walk; vector[2] pair; real level;
          real<upper=a> below; real flat;
        }
        transformed parameters {
          vector[N] fitted;
          for (n in 1:N) { real shift = a - b * x[n]; fitted[n] = group[g[n]] / 2 + shift; }
        }
        model {
          a ~ normal(1, 5); b ~ exponential(2); group ~ normal(a, 0.5); y ~ normal(fitted, w);
          walk[1] ~ std_normal(); walk[2:N] ~ normal(level + 0.5 * (walk[1:(N - 1)] - level), w[2:]);
          target += normal_lpdf(x | pair[1] + pair[2] * y, 2) + std_normal_lpdf(pair);
          below ~ normal(0, 1); flat ~ uniform(-1, 2); w ~ lognormal(flat, 3);
        }""",
        lambda names: {"fitted": names["group"][names["g"] - 1] / 2 + names["a"] - names["b"] * names["x"]},
    )
    assert all(found.values())
    assert found["b"] == "normal(mean, 1 / sqrt(precision)) T[0, ]"
    assert found["below"] == "normal(0, 1) T[, a]"


def test_a_mixture_and_a_chain():
    found = explained("""
        parameters {
          simplex[K] weight; array[K] simplex[K] move; ordered[K] mu; positive_ordered[K] rate;
          array[N] int<lower=1, upper=K> z; array[N] int<lower=1, upper=K> state;
        }
        model {
          weight ~ dirichlet([1, 2, 3]'); z ~ categorical(weight); state[1] ~ categorical(weight);
          mu ~ normal(0, 5); y ~ normal(mu[z], w); rate ~ gamma(2, 1); count ~ poisson(rate[state]);
          for (k in 1:K) move[k] ~ dirichlet(rep_vector(2, K));
          for (t in 2:N) state[t] ~ categorical(move[state[t - 1]]);
        }""")
    assert [name for name, each in found.items() if each] == ["weight", "move", "mu", "rate"]


def test_vectors_and_matrices():
    found = explained("""
        parameters {
          vector[K] beta; vector[K] picked; array[K] int<lower=0, upper=1> on; vector[K] centre;
          array[2] vector[K] own; cov_matrix[K] Sigma; cov_matrix[K] Omega; matrix[2, K] cell;
        }
        model {
          beta ~ normal(X[1]', w[1:K]); y ~ normal(1 + X * beta + x, w);
          picked ~ std_normal(); on ~ bernoulli(0.5); x ~ normal(X * (to_vector(on) .* picked), 2);
          centre ~ multi_normal(X[2], S); own ~ multi_normal(centre, Sigma);
          Sigma ~ inv_wishart(K + 2, S); Omega ~ wishart(5, S);
          to_vector(cell) ~ normal(1, 2);
          for (n in 1:N) {
            X[n] ~ multi_normal_prec(own[flag[n] + 1], Omega);
            w[n] ~ normal(cell[flag[n] + 1, g[n]], 1);
          }
        }""")
    assert [name for name, each in found.items() if not each] == ["on"]


def test_missing_values():
    found = explained(
        """
        parameters { real b; real<lower=0> rate; }
        model {
          b ~ std_normal(); x ~ normal(3, 1); y ~ normal(b * x, w);
          rate ~ gamma(2, 1); count ~ poisson(rate);
        }""",
        x=[1, None, 0, 2, None],
        y=[None, 1, 0, 2, 1],
        count=[1, None, 0, 2, 1],
    )
    assert found["y"] == "normal(b * x[n], w[n])"
    assert found["count"] == "poisson(rate)"
    assert found["x"]


def test_correlated_intercepts_and_slopes():
    source = """parameters { array[K] vector[2] b; } model {
        b ~ multi_normal([0, 0]', [[1, 0.5], [0.5, 1]]);
        for (n in 1:N) y[n] ~ normal(b[g[n], 1] + b[g[n], 2] * x[n], 1); }"""
    (law,) = check(HEAD + source, DATA)["b"].laws
    assert show(law.definitions[1][1]).endswith("sum(y[n] * [1, x[n]]' for n in 1:N if g[n] == k)")


@pytest.mark.parametrize(
    "statements",
    [
        "y ~ normal(v[g] + v[h], 1); 2 ~ normal(sum(v) + u, 3);",
        "vector[N] m = v[g]; m = 2 * m; m += u; y ~ normal(m, 1);",
        "vector[N] m = x; for (n in 1:N) if (flag[n]) m[n] = v[1]; m[2] = u; y ~ normal(m, 1);",
        "vector[N] m = x; for (k in 1:K) for (n in 2:N) m[n] += X[n, k] * v[k]; y ~ normal(m, w);",
        "for (n in 1:N) { real m = u; for (k in 1:g[n]) if (k != 2) m -= x[k] * v[k]; y[n] ~ normal(m, 1); }",
        "X[1] ~ multi_normal(S * v + u, S);"
        "X[2] ~ multi_normal_cholesky(rep_vector(u, K), cholesky_decompose(S));",
        "matrix[N, K] m = rep_matrix(v', N) + u * X; to_vector(X) ~ normal(to_vector(m), 2);",
        "y ~ normal_id_glm(X, u, v, w); col(X, 2) ~ normal(v[3] * X'[1], 1);",
    ],
)
def test_means_that_are_built_up_in_steps(statements):
    source = (
        f"parameters {{ vector[K] v; real u; }} model {{ v ~ std_normal(); u ~ normal(1, 2); {statements} }}"
    )
    assert all(explained(source).values())


@pytest.mark.parametrize(
    ("statements", "derived"),
    [
        ("real m; for (k in 1:K) m = v[k];", lambda it: it["v"][-1]),
        ("vector[N] m = v[g]; for (n in 2:N) m[n] += m[n - 1];", lambda it: np.cumsum(it["v"][it["g"] - 1])),
        (
            "vector[N] m = x; for (k in 1:K) m[h[k]] = v[k];",
            lambda it: [it["v"][2], *it["v"][:2], *it["x"][3:]],
        ),
    ],
)
def test_what_cannot_be_derived_is_shown_by_its_factors(statements, derived):
    source = f"parameters {{ vector[K] v; }} model {{ v ~ std_normal(); {statements} y ~ normal(m, 1); }}"
    assert explained(source, lambda names: {"m": np.array(derived(names))}) == {"v": None}


def test_terms_however_they_are_spelt():
    found = explained("""
        parameters { real a; real<lower=0> s; real<lower=0> rate; }
        transformed parameters { real lprior = normal_lpdf(a | 1, 2); lprior += gamma_lpdf(s | 2, 3); }
        model {
          target += lprior + normal_lccdf(x | 0, s) + normal_lpdf(y | a, 1);
          for (n in 1:N) target += w[n] * poisson_lpmf(count[n] | rate);
        }""")
    assert [name for name, each in found.items() if each] == ["a"]


def test_a_bugs_model_is_shown_in_its_own_terms():
    source = """model {
        for (i in 1:N) {
          y[i] ~ dnorm(mu[i], tau.y); mu[i] <- a + b[g[i]] * x[i]
          count[i] ~ dbinom(p[i], 4); logit(p[i]) <- c * w[i]
          x[i] ~ dt(c, 1 / (sd * sd), 4); Z[i, 1:K] ~ dmnorm(b[], Omega[,])
        }
        for (k in 1:K) { b[k] ~ dnorm(0, 0.001) }
        a ~ dnorm(1, 0.1); tau.y ~ dgamma(2, 3); c ~ dlogis(0, 4); sd ~ dunif(0, 9); Omega ~ dwish(S, 5)
    }"""
    data = {name: DATA[name] for name in ("N", "K", "x", "y", "w", "g", "count", "S")} | {"Z": DATA["X"]}
    entries = check(source, data)
    laws = {name: each.laws[0] for name, each in entries.items()}
    assert "sd is in an argument of dt" in entries["sd"].update
    assert show(laws["a"].density) == "dnorm(mean, precision)"
    assert show(laws["a"].definitions[0][1]) == "0.1 + N * tau.y"
    assert show(laws["b"].density) == "dmnorm(mean, precision)"
    assert show(laws["Omega"].density).startswith("dwish(S + sum(")
    assert "dbinom(count[i] | ilogit(c * w[i]), 4)" in " ".join(map(show, laws["c"].factors))


def random_model(rng):
    """Statements on arrays of each family, under random loops, conditions and indices."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def statement(name):
        v = f"{name}[{pick('g[n]', 'h[n]', 'n', 'n - 1', '2', 'g[n - 1] + 1', 'N + 1 - n')}]"
        c = pick("w[n]", "2", "(1 + w[n - 1])", "square(x[n])", "(n / 2)", "0.3")
        form, sides = pick(
            *{
                "mu": [
                    ("y[n] ~ normal({}, w[n]);", [f"x[n] - {c} * {v}", f"({v} + y[n - 1]) / {c}"]),
                    ("y[n] ~ normal({}, 2);", [f"-{v} * {c} + 3 * {v}"]),
                    ("{} ~ normal(x[n], 2);", [v, f"2 * {v} - 1"]),
                    ("mu[n] ~ normal({}, w[n]);", [f"{c} * mu[n - 1]", "x[n]"]),
                ],
                "rate": [
                    ("count[n] ~ poisson({});", [f"{c} * {v}", f"{v} / {c}", f"{v} + {c} * {v}"]),
                    (
                        "y[n] ~ normal(x[n], {});",
                        [f"{c} / sqrt({v})", f"sqrt({c} / {v})", f"({v} * {c})^-0.5"],
                    ),
                    ("w[n] ~ gamma(count[n] + 1, {});", [v, f"{c} * {v}"]),
                ],
                "p": [
                    (
                        "count[n] ~ binomial(count[n] + !flag[n], {});",
                        [v, f"1 - {v}", f"flag[n] + (1 - flag[n]) * {v}"],
                    )
                ],
            }[name]
        )
        value = pick(pick(*sides), f"{pick('flag[n]', 'n > 3')} ? {pick(*sides)} : {pick('0.5', *sides)}")
        at = pick("n", "n - 1", "g[n]", "2")
        body = pick(
            form.format(f"({value})"),
            f"real local = {value}; {form.format('local')}",
            f"real local = 0.5; if (flag[n - 1]) local = {value}; {form.format('local')}",
            f"vector[N] all = w / 2; all[{at}] = {value}; {form.format(f'all[{at}]')}",
            f"matrix[2, N] all; for (i in 1:2) all[i, n] = {value}; {form.format('col(all, n)[2]')}",
        )
        guard = pick(
            "", "", "if (flag[n])", "if (x[n] > 0 || n == 2)", "if (!count[n]) {} else", "for (j in 1:g[n])"
        )
        return f"for (n in {pick('2:N', '3:N', '2:(N - 1)', '2:4')}) {guard} {{ {body} }}"

    statements = "\n".join(statement(name) for name in ("mu", "rate", "p") * 2)
    return f"""
        parameters {{ vector[N] mu; vector<lower=0>[N] rate; vector<lower=0, upper=1>[N] p; }}
        model {{ mu ~ normal(x, 2); rate ~ gamma(2, w); {statements} }}"""


@pytest.mark.parametrize("seed", range(5))
def test_random_models(seed):
    assert any(explained(random_model(np.random.default_rng(seed))).values())
