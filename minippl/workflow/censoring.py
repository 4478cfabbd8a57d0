"""Which observations are only lower bounds, for drawing a survival curve."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from minippl.compiler.codegen.workspace import Workspace
from minippl.data.variables import evaluate
from minippl.graph import points
from minippl.results.record import Record
from minippl.workflow.replay import Replay


class Censoring(NamedTuple):
    bounds: dict[str, np.ndarray]  # of outcomes and of parameters: NaN, or the bound of each flat element
    hosts: dict[str, str]  # for a variable that is wholly censored, the outcome that has the other values
    is_complete: bool  # or else some values are censored in other ways


def right_censoring(record: Record) -> Censoring:
    replay = Replay.of_fit(record, "a predictive check")
    roles, bounds = replay.roles, {}
    upper_tails = [
        each for each in roles.tails if points.is_upper_tail(each) and each.variable in record.data
    ]
    if upper_tails:
        closure = replay.bound.closure(points.replicates, False, True)
        is_reached = ~np.isnan(replay.by_slot(closure, replay.fitted(record, slice(1)), Workspace())[0])
        for name in {str(each.variable) for each in upper_tails}:
            bounds[name] = np.where(
                is_reached[replay.places[name].tags], record.data[name].values.ravel(), np.nan
            )
    for name, sides in roles.censored.items():
        place = replay.places[name]
        lower = evaluate(place.leaf.declared.lower, replay.dataset.values)
        if sides == ["lower"] and lower is not None and np.shape(lower) in ((), place.shape):
            bounds[name] = np.broadcast_to(lower, place.shape).astype(float).ravel()
    hosts = {}
    for name in (name for name, each in bounds.items() if not np.isnan(each).any()):
        families = {each.distribution for each in (*roles.terms, *roles.tails) if each.variable == name}
        others = {each.variable for each in roles.variate_terms if each.distribution in families} - {*bounds}
        if len(others) == 1 and (host := others.pop()) in record.data:
            hosts[name] = str(host)
    is_complete = len(upper_tails) == len(roles.tails) and all(each in hosts for each in roles.censored)
    return Censoring(bounds, hosts, is_complete)
