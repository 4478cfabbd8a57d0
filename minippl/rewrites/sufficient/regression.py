"""Sufficient statistics for normal linear models.

Rows that share their unknowns are replaced, when the data are bound, by the triangular factor of their
design matrix, which has the same sum of squares. The cost then depends on the groups, not on the rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any
from weakref import WeakKeyDictionary

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.calls import call_foreign
from minippl.compiler.ir.nodes import (
    CONTEXT,
    INT,
    Block,
    Buffer,
    Check,
    Factor,
    For,
    Function,
    Statement,
    Store,
    Value,
    walk,
)
from minippl.compiler.passes.staging import dependents
from minippl.library.elementary import LOG_SQRT_2PI
from minippl.lowering.program import Lowered
from minippl.lowering.terms import Term
from minippl.rewrites.sufficient.linear_forms import UNIT, Forms, NotLinear

_REDUCED: WeakKeyDictionary[Lowered, list[Term]] = WeakKeyDictionary()


def reduced_terms(lowered: Lowered) -> list[Term]:
    """Those that the functions compiled so far have had replaced."""
    return _REDUCED.get(lowered, [])


def reduce_regressions(lowered: Lowered, function: Function, target: Buffer) -> Function:
    """Rewrite, in place, each normal or lognormal likelihood in a loop that can be proved linear."""
    body = function.body
    candidates = [(top, *found) for top in body for found in _normal_factors(top, [])]
    candidates = [each for each in candidates if target in each[-1].body[-1].writes]
    if not candidates:
        return function
    forms = Forms(body, dependents(body, [CONTEXT, *function.parameters]))
    additions: dict[Statement, Block] = {}
    for top, loops, factor in candidates:
        try:
            regression = _Regression(forms, factor, loops, body.index(top))
        except NotLinear:
            continue
        with builder.function_body() as added, builder.at(_place(factor)):
            regression.emit(target)
        _REDUCED.setdefault(lowered, []).append(factor.term)
        additions.setdefault(top, []).extend(added)
        # What remains checks the data.
        factor.body[:] = [each for each in factor.body if not _is_replaced(each, forms.dynamic)]
    function.body = [each for top in body for each in (top, *additions.get(top, ()))]
    return function


def _normal_factors(node: Statement, loops: list[For]) -> Iterator[tuple[list[For], Factor]]:
    if isinstance(node, For):
        for each in node.body:
            yield from _normal_factors(each, [*loops, node])
    elif isinstance(node, Factor) and loops and node.term.role == "likelihood" and node.body:
        facts = getattr(node.term.distribution, "location_scale", None)
        if facts and facts.is_normal and facts.form == "sd" and len(node.arguments) == 3:
            yield loops, node


def _place(factor: Factor) -> int:
    return next((each.place for each in walk(factor.body) if isinstance(each, Check)), builder.state.place)


def _is_replaced(node: Statement, dynamic: set[Any]) -> bool:
    return node.adds if isinstance(node, Store) else isinstance(node, Check) and node in dynamic


class _Regression:
    def __init__(self, forms: Forms, factor: Factor, loops: list[For], position: int) -> None:
        self.forms, self.loops, self.distribution = forms, loops, factor.term.distribution
        self.rows = [each.index for each in loops]
        ends = [end for each in loops for end in each.operands]
        if any(end in forms.inner or end in forms.dynamic or end.op == "index" for end in ends):
            raise NotLinear
        known: dict[Value, Value] = {}
        self.y, mean, self.scale = (
            forms.tree(each, self.rows[-1], position, known) for each in factor.operands
        )
        summands = forms.summands(mean)
        self.offsets = [each for each in summands if each.unknown is UNIT and each.column is None]
        self.columns = [each for each in summands if each not in self.offsets]
        self.has_known_scale = not forms.is_dynamic(self.scale)
        self.scale_keys = [] if self.has_known_scale else forms.keys(self.scale, self.rows)
        keys = [key for each in self.columns for key in forms.keys(each.unknown, self.rows, each.column)]
        self.keys = list(dict.fromkeys([*self.scale_keys, *keys]))
        if forms.is_dynamic(self.y) or (self.has_known_scale and not self.columns):
            raise NotLinear

    def emit(self, target: Buffer) -> None:
        shape = [ops.maximum(each.stop - each.start, 0) for each in self.loops]
        count = arrays.checked_size(shape)
        starts = [builder.const(0)]
        for each in self.columns:
            starts.append(starts[-1] + (1 if each.length is None else each.length))
        # By columns: the design, then the response, then how many rows of the data each row stands for.
        table, keys = arrays.empty(starts[-1] + 2, count), arrays.empty(len(self.keys), count, type=INT)
        with arrays.loops(shape) as indices:
            given = {loop.index: loop.start + i for loop, i in zip(self.loops, indices, strict=True)}
            row = Stored(table.buffer, shape).position(*indices)
            self.gather(table[:, row], keys[:, row], starts, given, target)
        kept = arrays.full(count, 1)
        arguments = (table, table.shape[0], keys, len(self.keys), len(self.scale_keys), kept)
        call_foreign(
            "minippl.rewrites.sufficient.compression:compress", *arguments, writes=[table, keys, kept]
        )
        self.add_density(table[:, : kept[0]], keys, starts, target)

    def gather(
        self, row: Stored, keys: Stored, starts: list[Any], given: dict[Value, Any], target: Buffer
    ) -> None:
        def value(tree: Value) -> Any:
            return self.forms.emit(tree, given)

        y, constant = ops.real(value(self.y)), builder.const(-LOG_SQRT_2PI)
        if self.distribution.location_scale.is_log:
            builder.require(y > 0, f"{self.distribution.name}: y is {{}}, but must be positive", y)
            y = ops.log(y)
            constant -= y
        scale = ops.real(value(self.scale)) if self.has_known_scale else 1.0
        builder.store(target, 0, constant - ops.log(scale), adds=True)
        for each, start in zip(self.columns, starts, strict=False):
            with ExitStack() as stack:
                k = 0 if each.column is None else stack.enter_context(builder.loop(0, each.length))
                row[start + k] = self.forms.emit(each.coefficient, {**given, each.column: k}) / scale
        row[starts[-1]] = (y - sum(value(each.coefficient) for each in self.offsets)) / scale
        row[starts[-1] + 1] = 1.0
        for position, key in enumerate(self.keys):
            keys[position] = value(key)

    def add_density(self, table: Stored, keys: Stored, starts: list[Any], target: Buffer) -> None:
        def unknown(tree: Value, row: Any, more: dict[Any, Any]) -> Any:
            return self.forms.emit(tree, {**{key: keys[i, row] for i, key in enumerate(self.keys)}, **more})

        residuals = table[starts[-1]]
        for each, start in zip(self.columns, starts, strict=False):
            if each.column is not None:  # a block of columns gets loops of its own, with the rows innermost
                residuals = arrays.copy(residuals) if residuals.buffer is table.buffer else residuals
                with arrays.loops([each.length, table.shape[1]]) as (k, row):
                    residuals.write(
                        row, -table[start + k, row] * unknown(each.unknown, row, {each.column: k}), adds=True
                    )
        with builder.loop(0, table.shape[1]) as row:
            residual = residuals[row]
            for each, start in zip(self.columns, starts, strict=False):
                if each.column is None:
                    residual -= table[start, row] * unknown(each.unknown, row, {})
            scale = ops.real(1.0 if self.has_known_scale else unknown(self.scale, row, {}))
            builder.require(
                ops.is_finite(scale) & (scale > 0),
                f"{self.distribution.name}: sigma is {{}}, but must be positive and finite",
                scale,
            )
            standardised = residual * (1 / scale)
            rows_stood_for = 0.0 if self.has_known_scale else table[starts[-1] + 1, row]
            builder.store(
                target, 0, -0.5 * (standardised * standardised) - rows_stood_for * ops.log(scale), adds=True
            )
