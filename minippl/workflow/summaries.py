"""Summaries of a fit's inputs, such as the means that centre them, which a prediction must not change."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from minippl.compiler.ir.nodes import REAL
from minippl.frontend import tree
from minippl.graph.outcomes import constant_leaves
from minippl.library import types
from minippl.lowering.syntax import assigned_names, names_read
from minippl.runtime.source import Source
from minippl.workflow.changes import is_close
from minippl.workflow.new_data import row_sizes
from minippl.workflow.replay import Replay, roles_in

_MOST_ELEMENTS = 5000  # each is written into the program
_STATISTICS: dict[str, Callable[[np.ndarray], float]] = {
    "mean": np.mean,
    "sd": lambda values: np.std(values, ddof=1) if values.size > 1 else 0.0,
    "min": np.min,
    "max": np.max,
}


def summaries(old: Replay, new: Replay) -> tuple[dict[str, np.ndarray], list[str]]:
    """The fit's values of the transformed data that sum up its rows, and which the new rows change."""
    roles, rows, leaves = new.roles, row_sizes(new.model), constant_leaves(new.bound.lowered)
    by_row = {each.name for each in leaves if names_read(each.sizes) & rows}
    assignments = (each for top in new.model.program.blocks["transformed data"] for each in top.walk())
    unpacked = {
        name
        for each in assignments
        if isinstance(each, tree.Assignment) and isinstance(each.target, tree.Container)
        for name in assigned_names(each)
    }
    names = {
        each.name
        for each in leaves
        if each.kind == REAL and "." not in each.name and roles.data_behind([each.name], True) & by_row
    }
    names -= {*by_row, *unpacked, *new.dataset.values, *roles.computed_from(roles.observed)}
    before = old.constants(names)
    after = new.constants(before)
    calls = {text: (call.name, name) for call, name, text in _inline(new.model)}
    for replay, found in ((old, before), (new, after)):
        columns = replay.constants({name for _, name in calls.values()})
        for text, (statistic, name) in calls.items():
            is_known = name in columns and columns[name].size > 0
            is_known = is_known and name not in replay.roles.computed_from(replay.dataset.missing)
            found[text] = np.array(_STATISTICS[statistic](columns[name]) if is_known else np.nan)
    held = {
        name: each
        for name, each in before.items()
        if each.shape == after[name].shape and 0 < each.size <= _MOST_ELEMENTS and np.isfinite(each).all()
    }
    return held, [name for name, each in held.items() if not is_close(each, after[name])]


def _inline(model: Source) -> Iterator[tuple[tree.Call, str, str]]:
    """The calls that sum up the rows within an expression, as in `x - mean(x)`, with argument and text."""
    program, roles, rows = model.program, roles_in(model), row_sizes(model)
    leaves = constant_leaves(model.compiler(frozenset()).lowered)
    by_row = {each.name for each in leaves if names_read(each.sizes) & rows}
    inputs, data = by_row - roles.computed_from(roles.observed), by_row & roles.data.keys()
    for block in ("transformed data", "transformed parameters", "model", "generated quantities"):
        for top in program.blocks[block]:
            names = inputs
            if block == "transformed data":  # where only the data have their final values
                written = {top.name} if isinstance(top, tree.Declaration) else set(assigned_names(top))
                # An outcome may be standardised here. A summary that has a name is held under that.
                names = data if written <= by_row else set()
            for call in top.walk():
                if not (isinstance(call, tree.Call) and call.name in _STATISTICS and call.type == types.REAL):
                    continue
                match call.arguments:
                    case [tree.Name(name=name)] if name in names:
                        yield call, name, f"{call.name}({name})"


def _replaced(node: Any, by: Mapping[tree.Node, tree.Node]) -> Any:
    if isinstance(node, list):
        return [_replaced(each, by) for each in node]
    if not isinstance(node, tree.Node) or by.keys().isdisjoint(node.walk()):
        return node
    if node in by:
        return by[node]
    new = copy.copy(node)
    for name in node.__match_args__:
        setattr(new, name, _replaced(getattr(node, name), by))
    return new


def with_constants(model: Source, values: Mapping[str, np.ndarray]) -> Source:
    """The model in which these transformed data and calls have given values, and nothing assigns to them."""

    def visit(node: tree.Statement) -> tree.Statement:
        if isinstance(node, tree.Assignment) and not values.keys().isdisjoint(assigned_names(node)):
            return tree.Block(node.span, [])
        new = copy.copy(node)
        if isinstance(new, tree.Declaration) and node in declared and new.name in values:
            new.value = _literal(new, values[new.name])
        elif isinstance(new, tree.Block):
            new.body = [visit(each) for each in new.body]
        elif isinstance(new, tree.If):
            new.then, new.otherwise = visit(new.then), new.otherwise and visit(new.otherwise)
        elif isinstance(new, tree.For | tree.ForEach | tree.While):
            new.body = visit(new.body)
        return new

    literals: dict[tree.Node, tree.Node] = {
        call: _literal(call, values[text]) for call, _, text in _inline(model) if text in values
    }
    program = copy.copy(model.program)
    program.blocks = {name: _replaced(block, literals) for name, block in program.blocks.items()}
    declared = program.declarations("transformed data")
    program.blocks = program.blocks | {
        "transformed data": list(map(visit, program.blocks["transformed data"]))
    }
    return Source(program, model.name)


def _literal(at: tree.Node, value: np.ndarray) -> tree.Expression:
    node: tree.Expression
    if value.ndim:
        node = tree.Container(at.span, "{", [_literal(at, each) for each in value])
    else:
        node = tree.Literal(at.span, float(value))
    node.type = types.REAL._replace(dims=value.ndim)
    return node
