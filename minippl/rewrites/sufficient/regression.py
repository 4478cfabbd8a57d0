"""Sufficient statistics for normal linear models.

Rows that share their unknowns are replaced, when the data are bound, by the triangular factor of their
design matrix, which has the same sum of squares. The cost then depends on the groups, not on the rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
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
    If,
    Statement,
    Store,
    Value,
    walk,
)
from minippl.compiler.passes.staging import dependents
from minippl.library.elementary import LOG_SQRT_2PI
from minippl.lowering.program import Lowered
from minippl.lowering.terms import Term
from minippl.rewrites.sufficient.summands import UNIT, NotLinear, Trees

Nest = list[tuple[For | If, int]]  # the statements around a factor, each with the block that holds it

_COMPRESS = "minippl.rewrites.sufficient.compression:compress"
_BATCH = 2**16  # rows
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
    trees = Trees(body, dependents(body, [CONTEXT, *function.parameters]))
    additions: dict[Statement, Block] = {}
    for top, nest, factor in candidates:
        try:
            regression = _Regression(trees, factor, nest, body.index(top))
        except NotLinear:
            continue
        with builder.function_body() as added, builder.at(_place(factor)):
            regression.emit(target)
        _REDUCED.setdefault(lowered, []).append(factor.term)
        additions.setdefault(top, []).extend(added)
        # What remains checks the data.
        factor.body[:] = [each for each in factor.body if not _is_replaced(each, trees.dynamic)]
    function.body = [each for top in body for each in (top, *additions.get(top, ()))]
    return function


def _normal_factors(node: Statement, nest: Nest) -> Iterator[tuple[Nest, Factor]]:
    if isinstance(node, For | If):
        for side, block in enumerate(node.blocks):
            for each in block:
                yield from _normal_factors(each, [*nest, (node, side)])
    elif isinstance(node, Factor) and node.term.role == "likelihood" and node.body:
        facts = getattr(node.term.distribution, "location_scale", None)
        if facts and facts.is_normal and facts.form == "sd" and len(node.arguments) == 3:
            yield nest, node


def _place(factor: Factor) -> int:
    return next((each.place for each in walk(factor.body) if isinstance(each, Check)), builder.state.place)


def _is_replaced(node: Statement, dynamic: set[Any]) -> bool:
    return node.adds if isinstance(node, Store) else isinstance(node, Check) and node in dynamic


class _Regression:
    def __init__(self, trees: Trees, factor: Factor, nest: Nest, position: int) -> None:
        self.trees, self.nest, self.distribution = trees, nest, factor.term.distribution
        self.rows = [each.index for each, _ in nest if isinstance(each, For)]
        if not self.rows or any(each in trees.dynamic for each, _ in nest):
            raise NotLinear
        known: dict[Value, Value] = {}
        self.controls = {
            each: trees.tree(each, self.rows[-1], position, known)
            for node, _ in nest
            for each in node.operands
        }
        if any(map(trees.is_dynamic, self.controls.values())):
            raise NotLinear
        self.y, mean, self.scale = (
            trees.tree(each, self.rows[-1], position, known) for each in factor.operands
        )
        summands = trees.summands(mean)
        self.offsets = [each for each in summands if each.unknown is UNIT and each.column is None]
        self.columns = [each for each in summands if each not in self.offsets]
        self.has_known_scale = not trees.is_dynamic(self.scale)
        self.scale_keys = [] if self.has_known_scale else trees.keys(self.scale, self.rows)
        keys = [key for each in self.columns for key in trees.keys(each.unknown, self.rows, each.column)]
        self.keys = list(dict.fromkeys([*self.scale_keys, *keys]))
        if trees.is_dynamic(self.y) or (self.has_known_scale and not self.columns):
            raise NotLinear

    @contextmanager
    def each_row(self) -> Iterator[dict[Value, Any]]:
        """Emit the loops and branches again. Gives the loops' indices."""
        given: dict[Value, Any] = {}
        with ExitStack() as stack:
            for node, side in self.nest:
                operands = [self.trees.emit(self.controls[each], given) for each in node.operands]
                if isinstance(node, For):
                    given[node.index] = stack.enter_context(builder.loop(*operands))
                else:
                    stack.enter_context(builder.when(ops.not_(operands[0]) if side else operands[0]))
            yield given

    def emit(self, target: Buffer) -> None:
        total, due = builder.cell(INT, 0), builder.cell(INT, _BATCH)
        with self.each_row():
            builder.store(total, 0, builder.load(total) + 1)
        count = builder.load(total)
        starts = [builder.const(0)]
        for each in self.columns:
            starts.append(starts[-1] + (1 if each.length is None else each.length))
        # By columns: the design, then the response, then how many rows of the data each row stands for.
        table, keys = arrays.empty(starts[-1] + 2, count), arrays.empty(len(self.keys), count, type=INT)
        kept = arrays.full(0, 1)

        def compress() -> None:
            arguments = (table, *table.shape, keys, len(self.keys), len(self.scale_keys), kept)
            call_foreign(_COMPRESS, *arguments, writes=[table, keys, kept])

        with self.each_row() as given:
            row = kept[0]
            self.gather(table[:, row], keys[:, row], starts, given, target)
            kept[0] = row + 1
            with builder.when(row >= builder.load(due)):  # what stays unwritten of the table takes no memory
                compress()
                builder.store(due, 0, _BATCH + 4 * kept[0])
        compress()
        self.add_density(table[:, : kept[0]], keys, starts, target)

    def gather(
        self, row: Stored, keys: Stored, starts: list[Any], given: dict[Value, Any], target: Buffer
    ) -> None:
        def value(tree: Value) -> Any:
            return self.trees.emit(tree, given)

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
                row[start + k] = self.trees.emit(each.coefficient, {**given, each.column: k}) / scale
        row[starts[-1]] = (y - sum(value(each.coefficient) for each in self.offsets)) / scale
        row[starts[-1] + 1] = 1.0
        for position, key in enumerate(self.keys):
            keys[position] = value(key)

    def add_density(self, table: Stored, keys: Stored, starts: list[Any], target: Buffer) -> None:
        def unknown(tree: Value, row: Any, more: dict[Any, Any]) -> Any:
            return self.trees.emit(tree, {**{key: keys[i, row] for i, key in enumerate(self.keys)}, **more})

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
