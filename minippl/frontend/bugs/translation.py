"""From a BUGS model and its data to a checked Stan program, and the data that this takes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from minippl.errors import ModelError
from minippl.frontend import tree
from minippl.frontend.bugs.bounds import is_declarable, moving_bounds
from minippl.frontend.bugs.code import Code
from minippl.frontend.bugs.densities import Densities
from minippl.frontend.bugs.dependences import Dependences
from minippl.frontend.bugs.evaluation import NodeArray
from minippl.frontend.bugs.expressions import Place
from minippl.frontend.bugs.graph import Graph
from minippl.frontend.bugs.nodes import Nodes
from minippl.frontend.bugs.order import Listed, Step, schedule, statements_of
from minippl.frontend.bugs.rewriting import rewritten
from minippl.frontend.bugs.stores import Stores
from minippl.frontend.bugs.syntax import Script, name_of, references
from minippl.frontend.bugs.validation import validate
from minippl.frontend.limits import deep_recursion
from minippl.frontend.typecheck.checker import check
from minippl.library.bugs.table import OBSERVABLE
from minippl.library.types import REAL

DEVIANCE = "deviance"
_NO_BOUND = 2.0**62  # of an int, as the lowering has it


class Request(NamedTuple):
    script: Script
    data: Mapping[str, np.ndarray]  # with NaN for NA
    has_deviance: bool = False
    outcomes: frozenset[str] = frozenset()  # they count as data even where none of their elements is given


class Translation(NamedTuple):
    program: tree.Program
    values: dict[str, np.ndarray]
    missing: dict[str, np.ndarray]


def translate(request: Request) -> Translation:
    script, data, has_deviance, outcomes = request
    with deep_recursion(), np.errstate(all="ignore"):
        graph, made = graph_of(script, data)
        stores = Stores(graph, outcomes)
        program = _program(script, stores, has_deviance, made)
    program.translated = request
    unread = (data.keys() & script.ranks().keys()) - graph.nodes.variables.keys()
    for name in sorted(unread):  # the data block's inputs, which a fit has to hold
        span = next(
            each.span for root in _roots(script) for each in references(root) if name_of(each) == name
        )
        sizes: list[tree.Expression] = [tree.Literal(span, each) for each in data[name].shape]
        declaration = tree.Declaration(span, name, tree.SizedType(span, "real", sizes, []), None)
        program.blocks["data"].append(declaration)
        stores.data[name] = data[name]
    check(program)
    return Translation(program, stores.data, stores.missing)


def _roots(script: Script) -> list[tree.Expression]:
    return [
        *script.sizes,
        *(each for relation in script.data + script.model for each in relation.expressions()),
    ]


def graph_of(script: Script, given: Mapping[str, np.ndarray]) -> tuple[Graph, frozenset[str]]:
    """The graph, once rewritten, and the variables that rewriting added."""
    data = dict(given) | (_run_data_block(script, given) if script.data else {})
    relations = script.model
    graph = Graph(Nodes(script, relations, data))
    validate(graph)
    graph.order  # noqa: B018  a cycle is reported in the user's terms
    written, shapes = set(data) | set(graph.nodes.variables), graph.nodes.variables
    while replacements := rewritten(graph, data):
        relations = [new for each in relations for new in replacements.get(id(each), [each])]
        for name, variable in shapes.items():  # the sizes stay as they were
            data.setdefault(name, np.full(variable.shape, np.nan))
        graph = Graph(Nodes(script, relations, data))
        graph.order  # noqa: B018
        for name, variable in shapes.items():
            if name in graph.nodes.variables:
                graph.nodes.variables[name].is_data = variable.is_data
    return graph, frozenset(graph.nodes.variables.keys() - written)


def _run_data_block(script: Script, data: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    from minippl.frontend.bugs.data_block import DataBlock

    nodes = DataBlock(script, data)
    if unsettled := [each for each in nodes.statements if len(each.pending)]:
        schedule(Dependences(nodes), nodes.statements, lambda statement, read: True)
        statement = unsettled[0]
        element = nodes.of(statement).element(statement.firsts[statement.pending[0]])
        raise ModelError(f"{element} is not a number", statement.relation.span)
    return {name: each.values.reshape(each.shape) for name, each in nodes.variables.items()}


def _program(script: Script, stores: Stores, has_deviance: bool, made: frozenset[str]) -> tree.Program:
    graph = stores.graph
    Densities(stores, False).settle_types()
    model = Densities(stores, True)
    terms = model.loops(_unlisted(graph.order), model.terms)
    blocks: dict[str, list[tree.Statement]] = {each: [] for each in tree.BLOCKS}
    blocks["parameters"] = _parameters(stores)
    blocks["model"] = model.computation() + terms

    report, completions = Densities(stores, False), {}
    for variable in stores.variables.values():
        is_constant = variable.name in stores.internal and not graph.undefined(variable).all()
        if variable.name not in made and (is_constant or not stores.is_complete(variable)):
            report.copied[variable] = None
            report.needed |= dict.fromkeys(
                each for each in stores.statements[variable] if each in set(graph.computing)
            )
            if variable in stores.own:
                completions[variable.name] = stores.computed(variable).name
    last = _deviance(report) if has_deviance and DEVIANCE not in stores.variables else []
    blocks["generated quantities"] = report.computation() + last
    blocks["data"] = stores.data_block()
    hidden = {name + mark for name in made for mark in ("", "'")} - {each.name for each in stores.parameters}
    undefined = {
        name: np.flatnonzero(graph.undefined(each)).tolist() for name, each in stores.variables.items()
    }
    undefined = {name: positions for name, positions in undefined.items() if positions}
    return tree.Program(
        [], blocks, script.text, None, frozenset(stores.internal | hidden), completions, undefined
    )


def _unlisted(steps: list[Step]) -> list[Step]:
    """Terms can be added in any order, so they keep their loops."""
    return [each for step in steps for each in (step.statements if isinstance(step, Listed) else [step])]


def _deviance(report: Densities) -> list[tree.Statement]:
    span = report.graph.nodes.statements[0].relation.span
    total = Code(tree.Name(span, DEVIANCE), REAL)
    declaration = tree.Declaration(span, DEVIANCE, tree.SizedType(span, "real", [], []), total.like(0).node)
    return [declaration, *report.loops(report.graph.drawing, partial(report.deviance, total))]


def _parameters(stores: Stores) -> list[tree.Statement]:
    """In an order in which a bound can read those before it."""
    graph, found = stores.graph, dict[NodeArray, tree.Statement]()
    for statement in statements_of(graph.order):
        variable = graph.nodes.of(statement)
        if variable not in stores.parameters or variable in found or not statement.relation.is_stochastic:
            continue
        store = stores.own[variable]
        bounds: list[Code | None] = [None, None]
        if store.kind in ("int", "real", "vector"):
            bounds = _static_bounds(stores, variable)
        if store.kind == "real" and is_declarable(graph, statement):
            for side, end in enumerate(moving_bounds(graph, statement)):
                read = {graph.nodes.variable(each) for each in references(end)} if end else set()
                if end and all(
                    each in found or (each not in stores.parameters and each.given.all()) for each in read
                ):
                    moving, static = Densities(stores, False).code(end, Place(statement, [])), bounds[side]
                    bounds[side] = (
                        moving.call(("fmax", "fmin")[side], static)
                        if static and variable in graph.confinement[0]
                        else moving
                    )
        found[variable] = stores.declare(store, None, *bounds)
    return list(found.values())


def _static_bounds(stores: Stores, variable: NodeArray) -> list[Code | None]:
    """For each element, those of its distribution and its censoring."""
    graph, store = stores.graph, stores.own[variable]
    ends = np.array([[-np.inf], [np.inf]]).repeat(variable.size, 1)
    for statement in stores.statements[variable]:
        if statement.relation.is_stochastic and statement.relation.distribution.name not in OBSERVABLE:
            ends[:, statement.elements] = np.array(graph.intervals.support(statement))[:, statement.rows]
    if (limits := graph.confinement[0].get(variable)) is not None:
        ends = np.array([np.maximum(ends[0], limits[0]), np.minimum(ends[1], limits[1])])
    unknown = graph.unknown(variable)
    if store.kind == "int":  # the others have one value
        ends = np.clip([np.ceil(ends[0]), np.floor(ends[1])], -_NO_BOUND, _NO_BOUND)
        held = np.where(stores.holds(variable), variable.values, ends[0, unknown].min())
        ends[:, ~unknown] = held[~unknown]
        if (varying := graph.varying(variable)).any():  # a fit holds their values in these places
            least, most = np.clip(graph.intervals.of_variable(variable), -_NO_BOUND, _NO_BOUND)
            ends[:, varying] = [[np.floor(least)], [np.ceil(most)]]
    else:
        ends[:, ~unknown] = [[-np.inf], [np.inf]]
    found: list[Code | None] = []
    for word, values in zip(("lower", "upper"), ends, strict=True):
        if (values == values[0]).all():
            is_open = np.isinf(values[0]) or (store.kind == "int" and abs(values[0]) == _NO_BOUND)
            found.append(None if is_open else Code.number(values[0], variable.span))
        else:
            values = values.astype(np.int64) if store.kind == "int" else values
            found.append(stores.table(variable, word, values, store.kind).code(variable.span))
    return found
