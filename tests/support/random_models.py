"""Seeded random models for the tests of conditionals: mostly conjugate, and full of ways not to be."""

import random
import re

import numpy as np

N, K = 5, 3

# Each parameter's declaration, what kind of value it gives, how it is read in a loop over n, and its priors.
_NORMAL = ["{} ~ normal(0.3, 1.5);", "{} ~ std_normal();", "{} ~ normal(0, 2); {} ~ normal(1, 3);"]
_POSITIVE = ["{} ~ gamma(3, 2);", "{} ~ inv_gamma(3, 2);", "{} ~ exponential(1);", "{} ~ chi_square(3);"]
_UNIT = ["{} ~ beta(2, 3);", "", "{} ~ uniform(0, 1);", "{} ~ beta_proportion(0.4, 5);"]
_ROWS = [
    "B ~ multi_normal(rep_vector(REAL, K), COVARIANCE);",
    "B[1] ~ std_normal(); for (i in 2:N) B[i] ~ multi_normal(B[i - 1], COVARIANCE);",
]
PARAMETERS = {
    "a": ("real a", "real", ["a"], [*_NORMAL, "a ~ normal(0, 1) T[-1, ];", "a ~ uniform(-2, 2);"]),
    "b": ("real<offset=1, multiplier=2> b", "real", ["b"], [*_NORMAL, "b ~ cauchy(0, 1);"]),
    "c": ("real<lower=REAL> c", "real", ["c"], [*_NORMAL, "c ~ exponential(1);"]),
    "h": ("vector<lower=-1, upper=2>[K] h", "real", ["h[INDEX]", "sum(h)"], [*_NORMAL, ""]),
    "m": ("vector[K] m", "real", ["m[INDEX]", "m[INDEX]", "X[n] * m", "(X * m)[n]"], _NORMAL),
    "v": (
        "vector[N] v",
        "real",
        ["v[ROW]"],
        [*_NORMAL, "v[1] ~ std_normal(); v[2:] ~ normal(v[:N - 1], 1);"],
    ),
    "M": ("matrix[N, K] M", "real", ["M[ROW, INDEX]", "mean(M[n])"], ["to_vector(M) ~ normal(0, 1);"]),
    "B": ("array[N] vector[K] B", "real", ["X[n] * B[ROW]", "B[ROW][INDEX]"], _ROWS),
    "f": ("array[N] real f", "real", ["f[n]", "f[n] + x[n] * f[n]"], ["f ~ normal(REAL, SCALE);"]),
    "R": (
        "array[N, 2] real<lower=0> R",
        "positive",
        ["R[ROW, 2]", "sum(R[n])"],
        ["to_array_1d(R) ~ gamma(2, 2);"],
    ),
    "G": ("array[N, 2] int<lower=0, upper=1> G", "count", ["G[ROW, 1]", "sum(G[ROW])"], [""]),
    "o": ("ordered[K] o", "real", ["o[INDEX]"], _NORMAL),
    "s": ("real<lower=0> s", "positive", ["s"], [*_POSITIVE, "s ~ gamma(2, 1) T[0.3, 4];"]),
    "t": ("real<lower=0.2, upper=POSITIVE + 1> t", "positive", ["t"], [*_POSITIVE, ""]),
    "r": ("vector<lower=0>[K] r", "positive", ["r[INDEX]"], _POSITIVE),
    "e": ("positive_ordered[K] e", "positive", ["e[INDEX]"], _POSITIVE),
    "p": ("real<lower=0, upper=1> p", "unit", ["p"], _UNIT),
    "q": ("array[K] real<lower=0, upper=1> q", "unit", ["q[INDEX]"], _UNIT),
    "w": ("simplex[K] w", "simplex", ["w"], ["w ~ dirichlet(rep_vector(2, K));", ""]),
    "P": ("array[K] simplex[K] P", "simplex", ["P[INDEX]"], ["P ~ dirichlet([1, 2, 3]');", ""]),
    "S": ("cov_matrix[K] S", "covariance", ["S"], ["S ~ inv_wishart(6, I);", "S ~ wishart(5, I);"]),
    "k": ("int<lower=1, upper=K> k", "index", ["k"], ["", "k ~ categorical(SIMPLEX);"]),
    "z": ("array[N] int<lower=1, upper=K> z", "index", ["z[ROW]"], ["", "z ~ categorical(SIMPLEX);"]),
    "g": ("array[N] int<lower=0, upper=1> g", "flag", ["g[ROW]"], ["", "g ~ bernoulli(UNIT);"]),
    "j": ("int<lower=0> j", "count", ["j"], ["j ~ poisson(POSITIVE);", "j ~ binomial(6, UNIT);"]),
}

# For each kind of value: constants, and expressions of other values. Those listed twice keep conjugacy.
_CONSTANTS = {
    "real": ["x[n]", "0.5", "0", "y[ROW]"],
    "positive": ["size_[n]", "1.5", "1.0"],
    "unit": ["0.3", "inv_logit(x[n])"],
    "simplex": ["[0.2, 0.3, 0.5]'"],
    "covariance": ["I"],
    "index": ["group[n]", "group[n]", "2", "group[N + 1 - n]"],
    "flag": ["seen[n]", "(x[n] > 0)"],
    "count": ["hits[n]", "2"],
}
_EXPRESSIONS = {
    "real": [
        *["REAL + REAL", "x[n] * REAL", "REAL - REAL / 2", "line(REAL, REAL, x[n])", "FLAG * REAL"] * 2,
        *["CONDITION ? REAL : REAL", "-REAL", "REAL * REAL", "POSITIVE", "UNIT", "COUNT", "square(REAL)"],
        *["fmax(REAL, 0)", "POSITIVE * REAL", "either(FLAG, REAL, REAL)", "SIMPLEX[INDEX]", "abs(REAL)"],
    ],
    "positive": [
        *["size_[n] * POSITIVE", "POSITIVE / 2", "CONDITION ? POSITIVE : POSITIVE", "1 / POSITIVE"] * 2,
        *["POSITIVE * POSITIVE", "POSITIVE + POSITIVE", "sqrt(POSITIVE)", "POSITIVE ^ 2", "UNIT"],
        *["exp(REAL / 4)", "pow(POSITIVE, -0.5)", "COVARIANCE[1, 1]", "FLAG + POSITIVE", "1 + COUNT"],
    ],
    "unit": [
        *["1 - UNIT", "CONDITION ? UNIT : UNIT"] * 2,
        *["UNIT * UNIT", "UNIT / 2", "inv_logit(REAL)", "SIMPLEX[INDEX]", "FLAG * UNIT + (1 - FLAG) * 0.01"],
    ],
    "simplex": ["CONDITION ? SIMPLEX : SIMPLEX", "reverse(SIMPLEX)"],
    "covariance": ["2 * COVARIANCE", "inverse(COVARIANCE)"],
    "index": ["FLAG + 1", "K + 1 - INDEX", "group[INDEX]"],
    "flag": ["1 - FLAG", "FLAG * FLAG", "INDEX == 2"],
    "count": ["COUNT + FLAG", "INDEX"],
}
_SPECIAL = {
    "ROW": ["n"] * 5 + ["max(n - 1, 1)", "max(n - 1, 1)", "N + 1 - n", "group[n]", "1", "INDEX"],
    "CONDITION": ["x[n] > 0", "n < 3", "FLAG", "FLAG", "n <= INDEX", "REAL > 0.2"],
    "SCALE": [
        "1.2",
        "sqrt(POSITIVE)",
        "inv_sqrt(POSITIVE)",
        "1 / sqrt(POSITIVE)",
        "2 * sqrt(POSITIVE)",
        "POSITIVE",
    ],
}

# Statements in a loop over n, by a kind of value that they read.
_STATEMENTS = {
    "real": [
        "y[n] ~ normal(REAL, SCALE);",
        "y[n] ~ normal(REAL, SCALE);",
        "size_[n] ~ lognormal(REAL, SCALE);",
        "REAL ~ normal(REAL, SCALE);",
        "target += normal_lpdf(x[n] | REAL, SCALE) + normal_lpdf(REAL | 0, 3);",
        "x[n] ~ noisy(REAL, POSITIVE);",
        "observe_lp(x[n], REAL);",
        "x[n] ~ normal(REAL, SCALE) T[-3, ];",
        "target += -0.1 * square(REAL);",
        "seen[n] ~ bernoulli_logit(REAL);",
        "{ real u = REAL; u = u * 2 + REAL; x[n] ~ normal(u, SCALE); u = REAL; y[n] ~ normal(u, 2); }",
        "{ real u = REAL; if (CONDITION) u = REAL; x[n] ~ normal(u, SCALE); }",
        "{ real u = 0; for (i in 1:INDEX) u += REAL; x[n] ~ normal(u, 2); }",
        "{ carried = 0.5 * carried + REAL; x[n] ~ normal(carried, SCALE); }",
        "{ x[n] ~ normal(carried, SCALE); carried = REAL; }",
        "{ bins[INDEX] += REAL; x[n] ~ normal(bins[INDEX], 2); }",
        "{ bins[INDEX] = REAL; x[n] ~ normal(bins[INDEX], 2); }",
        "X[n] ~ multi_normal([REAL, REAL, 0], COVARIANCE);",
        'if (REAL > 2.5) reject("too high");',
        "x[n] ~ uniform(REAL - 6, 7);",
    ],
    "positive": [
        "hits[n] ~ poisson(POSITIVE);",
        "hits[n] ~ poisson(POSITIVE);",
        "size_[n] ~ exponential(POSITIVE);",
        "size_[n] ~ gamma(2, POSITIVE);",
        "size_[n] ~ gamma(POSITIVE, POSITIVE);",
        "size_[n] ~ inv_gamma(3, POSITIVE);",
        "POSITIVE ~ gamma(2, POSITIVE);",
        "size_[n] ~ pareto(0.1, POSITIVE);",
        "y[n] ~ normal(REAL, SCALE);",
        "x[n] ~ normal(POSITIVE, SCALE);",
        "hits[n] ~ poisson(POSITIVE) T[, 9];",
        "{ real u = POSITIVE; u *= POSITIVE; size_[n] ~ exponential(u); }",
        "{ rates[INDEX] = POSITIVE; hits[n] ~ poisson(rates[INDEX]); }",
        "{ rates[INDEX] += POSITIVE; hits[n] ~ poisson(rates[INDEX]); }",
        "target += log_mix(UNIT, poisson_lpmf(hits[n] | POSITIVE), poisson_lpmf(hits[n] | 1));",
    ],
    "unit": [
        "seen[n] ~ bernoulli(UNIT);",
        "hits[n] ~ binomial(9 + COUNT, UNIT);",
        "FLAG ~ bernoulli(UNIT);",
        "{ real u = UNIT; hits[n] ~ neg_binomial(2, u / (1 - u)); }",
        "{ real u = UNIT; hits[n] ~ neg_binomial(POSITIVE, (1 - u) / u); }",
        "UNIT ~ beta(2, POSITIVE);",
    ],
    "simplex": [
        "group[n] ~ categorical(SIMPLEX);",
        "INDEX ~ categorical(SIMPLEX);",
        "{2, 0, n} ~ multinomial(SIMPLEX);",
    ],
    "covariance": [
        "X[n] ~ multi_normal(rep_vector(REAL, K), COVARIANCE);",
        "X[n] ~ multi_normal_prec(rep_vector(REAL, K), COVARIANCE);",
        "I ~ wishart(4, COVARIANCE);",
        "I ~ inv_wishart(4, COVARIANCE);",
    ],
    "index": ["y[n] ~ normal(INDEX, 2);", "INDEX ~ categorical(T3[INDEX]);", "if (CONDITION) break;"],
    "flag": [
        "seen[n] ~ bernoulli(FLAG * UNIT);",
        "hits[n] ~ poisson(FLAG * POSITIVE + 0.1);",
        "if (FLAG) continue;",
    ],
    "count": [
        "2 ~ binomial(COUNT + 2, UNIT);",
        "x[n] ~ uniform(-1, COUNT + 0.9);",
        "x[n] ~ normal(COUNT, 3);",
    ],
}

_FUNCTIONS = """functions {
  real line(real level, real slope, real x) { return level + slope * x; }
  real either(int flag, real one, real other) { if (flag) return one; return other; }
  real noisy_lpdf(real y, real mean, real precision) { return normal_lpdf(y | mean, inv_sqrt(precision)); }
  void observe_lp(real y, real mean) { y ~ normal(mean, 1.5); }
}
data {
  int N; int K; vector[N] x; vector[N] y; vector[N] size_; matrix[N, K] X; matrix[K, K] I;
  array[K] vector[K] T3; array[N] int group; array[N] int hits; array[N] int<lower=0, upper=1> seen;
}
"""
_SLOT = re.compile(r"\b(?:{})\b".format("|".join([*_SPECIAL, *map(str.upper, _CONSTANTS)])))


class _Writer:
    def __init__(self, seed):
        self.random, self.reads = random.Random(seed), {kind: [] for kind in _CONSTANTS}

    def fill(self, text, depth=0):
        return _SLOT.sub(lambda slot: self.value(slot[0], depth), text)

    def value(self, slot, depth):
        kind, choose = slot.lower(), self.random.choice
        if slot in _SPECIAL:
            return self.fill(choose(_SPECIAL[slot][: None if depth < 4 else 1]), depth + 1)
        if depth < 3 and self.random.random() < 0.3:
            return f"({self.fill(choose(_EXPRESSIONS[kind]), depth + 1)})"
        is_unknown = self.reads[kind] and depth < 5 and self.random.random() < 0.75
        return f"({self.fill(choose((self.reads if is_unknown else _CONSTANTS)[kind]), depth + 1)})"

    def outside_loops(self, text):
        return re.sub(r"\bn\b", "2", self.fill(text, 2))

    def statement(self, kind):
        text = self.fill(self.random.choice(_STATEMENTS[kind]))
        return f"if ({self.fill('CONDITION')}) {{ {text} }}" if self.random.random() < 0.15 else text


def random_model(seed):
    """A program and its data."""
    writer, rng = _Writer(seed), np.random.default_rng(seed)
    chance, choose = writer.random.random, writer.random.choice
    declarations, derived, model, kinds = [], [], [], []
    for name in writer.random.sample(list(PARAMETERS), choose([2, 3, 3, 4])):
        declaration, kind, reads, priors = PARAMETERS[name]
        declarations.append(re.sub(r"\by\[", "x[", writer.outside_loops(declaration)) + ";")
        model.append(writer.outside_loops(choose(priors).replace("{}", name)))
        writer.reads[kind] += reads
        kinds.append(kind)
    for kind in ("real", "positive"):
        if kind in kinds and chance() < 0.4:
            derived.append(f"vector{'<lower=0>' * (kind == 'positive')}[N] {kind}s;")
            derived.append(f"for (n in 1:N) {kind}s[n] = {writer.fill(kind.upper())};")
            if chance() < 0.4:
                derived.append(f"for (n in 2:N) {kind}s[n] += {writer.fill(kind.upper())};")
            writer.reads[kind].append(f"{kind}s[ROW]")
            whole = {
                "real": "x ~ normal(2 * reals, SCALE);",
                "positive": "hits ~ poisson(positives .* size_);",
            }
            model.append(writer.outside_loops(whole[kind]) * (chance() < 0.5))
    for kind in kinds:
        body = " ".join(writer.statement(each) for each in [kind, choose(kinds)][: choose([1, 1, 2])])
        model.append(f"for (n in 1:N) {{ {body} }}")
    data = {
        "N": N,
        "K": K,
        "x": rng.uniform(-1, 1, N),
        "y": rng.normal(size=N),
        "size_": rng.uniform(0.5, 2, N),
        "X": rng.normal(size=(N, K)),
        "I": np.eye(K) + 0.3,
        "T3": rng.dirichlet(np.ones(K), K),
        "group": rng.integers(1, K + 1, N),
        "hits": rng.integers(0, 5, N),
        "seen": rng.integers(0, 2, N),
    }
    for name, statement in {"y": "y ~ normal(0, 3);", "hits": "hits ~ binomial(8, 0.3);"}.items():
        if chance() < 0.25 and not re.search(rf"\b{name}\b", " ".join(declarations)):
            data[name] = [None if n in (1, 2, 4) else each for n, each in enumerate(data[name].tolist())]
            model.append(statement)
    if chance() < 0.15 and "X" not in " ".join(declarations):
        data["X"] = np.where(rng.random((N, K)) < 0.3, np.nan, data["X"])
        model.append(
            writer.outside_loops("for (i in 1:N) X[i] ~ multi_normal(rep_vector(REAL, K), COVARIANCE);")
        )
    blocks = {
        "parameters": declarations,
        "transformed parameters": derived,
        "model": ["real carried = 0; vector[K] bins = rep_vector(0, K), rates = rep_vector(1, K);", *model],
    }
    text = "".join("{} {{\n  {}\n}}\n".format(name, "\n  ".join(lines)) for name, lines in blocks.items())
    return _FUNCTIONS + text, data
