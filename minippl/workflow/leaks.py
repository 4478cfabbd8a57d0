"""What a model takes from outcomes that are drawn afresh or left out, and would carry into the result."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from minippl.compiler.ir.nodes import Factor
from minippl.errors import MinipplError, ModelError, Span
from minippl.frontend import tree
from minippl.graph.outline import Entry
from minippl.graph.roles import Roles
from minippl.graph.sources import NOTHING
from minippl.runtime.binding import Binding
from minippl.runtime.ground import elements_of, ground_of
from minippl.workflow.replay import Replay


class Leak(NamedTuple):
    name: str
    span: Span

    def fault(self, purpose: str) -> ModelError:
        return ModelError(
            f"{purpose} draws the outcomes afresh, but `{self.name}` is taken from their given values here",
            self.span,
            "Give what is needed here as data of its own.",
        )


def stale(roles: Roles, changing: Collection[str]) -> set[str]:
    """The variables that would not follow if the `changing` data were drawn afresh."""
    return roles.computed_from(changing) - roles.outcomes


def _at(node: tree.Node, names: Iterable[str]) -> Iterator[Leak]:
    for name in sorted(names):
        uses = (each for each in node.walk() if isinstance(each, tree.Name) and each.name == name)
        yield Leak(name, next(uses, node).span)


def _choosing(roles: Roles, entry: Entry) -> set[str]:
    """What decides whether a term runs, and at which elements."""
    variates = [(each.variate or NOTHING).picks | each.control.names for each in roles.densities(entry)]
    return set(entry.control.names).union(*variates)


def _arguments(roles: Roles, entry: Entry) -> set[str]:
    densities = roles.densities(entry)
    variates = frozenset().union(*((each.variate or NOTHING).values for each in densities))
    return set(entry.inputs.names - variates).union(*(each.inputs.names for each in densities))


def into_replicates(roles: Roles) -> Iterator[Leak]:
    """A replicate is given the other outcomes, but must not be told which statement its own value chose."""
    for entry in roles.likelihood:
        yield from _at(entry.term.node, _choosing(roles, entry) & stale(roles, roles.observed))


def _starting_values(replay: Replay) -> set[str]:
    """The outcomes of which priors read only given elements that are no variate, such as a first capture."""
    roles, dataset = replay.roles, replay.bound.dataset
    read = {name for each in roles.entries if roles.role(each) == "prior" for name in each.names}
    if not (names := frozenset(read & roles.outcomes & roles.data.keys())):
        return set()
    try:  # as unknowns, their elements are in the ground graph
        nulls = {name: np.ones(dataset.values[name].shape, bool) for name in names}
        model = Binding(replay.model.compiler(names), dataset._replace(missing=nulls), replay.model.name)
        ground = ground_of(model)
    except MinipplError:
        return set()
    is_prior, is_likelihood = (
        ground.terms_where(lambda site, role=role: isinstance(site, Factor) and site.term.role == role)  # type: ignore[misc]
        for role in ("prior", "likelihood")
    )
    if not ground.variate_size[is_likelihood].all():
        return set()
    is_read, is_drawn = ground.read_by(is_prior), np.zeros(ground.element_count, bool)
    is_drawn[ground.variates.elements] = True
    places = {each.name: elements_of(model, each) for each in model.unknowns if each.name in names}
    return {
        name
        for name, at in places.items()
        if not (is_read[at] & (is_drawn[at] | np.ravel(replay.nulls.get(name, False)))).any()
    }


def into_priors(replay: Replay, changing: Collection[str], drawn: Collection[str]) -> Iterator[Leak]:
    """Into the sizes, or the prior of the `drawn` parameters. The bounds that they give are set aside."""
    roles = replay.roles
    computed = roles.computed_from(changing) - (_starting_values(replay) if drawn else set())
    for leaf in roles.parameters.values():
        yield from _at(leaf.declared, roles.leaves_read(*leaf.sizes) & computed)
    for entry in roles.entries:
        if not roles.about.get(entry.term.site, frozenset()).isdisjoint(drawn):
            yield from _at(entry.term.node, entry.names & computed)


def into_draws(
    replay: Replay, changing: Collection[str], drawn: Collection[str], keeps_censoring: bool = False
) -> Iterator[Leak]:
    """Into those priors, or the likelihood."""
    roles = replay.roles
    computed, old = roles.computed_from(changing), stale(roles, changing)
    yield from into_priors(replay, changing, drawn)
    for name in roles.censored if keeps_censoring else ():
        yield from _at(declared := roles.parameters[name].declared, roles.leaves_read(declared) & computed)
    for entry in roles.likelihood:
        is_given = keeps_censoring and entry.term.site in roles.censoring
        names = _arguments(roles, entry) | _choosing(roles, entry)
        yield from _at(entry.term.node, names & (computed if is_given else old))


def into_left_out_points(replay: Replay, summed: Collection[str]) -> Iterator[Leak]:
    """What a fit took from all its outcomes, and so from each point that LOO leaves out of it."""
    roles = replay.roles
    computed = roles.computed_from(roles.observed) - _starting_values(replay)
    for name, leaf in roles.parameters.items():
        if name not in summed and name not in roles.censored:
            yield from _at(leaf.declared, roles.leaves_read(leaf.declared) & computed)
    for entry in roles.entries:
        if roles.role(entry) == "prior":
            yield from _at(entry.term.node, entry.names & computed)
        else:
            summaries = {name for name in stale(roles, roles.observed) if roles.is_scalar(name)}
            yield from _at(entry.term.node, _arguments(roles, entry) & summaries)
