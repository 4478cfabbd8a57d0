"""Declaring variables and assigning to them. Assignment copies, and sees the right side as it was before."""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir import arrays
from minippl.compiler.ir.arrays import Array, Stored
from minippl.compiler.ir.calls import leaves
from minippl.frontend import tree
from minippl.lowering.declarations import build, fresh, shape_of
from minippl.lowering.expressions import evaluate, indexed
from minippl.lowering.frame import Frame, literal_text
from minippl.lowering.syntax import assigned_names, names_read
from minippl.lowering.values import each_leaf, require_shape, settle, snapshot

_SAME_ELEMENT = {"add", "subtract", "elt_multiply", "elt_divide"}


def declare(frame: Frame, node: tree.Declaration) -> None:
    is_final = node.name not in frame.assigned
    if node.value is None:
        value = build(node, lambda leaf: fresh(frame, leaf))
    else:
        given = leaves((evaluate(frame, node.value, node.declared.type),))

        def initialise(leaf: Any) -> Any:
            source = next(given)
            if not isinstance(source, Array):
                return source
            shape = shape_of(frame, leaf)
            require_shape(shape, source, leaf.name)
            if is_final and isinstance(source, Stored) and source.buffer not in frame.changing:
                return Stored(source.buffer, shape, source.offset, source.strides)  # neither will change
            array = arrays.empty(*shape, type=leaf.kind, name=leaf.name)
            array[()] = source
            return array

        value = build(node, initialise)
    frame.variables[node.name] = value
    if is_final:
        settle(value)
    else:
        frame.changing.update(each.buffer for each in leaves((value,)) if isinstance(each, Stored))


def assign(frame: Frame, node: tree.Assignment) -> None:
    value = evaluate(frame, node.value, node.target.type)
    written = set(assigned_names(node))
    sources: list[tree.Node] = [node.value]
    is_in_place = node.operator != "=" and isinstance(node.target, tree.Name)
    if is_in_place and isinstance(node.value, tree.Call) and node.value.name in _SAME_ELEMENT:
        sources = list(node.value.arguments[1:])  # each element is read just before it is written
    if written & names_read(sources):
        value = snapshot(value)
    _put(frame, node.target, value)


def _put(frame: Frame, target: tree.Expression, value: Any) -> None:
    if isinstance(target, tree.Container):
        for item, part in zip(target.items, value, strict=True):
            _put(frame, item, part)
        return
    with frame.at(target):
        written = each_leaf(lambda place, part: _write(place, part, target), _place(frame, target), value)
    # Scalars outside any array are not memory: the variable, or the tuple around them, is bound anew.
    while isinstance(target, tree.Projection) and _is_plain(target):
        whole = _place(frame, target.base)
        written = (*whole[: target.position - 1], written, *whole[target.position :])
        target = target.base
    if isinstance(target, tree.Name):
        frame.variables[target.name] = written


def _is_plain(target: tree.Expression) -> bool:
    return _is_plain(target.base) if isinstance(target, tree.Projection) else isinstance(target, tree.Name)


def _place(frame: Frame, target: tree.Expression) -> Any:
    if isinstance(target, tree.Index):
        return indexed(frame, target, _place(frame, target.base), as_place=True)
    if isinstance(target, tree.Projection):
        return _place(frame, target.base)[target.position - 1]
    return evaluate(frame, target)


def _write(place: Any, value: Any, target: tree.Expression) -> Any:
    if not isinstance(place, Array):
        return value
    if isinstance(value, Array):
        require_shape(place.shape, value, literal_text(target))
    place[()] = value
    return place
