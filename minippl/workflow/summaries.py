"""Summaries of a fit's inputs, such as the means that centre them, which a prediction must not change."""

from __future__ import annotations

import copy
from collections.abc import Mapping

import numpy as np

from minippl.compiler.ir.nodes import REAL
from minippl.frontend import tree
from minippl.graph.outcomes import constant_leaves
from minippl.library import types
from minippl.lowering.syntax import assigned_names, names_read
from minippl.runtime.source import Source
from minippl.workflow.changes import is_close
from minippl.workflow.new_data import row_sizes
from minippl.workflow.replay import Replay

_MOST_ELEMENTS = 5000  # each is written into the program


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
    held = {
        name: each
        for name, each in before.items()
        if each.shape == after[name].shape and 0 < each.size <= _MOST_ELEMENTS and np.isfinite(each).all()
    }
    return held, [name for name, each in held.items() if not is_close(each, after[name])]


def with_constants(model: Source, values: Mapping[str, np.ndarray]) -> Source:
    """The model in which these transformed data have given values, and nothing assigns to them."""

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

    program, declared = copy.copy(model.program), model.program.declarations("transformed data")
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
