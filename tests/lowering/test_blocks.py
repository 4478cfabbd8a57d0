"""What belongs to whole programs: the order of u, Jacobians, includes, printing, draws and limits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, special, stats

import minippl
from minippl.errors import DataError, ModelError


def test_u_has_stans_order():
    posterior = minippl.Model("""parameters {
      array[2] tuple(real<lower=0>, array[2] tuple(real, vector[2])) t;
      array[2] matrix[2, 3] m;
      row_stochastic_matrix[2, 3] rows_;
      column_stochastic_matrix[3, 2] columns_;
    }""").condition()
    u = np.random.default_rng(0).normal(size=posterior.dim)
    values, tuples = posterior.constrain(u), u[:14].reshape(2, 7)
    assert_allclose(values["t.1"], np.exp(tuples[:, 0]))
    assert_allclose(values["t.2.1"], tuples[:, [1, 4]])
    assert_allclose(values["t.2.2"], tuples[:, [[2, 3], [5, 6]]])
    assert_allclose(values["m"], u[14:26].reshape(2, 3, 2).transpose(0, 2, 1))
    # The free values of a stochastic matrix are a matrix too, and so are read by columns.
    assert_allclose(values["rows_"], special.softmax(u[26:30].reshape(2, 2).T @ linalg.helmert(3), axis=1))
    assert_allclose(values["columns_"].T, special.softmax(u[30:].reshape(2, 2) @ linalg.helmert(3), axis=1))
    assert_allclose(posterior.unconstrain(values), u)


def test_jacobian_terms_are_in_the_density_of_u_but_not_in_the_joint():
    posterior = minippl.Model("""
    functions { real positive_jacobian(real a) { jacobian += a; return exp(a); } }
    parameters { real a; real b; real<lower=a> c; real<offset=b, multiplier=exp(a)> d; }
    transformed parameters {
      real<upper=9> total = positive_jacobian(a) + lower_bound_jacobian(b, 1);
      jacobian += [c, d];
    }
    model { target += -total; }""").condition()
    a, b, free_c, free_d = u = np.array([0.3, -0.4, 0.5, 0.7])
    c, d, total = a + np.exp(free_c), b + np.exp(a) * free_d, np.exp(a) + 1 + np.exp(b)
    assert posterior.log_joint({"a": a, "b": b, "c": c, "d": d}) == pytest.approx(-total)
    assert posterior.log_density(u) == pytest.approx(-total + (free_c + a) + (a + b) + (c + d))
    assert posterior.log_density([3, 0, 0, 0]) == -np.inf


def test_an_included_function_and_print(tmp_path, capfd):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "twice.stan").write_text("real twice(real a) { return 2 * a; }")
    (tmp_path / "model.stan").write_text("""functions {
    #include parts/twice.stan
    }
    transformed data { print("{a} ", twice(1.25), " ", [[1, 2], [3, 4]], {(1, 0.5)}, 7 %/% 2); }""")
    minippl.Model.from_file(tmp_path / "model.stan").condition()
    assert "{a} 2.5 [[1,2],[3,4]][(1,0.5)]3\n" in "".join(capfd.readouterr())


def test_draws_and_rejections_in_generated_quantities():
    model = minippl.Model("""
    functions { real waits_rng(int n) { return n == 0 ? 0 : exponential_rng(1) + waits_rng(n - 1); } }
    transformed data { real fixed = normal_rng(0, 1); }
    parameters { real a; }
    model { a ~ std_normal(); }
    generated quantities {
      real copy = fixed, wait = waits_rng(3), last = 1;
      if (a > 1) reject("large");
    }""")
    first, second = (model.condition().sample(seed=seed, chains=1, progress=False) for seed in (1, 2))
    kept = first["a"] <= 1
    assert 0.7 < kept.mean() < 0.95
    assert (np.isnan(first["last"]) == ~kept).all()
    assert stats.kstest(first["wait"][kept], stats.gamma(3).cdf).pvalue > 1e-4
    fixed = [set(each["copy"][each["a"] <= 1]) for each in (first, second)]
    assert len(fixed[0]) == len(fixed[1]) == 1 and fixed[0] != fixed[1]  # it follows the run's seed


def test_functions_that_each_call_the_next_twice_do_not_double_the_model(monkeypatch):
    monkeypatch.setattr("minippl.lowering.inlining._MOST_CALLED_NODES", 50)  # the same way, sooner
    levels = [f"real f{k}(real a) {{ return f{k + 1}(a) + f{k + 1}(a / 2); }}" for k in range(18)]
    source = f"functions {{ {' '.join(levels)} real f18(real a) {{ return a; }} }}"
    posterior = minippl.Model(source + "parameters { real a; } model { target += f0(a); }").condition()
    assert_allclose(np.hstack(posterior.log_density_gradient([2.0])), [2 * 1.5**18, 1.5**18])


def test_the_gradient_of_eigenvectors_where_eigenvalues_nearly_repeat():
    x, y = np.linspace(0, 1, 20), np.sin(np.arange(20))
    posterior = minippl.Model("""
    data { array[20] real x; vector[20] y; }
    parameters { real length; }
    model {
      tuple(matrix[20, 20], vector[20]) e = eigendecompose_sym(gp_exp_quad_cov(x, 1, length));
      target += sum(square(e.1' * y) ./ (e.2 + 0.1));
    }""").condition({"x": x, "y": y})
    squares = np.subtract.outer(x, x) ** 2
    covariance = np.exp(-squares / 2)
    weights = np.linalg.solve(covariance + 0.1 * np.eye(20), y)
    assert_allclose(
        posterior.log_density_gradient([1.0])[1], -weights @ (covariance * squares) @ weights, 1e-8
    )


def test_wiener_with_a_varying_start_and_onset():
    posterior = minippl.Model("""
    parameters { vector[8] p; }
    model { p[1] ~ wiener(p[2], p[3], p[4], p[5], p[6], p[7], p[8], 1e-4); }""").condition()

    def reference(y, alpha, tau, beta, delta, sd, wide, late):
        def density(start, t):
            gap = alpha * (1 - start)
            images = gap + 2 * alpha * np.arange(-9, 10)
            drift = (sd**2 * gap**2 + 2 * gap * delta - delta**2 * t) / (2 * (1 + sd**2 * t))
            return images @ np.exp(drift - images**2 / (2 * t)) / np.sqrt(2 * np.pi * t**3 * (1 + sd**2 * t))

        ends = max(y - tau - late, 0), y - tau, beta - wide / 2, beta + wide / 2
        return np.log(integrate.dblquad(density, *ends, epsabs=1e-11)[0] / (wide * late))

    step = 1e-5 * np.random.default_rng(0).normal(size=8)
    for point in np.array([[1, 1.5, 0.2, 0.4, 0.5, 0.3, 0.1, 0.2], [0.4, 1.2, 0.2, 0.6, -2, 1, 0.4, 0.5]]):
        value, gradient = posterior.log_density_gradient(point)
        assert value == pytest.approx(reference(*point), abs=1e-7)
        change = reference(*point + step) - reference(*point - step)
        assert 2 * gradient @ step == pytest.approx(change, rel=1e-4)
    nearly, exactly = (posterior.log_density([*point[:6], each, each]) for each in (1e-9, 0))
    assert exactly == pytest.approx(nearly)
    assert posterior.log_density([*point[:6], 0.9, 0.1]) == -np.inf


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ('transformed data { reject("n = ", 1 + 1); }', DataError, "n = 2"),
        ("transformed data { real<lower=0> a = -1; }", DataError, "`a` is -1, but must be at least 0"),
        ("transformed data { int n = 2000000000; } parameters { matrix[n, n] a; }", DataError, "limit|large"),
        ("transformed data { int n = 2000000000; vector[n + n] a; }", DataError, "the greatest int"),
        ("parameters { tuple(real, int) a; }", ModelError, "int inside a tuple is not supported"),
        ("model { int n = 1; n ~ poisson_binomial([0.5]); }", ModelError, "not supported.*poisson_binomial"),
    ],
)
def test_refusals(source, error, message):
    with pytest.raises(error, match=message):
        minippl.Model(source).condition()
