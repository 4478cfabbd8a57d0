"""The ground graph, against what changing the unknowns does to the joint density."""

import itertools

import numpy as np
import pytest
from support.random_programs import program

import minippl
from minippl.compiler.ir.nodes import Factor

HEAD = """data { int N; array[N] int g, used; matrix[N, 2] X; }
parameters { vector[N] a; vector[2] b; array[N] int<lower=1, upper=2> k; } model {"""
DATA = {"g": [2, 2, 4, 1], "used": [1, 0, 1, 0], "X": np.arange(1.0, 9).reshape(4, 2) / 5}
A, B, K = np.arange(4), 4 + np.arange(2), 6 + np.arange(4)

# What each term reads, in order.
READS = {
    "for (n in 1:N) if (used[n]) 1 ~ normal(a[g[n]], 1);": [[1], [3]],
    "vector[N] m = 2 * a; m[2] = 0; 1 ~ normal(m, 1);": [[0], [], [2], [3]],
    "real s = 0; for (n in 1:3) { s += a[n]; s ~ normal(0, 1); }": [[0], [0, 1], [0, 1, 2]],
    "vector[N] m = X * b + a; 1 ~ normal(m[3], 1);": [[2, *B]],
    "for (n in 1:2) 1 ~ normal(b[k[n]], 1);": [[*B, 6], [*B, 7]],
    "if (k[1] == 1) a[1] ~ normal(0, 1); else a[2] ~ normal(b[1], 1);": [[0, 6], [1, 4, 6]],
    "real m; for (n in 1:2) { if (k[n] == 1) m = a[n]; else m = exp(b[n]); 1 ~ normal(m, 1); }": [
        [0, 4, 6],
        [1, 5, 7],
    ],
    "real m = 0; for (n in 1:k[1]) m += b[n]; a[1] ~ normal(m, 1);": [[0, *B, 6]],
    "vector[2] m = [0, 0]'; m[k[2]] = a[3]; 1 ~ normal(m[1], 1);": [[2, 7]],
    "for (n in 1:2) if (k[n] == 1 && a[4] > 0) 1 ~ normal(n > 1 ? a[n - 1] : 0, 1);": [[3, 6], [0, 3, 7]],
    "a[1:2] ~ multi_normal(b, diag_matrix([1, 1]'));": [[0, 1, *B]],
    "vector[2] m = k[1] == 1 ? b : a[1:2]; 1 ~ normal(m[1], 1);": None,
    "real m = a[1]; int i = 0; while (m < 1 && i < 3) { m += b[1]; i += 1; } 1 ~ normal(m, 1);": None,
    "for (n in 1:N) { if (k[n] == 2) break; a[n] ~ normal(b[1], 1); }": None,
    "a[1] ~ normal(0, 1); target += -square(target() + b[2]);": None,
    "1 ~ normal(cumulative_sum(a)[2] * log_sum_exp(b), 1);": None,
}


def condition(statements):
    return minippl.Model(f"{HEAD} {statements} }}").condition(DATA)


def lists(found):
    return [sorted(found.elements[a:b]) for a, b in itertools.pairwise(found.starts)]


@pytest.mark.parametrize("statements", READS)
def test_terms_list_what_they_read(statements):
    posterior, rng = condition(statements), np.random.default_rng(0)
    ground, every = posterior.native.ground, np.ones(10, bool)
    reads = lists(ground.reads(every))
    if READS[statements]:
        is_factor = ground.terms_where(lambda site: isinstance(site, Factor))
        assert list(itertools.compress(reads, is_factor)) == READS[statements]

    def joint(point):
        return posterior.log_joint({"a": point[A], "b": point[B], "k": point[K]})

    # Elements interact only if they share a term, and then they are in one component.
    components = ground.components(every)
    for _ in range(3):
        here = np.r_[rng.normal(size=6), rng.integers(1, 3, 4)]
        steps = np.diag(np.r_[rng.normal(size=6), 3 - 2 * here[K]])
        single = np.array([joint(here + step) for step in steps]) - joint(here)
        assert ground.read_by()[np.abs(single) > 1e-9].all()
        for i, j in itertools.combinations(range(10), 2):
            if abs(joint(here + steps[i] + steps[j]) - joint(here) - single[i] - single[j]) > 1e-9:
                assert ground.markov_blanket(i)[j] and components[i] == components[j]
                assert any(i in each and j in each for each in reads)


def test_components_are_linked_through_the_chosen_elements_alone():
    ground = condition("for (n in {2, 4}) 1 ~ normal(b[1] * k[n] * k[n - 1], 1);").native.ground
    assert list(ground.components(np.arange(10) >= 6)) == [-1] * 6 + [6, 6, 8, 8]
    assert lists(ground.reads(np.arange(10) >= 6)) == [[6, 7], [8, 9]]


@pytest.mark.parametrize(
    ("statements", "is_once"),
    [
        ("if (b[1] > 0) a[1] ~ normal(0, 1); else a[1] ~ normal(1, 1);", True),
        ("if (b[1] > 0) a[1] ~ normal(0, 1); else if (b[2] > 0) a[1] ~ cauchy(1, 1); "
         "else a[1] ~ normal(2, 1);", True),
        ("if (b[1] > 0) a[1] ~ normal(0, 1); if (b[2] > 0) a[1] ~ normal(1, 1);", False),
        ("if (b[1] > 0) a[1] ~ normal(0, 1); else if (b[2] > 0) a[1] ~ normal(1, 1);", False),
        ("a[g[4]] ~ normal(0, 1); a[1] ~ normal(0, 1);", False),
    ],
)  # fmt: skip
def test_an_element_is_stated_once_only_if_its_branches_cover_every_case(statements, is_once):
    assert condition(statements).native.ground.stated_once()[0] == is_once


def test_a_sum_that_every_term_reads_takes_linear_room():
    source = "data { int N; } parameters { vector[N] a; } model { a ~ normal(mean(a), 1); }"
    ground = minippl.Model(source).condition(N=100_000).native.ground
    assert len(ground.joins) < 300_000 and ground.term_count == 100_000
    assert ground.reads(np.ones(100_000, bool), most=10**6) is None
    assert not ground.components(np.ones(100_000, bool)).any()


def test_an_arm_that_would_index_out_of_range_is_passed_over():
    ground = condition(
        "for (n in 1:2) if (k[n] == 2) 1 ~ normal(a[100000000 * (2 - n) + 3], 1);"
    ).native.ground
    assert list(np.flatnonzero(ground.read_by())) == [2, 6, 7]


@pytest.mark.parametrize("seed", range(6))
def test_generated_programs_interact_only_within_a_blanket(seed):
    model, rng, size = minippl.Model(program(seed)[0]), np.random.default_rng(seed), 7
    data = {"E": 0, "y": rng.normal(size=size), "X": rng.normal(size=(size, size)) / size}
    posterior = model.condition(data, g=rng.integers(1, size + 1, size))
    ground = posterior.native.ground
    for u in rng.normal(size=(3, size + 2)):
        gradient = posterior.log_density_gradient(u)[1]
        assert not gradient[~ground.read_by()].any()
        for i, step in enumerate(np.eye(size + 2)):
            apart = ~ground.markov_blanket(i) & (step == 0)
            moved = posterior.log_density_gradient(u + step)[1]
            np.testing.assert_allclose(moved[apart], gradient[apart], atol=1e-9)
