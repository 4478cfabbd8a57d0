"""The passes that rearrange loops, and the arithmetic that vector loops do in place of the model's own."""

import math
from collections import Counter

import numpy as np
import pytest
from support.random_programs import Rows, program

import minippl
from minippl.compiler.ir.printer import show
from minippl.compiler.passes.staging import Stages
from minippl.lowering import entries

PASSES = [
    "expand_powers",
    "collapse",
    "forward_sums",
    "group_rows",
    "split_off_sums",
    "tabulate",
    "fuse",
    "drop_blanking",
]


def check_generated(seed, sizes=(3, 19, 37)):
    source, evaluate = program(seed, Rows)
    model, rng = minippl.Model(source), np.random.default_rng(seed)
    for size in sizes:
        g = rng.integers(1, min(size, 3 if seed % 2 else 14) + 1, size)
        data = {
            "N": size,
            "E": 0,
            "y": rng.normal(size=size),
            "g": g,
            "X": rng.normal(size=(size, size)) / size,
        }
        u = rng.normal(size=size + 2) / 2
        (value, gradient), ours = evaluate(data, u), model.condition(data).log_density_gradient(u)
        assert ours[0] == pytest.approx(value, rel=1e-9, abs=1e-9), source
        np.testing.assert_allclose(ours[1], gradient, atol=1e-9 * (1 + abs(gradient).max()), err_msg=source)


def test_generated_loops_equal_a_plain_evaluation(monkeypatch):
    changes = Counter()

    def watched(name, apply):
        def text(subject):
            return show(subject.main if isinstance(subject, Stages) else subject)

        def run(subject, *rest):
            before, result = text(subject), apply(subject, *rest)
            changes[name] += text(result) != before
            return result

        return run

    for name in PASSES:
        monkeypatch.setattr(entries, name, watched(name, getattr(entries, name)))
    for seed in range(18):
        check_generated(seed)
    assert all(changes[name] >= 2 for name in PASSES), changes


BATCHED = {
    "Y[n] ~ multi_normal_cholesky(b * Y[n, 1], L);": True,
    "if (Y[n, 1] > 0) target += b[1] * Y[n, 2]; Y[n] ~ multi_student_t(4, b, L * L');": True,
    "real t = b[1] * Y[n, 1]; kept[n] = t + dot_self(L * (b + t));": True,
    "kept[n] = b[1] * n; target += sum(mdivide_right_tri_low(Y[n]' * kept[n], L));": True,
    "vector[K] x = b + Y[n]; target += dot_product(x, L * x);": None,
    "state = L * (state + Y[n]) / (K + n);": False,
    "kept[n] = sum(L * (b * kept[max(n - 1, 1)])) / (K * K + n);": False,
    "target += sum((L * Y[n, 1]) * b);": False,
}


@pytest.mark.parametrize("row", BATCHED)
def test_calls_for_blocks_of_rows_equal_those_for_each(row, monkeypatch):
    source = f"""
        data {{ int N; int K; array[N] vector[K] Y; }}
        parameters {{ vector[K] b; cholesky_factor_cov[K] L; }}
        model {{
          vector[N] kept = rep_vector(1, N); vector[K] state = b;
          for (n in 2:N) {{ {row} }}
          target += sum(kept) + sum(state);
        }}"""
    model, rng, changes = minippl.Model(source), np.random.default_rng(0), []

    def watched(function, apply=entries.batch_calls):
        changes.append(show(function) != show(apply(function)))
        return function

    monkeypatch.setattr(entries, "batch_calls", watched)
    for size in ((1, 2), (2, 3), (129, 2), (300, 5), (20, 14)):
        posterior = model.condition({"Y": rng.normal(size=size)})
        u, direction = rng.normal(size=(2, posterior.dim)) / 4
        value, gradient = posterior.log_density_gradient(u)
        here, ahead, behind = (posterior.log_density(u + step * direction) for step in (0, 1e-5, -1e-5))
        assert value == pytest.approx(here, rel=1e-11)
        assert gradient @ direction == pytest.approx((ahead - behind) / 2e-5, rel=1e-6, abs=1e-6)
    assert BATCHED[row] in (None, any(changes))


def test_powers_of_parameters_at_the_edges():
    model = minippl.Model("""
        data { int N; vector[N] w; } parameters { real a; real b; }
        model { for (n in 1:N) target += pow(a * w[n], b * w[n]); }""")
    posterior = model.condition({"w": np.ones(19)})
    for a in (-np.inf, -2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0, np.inf):
        for b in (-np.inf, -3.0, -2.0, -0.5, 0.0, 0.5, 1.0, 2.0, 3.0, np.inf):
            with np.errstate(all="ignore"):
                power, slope = np.float_power(a, b), b * np.float_power(a, b - 1)
            value, gradient = posterior.log_density_gradient([a, b])
            assert value == pytest.approx(-np.inf if np.isnan(power) else 19 * power, rel=1e-14), (a, b)
            if np.isfinite([a, b, power, slope]).all():
                assert gradient[0] == pytest.approx(19 * slope, rel=1e-14), (a, b)


@pytest.mark.parametrize(
    ("term", "plain"), [("log(a * x[n])", np.log), ("log1p(abs(a * x[n]))", lambda x: np.log1p(abs(x)))]
)
@pytest.mark.parametrize(
    "row",
    [
        "target += {};",
        "s = s / 2 + 1; if (s > 0) target += {};",  # runs as scalars
        "real t = 0; for (k in 1:3) if (k == 1 + n % 3) t += {}; target += s > 0 ? t : 0;",
    ],
)
def test_sums_of_logarithms_of_any_size(term, plain, row):
    model = minippl.Model(f"""
        data {{ int N; vector[N] x; }} parameters {{ real a; }}
        model {{ real s = a; for (n in 1:N) {{ {row.format(term)} }} }}""")
    rng = np.random.default_rng(0)
    cases = [10.0 ** rng.uniform(*powers, 203) for powers in ((-320, 308), (-20, -18), (100, 308), (-1, 1))]
    cases += [np.r_[cases[3], odd, cases[3][:15], odd, cases[3]] for odd in (0.0, -1.0, np.inf)]
    for x in cases:
        with np.errstate(all="ignore"):
            expected = math.fsum(plain(x))
        posterior = model.condition({"x": x})
        for value in (posterior.log_density([1.0]), posterior.log_density_gradient([1.0])[0]):
            assert value == pytest.approx(-np.inf if np.isnan(expected) else expected, rel=1e-13, abs=0)


def test_the_parts_of_a_decomposition_follow_a_changed_matrix():
    model = minippl.Model("""
        parameters { real a; }
        model {
          matrix[2, 2] m = [[2, a], [a, 3]];
          vector[2] before = eigenvalues_sym(m);
          before[1] += 5;
          target += before[1] + eigenvalues_sym(m)[1];
          m[1, 1] = 7;
          target += eigenvalues_sym(m)[2];
        }""")
    expected = 5 + 2 * np.linalg.eigvalsh([[2, 1], [1, 3]])[0] + np.linalg.eigvalsh([[7, 1], [1, 3]])[1]
    assert model.condition({}).log_density([1.0]) == pytest.approx(expected)


def test_a_loop_that_ran_with_the_data_is_not_in_the_density():
    source = """
        transformed data {{ real x = 1; {} }} parameters {{ real a; }}
        model {{ real y = a; {} target += x * y; }}"""
    for loops, is_open in ((("while (x < 9) x *= 2;", ""), False), (("", "while (y < 9) y += 2;"), True)):
        assert minippl.Model(source.format(*loops)).condition({}).native.gradient.has_open_loops == is_open
