import sys

import pytest

from minippl import resources
from minippl.frontend.printer import show
from minippl.frontend.stan.parser import parse, parse_file
from minippl.frontend.typecheck import unsupported
from minippl.frontend.typecheck.checker import check
from minippl.frontend.typecheck.lints import lint
from minippl.library import registry
from minippl.library.types import INT, REAL, VECTOR

DATA = """
data {
  int n; real x; array[2] int ns; vector[2] v; row_vector[2] r; matrix[2, 2] m;
  array[2, 2] matrix[2, 2] ms; array[2] tuple(int, vector[2]) ts;
}
"""

# Stan accepts each of these.
GOOD = [
    "",
    "data { ; real T; int T2; real beta; } model { T ~ beta(beta, beta) T[0, T]; }",
    "functions { int a(int n); int b(int n) { return n == 0 || a(n - 1); } int a(int n) { return n; } }",
    "functions { real f(real f) { return exp(f); } } model { real f = 1; target += exp(f); }",
    "functions { real f(data real x) { return x; } } parameters { vector[2] v; } "
    "model { target += f(rows(v) * 1.0); }",
    "model { vector[2] v = rep_vector(1e1_0, rows(v)); tuple(int,) t = (1,); }",
    "functions { int a(int n) { return b(n); } int b(int n) { return n ? a(n - 1) : 0; } }",
    "functions { real f(int n) { while (1) { if (n) return 1; } } }",
    'functions { real f(int n) { if (n) return 1; else reject("no ", n); } }',
    'functions { real f(int n) { { fatal_error("no"); } } void g() { return; } }',
    "functions { real f(int n) { for (i in 1:n) return i; } }",
    "functions { real f(data real x) { return x; } real g(data real x, int n) { return f(x * n); } }",
    "functions { real f(data real x) { return x; } } parameters { real a; } "
    "generated quantities { real b = f(a); }",
    "functions { real f_lp(real x) { x ~ normal(0, 1); return target(); } } parameters { real a; } "
    "transformed parameters { real b = f_lp(a); }",
    "functions { real f_jacobian(real x) { jacobian += x; return exp(x); } } parameters { real a; } "
    "transformed parameters { real b = f_jacobian(a); jacobian += [a, b]; }",
    "functions { real d_lpdf(real y) { return normal_lupdf(y | 0, 1); } } model { target += d_lupdf(1 |); }",
    "functions { real d_rng() { return normal_rng(0, 1); } } transformed data { real a = d_rng(); }",
    "functions { real exp(real a, real b) { return exp(a) + exp(b); } } model { target += exp(1, 2); }",
    "model { real a; array[2] real b; real c; (a, (b[1], c)) = (1, (2, 3)); b = {1, 2}; }",
    "model { tuple(real, array[1] real) t = (1, {2}); t.2[1] += 1; }",
    "model { matrix[2, 2] m; m[1][2] = 1; m[1][:] = [1, 2]; m[, 1] = [1, 2]'; m *= m; m .*= m; m /= 2; }",
    "model { for (n in 1:2) real a; for (n in [[1]]) { real a = n; continue; } real a; real n; }",
    "model { real a; } generated quantities { int a; }",
    'model { profile("all") { {1, 2} ~ normal(0, 1); } }',
    "data { vector[2] L; } parameters { vector<lower=L, upper=3>[2] a; real<multiplier=a[1]> b; }",
    "parameters { real a; } model { vector[a > 0] v; }",
]


def checked(text):
    program = parse(text)
    check(program)
    return program


@pytest.mark.parametrize("text", GOOD)
def test_legal_programs_resolve_every_call(text):
    program = checked(text)
    nodes = [
        node
        for part in (program.functions, *program.blocks.values())
        for each in part
        for node in each.walk()
    ]
    assert all(node.overload.result == node.type for node in nodes if hasattr(node, "arguments"))


def test_the_gallery_is_clean():
    for path in resources.folder("models").glob("*.ppl"):
        program = parse_file(path)
        check(program)
        assert lint(program) == []


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("n / n", "int"),
        ("n ^ n", "real"),
        ("n + x", "real"),
        ("x < n && !n", "int"),
        ("r * v", "real"),
        ("v * r", "matrix"),
        ("n ? n : x", "real"),
        ("n ? (n, x) : (x, n)", "tuple(real, real)"),
        ("{ns, {x, x}}", "array[,] real"),
        ("[]", "row_vector"),
        ("[r, [n, n]]", "matrix"),
        ("v[ns]", "vector"),
        ("r[2:]", "row_vector"),
        ("m[n]", "row_vector"),
        ("m[n, ns]", "row_vector"),
        ("m[ns, n]", "vector"),
        ("m[ns, ns]", "matrix"),
        ("m[ns][n]", "row_vector"),
        ("ms[n]", "array[] matrix"),
        ("ms[:, n, n]", "array[] row_vector"),
        ("ms[ns, ns, n, n]", "array[,] real"),
        ("ts[ns]", "array[] tuple(int, vector)"),
        ("ts[n].2[n]", "real"),
    ],
)
def test_types(expression, expected):
    (statement,) = checked(f"{DATA} model {{ print({expression}); }}").blocks["model"]
    assert str(statement.parts[0].type) == expected


def test_nothing_built_in_is_listed_as_unsupported():
    assert [name for name in registry.names() if unsupported.reason(name)] == []


def test_fewest_promotions_win():
    program = checked("""
        functions {
          real f(real a, real b) { return 1; }
          real f(int a, real b);
          real f(int a, real b) { return 2; }
          real add(real a, real b) { return 3; }
        }
        model { print(f(1, 1), f(1.0, 1), add(1.0, 2.0), 1.0 + 2.0); }
    """)
    callees = [each.overload.callee for each in program.blocks["model"][0].parts]
    assert callees[:3] == [program.functions[2], program.functions[0], program.functions[3]]
    assert callees[3] not in program.functions


def test_densities_and_truncation():
    program = checked(f"{DATA} model {{ ns ~ poisson(v) T[1, ]; target += normal_lupdf(n | 0, 1); }}")
    draw, increment = program.blocks["model"]
    assert (draw.density.name, increment.value.name) == ("poisson_lpmf", "normal_lpdf")
    assert (draw.lcdf.callee.name, draw.lccdf.callee.name) == ("poisson_lcdf", "poisson_lccdf")
    assert draw.lccdf.parameters == (INT, VECTOR)
    assert increment.value.overload.parameters == (REAL, REAL, REAL)


def test_a_passed_function_is_the_overload_that_fits():
    program = checked(f"""
        functions {{
          real part_lpmf(array[] int k, int first, int last, real rate) {{ return 1; }}
          real part_lpmf(array[] int k, int first, int last, vector rate) {{ return 2; }}
        }}
        {DATA} model {{ target += reduce_sum(part_lupmf, ns, 1, v); }}
    """)
    assert program.blocks["model"][0].value.arguments[0].function is program.functions[1]


def test_discrete_parameters_serve_as_ints():
    program = checked("""
        parameters { array[2] int<lower=1, upper=2> z; vector[2] mu; }
        transformed parameters { int k = z[1] + z[2]; }
        model { vector[k] local = rep_vector(0, k); if (k % 2) target += mu[z[1]]; }
    """)
    assert program.declarations("parameters")[0].declared.type == INT.array()


def test_long_chains_need_no_room_from_the_caller():
    terms, limit = " + ".join(["x"] * 900), sys.getrecursionlimit()
    branches = " else ".join(f"if (n == {each}) return {each};" for each in range(900))
    program = checked(f"""
        functions {{ real f(int n) {{ {branches} else return 0; }} }}
        parameters {{ real x; }}
        model {{ {terms} ~ normal(0, 1); }}
    """)
    assert show(program.blocks["model"][0].density.arguments[0]) == terms
    assert lint(program) == []
    assert sys.getrecursionlimit() == limit
