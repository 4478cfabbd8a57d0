"""Running a back-end that is not built in, with the services that the built-in ones get."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from minippl.compiler.codegen.workspace import Workspace
from minippl.errors import InferenceError
from minippl.inference.backend import Backend, Run, Values
from minippl.inference.chain import Point
from minippl.inference.outputs import record_points
from minippl.inference.runner import Extras
from minippl.inference.starts import find_start
from minippl.inference.target import Target
from minippl.inference.threads import on_threads
from minippl.results.record import Record
from minippl.runtime.bound import Bound
from minippl.runtime.points import constrain, named


def run_plug_in(backend: Backend, target: Target, model: Bound, run: Run, extras: Extras) -> Record:
    """It is asked for `thin` times the draws, and its `init` is completed to whole, possible points."""
    asked = run._replace(draws=run.draws * extras.thin, init=_starts(backend, model, run))
    u, z = _points(backend, model, asked, backend.sample(target, asked), extras.thin)
    record = record_points(model, run, u, z)
    if not extras.evidence:
        return record
    from minippl.inference.particles.evidence import with_bridge

    return with_bridge(record, model, u, z)


def _starts(backend: Backend, model: Bound, run: Run) -> list[Values]:
    workspaces = [Workspace((run.seed, chain)) for chain in range(run.chains)]

    def start(chain: int) -> Values:
        init = run.init[chain] if run.init else None
        u, z = find_start(model, workspaces[chain], init, "gradients" in backend.needs)
        return named(model, constrain(model, u, z), z)

    try:
        return on_threads(start, run.chains, run.jobs, workspaces)
    except InferenceError:
        if run.init:
            raise
        return []  # the plug-in may know better where to start


def _points(backend: Backend, model: Bound, run: Run, draws: np.ndarray | Values, thin: int) -> Point:
    """Whatever a plug-in may return, checked and thinned."""

    def checked(what: str, values: ArrayLike, wanted: Sequence[int]) -> np.ndarray:
        if np.shape(values) != (whole := (run.chains, run.draws, *wanted)):
            raise InferenceError(f"{backend.name} returned {what} of shape {np.shape(values)}, not {whole}.")
        return np.ascontiguousarray(np.asarray(values)[:, thin - 1 :: thin])

    shape = run.chains, run.draws // thin
    z = np.zeros((*shape, model.discrete_dim), np.int64)
    if not isinstance(draws, Mapping):
        if model.discrete_dim:
            raise InferenceError(f"{backend.name} returned no draws of the discrete unknowns.")
        return checked("draws", draws, [model.dim]).astype(float), z
    values = {}
    for name in (each.name for each in model.unknowns):
        if name not in draws:
            raise InferenceError(f"{backend.name} returned no draws of {name}.")
        values[name] = checked(name, draws[name], np.shape(draws[name])[2:])
    u = np.zeros((*shape, model.dim))
    for at in np.ndindex(shape):
        u[at], z[at] = model.start_from({name: each[at] for name, each in values.items()}, u[at], z[at])
    return u, z
