"""`Posterior.sample`: checks the options, chooses the back-end, runs it and wraps what it returns."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from minippl.errors import OptionError
from minippl.inference.backend import Backend, BuiltIn, Method, Option, Run, Values, whole_number
from minippl.inference.chain import ChainBackend
from minippl.inference.outputs import Outputs
from minippl.inference.registry import BUILT_IN, find_backend
from minippl.inference.runner import Extras, run_chains
from minippl.inference.starts import UNBOUNDED
from minippl.inference.threads import cores
from minippl.inference.trials import prepare_scouting
from minippl.results.record import Record
from minippl.results.result import Result
from minippl.rewrites import order

if TYPE_CHECKING:
    from minippl.inference.target import Target
    from minippl.runtime.bound import Bound, Part

MOST_CHAINS = 1024


def _names(given: Any) -> list[str]:
    names = given.split(",") if isinstance(given, str) else [str(each) for each in given]
    if not names:
        raise ValueError("it must name a variable")
    return sorted({each.strip() for each in names})


_SEED = Option("seed", whole_number(0, 2**63 - 1), None, "")
_COMMON = (
    Option("chains", whole_number(1, MOST_CHAINS), 4, ""),
    Option("draws", whole_number(1), 1000, ""),
    Option("warmup", whole_number(0), None, ""),
    _SEED,
    Option("thin", whole_number(1), 1, ""),
    Option("keep", _names, None, ""),
    Option("target_ess", whole_number(1), None, ""),
    Option("evidence", bool, False, ""),
    Option("save_warmup", bool, False, ""),
    Option("as_written", bool, False, ""),
)
_JOBS = Option("jobs", whole_number(1), None, "")


def sample(
    target: Target,
    method: Any = None,
    *,
    jobs: int | None = None,
    progress: bool = True,
    init: Any = None,
    resume: Any = None,
    checkpoint: Any = None,
    executor: Any = None,
    **options: Any,
) -> Record:
    """`options` are the common ones above and the back-end's own. None stands for an option's default."""
    model = target.native
    began, compiled = time.perf_counter(), model.compile_seconds
    given = {name: value for name, value in {**options, "method": method}.items() if value is not None}
    earlier = None
    if resume is not None:
        from minippl.inference import resuming

        earlier = resuming.record_to_resume(model, resume)
        given = resuming.resumed_settings(earlier) | given
    method = given.pop("method", "auto")
    common = {option.name: option.read(given.pop(option.name, None)) for option in _COMMON}
    common["seed"] = read_seed(common["seed"])
    note = _note if progress else lambda line: None
    if common["as_written"] or not _expects_every_unknown(method, given):
        model = order.rewritten(model, method, common["as_written"])
    for line in order.lines(model):
        note(line)
    backend = _choose(model, method, given, note)
    if common["as_written"] and any(option.name == "max_halvings" for option in backend.options):
        given.setdefault("max_halvings", 2)  # so that a class sees a funnel diverge
        given.setdefault("tree_every", 1)
    own = _own_options(backend, given)
    settings = {"method": "auto" if method == "auto" else backend.name, **common}
    settings |= {name: each for name, each in own.items() if isinstance(each, str | int | float | None)}
    if earlier:
        resuming.require_unchanged(earlier, settings | {"method": earlier.settings["method"]})
        if backend.name != earlier.method:
            raise OptionError(f"Cannot resume with {backend.name}: that fit was made by {earlier.method}.")
        settings["draws"] += earlier.shape[1]
    run = Run(
        common["chains"], common["draws"], common["warmup"], common["seed"], own,
        _JOBS.read(jobs) or cores(), bool(progress), common["keep"], executor,
        _read_init(init, common["chains"]),
    )  # fmt: skip
    _require_needs(backend, model, common["evidence"])
    if isinstance(backend, ChainBackend) and executor is None:
        backend.prepare(model, run)
        prepare_scouting(backend, model)
    prepared, compiled_by_now = time.perf_counter(), model.compile_seconds

    def finished(record: Record) -> Record:
        since = model.compile_seconds - compiled_by_now
        seconds = {
            "compile": compiled + prepared - began + since,
            "sample": time.perf_counter() - prepared - since,
        }
        return record._replace(
            method=backend.name, settings=settings, seconds=seconds, data_seed=model.dataset.seed
        )

    extras = Extras(
        common["thin"], common["target_ess"], common["evidence"], earlier, None, common["save_warmup"]
    )
    if isinstance(backend, ChainBackend):
        if checkpoint is not None:
            extras = extras._replace(checkpoint=lambda record: _save(finished(record), checkpoint))
        return finished(run_chains(backend, model, run, extras))
    if run.init and not backend.has_starts:
        raise OptionError(f"init is for methods that start somewhere, and {backend.name} does not.")
    for name in ("target_ess", "save_warmup", "an executor"):
        if common.get(name, executor):
            raise OptionError(f"{name} is for minippl's Markov chain methods, and {backend.name} is not one.")
    Outputs(model, run.keep).require_room(run.chains, run.draws)
    if isinstance(backend, Backend):
        from minippl.inference.plug_ins import run_plug_in

        return finished(run_plug_in(backend, target, model, run, extras))
    if extras.thin > 1:
        raise OptionError(f"thin is for Markov chain methods, and {backend.name} is not one.")
    assert isinstance(backend, BuiltIn)
    return finished(backend.sample(model, run))


def read_seed(seed: Any) -> int:
    return int.from_bytes(os.urandom(4)) >> 1 if seed is None else int(_SEED.read(seed))


def _expects_every_unknown(method: Any, given: Mapping[str, Any]) -> bool:
    """A plug-in does, and so does a user's proposal."""
    return method not in ("auto", *BUILT_IN) or not isinstance(given.get("proposal", ""), str)


def _note(line: str) -> None:
    print(line, file=sys.stderr)


def _save(record: Record, path: Any) -> None:
    try:
        Result(record).save(path)
    except OptionError as fault:  # the run is worth more than its copy
        _note(f"warning: the draws so far were not saved: {fault}")


def _choose(model: Bound, method: Any, given: dict[str, Any], note: Callable[[str], None]) -> Method:
    """`auto` also removes from `given` the options of the methods that it passed over."""
    if method != "auto":
        return find_backend(method)
    from minippl.inference.auto import choose

    backend, line = choose(model)
    note(line)
    for name in given.keys() - {option.name for option in backend.options}:
        if any(name == option.name for other in BUILT_IN for option in find_backend(other).options):
            del given[name]
            note(f"The option {name} has no effect on {backend.name}.")
    return backend


def _own_options(backend: Method, given: Mapping[str, Any]) -> dict[str, Any]:
    own = {option.name: option.read(given.get(option.name)) for option in backend.options}
    for name in given.keys() - own.keys():
        known = ", ".join([*(option.name for option in _COMMON), "jobs", "init", "resume", *own])
        raise OptionError(f"{backend.name} has no option {name!r}.", hint=f"Its options are {known}.")
    return own


def _require_needs(backend: Method, model: Bound, evidence: bool) -> None:
    needs = backend.needs
    if "gradients" in needs and model.discrete_dim:
        names = ", ".join(each.name for each in model.unknowns if each.is_discrete)
        raise OptionError(
            f"{backend.name} needs gradients, so it cannot sample discrete unknowns ({names}).",
            hint="Use --method auto (the default) or --method gibbs.",
        )
    if "proper prior" in needs or evidence:
        model.require_proper_prior("the evidence" if evidence else backend.name)
    if "bounded support" in needs:
        for each in model.unknowns:
            if not is_bounded(model, each):
                raise OptionError(f"{backend.name} needs bounded support, but {each.name} is unbounded.")


def is_bounded(model: Bound, part: Part) -> bool:
    from minippl.graph.ancestral.proposals import BOUNDED_KINDS

    if part.is_discrete:
        return bool((np.abs([model.discrete_lower, model.discrete_upper])[:, part.values] < UNBOUNDED).all())
    if part.is_missing:
        return bool(np.isfinite(model.missing_elements[part.name][1:]).all())
    declared = part.leaf.declared
    return declared.kind in BOUNDED_KINDS or bool(declared.lower and declared.upper)


def _read_init(init: Any, chains: int) -> Sequence[Values]:
    """One set of values serves every chain. A list has a set for each."""
    if init is None:
        return []
    from minippl.data.reading import read_starts

    if len(sets := read_starts(init)) not in (1, chains):
        raise OptionError(f"init has {len(sets)} sets of starting values, for {chains} chains.")
    return sets * (chains // len(sets))
