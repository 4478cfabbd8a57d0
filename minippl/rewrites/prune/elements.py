"""Which elements are unused, and which barren."""

from __future__ import annotations

import numpy as np

from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.nodes import INT, Buffer, Check, Factor, Statement, Value, walk
from minippl.compiler.passes.staging import dependents
from minippl.frontend import tree
from minippl.graph.ancestral import proposals
from minippl.graph.dependence import may_fail
from minippl.graph.ground import Ground
from minippl.graph.intervals import Interval, Intervals, between
from minippl.graph.plated import FactorGraph, graph_of
from minippl.lowering.syntax import names_read
from minippl.runtime.binding import Binding, Part
from minippl.runtime.ground import elements_of, ground_of
from minippl.runtime.omission import ranges


def _movable(model: Binding) -> list[Part]:
    """Missing data, and the parameters outside tuples that have fixed bounds and are in no declaration."""
    declarations = model.lowered.program.declarations("parameters")
    read = names_read(each.declared for each in declarations)
    names = {
        each.name
        for each in declarations
        if not model.lowered.varies(each.declared.lower, each.declared.upper)
    }
    return [each for each in model.unknowns if each.is_missing or each.name in names - read]


def unused_elements(model: Binding) -> np.ndarray:
    is_read = ground_of(model).read_by()
    found = np.zeros_like(is_read)
    for part in _movable(model):
        place = elements_of(model, part)
        if is_read[place].any() and not (part.is_missing or part.leaf.transform):
            found[place] = ~is_read[place]
    return found


def barren_elements(model: Binding, of_parameters: bool) -> np.ndarray:
    """Among the missing data, and perhaps the parameters."""
    ground, graph = ground_of(model), graph_of(model.lowered)
    parts = [each for each in _movable(model) if each.is_missing or of_parameters]
    by_name, checks = {each.name: each for each in parts}, _Checks(model, graph)

    def sums_to_one(site: Statement) -> bool:
        if not isinstance(site, Factor) or site.term.within or not site.term.distribution:
            return False
        part, term = by_name.get(graph.stated_name(site)), site.term
        if (
            part is None
            or not proposals.has_generator(term)
            or term.distribution.is_discrete != part.is_discrete
        ):
            return False
        if part.is_missing:
            return True
        is_unit = not part.leaf.transform or graph.variables[part.name].is_unit(site.arguments[0])
        return (
            is_unit
            and proposals.fills(term, part.leaf)
            and not term.distribution.period
            and checks.hold(site)
        )

    own_terms, own = ground.variates.terms, ground.variates.elements
    sizes = np.diff(ground.variates.starts)
    is_sound = (
        ground.terms_where(sums_to_one) & (sizes == ground.variate_size) & ((sizes == 1) | (ground.arm == 0))
    )
    is_sound[own_terms[~ground.stated_once()[own] | _is_cut(model, ground, parts)]] = False
    can_draw = np.bincount(own, minlength=ground.element_count) > 0
    can_draw[own[~is_sound[own_terms]]] = False
    counted = ground.terms_where(
        lambda site: not (isinstance(site, Check) and (site.fatal or checks.hold(site)))
    )
    while True:  # an array of constrained vectors or matrices goes as a whole
        found = ground.barren(can_draw, counted)
        wholes = (elements_of(model, each) for each in parts if each.leaf.transform and not each.is_missing)
        split = [place for place in wholes if found[place].any() and not found[place].all()]
        if not split:
            return found
        can_draw[np.r_[tuple(split)]] = False


def _is_cut(model: Binding, ground: Ground, parts: list[Part]) -> np.ndarray:
    """For each element of each variate, whether its bounds cut off a mass that matters.

    A constant mass cancels, where the bounds are plainly no observation and the draw can keep to them.
    """
    terms, elements = ground.variates.terms, ground.variates.elements
    is_bounded, is_literal = np.zeros((2, ground.element_count), bool)
    for part in (each for each in parts if not each.is_missing):
        ends = [each for each in (part.leaf.declared.lower, part.leaf.declared.upper) if each]
        is_bounded[elements_of(model, part)] = bool(ends)
        is_literal[elements_of(model, part)] = not any(
            isinstance(n, tree.Name) for each in ends for n in each.walk()
        )
    if not is_bounded.any():
        return is_bounded[elements]
    (lower, upper), supports = ranges(model), ground.supports[terms]
    cuts = is_bounded[elements] & ((lower[elements] > supports[:, 0]) | (upper[elements] < supports[:, 1]))
    has_tails = ground.terms_where(
        lambda site: isinstance(site, Factor) and getattr(site.term.distribution, "log_cdf", None)
    )
    return np.asarray(cuts & ~((ground.is_constant & has_tails)[terms] & is_literal[elements]))


class _Checks:
    """A statement whose arguments may be invalid also constrains the unknowns that they read."""

    def __init__(self, model: Binding, graph: FactorGraph) -> None:
        self.are_arguments_trusted = model.lowered.program.translated is not None  # as JAGS trusts them
        self.graph, self.intervals = graph, Intervals(graph, _given(model, graph))

    def hold(self, site: Check | Factor) -> bool:
        """Whether it never rejects, given that a variate is drawn from its distribution."""
        if isinstance(site, Check):
            return self.intervals.holds(site.condition)
        if self.are_arguments_trusted:
            return True
        (variate, *others), located = site.arguments, site.term.distribution.location_scale
        if site.term.has_lower and site.term.has_upper and not self.graph.varying.isdisjoint(others[-2:]):
            return False
        if located and self.intervals.of(_source(site.arguments[located.location])):
            others = [each for at, each in enumerate(others, 1) if at != located.location]
        wholes = self.graph.variables.values()
        doubtful = [_source(each) for each in others if not any(whole.is_unit(each) for whole in wholes)]
        reached = dependents(site.body, filter(self.graph.varying.__contains__, doubtful))
        if isinstance(variate, Value):
            reached -= dependents(site.body, [variate])
        return all(
            isinstance(each, Check) and (each.fatal or self.intervals.holds(each.condition))
            for each in walk(site.body)
            if each in reached and may_fail(each)
        )


def _source(argument: Value | Stored) -> Value | Buffer:
    return argument if isinstance(argument, Value) else argument.buffer


def _given(model: Binding, graph: FactorGraph) -> dict[Value | Buffer, Interval | None]:
    (lower, upper), found = ranges(model), dict[Value | Buffer, Interval | None]()
    for part in model.unknowns:
        place, kind = elements_of(model, part), part.leaf.declared.kind
        low, high = (np.zeros(1), np.ones(1)) if kind == "simplex" else (lower[place], upper[place])
        found[graph.variables[part.name].buffer] = between(low, high, is_open=not part.is_discrete)
    for name, (source, _, _, unguarded, _) in model.lowered.inputs.items():
        values = model.dataset.values[name]
        values = values[~model.dataset.missing[name]] if name in model.dataset.missing else values
        found |= dict.fromkeys([source, unguarded or source], between(values, values, is_open=False))
    for value in model.lowered.constants.values():
        if isinstance(value, Stored) and value.buffer not in found and value.buffer in model.environment:
            found[value.buffer] = between(model.array(value), model.array(value), is_open=False)
        elif isinstance(value, Value) and value in model.environment:
            number = np.array([model.environment[value]]).view(int if value.type == INT else float)
            found[value] = between(number, number, is_open=False)
    return found
