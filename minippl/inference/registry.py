"""Finding a back-end by name. Only the one that is asked for is imported."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from minippl.errors import OptionError
from minippl.inference.backend import Method

GROUP = "minippl.backends"

BUILT_IN = {
    "nuts": "hmc.nuts:Nuts",
    "gibbs": "gibbs.sampler:Gibbs",
    "composite": "gibbs.composite:Composite",
    "mh": "metropolis.mh:MetropolisHastings",
    "slice": "metropolis.slice:Slice",
    "importance": "particles.importance:Importance",
    "rejection": "particles.rejection:Rejection",
    "smc": "particles.smc:SequentialMonteCarlo",
    "grid": "particles.grid:Grid",
    "laplace": "approximate.laplace:Laplace",
    "pathfinder": "approximate.pathfinder:Pathfinder",
}


def find_backend(method: Any) -> Method:
    """The back-end that a name, a class or an instance stands for."""
    if isinstance(method, str):
        if method in BUILT_IN:
            module, _, name = BUILT_IN[method].partition(":")
            return getattr(import_module(f"minippl.inference.{module}"), name)()
        return _load_plug_in(method)
    backend = method() if isinstance(method, type) else method
    if not isinstance(backend, Method):
        raise OptionError(f"A method is a name or a minippl.Backend, not {type(backend).__name__}.")
    backend.name = backend.name or type(backend).__name__
    return backend


def all_backends() -> dict[str, Method]:
    """Every back-end that loads. A broken plug-in is reported only to those who ask for it."""
    found = {name: find_backend(name) for name in BUILT_IN}
    for name in _plug_ins():
        try:
            found[name] = _load_plug_in(name)
        except OptionError:
            continue
    return found


def _plug_ins() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {each.name: each for each in entry_points(group=GROUP) if each.name not in ("auto", *BUILT_IN)}


def _load_plug_in(name: str) -> Method:
    plug_ins = _plug_ins()
    if name not in plug_ins:
        known = ", ".join(["auto", *BUILT_IN, *plug_ins])
        raise OptionError(f"There is no method called {name!r}.", hint=f"The methods are {known}.")
    try:
        backend = find_backend(plug_ins[name].load())
    except Exception as cause:
        raise OptionError(f"The plug-in {name!r} ({plug_ins[name].value}) did not load: {cause}") from cause
    backend.name = name
    return backend
