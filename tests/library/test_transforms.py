"""Transforms: their ranges, inverses, and Jacobians against numerical determinants."""

import math

import numpy as np
import pytest
from scipy import linalg, special
from support.expressions import Table

import minippl
from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.kernel import kernel
from minippl.library.transforms import bounds
from minippl.library.transforms.kinds import transform


def is_factor(x):
    return np.all(np.triu(x, 1) == 0) and np.all(np.diag(x) > 0)


def is_covariance(x):
    return np.array_equal(x, x.T) and np.all(np.linalg.eigvalsh(x) > 0)


def lower(x, diagonal):
    return x[np.tril_indices(len(x), diagonal, x.shape[1])]


# For each kind: shapes, what its values are, and the elements of which the Jacobian is taken.
VECTORS, SQUARES, MATRICES = [(1,), (2,), (11,)], [(1, 1), (2, 2), (4, 4)], [(1, 1), (3, 4), (4, 2)]
KINDS = {
    "ordered": ([(0,), *VECTORS], lambda x: np.all(np.diff(x) > 0), np.ravel),
    "positive_ordered": ([(0,), *VECTORS], lambda x: np.all(np.diff(x, prepend=0) > 0), np.ravel),
    "simplex": (VECTORS, lambda x: np.all(x > 0) and np.isclose(x.sum(), 1), lambda x: x[:-1]),
    "sum_to_zero_vector": (VECTORS, lambda x: np.isclose(x.sum(), 0), None),
    "sum_to_zero_matrix": (MATRICES, lambda x: np.allclose(x.sum(0), 0) and np.allclose(x.sum(1), 0), None),
    "row_stochastic_matrix": (MATRICES, lambda x: np.allclose(x.sum(1), 1), lambda x: x[:, :-1].ravel()),
    "column_stochastic_matrix": (MATRICES, lambda x: np.allclose(x.sum(0), 1), lambda x: x[:-1].ravel()),
    "cholesky_factor_cov": ([*SQUARES, (5, 3)], is_factor, lambda x: lower(x, 0)),
    "cholesky_factor_corr": (
        SQUARES,
        lambda x: is_factor(x) and np.allclose((x * x).sum(1), 1),
        lambda x: lower(x, -1),
    ),
    "cov_matrix": (SQUARES, is_covariance, lambda x: lower(x, 0)),
    "corr_matrix": (SQUARES, lambda x: is_covariance(x) and np.all(np.diag(x) == 1), lambda x: lower(x, -1)),
}


def run(function, *arguments):
    return native(function)(Workspace(), *arguments)


@pytest.mark.parametrize("kind", KINDS)
def test_range_inverse_and_jacobian(kind):
    shapes, is_member, coordinates = KINDS[kind]
    chosen, rng = transform(kind), np.random.default_rng(0)
    for shape in shapes:

        def constrained(u, shape=shape):
            x = np.full(shape, np.nan)
            return run(chosen.constrain, u, x), x

        u = rng.normal(size=int(run(chosen.free_size, *shape)))
        (log_jacobian, x), back = constrained(u), np.full_like(u, np.nan)
        assert is_member(x)
        assert run(chosen.holds, x)
        run(chosen.unconstrain, x, back)
        np.testing.assert_allclose(back, u, atol=1e-9)
        slopes = [
            (constrained(u + step)[1] - constrained(u - step)[1]) / 2e-6 for step in 1e-6 * np.eye(len(u))
        ]
        # Without coordinates, volume is measured within the subspace.
        jacobian = np.array([(coordinates or np.ravel)(each) for each in slopes], ndmin=2)[: len(u)]
        assert log_jacobian == pytest.approx(np.log(linalg.svdvals(jacobian)).sum(), abs=1e-6)
        if x.size > 1:
            assert not run(chosen.holds, np.full(shape, np.nan))
            assert not run(chosen.holds, np.ones(shape))


@pytest.mark.parametrize("u", [-800.0, 800.0])
def test_a_simplex_at_a_corner_has_a_finite_jacobian(u):
    x = np.empty(3)
    assert np.isfinite(run(transform("simplex").constrain, np.array([u, 0.0]), x))
    assert x.sum() == 1


@kernel
def there_and_back(u, low, high, out):
    out[0], out[1] = bounds.constrain(u, low, high)
    out[2] = bounds.unconstrain(out[0], low, high)


@pytest.mark.parametrize(
    ("u", "low", "high", "x", "log_jacobian"),
    [
        (0.3, None, None, 0.3, 0),
        (0.3, -math.inf, math.inf, 0.3, 0),
        (0.3, -math.inf, None, 0.3, 0),
        (0.3, 2, None, 2 + math.exp(0.3), 0.3),
        (0.3, 2.0, math.inf, 2 + math.exp(0.3), 0.3),
        (0.3, None, 2.0, 2 - math.exp(0.3), 0.3),
        (0.3, -math.inf, 2.0, 2 - math.exp(0.3), 0.3),
        (0.0, -1.0, 3.0, 1, 0),
        (-600.0, 0.0, 1.0, math.exp(-600), -600),
        (600.0, -1.0, 0.0, -math.exp(-600), -600),
    ],
)
def test_bounds(u, low, high, x, log_jacobian):
    out = np.empty(3)
    run(there_and_back, u, low, high, out)
    assert out == pytest.approx([x, log_jacobian, u], rel=1e-14, abs=0)


@pytest.mark.parametrize(("low", "high"), [(1.0, 1.0), (2.0, 1.0), (math.nan, 1.0)])
def test_bounds_out_of_order_reject(low, high):
    assert run(there_and_back, 0.0, low, high, np.empty(3)) == -math.inf


def test_gradients_of_declared_parameters_match_finite_differences():
    names = [
        f"{kind}[{3 if 'cov' in kind or 'corr' in kind or 'matrix' not in kind else '3, 2'}]"
        for kind in KINDS
    ]
    names += ["unit_vector[3]", "vector<lower=a, upper=b>[2]", "vector<offset=a, multiplier=b - a>[2]"]
    names += ["vector<lower=[a, -far]', upper=[far, b]'>[2]"]
    declarations = " ".join(f"{each} x{i};" for i, each in enumerate(names))
    terms = " ".join(f"target += sum(sin(cumulative_sum(2 * to_vector(x{i}))));" for i in range(len(names)))
    source = (
        f"data {{ real far; }} parameters {{ real a; real<lower=a> b; {declarations} }} model {{ {terms} }}"
    )
    posterior = minippl.Model(source).condition({"far": math.inf})
    point = np.random.default_rng(1).normal(size=posterior.dim) / 2
    for u in (point, np.where(np.arange(posterior.dim) % 2, point, 0.0)):
        steps = 1e-6 * np.eye(len(u))
        slopes = [
            (posterior.log_density(u + each) - posterior.log_density(u - each)) / 2e-6 for each in steps
        ]
        np.testing.assert_allclose(posterior.log_density_gradient(u)[1], slopes, atol=1e-6)


def basis(size):
    """Helmert's, of the vectors one longer that sum to zero."""
    return linalg.helmert(size + 1).T


def by_partial_correlations(z):
    """Stan's order is the first column's correlations, then the second's given the first variable."""
    r12, r13, given = np.tanh(z)
    r23 = r12 * r13 + given * np.sqrt((1 - r12**2) * (1 - r13**2))
    return np.array([[1, r12, r13], [r12, 1, r23], [r13, r23, 1]])


CASES = {
    "lower_bound_constrain(u, v)": "v + exp(u)",
    "upper_bound_unconstrain(s - exp(B), s)": "B",
    "lower_upper_bound_constrain(s, t, 9)": "t + (9 - t) * sp.expit(s)",
    "offset_multiplier_unconstrain(x, s, exp(t))": "(x - s) / exp(t)",
    "ordered_constrain(p)": "nested(cumsum(c_[p[:, :1], exp(p[:, 1:])], axis=1))",
    "positive_ordered_unconstrain(cumulative_sum(exp(u)))": "u",
    "unit_vector_constrain(u)": "u / la.norm(u)",
    "simplex_constrain(u)": "sp.softmax(basis(N) @ u)",
    "simplex_unconstrain(simplex_constrain(p))": "nested(p)",
    "sum_to_zero_constrain(B)": "roll(basis(N) @ B @ basis(M).T, (-1, -1), (0, 1))",
    "sum_to_zero_unconstrain(sum_to_zero_constrain(B))": "B",
    "stochastic_row_constrain(B)": "sp.softmax(B @ basis(M).T, axis=1)",
    "stochastic_column_unconstrain(stochastic_column_constrain(B))": "B",
    "corr_matrix_constrain(u, 3)": "by_partial_correlations(u)",
    "corr_matrix_unconstrain(corr_matrix_constrain(u, 3))": "u",
    "cholesky_factor_cov_constrain(u, 2, 2)": "array([[exp(u[0]), 0], [u[1], exp(u[2])]])",
}
FAULTS = {
    "simplex_unconstrain(u)": None,
    "lower_bound_unconstrain(s, s + 1)": None,
    "unit_vector_constrain(0 * u)": None,
    "cov_matrix_constrain(u, 3)": "cov_matrix: sizes 3 and 6",
    "cholesky_factor_cov_constrain(u, 2, 3)": "has 2 rows",
}
TABLE = Table(CASES, FAULTS, basis=basis, by_partial_correlations=by_partial_correlations)


@pytest.mark.parametrize("expression", CASES)
def test_transform_functions(expression):
    TABLE.check(expression, 3, 2)


@pytest.mark.parametrize("expression", FAULTS)
def test_transform_functions_check_their_arguments(expression):
    TABLE.check_fault(expression, FAULTS[expression])


def test_jacobian_functions_add_their_terms():
    source = """parameters { vector[2] a; vector[2] b; } transformed parameters {
      vector[2] x = lower_bound_jacobian(a, 1); vector[3] y = simplex_jacobian(b);
      vector[2] z = offset_multiplier_jacobian(a, 1, 5); }"""
    u = np.array([0.2, -0.7, 1.1, 0.4])
    expected = u[:2].sum() + special.log_softmax(basis(2) @ u[2:]).sum() + np.log(3) / 2 + 2 * np.log(5)
    assert minippl.Model(source).condition({}).log_density(u) == pytest.approx(expected)
