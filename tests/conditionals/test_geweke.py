"""Geweke's test: a chain that takes turns at a sweep and at drawing new data must follow the joint.

NumPy draws the priors and the data, so only the sweeps are minippl's.
"""

from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pytest
from scipy import stats
from support.moments import SIGMAS

import minippl
from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.conditionals.collapsed import CollapsedSweep
from minippl.conditionals.moves.switches import find_switches
from minippl.conditionals.moves.totals import find_totals
from minippl.conditionals.plan import discrete_updates, plan_for
from minippl.conditionals.sweep import sweep_once
from minippl.diagnostics.convergence import ess
from minippl.inference.backend import Run
from minippl.inference.chain import Batch
from minippl.inference.gibbs import marginal
from minippl.inference.gibbs.discontinuities import _by_trial, jumping
from minippl.inference.gibbs.marginal import block_among
from minippl.inference.registry import find_backend
from minippl.rewrites.eliminate.plan import Attempt
from minippl.runtime import points
from minippl.runtime.ground import ground_of

CYCLES, FORWARD_DRAWS = 1000, 4000
_TRIALS = find_switches, find_totals, _by_trial, (ground_of, False)
DESIGN = np.array([[1, -1], [1, 0.5], [1, 2]])


class Case(NamedTuple):
    y: str  # its declaration
    parameters: str
    statements: str
    updates: str  # the family of each unknown if it is drawn exactly, or else the kind of update
    prior: object
    outcome: object
    collapses: bool = False


def until(condition, draw):
    while not condition(value := draw()):
        pass
    return value


def markov_chain(rng):
    states = [rng.choice(3)]
    for _ in range(3):
        states.append(states[-1] if rng.random() < 0.7 else rng.choice(3))
    return {"s": np.array(states) + 1}


def hierarchy(rng):
    mu, tau = rng.normal(), rng.gamma(3, 1 / 3)
    return {"mu": mu, "tau": tau, "a": rng.normal(mu, tau, 14)}


def random_walk(rng):
    v = 2 / rng.gamma(4)
    return {"v": v, "a": np.cumsum(rng.normal(0, np.sqrt([1, *[v] * 13])))}


def spike_and_slab(rng):
    g = rng.binomial(1, 0.4, 2)
    return {"g": g, "b": abs(rng.normal(0, np.where(g, 2, 0.001)))}


def selection(rng):
    g = rng.binomial(1, 0.3, 2)
    return {"g": g, "b": rng.normal(0, np.where(g, 1, 0.01)), "a": rng.normal()}


def growth(rng):
    r, n = rng.gamma(20, 1 / 40), []
    for _ in range(4):
        n.append(rng.poisson(r * (5 + sum(n))))
    return {"r": r, "n": np.array(n)}


def thinned(rng):
    r = rng.gamma(20, 50)
    return {"r": r, "n": rng.poisson(r, 2)}


def bounded_by_another(rng):
    b = rng.gamma(3)
    return {"b": b, "a": rng.uniform(0, b)}


# fmt: off
CASES = {
    "scalar closed forms": Case(
        "array[2] int y", "real<lower=0, upper=1> p; real<lower=0> r",
        "p ~ beta(2, 3); r ~ gamma(3, 2); y[1] ~ binomial(4, p); y[2] ~ poisson(1.5 * r);", "beta gamma",
        lambda rng: {"p": rng.beta(2, 3), "r": rng.gamma(3, 1 / 2)},
        lambda rng, p, r: [rng.binomial(4, p), rng.poisson(1.5 * r)],
    ),
    "a mean and a variance": Case(
        "vector[2] y", "real m; real<lower=0> v",
        "m ~ normal(1, 1); v ~ inv_gamma(3, 4); y ~ normal(1 - 0.5 * m, sqrt(2 * v));", "normal inv_gamma",
        lambda rng: {"m": rng.normal(1), "v": 4 / rng.gamma(3)},
        lambda rng, m, v: rng.normal(1 - 0.5 * m, np.sqrt(2 * v), 2),
    ),
    "truncated": Case(
        "vector[2] y", "real<lower=1> m; real<lower=0.2, upper=0.8> t",
        "m ~ std_normal(); t ~ gamma(2, 1); y ~ normal(m, inv_sqrt(t));", "normal gamma",
        lambda rng: {
            "m": until(lambda m: m > 1, rng.normal),
            "t": until(lambda t: 0.2 < t < 0.8, lambda: rng.gamma(2)),
        },
        lambda rng, m, t: rng.normal(m, t**-0.5, 2),
    ),
    "block": Case(
        "vector[3] y", "vector[2] b", "b ~ normal(0, 1); y ~ normal([[1, -1], [1, 0.5], [1, 2]] * b, 2);",
        "block", lambda rng: {"b": rng.normal(size=2)}, lambda rng, b: rng.normal(DESIGN @ b, 2),
    ),
    "dirichlet": Case(
        "array[3] int y", "simplex[3] w", "w ~ dirichlet([1, 2, 0.7]'); y ~ multinomial(w);", "dirichlet",
        lambda rng: {"w": rng.dirichlet([1, 2, 0.7])}, lambda rng, w: rng.multinomial(4, w),
    ),
    "inv_wishart": Case(
        "vector[2] y", "cov_matrix[2] S",
        "S ~ inv_wishart(5, [[2, 1], [1, 3]]); y ~ multi_normal([0, 0]', S);", "inv_wishart",
        lambda rng: {"S": stats.invwishart.rvs(5, [[2, 1], [1, 3]], random_state=rng)},
        lambda rng, S: np.linalg.cholesky(S) @ rng.normal(size=2),
    ),
    "wishart": Case(
        "vector[2] y", "cov_matrix[2] P",
        "P ~ wishart(4, [[2, 1], [1, 3]]); y ~ multi_normal_prec([0, 0]', P);", "wishart",
        lambda rng: {"P": stats.wishart.rvs(4, [[2, 1], [1, 3]], random_state=rng)},
        lambda rng, P: np.linalg.solve(np.linalg.cholesky(P).T, rng.normal(size=2)),
    ),
    "enumerated labels": Case(
        "vector[3] y", "array[3] int<lower=1, upper=2> z; vector[2] m",
        "z ~ categorical([0.3, 0.7]'); m ~ normal([-1, 1]', 1); y ~ normal(m[z], 1.5);", "enumeration normal",
        lambda rng: {"z": 1 + rng.binomial(1, 0.7, 3), "m": rng.normal([-1, 1])},
        lambda rng, z, m: rng.normal(m[z - 1], 1.5),
    ),
    "a chain of states": Case(
        "vector[4] y", "array[4] int<lower=1, upper=3> s",
        "for (t in 2:4) s[t] ~ categorical(0.1 + 0.7 * one_hot_vector(3, s[t - 1]));"
        "for (t in 1:4) y[t] ~ normal(s[t], 1.5);", "enumeration",
        markov_chain, lambda rng, s: rng.normal(s, 1.5),
    ),
    "slices of reals": Case(
        "array[2] int y", "vector[2] a; real<lower=0> s",
        "a ~ logistic(0, 1); s ~ lognormal(0, 0.5); y ~ binomial_logit(2, s * a);", "slice slice",
        lambda rng: {"a": rng.logistic(size=2), "s": rng.lognormal(0, 0.5)},
        lambda rng, a, s: rng.binomial(2, 1 / (1 + np.exp(-s * a))),
    ),
    "a bound that is unknown": Case(
        "real y", "real<lower=0> b; real<lower=0, upper=b> a",
        "b ~ gamma(3, 1); a ~ uniform(0, b); y ~ student_t(4, a, 2);", "slice slice",
        bounded_by_another, lambda rng, a, b: a + 2 * rng.standard_t(4),
    ),
    "slices of an unbounded int": Case(
        "int y", "int<lower=0> n", "n ~ poisson(6); y ~ binomial(n, 0.3);", "slice",
        lambda rng: {"n": rng.poisson(6)}, lambda rng, n: rng.binomial(n, 0.3),
    ),
    "constrained vectors": Case(
        "real y", "simplex[3] w; ordered[2] o",
        "w ~ dirichlet([1, 2, 3]'); o ~ std_normal(); y ~ normal(3 * w[1] + o[2], 1.5);", "slice normal",
        lambda rng: {"w": rng.dirichlet([1, 2, 3]), "o": np.sort(rng.normal(size=2))},
        lambda rng, w, o: rng.normal(3 * w[0] + o[1], 1.5),
    ),
    "a collapsed hierarchy": Case(
        "vector[14] y", "real mu; real<lower=0> tau; vector[14] a",
        "mu ~ std_normal(); tau ~ gamma(3, 3); a ~ normal(mu, tau); y ~ normal(a, 4);", "normal slice normal",
        hierarchy, lambda rng, mu, tau, a: rng.normal(a, 4), collapses=True,
    ),
    "a banded walk": Case(
        "vector[14] y", "real<lower=0> v; vector[14] a",
        "v ~ inv_gamma(4, 2); a[1] ~ std_normal(); a[2:] ~ normal(a[:13], sqrt(v)); y ~ normal(a, 6);",
        "inv_gamma normal", random_walk, lambda rng, v, a: rng.normal(a, 6), collapses=True,
    ),
}

# Whole chains with their joint moves, tuned once. In place of the updates is the method.
CHAINS = {
    "spikes and slabs": Case(
        "vector[2] y", "array[2] int<lower=0, upper=1> g; vector<lower=0>[2] b",
        "g ~ bernoulli(0.4); for (k in 1:2) b[k] ~ normal(0, g[k] ? 2 : 0.001); y ~ student_t(5, b, 2);",
        "gibbs", spike_and_slab, lambda rng, g, b: b + 2 * rng.standard_t(5, 2),
    ),
    "switches that swap": Case(
        "array[3] int y", "array[2] int<lower=0, upper=1> g; vector[2] b; real a",
        "g ~ bernoulli(0.3); a ~ std_normal(); for (k in 1:2) b[k] ~ normal(0, g[k] ? 1 : 0.01);"
        "y ~ binomial_logit(2, a + [[1, 1], [1, 0.5], [1, 2]] * b);", "composite", selection,
        lambda rng, g, b, a: rng.binomial(2, 1 / (1 + np.exp(-a - abs(DESIGN) @ b))),
    ),
    "a change point that is summed out": Case(
        "vector[2] y", "int<lower=1, upper=200> c; real m",
        "m ~ normal(0, 3); y ~ normal(m + 5 * (c > 60), 4);", "composite",
        lambda rng: {"c": rng.integers(1, 201), "m": rng.normal(0, 3)},
        lambda rng, c, m: rng.normal(m + 5 * (c > 60), 4, 2),
    ),
    "counts that shift with their rate": Case(
        "array[2] int y", "real<lower=0> r; array[2] int<lower=0> n",
        "r ~ gamma(20, 0.02); n ~ poisson(r); y ~ binomial(n, 0.01);", "gibbs",
        thinned, lambda rng, r, n: rng.binomial(n, 0.01),
    ),
    "counts with a fixed total": Case(
        "real y", "array[3] int<lower=0> n",
        "n ~ poisson({10, 20, 10}); 1 ~ bernoulli(sum(n) == 40); y ~ normal(n[1], 4);", "gibbs",
        lambda rng: {"n": rng.multinomial(40, [0.25, 0.5, 0.25])}, lambda rng, n: rng.normal(n[0], 4),
    ),
    "counts that keep their quantiles": Case(
        "real y", "real<lower=0> r; array[4] int<lower=0> n",
        "r ~ gamma(20, 40); for (t in 1:4) n[t] ~ poisson(r * (5 + sum(n[:t - 1]))); y ~ normal(sum(n), 15);",
        "gibbs", growth, lambda rng, r, n: rng.normal(sum(n), 15),
    ),
    "a real at which the density jumps": Case(
        "vector[2] y", "real t; real m",
        "t ~ std_normal(); m ~ logistic(0, 1); y ~ normal(m + 4 * (t > 0.3), 2.5);",
        "composite", lambda rng: {"t": rng.normal(), "m": rng.logistic()},
        lambda rng, t, m: rng.normal(m + 4 * (t > 0.3), 2.5, 2),
    ),
}
# fmt: on


def features(values, y):
    """The ends of each unknown, and each times the ends of the data, which shows if they are ignored."""
    ends = np.concatenate([np.ravel(values[name])[[0, -1]] for name in sorted(values)])
    return np.outer([1, *np.ravel(y)[[0, -1]]], ends).ravel()


def sweeps(case, model, values, rng, scan="fixed"):
    workspace = Workspace(1)
    while True:
        y = case.outcome(rng, **values)
        bound = model.condition({"y": y}).native
        x, z = points.flatten(bound, values)
        sweep = CollapsedSweep(bound, x, z, 0, scan, [block_among(bound, discrete_updates(bound))])
        sweep.is_slow[:] = case.collapses
        sweep.add_steps()
        native(sweep_once)(workspace, sweep.steps)
        sweep.raise_if_failed()
        updates = [each.family if each.kind == "exact" else each.kind for each in plan_for(bound).values()]
        assert updates == case.updates.split() and bool(sweep._added) == case.collapses
        values = points.named(bound, x, z)
        yield values, y


def iterations(case, model, values, rng):
    """Each data set's chain takes over the state of the one before, and what trials found on the first."""
    workspace, backend = Workspace(1), find_backend(case.updates)
    run = Run(1, 1, 150, 1, {each.name: each.default for each in backend.options})
    first = bound = model.condition({"y": (y := case.outcome(rng, **values))}).native
    x, z = points.flatten(bound, values)
    stats = np.empty((1, len(backend.stats)))
    batch = Batch(points.unconstrain(bound, x, z)[None], z[None], stats, 1)
    chain = backend.chain(bound, run, workspace, batch.u[0].copy(), z.copy())
    chain.warm_up(run.warmup)
    if "c" in values:  # data so weak leave the change point no need of its jump
        chain._moves.jumps._jumps.rates[:] = chain._moves.counts[-1] = 1
    assert chain._moves._is_active or jumping(bound)
    while True:
        chain.draw(batch)
        values = points.named(bound, points.constrain(bound, batch.u[0], z), z)
        yield values, y
        bound, state = model.condition({"y": (y := case.outcome(rng, **values))}).native, chain.state()
        bound._made |= {key: first._made[key] for key in _TRIALS if key in first._made}
        chain = backend.chain(bound, run, workspace, batch.u[0].copy(), z.copy())
        for array, earlier in zip(chain.state(), state, strict=True):
            array[...] = earlier


def worst_error(case, steps=sweeps, cycles=CYCLES):
    """In standard errors, over the shares below three quantiles of each feature."""
    model = minippl.Model(
        f"data {{ {case.y}; }} parameters {{ {case.parameters}; }} model {{ {case.statements} }}"
    )
    rng = np.random.default_rng(1)
    priors = [case.prior(rng) for _ in range(FORWARD_DRAWS)]
    forward = np.array([features(each, case.outcome(rng, **each)) for each in priors])
    chain = [features(*each) for each in islice(steps(case, model, case.prior(rng), rng), cycles)]
    cuts = np.quantile(forward, [0.1, 0.5, 0.9], axis=0, method="nearest")[..., None]
    wanted, below = (cuts >= forward.T).mean(axis=2).ravel(), (cuts >= np.array(chain).T).reshape(-1, cycles)
    wanted, below = wanted[wanted < 0.98], below[wanted < 0.98]
    sizes = ess(below[:, None].astype(float))
    assert sizes.min() > cycles / 25
    errors = np.sqrt(wanted * (1 - wanted) * (1 / sizes + 1 / FORWARD_DRAWS))
    return np.abs((below.mean(axis=1) - wanted) / errors).max()


@pytest.mark.parametrize("name", CASES)
def test_an_update_keeps_the_joint(name):
    assert worst_error(CASES[name]) < SIGMAS


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_with_joint_moves_keeps_the_joint(name, monkeypatch):
    """Without Gibbs's exact draw of counts, which would hide a fault in their moves."""
    monkeypatch.setattr(marginal, "summed_out", lambda _: Attempt(None, {}))
    assert worst_error(CHAINS[name], iterations, 250) < SIGMAS


def test_a_random_scan_keeps_the_joint():
    assert worst_error(CASES["enumerated labels"], partial(sweeps, scan="random")) < SIGMAS


def test_a_conditional_that_is_off_by_one_is_caught():
    case = CASES["scalar closed forms"]
    assert worst_error(case._replace(statements=case.statements.replace("gamma(3", "gamma(4"))) > SIGMAS
