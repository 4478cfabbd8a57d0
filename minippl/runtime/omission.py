"""Binding a model again, with some of its unknown elements held at stand-ins."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from minippl.frontend import tree
from minippl.graph.plated import literal_bounds, real_ranges
from minippl.lowering.program import INTS, UNBOUNDED, Omitted
from minippl.runtime.binding import Binding, Omission
from minippl.runtime.ground import elements_of


def ranges(model: Binding) -> tuple[np.ndarray, np.ndarray]:
    """The bounds on each element of x and then z, as far as the data decide them."""

    def make() -> tuple[np.ndarray, np.ndarray]:
        lower, upper = (
            np.concatenate([np.full(model.constrained_dim, end), np.where(abs(ints) < UNBOUNDED, ints, end)])
            for ints, end in ((model.discrete_lower, -np.inf), (model.discrete_upper, np.inf))
        )
        reals = [each for each in model.unknowns if not (each.is_discrete or each.is_missing)]
        for part in reals:
            lower[part.values], upper[part.values] = literal_bounds(part.leaf)
        ends = (end for each in reals for end in (each.leaf.declared.lower, each.leaf.declared.upper))
        if not all(end is None or isinstance(end, tree.Literal) for end in ends):
            model.run_once(model.closure(real_ranges), lower, upper)
        for part in (each for each in model.unknowns if each.is_missing and not each.is_discrete):
            lower[part.values], upper[part.values] = model.missing_elements[part.name][1:]
        return lower, upper

    return model.once(ranges, make)


def stand_ins(model: Binding, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """A harmless value for each element. A NaN would reach gradients, even through a factor of zero."""
    with np.errstate(invalid="ignore"):
        inside = np.select(
            [np.isfinite(upper - lower), np.isfinite(lower)], [(lower + upper) / 2, lower + 1], upper - 1
        )
    found = np.where((lower < 0.5) & (upper > 0.5), 0.5, inside)
    found[model.constrained_dim :] = np.clip(1, lower, upper)[model.constrained_dim :]
    for part in (each for each in model.unknowns if each.is_missing):
        observed, place = (
            model.dataset.values[part.name][~model.dataset.missing[part.name]],
            elements_of(model, part),
        )
        for value in observed[:1]:
            found[place] = np.where((lower[place] <= value) & (value <= upper[place]), value, found[place])
    return found


def without(
    model: Binding, gone: np.ndarray, skipped: np.ndarray, values: np.ndarray, tabled: Collection[str] = ()
) -> Binding:
    """The elements that are `gone` have these values, and those `skipped` have no terms.

    What is left of a parameter is laid out as missing data are. Only an int can be skipped and stay.
    The `tabled` parameters are laid out so in any case, which gives each element bounds of its own.
    """
    omission, dataset = Omission(*map(dict, model.omission)), model.dataset
    wholly, partly, skipping = map(set, model.lowered.omitted)
    for part in model.unknowns:
        name, place = part.name, elements_of(model, part)
        if skipped[place].any():
            skipping.add(name)
        if not (gone[place].any() or name in tabled):
            continue
        if part.is_missing:
            positions, array = (
                model.missing_elements[name][0],
                np.array(omission.values.get(name, dataset.values[name])),
            )
        else:
            positions, array = (
                np.arange(gone[place].size),
                np.empty(part.shape, int if part.is_discrete else float),
            )
            is_unknown = (~gone[place]).reshape(part.shape)
            dataset = dataset._replace(
                values=dataset.values | {name: array}, missing=dataset.missing | {name: is_unknown}
            )
        array.flat[positions] = values[place]
        omission.values[name], omission.unknown[name] = array, positions[~gone[place]]
        omission.skipped[name] = np.zeros(max(array.size, 1), np.int64)
        omission.skipped[name][positions] = skipped[place]
        (wholly if gone[place].all() else set() if part.is_missing else partly).add(name)
    ints = skipped[~gone][(~gone[: model.constrained_dim]).sum() :]
    omission.skipped.setdefault(INTS, np.append(ints, 0).astype(np.int64))  # only pruning skips any
    compiler = model.compiler.variant(Omitted(*map(frozenset, (wholly, partly, skipping))))
    smaller = Binding(compiler, dataset, model.name, omission)
    kept = ~gone[model.constrained_dim :]
    smaller.discrete_lower[:], smaller.discrete_upper[:] = (
        model.discrete_lower[kept],
        model.discrete_upper[kept],
    )
    for part in (each for each in model.unknowns if each.name in smaller.missing_elements):
        place = elements_of(model, part)
        ends = (
            model.missing_elements[part.name][1:]
            if part.is_missing
            else [each[place] for each in ranges(model)]
        )
        for into, each in zip(smaller.missing_elements[part.name][1:], ends, strict=True):
            into[:] = each[~gone[place]]
    return smaller
