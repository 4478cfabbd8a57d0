"""Holds each printed conditional against the joint density: both must change alike when the unknown does."""

import copy

import numpy as np
from reporting.evaluator import evaluate

import minippl
from minippl.reporting.explain.explanation import explain
from minippl.reporting.explain.text import show


def printed_density(law, names, value):
    names = dict(names)
    for name, definition in law.definitions:
        if name.op == "index":
            array, counter = map(show, name.args)
            elements = ({**names, counter: each + 1} for each in range(len(value)))
            names[array] = np.array([evaluate(show(definition), each) for each in elements])
        else:
            names[show(name)] = evaluate(show(definition), names)
    parts = [law.density] if law.density else law.factors
    limits = [each for each in law.limits if each.op != "is"]
    if not all(holds(each, names) for each in limits):
        return 0.0
    return np.prod([evaluate(show(each), names, value) for each in parts])


def holds(limit, names):
    try:
        return evaluate(show(limit), names)
    except IndexError:  # the first and last of an ordered vector have one neighbour
        left, middle, right = map(show, limit.args)
        is_first = names[show(limit.args[1].args[-1])] == 1
        return evaluate(f"{middle} < {right}" if is_first else f"{left} < {middle}", names)


def elements(law, shape):
    """Each element that a law is about, with the values of its indices."""
    places = law.subject.args[1:]
    for at in np.ndindex(shape[: len(places)]):
        if all(each.op == "name" or each.data == i + 1 for each, i in zip(places, at, strict=True)):
            yield at, {show(each): i + 1 for each, i in zip(places, at, strict=True) if each.op == "name"}


def random_values(posterior, rng):
    bound = posterior.native
    for _ in range(1000):
        z = rng.integers(bound.discrete_lower, np.minimum(bound.discrete_upper, bound.discrete_lower + 5) + 1)
        discrete = {}
        for part in (each for each in bound.unknowns if each.is_discrete):
            if part.is_missing:
                discrete[part.name] = bound.dataset.values[part.name].copy()
                discrete[part.name][bound.dataset.missing[part.name]] = z[part.values]
            else:
                discrete[part.name] = z[part.values].reshape(part.shape)
        u = rng.normal(0, 0.6, posterior.dim)
        if np.isfinite(posterior.log_density(u, discrete or None)):
            return {**posterior.constrain(u, discrete or None), **discrete}
    raise AssertionError("no possible values were found")


def check(source, data, derived=lambda names: {}, seed=0):
    """Gives the entries by name. `derived` computes the model's other variables."""
    posterior, rng = minippl.Model(source).condition(data), np.random.default_rng(seed)
    dataset, entries = posterior.native.dataset, explain(posterior.native, "gibbs").entries
    values, other = random_values(posterior, rng), random_values(posterior, rng)
    base = posterior.log_joint(values)

    def names_at(values):
        names = {name: np.asarray(each)[()] for name, each in {**dataset.values, **values}.items()}
        return {**names, **derived(names)}

    for entry in entries:
        now, new = np.asarray(values[entry.name]), np.asarray(other[entry.name])
        checked = [(law, *each) for law in entry.laws for each in elements(law, now.shape)]
        assert checked
        for law, at, indices in checked:
            if entry.name in dataset.missing and not dataset.missing[entry.name][at].any():
                continue
            is_free = now.dtype == float and now[at].ndim == 0  # then try beyond its bounds too
            for value in [new[at], *([-new[at], 3 * new[at]] if is_free else [])]:
                changed = copy.deepcopy(values)
                changed[entry.name] = now.copy()
                changed[entry.name][at] = value
                with np.errstate(all="ignore"):
                    before = printed_density(law, {**names_at(values), **indices}, now[at])
                    after = printed_density(law, {**names_at(changed), **indices}, value)
                    found, wanted = (
                        np.log(np.nan_to_num(after)) - np.log(before),
                        posterior.log_joint(changed) - base,
                    )
                assert before > 0
                if not -np.inf < wanted < -200:  # where the printed product underflows
                    np.testing.assert_allclose(
                        found, wanted, 1e-7, 1e-7, err_msg=f"{entry.name}{at}\n{source}"
                    )
    return {each.name: each for each in entries}
