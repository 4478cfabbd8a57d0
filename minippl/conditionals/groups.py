"""Groups of jointly normal unknowns, to be drawn whole or integrated out where plain updates are slow."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from minippl.compiler.ir.nodes import Factor
from minippl.conditionals.plan import (
    Update,
    can_join,
    data_size,
    dependence_for,
    is_unbounded_normal,
    links_of,
    plan_for,
    priors_of,
    terms_of,
)
from minippl.conditionals.statistics import scope_of
from minippl.graph.dependence import EVERY, UNIT, union

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

_WIDEST_BAND, _MOST_FULL_ROWS = 16, 64
_MOST_SCORES = 128  # in the collapsed update of one unknown; each is a factorisation
_SCORES_PER_SLICE = 6
_FEW_NUMBERS, _MOST_NUMBERS = 2**8, 2**27  # that one update reads


class Group(NamedTuple):
    banded: tuple[str, ...]  # of one size; their elements take turns along the band
    width: int
    stride: int  # the band's places for each unit or row
    full: tuple[str, ...]
    governors: tuple[str, ...] = ()  # the other unknowns in its terms, such as variances, if they are small

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.banded, *self.full)


_GROUPS: WeakKeyDictionary[Bound, list[Group]] = WeakKeyDictionary()


def groups_for(bound: Bound) -> list[Group]:
    """Each normal unknown is in one or more, unless it is large and densely linked."""
    if bound not in _GROUPS:
        plan, groups = plan_for(bound), list[Group]()
        normal = [name for name, each in plan.items() if is_unbounded_normal(bound, each)]
        normal.sort(key=lambda name: -plan[name].shape[0])
        for name in normal:
            if not any(name in each.names for each in groups) and (group := _around(bound, name, normal)):
                governors = (each for each in plan if _governs(bound, plan[each], group))
                groups.append(group._replace(governors=tuple(governors)))
        _GROUPS[bound] = groups
    return _GROUPS[bound]


def _full_rows(bound: Bound, group: Group) -> int:
    return sum(plan_for(bound)[each].shape[0] for each in group.full)


def _cost(bound: Bound, group: Group) -> int:
    return (group.width + _full_rows(bound, group)) * data_size(bound)


def _governs(bound: Bound, update: Update, group: Group) -> bool:
    name, scores = update.part.name, _SCORES_PER_SLICE * math.prod(update.shape)
    if update.kind == "enumeration":
        scores = (update.upper - update.lower + 1).sum()
    is_small = 0 < scores <= _MOST_SCORES and scores * _cost(bound, group) <= _MOST_NUMBERS
    return (
        is_small and name not in group.names and bool(terms_of(bound, name) & terms_of(bound, *group.names))
    )


def funnel_scales(bound: Bound, group: Group) -> list[str]:
    """What governs the prior of a small band. It may stick near 0 too seldom for warm-up to show that."""
    if not group.banded or _cost(bound, group) > _FEW_NUMBERS:
        return []
    priors = set().union(*(priors_of(bound, name) for name in group.banded))
    return [name for name in group.governors if priors & terms_of(bound, name)]


def _around(bound: Bound, name: str, normal: list[str]) -> Group | None:
    def is_affordable(group: Group) -> bool:
        is_narrow = group.width <= _WIDEST_BAND and _full_rows(bound, group) <= _MOST_FULL_ROWS
        return is_narrow and _cost(bound, group) <= _MOST_NUMBERS

    group = next(filter(is_affordable, [*_as_band(bound, name), Group((), 0, 0, (name,))]), None)
    for other in [*normal, *normal]:  # one that joins late may bring in its own neighbours
        if group is None or other in group.names:
            continue
        if _is_in_step(bound, group, other):
            wider = Group((*group.banded, other), group.width + 1, group.width + 1, group.full)
        else:
            wider = group._replace(full=(*group.full, other))
        if is_affordable(wider) and can_join(bound, group.names, (other,)):
            group = wider
    return group


def _scopes_of_factors(bound: Bound, *names: str) -> list[Any]:
    """Of each factor that these unknowns are in."""
    factors = (each for each in terms_of(bound, *names) if isinstance(each, Factor))
    return [union(*(scope_of(dependence_for(bound, name), each) for name in names)) for each in factors]


def _as_band(bound: Bound, name: str) -> list[Group]:
    part, scopes = plan_for(bound)[name].part, dependence_for(bound, name)
    if (
        scopes.is_entangled
        or EVERY in _scopes_of_factors(bound, name)
        or (scopes.is_by_rows and part.is_missing)
    ):
        return []
    if (pairs := links_of(bound, part)) is None:
        return []
    stride = math.prod(part.shape[1:]) if scopes.is_by_rows else 1
    return [Group((name,), (int(np.abs(np.diff(pairs)).max(initial=0)) + 1) * stride, stride, ())]


def _is_in_step(bound: Bound, group: Group, name: str) -> bool:
    """Whether each term reads the same element of all, as of each subject's level and slope."""
    plan, names = plan_for(bound), (*group.banded, name)
    scopes = [dependence_for(bound, each) for each in names]
    if not group.banded or any(each.is_by_rows or each.is_entangled for each in scopes):
        return False
    is_plain = all(
        len(each) == 1 and each != EVERY and each[0].slot == UNIT
        for each in _scopes_of_factors(bound, *names)
    )
    return is_plain and plan[name].shape == plan[names[0]].shape
