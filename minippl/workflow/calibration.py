"""Simulation-based calibration: fit data simulated from the prior, and rank the truth among the draws.

If the method is right, each rank is uniform (Talts et al., 2018). The log likelihood is ranked as well, since
a method that ignored the data would pass on the parameters alone (Modrak et al., 2023).
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, ThreadPoolExecutor, wait
from contextlib import ExitStack
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from minippl.data.dataset import Dataset
from minippl.data.reading import read_data
from minippl.diagnostics.convergence import ess
from minippl.diagnostics.ranks import normal_scores
from minippl.errors import DataError, InferenceError, MinipplError, OptionError
from minippl.inference.backend import Option, whole_number
from minippl.inference.driver import sample
from minippl.inference.progress import Progress
from minippl.inference.target import Target
from minippl.inference.threads import TICK, cores
from minippl.results.names import element_names
from minippl.results.result import Result
from minippl.runtime.source import BugsSource, Source
from minippl.workflow.pointwise import find_points, score
from minippl.workflow.replay import Replay, State
from minippl.workflow.rows import seed_or_random
from minippl.workflow.simulation import (
    Simulator,
    out_of_bounds,
    read_inputs,
    require_data_outcomes,
    with_program,
)
from minippl.workflow.verdicts import LIKELIHOOD, Calibration

_PURPOSE = "calibration"
_SIMULATIONS = Option("simulations", whole_number(10, 100_000), 200, "")
_JOBS = Option("jobs", whole_number(1), None, "")
_RANKED = 100  # nearly independent draws, among which the truth is ranked
_ENOUGH, _FEWEST = 50, 10  # effective draws: with less than the first a chain runs longer
_MOST_LENGTHENING = 32
_UNSUITED = ("keep", "init", "resume", "checkpoint", "evidence")


class _Task(NamedTuple):
    model: Source
    dataset: Dataset
    truth: State
    seed: int
    options: Mapping[str, Any]
    target: type[Target]


class _Outcome(NamedTuple):
    ranks: np.ndarray  # between 0 and 1
    method: str
    is_short: bool  # of effective draws, even at the longest
    diverged: bool


def calibrate(
    model: Source | BugsSource,
    data: Any,
    settings: Mapping[str, Any],
    target: type[Target],  # what a plug-in is handed
    *,
    simulations: int | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    progress: bool = True,
    executor: Executor | None = None,
    **options: Any,
) -> Calibration:
    count, seed = _SIMULATIONS.read(simulations), seed_or_random(seed)
    options = {"chains": 2, "draws": 500} | {name: each for name, each in options.items() if each is not None}
    for name in options.keys() & _UNSUITED:
        raise OptionError(f"calibrate has no option {name!r}.")
    if not isinstance(executor, Executor | None):
        hint = "For a Dask client, pass client.get_executor()."
        raise OptionError("executor must be a concurrent.futures.Executor.", hint=hint)
    model, data, settings = with_program(model, data, settings)
    require_data_outcomes(model, _PURPOSE)
    simulator = Simulator(model, read_inputs(model, data, settings, seed), _PURPOSE, keeps_censoring=True)
    replay, state = simulator.replay, simulator.draw(count, {}, seed)
    if not replay.bound.constrained_dim + replay.bound.discrete_dim:
        raise OptionError("calibration needs a model with parameters")
    seeds = np.random.default_rng((seed, 5)).integers(2**31, size=count).tolist()
    tasks = [
        _Task(model, _data_set(replay, truth), truth, seeds[i], options, target)
        for i, truth in enumerate(state.rows([row]) for row in range(count))
    ]
    results = _run_all(tasks, executor, _JOBS.read(jobs) or cores(), progress)
    finished = [each for each in results if isinstance(each, _Outcome)]
    faults = [each for each in results if isinstance(each, InferenceError)]
    if 2 * len(faults) > count:
        raise faults[0]
    record = replay.bound.record({}, method="", seed=seed)._replace(
        variables=replay.variables(state, replay.parameters, (1, count))
    )
    is_used = {name: ~replay.undefined[replay.places[name].tags] for name in replay.parameters}
    names = {name: list(compress(element_names(record, name), used)) for name, used in is_used.items()}
    ranks = np.array([each.ranks for each in finished])[
        :, np.concatenate([*is_used.values(), np.ones(int(bool(replay.terms)), bool)])
    ]
    names |= {LIKELIHOOD: [LIKELIHOOD]} if replay.terms else {}
    warnings = [*dict.fromkeys(simulator.warnings), *_warnings(finished, faults, count)]
    for entry in filter(replay.roles.is_weighted, replay.roles.likelihood):
        warnings.append(
            f"The term at {entry.term.node.span} has a weight, which simulated data know nothing of. "
            "Unless it is 1, even a right method can fail the check."
        )
    method = ", ".join(dict.fromkeys(each.method for each in finished))
    return Calibration(model.name, method, seed, names, ranks, warnings)


def _data_set(replay: Replay, truth: State) -> Dataset:
    """Nulls among given values stay, since they are part of the problem that the method has to solve."""
    nulls = replay.ignored | {name: each for name, each in replay.nulls.items() if not each.all()}
    values = replay.dataset.values | {name: truth.shaped(replay.places[name])[0] for name in replay.outcomes}
    if replay.model.program.translated:
        return Dataset({name: np.array(each, order="C") for name, each in values.items()}, nulls, {})
    try:
        return read_data(
            replay.model.program.declarations("data"),
            Dataset(values, nulls, replay.dataset.labels, seed=replay.dataset.seed),
        )
    except DataError as fault:
        raise out_of_bounds(fault) from None


def _run_all(tasks: list[_Task], executor: Executor | None, jobs: int, progress: bool) -> list[Any]:
    with ExitStack() as stack:
        bar = stack.enter_context(Progress(progress))
        is_local = executor is None
        if executor is None:
            executor = ThreadPoolExecutor(jobs)
            stack.callback(executor.shutdown, wait=False, cancel_futures=True)
            first = tasks[0]  # its compiler is made now, so that the threads share it
            first.model.compiler(frozenset(first.dataset.missing))
        futures = [executor.submit(_rank, each) for each in tasks]
        stack.callback(lambda: [each.cancel() for each in futures])
        pending = set(futures)
        while pending:
            ended, pending = wait(pending, TICK, FIRST_COMPLETED)  # on Windows, Ctrl-C cuts no wait short
            # A fault in the model or the options ends it all at once.
            for fault in filter(None, (each.exception() for each in ended)):
                if is_local or isinstance(fault, MinipplError):
                    raise fault
                raise InferenceError(
                    f"A fit could not be run on the executor ({type(fault).__name__}: {fault})."
                ) from fault
            bar.show("Fitting simulated data", len(tasks) - len(pending), len(tasks))
        return [each.result() for each in futures]


def _rank(task: _Task) -> _Outcome | InferenceError:
    model, options = task.model, dict(task.options)
    target, replay = task.target(model.bind(task.dataset)), Replay(model, task.dataset)
    longer = 1
    while True:
        try:
            fit = Result(sample(target, seed=task.seed, jobs=1, progress=False, **options))
        except InferenceError as fault:
            return fault
        truth, draws = _quantities(replay, task.truth, fit)
        sizes = _effective_sizes(draws, fit)
        if sizes.min() >= _ENOUGH or longer == _MOST_LENGTHENING:
            break
        longer = min(
            longer * 2 ** math.ceil(math.log2(_RANKED / max(sizes.min(), _FEWEST))), _MOST_LENGTHENING
        )
        options["draws"] = longer * int(task.options["draws"])
    random, ranks = np.random.default_rng(task.seed), np.empty(len(truth))
    counts = np.clip(sizes, _FEWEST, _RANKED).astype(int).clip(max=len(draws))
    for count in np.unique(counts):
        chosen = counts == count
        thinned = draws[np.linspace(0, len(draws) - 1, count, dtype=int)][:, chosen]
        is_tied = np.isclose(
            thinned, truth[chosen], rtol=1e-12, atol=1e-14 * (np.ptp(thinned, axis=0) < 1e-14)
        )
        below = ((thinned < truth[chosen]) & ~is_tied).sum(axis=0)
        # A uniform place among the ties, and within the rank, makes it exactly uniform.
        ranks[chosen] = (below + random.random(chosen.sum()) * (is_tied.sum(axis=0) + 1)) / (count + 1)
    return _Outcome(ranks, fit.method, sizes.min() < _ENOUGH, bool(fit.diagnostics.get("divergences")))


def _quantities(replay: Replay, truth: State, fit: Result) -> tuple[np.ndarray, np.ndarray]:
    """The parameters and the log likelihood: at the truth, and with a row for each draw."""
    state = State(*map(np.concatenate, zip(truth, replay.fitted(fit._record, slice(None)), strict=True)))
    for name in fit._record.undefined.keys() & replay.parameters:  # which have no draws
        positions = list(fit._record.undefined[name])
        state.of(replay.places[name])[:, positions] = truth.of(replay.places[name])[:, positions]
    columns = [state.of(replay.places[name]) for name in replay.parameters]
    if replay.terms:
        is_point = find_points(replay, truth)[1]
        total = np.nansum(score(replay, state)[:, is_point], axis=1, keepdims=True)
        columns.append(np.nan_to_num(total))
    values = np.concatenate(columns, axis=1, dtype=float)
    return values[0], values[1:]


def _effective_sizes(draws: np.ndarray, fit: Result) -> np.ndarray:
    """Constants, and draws that are no Markov chain, count in full."""
    sizes, varies = np.full(draws.shape[1], float(max(len(draws), _ENOUGH))), np.ptp(draws, axis=0) > 1e-14
    if fit._record.layout == "chains" and varies.any():
        scores = normal_scores(draws.T[varies]).reshape(-1, *fit._record.shape)
        sizes[varies] = np.nan_to_num(ess(scores), nan=_FEWEST)
    return sizes


def _warnings(finished: list[_Outcome], faults: list[InferenceError], count: int) -> list[str]:
    found = []
    if faults:
        found.append(
            f"{len(faults):,} of {count:,} fits failed and are left out, which can distort the ranks. "
            f"The first said: {faults[0].message}"
        )
    if short := sum(each.is_short for each in finished):
        found.append(
            f"{short:,} of {count:,} fits had fewer than {_ENOUGH} effective draws of some parameter, "
            f"even when run {_MOST_LENGTHENING} times as long. Slow mixing alone can fail the check."
        )
    if diverged := sum(each.diverged for each in finished):
        found.append(f"{diverged:,} of {count:,} fits had divergent transitions.")
    return found
