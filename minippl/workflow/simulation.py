"""Draws of the parameters from the prior, and of the outcomes given them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from minippl.compiler.codegen.workspace import Workspace
from minippl.data.dataset import Dataset
from minippl.data.reading import read_data, read_values
from minippl.errors import DataError, ModelError, OptionError
from minippl.frontend import tree
from minippl.graph import outcomes
from minippl.graph.ancestral.sampler import FREE, OPTIONAL
from minippl.graph.roles import Roles
from minippl.graph.variates import call_of
from minippl.inference.backend import Option, whole_number
from minippl.lowering.terms import Term
from minippl.results.names import listed
from minippl.results.record import Record
from minippl.results.result import Result
from minippl.runtime import points
from minippl.runtime.source import BugsSource, Source
from minippl.workflow import leaks
from minippl.workflow.absent import read_with_absent_outcomes
from minippl.workflow.predictive import censoring_warnings, require_one_statement_each
from minippl.workflow.prior import Completer
from minippl.workflow.replay import Replay, State, dataset_of, model_of, roles_in
from minippl.workflow.rows import call_rows, require_room, seed_or_random, why_rejected

_DRAWS = Option("draws", whole_number(1), 1000, "")
_ROUNDS = 100  # of drawing again what the model rejected


def data_set(simulation: Result, draw: int) -> dict[str, Any]:
    record = simulation._record
    model = model_of(record)
    require_data_outcomes(model, "a simulated data set")
    for node in _censoring(roles_in(model)):
        message = "a simulated data set needs a rule for which values are censored, and a model has none"
        raise ModelError(message, node.span, "Censor the simulated values yourself.")
    if request := model.program.translated:
        from minippl.workflow import bugs

        return bugs.data_set(
            record, request.script, {name: simulation[name][0, draw] for name in request.outcomes}
        )
    values = {
        name: datum.values if datum.missing is None else np.where(datum.missing, np.nan, datum.values)
        for name, datum in record.data.items()
    }
    declared = model.program.declarations("data")
    names = {each.name for each in declared}
    values |= {name: simulation[name][0, draw] for name in simulation if model.program.root(name) in names}
    data = {name: np.ma.masked_where(np.isnan(each), each).tolist() for name, each in values.items()} | dict(
        record.labels
    )
    try:
        read_data(declared, data)
    except DataError as fault:
        raise out_of_bounds(fault) from None
    return data


def out_of_bounds(fault: DataError) -> DataError:
    hint = "A declared bound only checks data. To keep draws within it, truncate with T[lower, upper]."
    return DataError(f"The simulated data are not as declared. {fault.message}", fault.span, hint)


def _censoring(roles: Roles) -> list[tree.Node]:
    return [
        *(each.node for each in roles.tails),
        *(roles.parameters[name].declared for name in roles.censored),
    ]


def _uncensored(roles: Roles) -> list[Term]:
    return [each for each in roles.variate_terms if each not in roles.tails]


def require_data_outcomes(model: Source, purpose: str) -> None:
    names = {each.name for each in model.program.declarations("data")}
    for term in _uncensored(roles_in(model)):
        if term.variable is None or model.program.root(term.variable) not in names:
            message = f"{purpose} needs each variate to be a variable of the data block, but this one is not"
            raise ModelError(message, call_of(term).arguments[0].span)


def require_no_leaks(replay: Replay, drawn: Collection[str], purpose: str) -> None:
    """Refuse missing elements that nothing can fill, or whose values are needed before they are drawn."""
    if drawn:
        replay.bound.require_split(purpose)
    missing = replay.dataset.missing
    for name in (each for each in missing if each not in replay.roles.observed):
        raise DataError(f"`{name}` has missing elements, but no statement gives it a distribution")
    for leak in leaks.into_draws(replay, missing, drawn):
        raise leak.fault(purpose)


def require_drawable(replay: Replay, purpose: str) -> None:
    replay.bound.require_split(purpose)
    for term in (each for each in replay.terms if each.variable in replay.dataset.missing):
        if term.distribution and term.distribution.is_discrete and term.distribution.variate.rank:
            message = (
                f"{purpose} needs `{term.variable}` in the data, since its counts fix the number of trials"
            )
            raise ModelError(message, term.node.span)


class Simulator:
    """If it keeps the censoring, the censored values stay, and the parameters are drawn given them."""

    def __init__(self, model: Source, dataset: Dataset, purpose: str, keeps_censoring: bool = False) -> None:
        self.replay, self.purpose = Replay(model, dataset), purpose
        self.keeps_censoring = keeps_censoring and bool(_censoring(self.replay.roles))
        self.warnings: list[str] = []
        self.replay.bound.require_split(purpose)
        self.replay.set_padding()

    def _require_outcomes(self) -> None:
        roles = self.replay.roles
        require_no_leaks(self.replay, (), self.purpose)
        require_drawable(self.replay, self.purpose)
        for term in _uncensored(roles):
            if term.variable is None:
                what = "a fixed value" if term.site in roles.literals else "an expression"
                raise ModelError(
                    f"{self.purpose} needs each variate to be a variable, but this one is {what}",
                    call_of(term).arguments[0].span,
                    "Give the outcome, on the scale that is modelled, a name in the data block.",
                )
        if self.keeps_censoring:
            self._require_given_censoring()

    def _require_given_censoring(self) -> None:
        roles, missing = self.replay.roles, self.replay.dataset.missing
        for term in roles.tails:
            if term.variable in missing and missing[term.variable].all():
                raise DataError(f"{self.purpose} needs `{term.variable}`, since it keeps the censored values")
            if roles.normalisers:
                raise ModelError(
                    f"{self.purpose} cannot keep censored values that are truncated too", term.node.span
                )

    def parameters(self, count: int, seed: int) -> State:
        """Draws of the prior alone, beside the given outcomes."""
        replay, bound = self.replay, self.replay.bound
        require_room(count, replay.tag_count)
        for leak in leaks.into_priors(replay, replay.roles.observed, replay.parameters):
            raise leak.fault(self.purpose)
        bound.prior.require_statements(self.purpose, ())
        (given, free), state = self._given({}), replay.blank(count)
        drawn = Completer(replay, free, (), seed).independent(given, count, self.warnings)
        state.reals[:, : bound.constrained_dim], state.ints[:, : bound.discrete_dim] = drawn
        return state

    def draw(self, count: int, fix: Mapping[str, np.ndarray], seed: int) -> State:
        replay, bound = self.replay, self.replay.bound
        self._require_outcomes()
        require_room(count, replay.tag_count)
        given, free = self._given(fix)
        drawn_names = set(replay.parameters) - set(fix)
        for leak in leaks.into_draws(replay, replay.roles.observed, drawn_names, self.keeps_censoring):
            raise leak.fault(self.purpose)
        bound.prior.require_statements(self.purpose, fix)
        completer, workspace = Completer(replay, free, fix, seed, self.keeps_censoring), Workspace((seed, 3))
        closure, wanted = (
            bound.closure(outcomes.draw_outcomes, self.keeps_censoring),
            self._outcomes_to_draw(),
        )
        state, pending, redrawn, cause = replay.blank(count), np.arange(count), 0, None
        for _ in range(_ROUNDS):
            drawn = completer.independent(given, len(pending), self.warnings)
            batch = replay.blank(len(pending))
            batch.reals[:, : bound.constrained_dim], batch.ints[:, : bound.discrete_dim] = drawn
            failed = call_rows(bound, closure, workspace, *batch, wanted) < 0
            state.reals[pending], state.ints[pending] = batch
            pending, redrawn = pending[failed], redrawn + int(failed.sum())
            if not pending.size:
                break
            cause = why_rejected(bound, closure, pending[0], "no outcomes can be drawn: ", *state, wanted)
        if cause and pending.size:
            raise cause
        require_one_statement_each(replay, state)
        if cause:
            self.warnings.append(
                f"{redrawn:,} draws of the prior were replaced by others, which leaves out its extremes. "
                f"At these, {cause.message} ({cause.span}). The prior may be too vague."
            )
        return state

    def _given(self, fix: Mapping[str, np.ndarray]) -> tuple[State, np.ndarray]:
        """A row with the fixed parameters, and flags by tag for the others."""
        replay = self.replay
        given, free = replay.blank(1), (~replay.undefined).astype(np.int64)
        for name in fix:
            if name not in replay.parameters:
                hint = f"The parameters are {listed(replay.parameters, 20)}."
                raise OptionError(f"cannot fix `{name}`: it is not a parameter", hint=hint)
            if np.isnan(fix[name]).any():
                raise OptionError(f"cannot fix `{name}`: some of its values are missing")
            free[replay.places[name].tags] = 0
        whole = {
            name: np.broadcast_to(each, replay.places[name].shape) if not each.ndim else each
            for name, each in fix.items()
        }
        points.fill(replay.bound, whole, given.reals[0], given.ints[0], ())
        return given, free

    def _outcomes_to_draw(self) -> np.ndarray:
        """All of them, less given elements that are no variate, such as the start of an autoregression."""
        replay = self.replay
        wanted = np.zeros(replay.tag_count, np.int64)
        for name in replay.outcomes:
            wanted[replay.places[name].tags] = OPTIONAL
        spoilt = replay.roles.computed_from(replay.dataset.missing)
        for name in replay.outcomes:
            if name not in replay.dataset.values and name in spoilt:
                wanted[replay.places[name].tags] = FREE
        return np.where(replay.is_missing, FREE, wanted)


def read_inputs(model: Source, data: Any, settings: Mapping[str, Any], seed: int) -> Dataset:
    """The outcomes may be absent. A fit's data keep the seed of their transformed data."""
    dataset, _ = read_with_absent_outcomes(model.program, roles_in(model).observed, data, settings, {})
    return dataset._replace(seed=data.seed if isinstance(data, Dataset) else seed)


def prior_of(record: Record, with_outcomes: bool) -> Record:
    """As many draws from a fit's prior as it has in a chain."""
    model, dataset, count = model_of(record), dataset_of(record), record.shape[1]
    if with_outcomes:
        return simulate(model, dataset, count, None, record.seed, {})
    simulator = Simulator(model, dataset, "drawing from the prior")
    replay, state = simulator.replay, simulator.parameters(count, record.seed)
    stale, shape = replay.roles.computed_from(replay.roles.observed), (1, count)
    derived = replay.derived(state, stale, Workspace((record.seed, 4)), shape, simulator.warnings)
    return record._replace(
        variables=replay.variables(state, replay.parameters, shape) | derived,
        weighted=None,
        sample_stats={},
        layout="independent",
        method="simulation",
    )


def with_program(
    model: Source | BugsSource, data: Any, settings: Mapping[str, Any]
) -> tuple[Source, Any, Mapping[str, Any]]:
    if isinstance(model, Source):
        return model, data, settings
    from minippl.workflow.bugs import for_simulation

    return *for_simulation(model, data, settings), {}


def simulate(
    model: Source | BugsSource, data: Any, draws: Any, fix: Any, seed: Any, settings: Mapping[str, Any]
) -> Record:
    count, seed = _DRAWS.read(draws), seed_or_random(seed)
    model, data, settings = with_program(model, data, settings)
    simulator = Simulator(model, read_inputs(model, data, settings, seed), "simulation")
    replay, warnings = simulator.replay, simulator.warnings
    state = simulator.draw(count, {} if fix is None else read_values(fix), seed)
    warnings += censoring_warnings(replay.roles)
    variables = replay.variables(state, replay.places, (1, count))
    variables |= replay.derived(
        state, leaks.stale(replay.roles, replay.roles.observed), Workspace((seed, 4)), (1, count), warnings
    )
    record = replay.record(variables, method="simulation", seed=seed, layout="independent")
    if model.program.translated:  # which only data tell in BUGS
        record = record._replace(settings={"outcomes": replay.outcomes})
    return record._replace(warnings=list(dict.fromkeys(warnings)))
