"""The padding of ragged arrays: nulls that nothing reads, and elements of parameters that are in no term."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from minippl.data.dataset import Dataset
from minippl.errors import MinipplError
from minippl.rewrites.prune.elements import unused_elements
from minippl.runtime.bound import Bound
from minippl.runtime.omission import ranges, stand_ins
from minippl.runtime.source import Source


def ignored_nulls(model: Source, dataset: Dataset, outcomes: Collection[str]) -> dict[str, np.ndarray]:
    """A mask for each variable that has some."""
    if all(name in outcomes and mask.all() and mask.ndim < 2 for name, mask in dataset.missing.items()):
        return {}
    try:
        bound = Bound(model.compiler(frozenset(dataset.missing)), dataset, model.name, checks_density=False)
    except MinipplError:  # absent outcomes may be read where missing ones may not
        return {}
    found = {}
    for name, datum in bound.record({}, method="", seed=0).data.items():
        if len(datum.ignored) and name in dataset.missing:
            found[name] = np.zeros(datum.values.shape, bool)
            found[name].flat[list(datum.ignored)] = True
    return found


def undefined_elements(bound: Bound) -> tuple[np.ndarray, np.ndarray]:
    """Of x and then z: which elements are unused and unbounded, and a harmless value for each element."""
    lower, upper = ranges(bound)
    return unused_elements(bound) & ~np.isfinite(upper - lower), stand_ins(bound, lower, upper)
