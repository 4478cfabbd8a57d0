"""Coordinates in which a hierarchy is nearly normal. As written, its mode is down a funnel."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from minippl.inference.batches import Worker
from minippl.inference.optimize.ascent import Objective
from minippl.rewrites.coordinates import Addressed, Coordinates
from minippl.rewrites.frame import apply
from minippl.rewrites.integrate.rewrite import Integrable, integrate
from minippl.rewrites.reparameterise.rewrite import Reparameterised, reparameterise


class Chosen(NamedTuple):
    coordinates: Coordinates
    rewritten: Mapping[str, list[str]]  # the unknowns, under the word for what was done to them
    scales: np.ndarray = np.empty(0, np.int64)  # the coordinates that set the spread of effects


def choose_coordinates(worker: Worker, gradient: Addressed, u: np.ndarray, z: np.ndarray) -> Chosen:
    """The effects are integrated out if they can be, and else centred as far as the data suggest."""
    found = None
    if worker.model.may_be_rewritten:
        found = _integrated(worker, u) or _reparameterised(Objective(worker, gradient, z), u)
    return found or Chosen(Coordinates(gradient), {})


def _integrated(worker: Worker, start: np.ndarray) -> Chosen | None:
    model = worker.model
    found = apply(integrate, model)
    if not isinstance(found, Integrable) or not (plan := (integration := found.integration).plan):
        return None
    probes = np.stack([start, np.ones(model.dim)])
    for _ in range(3):  # towards the units of the effects
        coordinates = integration.coordinates(probes, model.gradient, worker.workspace)
        if (draws := coordinates.draws(start, 8)) is None:
            return None
        probes = integration.probes(draws)
    return Chosen(coordinates, {"integrated": list(plan.names)})


def _reparameterised(written: Objective, start: np.ndarray) -> Chosen | None:
    found = apply(reparameterise, written.worker.model)
    if not isinstance(found, Reparameterised) or not found.centring.turns.any():
        return None
    from minippl.inference.approximate.centring import best_centred

    if not (best := best_centred(written, found.centring, start)):
        return None
    mapped, mode = best
    names = found.centring.mapped(mapped.weights)
    return Chosen(mapped.coordinates, {"reparameterised": names}, mapped.scales(mode))
