"""The map against finite differences, and fits of centred and non-centred models against quadrature."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats
from support.moments import assert_follows, assert_mean

import minippl
from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.inference.hierarchies import _efficiencies, _Trial
from minippl.rewrites.coordinates import Coordinates, Recent
from minippl.rewrites.reparameterise.rewrite import may_have_effects, reparameterise
from minippl.rewrites.reparameterise.weights import Reading, conditional, fit

QUIET = {"progress": False, "jobs": 1, "seed": 1}
NO_INTS = np.zeros(1, np.int64)


def effects_in(parameters, statements):
    source = f"""
        data {{ array[4] int g; vector[4] y, w; }}
        parameters {{ real m; real<lower=0> s; {parameters} }}
        model {{ m ~ normal(0, 1); s ~ gamma(2, 2); {statements} }}"""
    data = {
        "g": [2, 1, 2, 3],
        "y": [0.3, -1, 2, 0.5],
        "w": [0.1, None, None, 1] if " w" in statements else [0] * 4,
    }
    model = minippl.Model(source).condition(data).native
    return model, reparameterise(model)


# Declarations, statements, and how many elements can be mapped.
FORMS = {
    "precision in a loop": (
        "vector[4] a;",
        "for (j in 1:3) a[j] ~ logistic(m, inv_sqrt(s)); y ~ normal(a, 1);",
        3,
    ),
    "nested, child first": (
        "array[4] real a; vector<lower=0>[3] b; real c;",
        "a ~ student_t(4, log(b[g]), s); b ~ lognormal(c, s); c ~ normal(m, 2 * s);",
        8,
    ),
    "walk by differences": ("vector[4] a;", "a[1] ~ std_normal(); a[2:4] - a[1:3] ~ normal(m, s);", 3),
    "means in a local array": (
        "vector[12] a;",
        "vector[12] d = a - m, mean = rep_vector(m, 12);"
        "for (t in 2:12) mean[t] += dot_self(y * m) * sin(d[t - 1]); a ~ normal(mean, s);",
        12,
    ),
    "running sums of a row": (
        "matrix[2, 3] a;",
        "matrix[2, 3] b = a - m; for (i in 1:2) for (k in 1:3) a[i, k] ~ normal(sum(b[i, 1:(k - 1)]), s);",
        6,
    ),
    "a copy, and missing data": (
        "matrix[2, 2] a;",
        "to_vector(a) ~ normal(0, s); w ~ normal(a[1, 2], s);",
        6,
    ),
    "precision matrix": (
        "cov_matrix[2] P; matrix[2, 2] a;",
        "for (j in 1:2) a[:, j] ~ multi_normal_prec([m, 0]', P);",
        4,
    ),
    "pairs made of two vectors": (
        "vector[2] a, b;",
        "array[2] vector[2] p; p[:, 1] = to_array_1d(a); for (j in 1:2) p[j, 2] = b[j];"
        "p ~ multi_student_t_cholesky(5, [m, 0]', [[s, 0], [m, 1]]);",
        4,
    ),
    "non-centred": (
        "vector[3] a; cholesky_factor_corr[2] L; matrix[2, 2] z;",
        "a ~ normal(0, 2); to_vector(z) ~ std_normal(); y ~ normal(m + a[g] / s + to_vector(s * L * z), 1);",
        7,
    ),
    "a latent field": (
        "vector[4] z;",
        "matrix[4, 4] K = add_diag(gp_exp_quad_cov({1, 2, 3, 4.0}, s, exp(m)), 0.1);"
        "z ~ normal(1, 2); y ~ logistic(cholesky_decompose(K) * z, 1);",
        4,
    ),
    "two priors for one element": ("vector[3] a;", "a[g] ~ normal(m, s);", 2),
}


@kernel
def _call(address, v, z, gradient):
    return call_closure(address, v, z, gradient)


def differences(function, v):
    return np.array([function(v + step) - function(v - step) for step in 1e-6 * np.eye(len(v))]) / 2e-6


@pytest.mark.parametrize("name", FORMS)
def test_the_map_is_a_change_of_variables(name):
    *program, count = FORMS[name]
    model, found = effects_in(*program)
    centring, rng, workspace = found.centring, np.random.default_rng(1), Workspace()
    assert np.count_nonzero(centring.turns) == count
    weights = np.stack([centring.turns, rng.exponential(size=model.dim + 1), rng.normal(size=model.dim + 1)])
    coordinates = centring.coordinates(weights, model.gradient, workspace)
    v, gradient, unused = 0.5 * rng.normal(size=model.dim), np.empty(model.dim), np.empty(model.dim)

    def point(v):
        u = np.empty((1, model.dim))
        coordinates.leave(v[None], NO_INTS[None], u)
        return u[0]

    def density(v, into=unused):
        return native(_call)(workspace, coordinates.gradient.address, v, NO_INTS, into)

    assert np.count_nonzero(point(v) != v) == count
    np.testing.assert_allclose(coordinates.enter(point(v), NO_INTS), v, atol=1e-9)
    log_jacobian = np.linalg.slogdet(differences(point, v))[1]
    wanted = model.gradient(workspace, point(v), NO_INTS, unused) + log_jacobian
    assert density(v, gradient) == pytest.approx(wanted, abs=1e-6)
    np.testing.assert_allclose(gradient, differences(density, v), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("parameters", "statements"),
    [
        ("vector<lower=0>[4] a;", "a ~ normal(m, s);"),
        ("vector[4] a;", "a ~ normal(m, s) T[-9, ];"),
        ("vector[4] a; real<lower=min(a)> b;", "a ~ normal(m, s); b ~ normal(0, 1);"),
        ("vector[4] a; int<lower=0, upper=1> k;", "a ~ normal(k, s);"),
        ("vector[4] a;", "if (m > 0) a ~ normal(m, s); else a ~ normal(0, 1);"),
        ("vector[4] a;", "a ~ std_normal(); y ~ normal(s * a + a, 1);"),
    ],
)
def test_what_cannot_be_mapped_is_left_alone(parameters, statements):
    assert effects_in(parameters, statements)[1] is None


@pytest.mark.parametrize(
    ("matrix", "is_field"), [("s * L(1)", False), ("L(s)", True), ("s * L(exp(m))", True)]
)
def test_only_a_field_that_is_factorised_anyway_is_standardised_as_a_whole(matrix, is_field):
    matrix = matrix.replace("L(", "cholesky_decompose(gp_exp_quad_cov(to_array_1d(y), 1, ") + ")"
    _, found = effects_in("vector[4] z;", f"z ~ std_normal(); y ~ logistic({matrix} * z, 1);")
    assert found.centring.effects["z"].is_field == is_field


def test_a_regression_is_not_analysed():
    model, _ = effects_in("vector[2] b;", "b ~ normal(0, 1); y ~ normal(m + append_col(y, y) * b, s);")
    assert not may_have_effects(model.lowered)


def test_the_weights_of_normal_observations_are_exact():
    rng = np.random.default_rng(1)
    precision, target = np.array([0.0, 0.3, 400.0]), np.array([0.0, 1.0, -2.0])
    location, scale = rng.normal(size=(60, 1)), rng.lognormal(size=(60, 1))
    mean, sd = conditional(Reading(location, scale, 0.0, 1.0, None), precision, target)
    values = rng.normal(mean, sd)
    score = (location - values) / scale**2
    reading = Reading(*np.broadcast_arrays(location, scale, 0.0, 1.0, score))
    fitted = fit(reading, values, score + precision * (target - values), 0.0, 1.0)
    np.testing.assert_allclose(fitted.precision, precision, atol=1e-9)
    np.testing.assert_allclose(fitted.target, target, atol=1e-9)


def test_a_trial_that_is_stuck_is_worth_nothing():
    trials = [_Trial(None, Coordinates(None), np.zeros(1)) for _ in range(2)]
    for trial, u in zip(
        trials, (np.random.default_rng(1).normal(size=(50, 2)), np.ones((50, 2))), strict=True
    ):
        trial.u, trial.recent = u, Recent(u, u, 7.0, 0)
    moving, stuck = _efficiencies(trials)
    assert moving > 0 == stuck


STUDIES = """
    data { int J; array[J] int k; }
    parameters { real<lower=0> tau; vector[J] a; %s }
    model { tau ~ gamma(1, 0.05); %s }
    generated quantities { real log_tau = log(tau); }"""
COUNTS = np.array([3, 1, 2, 0, 2, 4, 3, 5])


def log_tau_by_quadrature(counts, trials, present=1.0):
    log_tau, (nodes, weights) = np.linspace(-6, 7, 300), np.polynomial.hermite_e.hermegauss(150)
    chances = 1 / (1 + np.exp(-np.outer(np.exp(-log_tau / 2), nodes)))
    each = [stats.binom.pmf(k, trials, chances) @ weights / weights.sum() for k in counts]
    each = [present * mass + (1 - present) * (k == 0) for k, mass in zip(counts, each, strict=True)]
    joint = np.prod(each, axis=0) * stats.gamma.pdf(np.exp(log_tau), 1, scale=20) * np.exp(log_tau)
    return joint @ log_tau / joint.sum(), np.log(joint.sum() * (log_tau[1] - log_tau[0]))


@pytest.fixture(scope="module")
def studies():
    source = STUDIES % ("", "a ~ normal(0, inv_sqrt(tau)); k ~ binomial_logit(5, a);")
    return minippl.Model(source).condition({"k": COUNTS})


def test_a_centred_hierarchy_and_its_evidence(studies):
    fitted, (mean, evidence) = studies.sample(**QUIET, evidence=True), log_tau_by_quadrature(COUNTS, 5)
    assert fitted._record.diagnostics["reparameterised"] == [["a"]] * 4
    assert_mean(fitted["log_tau"], mean, least_ess=1000)
    assert fitted.log_evidence.estimate == pytest.approx(evidence, abs=5 * fitted.log_evidence.se + 0.01)


class Pickling(ThreadPoolExecutor):
    def submit(self, function, *arguments):
        return super().submit(function, *pickle.loads(pickle.dumps(arguments)))


def test_draws_do_not_depend_on_how_they_are_run(studies, tmp_path):
    options = {**QUIET, "chains": 2, "init": {"tau": 3.0}}
    whole = studies.sample(**options, draws=40)
    studies.sample(**options, draws=15).save(tmp_path / "first.nc")
    resumed = studies.sample(resume=tmp_path / "first.nc", draws=25, progress=False)
    with Pickling(1) as executor:
        remote = studies.sample(**options, draws=40, executor=executor)
    for other in (resumed, remote, studies.sample(**options | {"progress": True}, draws=40)):
        np.testing.assert_array_equal(other["a"], whole["a"])


@pytest.mark.parametrize("is_summed", [True, False])
def test_with_discrete_unknowns(is_summed):
    # A term that reads all the labels, though it adds nothing, leaves them to Gibbs.
    tangle = "" if is_summed else "target += 1e-9 * square(sum(z) * sin(prod(to_vector(z) + 1)));"
    body = "a ~ normal(0, inv_sqrt(tau)); z ~ bernoulli(0.7);"
    body += "for (j in 1:J) k[j] ~ binomial(5, z[j] * inv_logit(a[j]));"
    counts = np.array([*COUNTS, *[0] * 6])
    source = STUDIES % ("array[J] int<lower=0, upper=1> z;", body + tangle)
    fitted = minippl.Model(source).condition({"k": counts}).sample(**QUIET, chains=2)
    assert ["a"] in fitted._record.diagnostics["reparameterised"]
    assert_mean(fitted["log_tau"], log_tau_by_quadrature(counts, 5, 0.7)[0], least_ess=200)


def test_strong_data_centre_a_non_centred_effect():
    source = """
        data { vector[6] y; }
        parameters { real<lower=0> v; vector[6] raw; }
        model { v ~ inv_gamma(3, 2); raw ~ std_normal(); y ~ logistic(sqrt(v) * raw, 0.001); }"""
    y = np.array([-0.6, 2.1, 0.4, -1.5, 0.9, 0.1])
    fitted = minippl.Model(source).condition({"y": y}).sample(**QUIET)
    assert_follows(fitted["v"], stats.invgamma(6, scale=2 + y @ y / 2))
    assert fitted._record.sample_stats["n_steps"].mean() < 15


def test_a_gaussian_process_is_standardised_as_a_whole():
    source = """
        data { array[15] real x; vector[15] y; }
        parameters { real<lower=0> rho; vector[15] z; }
        model {
          rho ~ gamma(10, 4); z ~ std_normal();
          vector[15] f = cholesky_decompose(add_diag(gp_exp_quad_cov(x, 2, rho), 1e-8)) * z;
          target += -50 * dot_self(y - f);
        }"""
    x, grid = np.arange(15.0), np.linspace(0.3, 8, 400)
    y = 2 * np.sin(x / 2) + 0.1 * np.random.default_rng(1).normal(size=15)
    kernels = 4 * np.exp(-0.5 * ((x[:, None] - x) / grid[:, None, None]) ** 2) + 0.01 * np.eye(15)
    mass = [stats.multivariate_normal.pdf(y, cov=each) for each in kernels] * stats.gamma.pdf(4 * grid, 10)
    fitted = minippl.Model(source).condition({"x": x, "y": y}).sample(**QUIET)
    assert_mean(fitted["rho"], mass @ grid / mass.sum(), least_ess=2000)
    assert fitted._record.sample_stats["n_steps"].mean() < 8


def test_as_written_shows_the_funnel():
    source = "parameters { real v; vector[9] x; }\nmodel { v ~ normal(0, 3);\nx ~ logistic(0, exp(v / 2)); }"
    posterior = minippl.Model(source).condition({})
    warnings = posterior.sample(**QUIET, as_written=True, max_halvings=0, draws=2000).warnings
    assert any("the scale of `x` at <model>:3" in each for each in warnings)
    assert_follows(posterior.sample(**QUIET)["v"], stats.norm(0, 3))
