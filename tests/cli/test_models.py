"""Models that would crash a process, or have no posterior."""

import json
from pathlib import Path

import pytest

# The fault is on the second line of each. Those that depend on m arise only after some sampling.
CRASHES = {
    "index from the data": ("model {\nm ~ normal(v[n + 1], 1); }", "is 65537"),
    "index from a parameter": ("model {\nm ~ normal(v[m > 2.5 ? 0 : 1], 1); }", "is 0"),
    "index in an assignment": (
        "model { vector[2] w = v;\nw[m > 2.5 ? n : 1] = m; m ~ normal(w[2], 1); }",
        "is 65536",
    ),
    "random index": (
        "model { m ~ std_normal(); } generated quantities {\nreal w = v[poisson_rng(1) + 1]; }",
        "indices",
    ),
    "division": ("model {\nm ~ normal(1 %/% (m < 2.5), 1); }", "divided by zero"),
    "remainder": ("model {\nm ~ normal(1 % (n - 65536), 1); }", "divided by zero"),
    "size past an int": ("model {\nvector[n * n] w; w[1] = m; w[1] ~ std_normal(); }", "4294967296"),
    "size past 64 bits": (
        "model {\nvector[n * n * n * n + 1] w; w[1] = m; w[1] ~ std_normal(); }",
        "overflows",
    ),
    "product of sizes": (
        "model { m ~ std_normal(); } generated quantities {\narray[n, n, n, n] real w; }",
        "limit",
    ),
    "negative size": ("model {\nvector[m > 2.5 ? -1 : 1] w; m ~ std_normal(); }", "must not be negative"),
    "negative count": ("model {\nm ~ normal(sum(rep_vector(1, -n)), 1); }", "must not be negative"),
}


@pytest.mark.parametrize("name", CRASHES)
def test_what_would_crash_is_an_error_with_its_line(minippl, name):
    rest, cause = CRASHES[name]
    Path("bad.ppl").write_text("data { int n; vector[2] v; } parameters { real m; } " + rest)
    status, out, err = minippl("fit", "bad.ppl", "--set=n=65536", "--set=v=[0,1]", "--seed=1")
    assert (status, out) == (2, "") and "error: bad.ppl:2:" in err and cause in err


@pytest.mark.parametrize("method", ["nuts", "mh", "slice", "gibbs", "importance", "smc"])
def test_runaway_recursion(minippl, method):
    Path("bad.ppl").write_text(
        "functions {\nreal f(real x) { return x > 1.5 ? f(x) + 1 : x; } }\n"
        "parameters { real m; } model { m ~ std_normal(); 1 ~ normal(f(m), 1); }"
    )
    status, _, err = minippl("fit", "bad.ppl", "--method", method, "--seed=1")
    assert status == 2 and "error: bad.ppl:2:" in err and "called itself" in err


@pytest.mark.parametrize("method", ["auto", "mh", "gibbs", "smc", "grid"])
def test_a_discrete_parameter_that_indexes_out_of_range(minippl, method):
    Path("bad.ppl").write_text(
        "parameters { int<lower=1, upper=3> k; real m; } model { vector[2] v = [1, 2]'; m ~ std_normal();\n"
        "1 ~ normal(m + v[k], 1); }"
    )
    status, _, err = minippl("fit", "bad.ppl", "--method", method, "--seed=1")
    assert status == 2 and "error: bad.ppl:2:" in err and "`k` is 3" in err


# The declarations, the statements, and the methods to try.
IMPROPER = {
    "no prior and no data": ("real lost;", "", "nuts mh slice gibbs"),
    "positive": ("real<lower=0> lost;", "", "nuts mh"),
    "only a sum is identified": ("real lost; real other;", "1 ~ normal(lost + other, 1);", "nuts mh gibbs"),
    "separated outcomes": ("real lost;", "{0, 1} ~ bernoulli_logit(lost * [-1, 1]');", "nuts"),
    "an int": ("int<lower=0> lost;", "", "auto mh"),
    "an int with a heavy tail": ("int<lower=1> lost;", "target += -0.5 * log(lost);", "auto"),
}


@pytest.mark.parametrize(("name", "method"), [(n, m) for n, row in IMPROPER.items() for m in row[2].split()])
def test_an_improper_posterior_ends_and_names_the_parameter(minippl, name, method):
    declarations, statements, _ = IMPROPER[name]
    Path("flat.ppl").write_text(
        f"parameters {{ {declarations} real sound; }} model {{ sound ~ std_normal(); {statements} }}"
    )
    status, out, _ = minippl("fit", "flat.ppl", "--method", method, "--seed=1", "--chains=2", "--json")
    gravest = json.loads(out)["warnings"][0]
    assert status == 0 and "proper prior" in gravest and "lost" in gravest
    # There the Jacobian grows until the other's term is lost in rounding, and that one drifts too.
    assert "sound" not in gravest or (name, method) == ("positive", "mh")
