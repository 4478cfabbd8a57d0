"""Expressions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.builder import const
from minippl.errors import ModelError
from minippl.frontend import tree
from minippl.library.types import Type
from minippl.lowering import notes
from minippl.lowering.frame import Frame, literal_text
from minippl.lowering.indexing import Pick, index
from minippl.lowering.terms import Term
from minippl.lowering.values import each_leaf, promote, stack


def evaluate(frame: Frame, node: tree.Expression, wanted: Type | None = None) -> Any:
    """The value of an expression, promoted to `wanted`. An array may be lazy, or a view of a variable."""
    if isinstance(node, tree.Name) and node.function is None:
        value = frame.variables[node.name]
    else:
        with frame.at(node):
            value = _evaluate(frame, node)
    return promote(value, wanted or node.type)


def _evaluate(frame: Frame, node: tree.Expression) -> Any:
    match node:
        case tree.Literal():
            return const(node.value)
        case tree.Name():
            return _callback(frame, node)
        case tree.Call() if _is_followed(frame, node):
            from minippl.lowering.densities import held

            return held(frame, node)
        case tree.Call():
            arguments = arguments_of(frame, node)
            return notes.applied(node, arguments, lambda: call(frame, node.overload, arguments, node))
        case tree.Logical():
            is_and = node.operator == "&&"
            arms = [lambda: ops.truth(evaluate(frame, node.right)), lambda: const(not is_and)]
            return frame.flow.choose(evaluate(frame, node.left), *(arms if is_and else reversed(arms)))
        case tree.Conditional():
            return frame.flow.choose(
                evaluate(frame, node.condition),
                lambda: evaluate(frame, node.then, node.type),
                lambda: evaluate(frame, node.otherwise, node.type),
            )
        case tree.Index():
            return indexed(frame, node, evaluate(frame, node.base))
        case tree.Projection():
            return evaluate(frame, node.base)[node.position - 1]
        case tree.Container():
            return _container(frame, node)
    if builder.known(frame.depth) is None:
        raise ModelError("target() is not supported in a recursive function", node.span)
    assert frame.collector is not None
    return builder.load(frame.collector.target)


def _is_followed(frame: Frame, node: tree.Call) -> bool:
    is_wanted = frame.collector is not None and frame.collector.follows_densities and not frame.within
    return is_wanted and node.name.endswith(("_lpdf", "_lpmf", "_cdf", "_lcdf", "_lccdf"))


def arguments_of(frame: Frame, node: tree.Call) -> list[Any]:
    return [
        evaluate(frame, each, kind)
        for each, kind in zip(node.arguments, node.overload.parameters, strict=True)
    ]


def call(
    frame: Frame, overload: tree.Overload, arguments: Sequence[Any], node: tree.Call | None = None
) -> Any:
    callee = overload.callee
    if isinstance(callee, tree.FunctionDefinition):
        from minippl.lowering.functions import call_user_function

        return call_user_function(frame, callee, arguments, node)
    if frame.collector and node and overload.parameters and overload.parameters[0].base == "function":
        return frame.collector.solved(node, arguments, lambda: callee.build(*arguments))
    result = callee.build(*arguments)
    if callee.name.endswith("_jacobian"):
        assert frame.collector is not None and node is not None
        result, log_jacobian = result
        frame.collector.bare(Term(node, "jacobian"), log_jacobian)
    return result


def _callback(frame: Frame, node: tree.Name) -> Callable[..., Any]:
    definition = node.function
    assert definition is not None
    kinds = tuple(each.type for each in definition.parameters)
    overload = tree.Overload(definition, kinds, definition.result)
    return lambda *arguments: call(
        frame, overload, [promote(*pair) for pair in zip(arguments, kinds, strict=True)]
    )


def indexed(frame: Frame, node: tree.Index, base: Any, as_place: bool = False) -> Any:
    picks = [_pick(frame, each) for each in node.indices]
    return each_leaf(lambda leaf: index(leaf, picks, literal_text(node.base), as_place), base)


def _pick(frame: Frame, node: tree.Expression | tree.Range) -> Pick:
    if isinstance(node, tree.Range):
        ends = (None if each is None else evaluate(frame, each) for each in (node.lower, node.upper))
        return Pick(slice(*ends), literal_text(node))
    value = evaluate(frame, node)
    if isinstance(node, tree.Index) and node.type.is_scalar:
        names = [each for each in node.indices if isinstance(each, tree.Name)]
        if names == node.indices and len(names) <= 2:  # say g[3], not g[n]
            text = f"{literal_text(node.base)}[{', '.join(['{}'] * len(names))}]"
            return Pick(value, text, [evaluate(frame, each) for each in names])
    return Pick(value, literal_text(node))


def _container(frame: Frame, node: tree.Container) -> Any:
    if node.bracket == "(":
        return tuple(evaluate(frame, *pair) for pair in zip(node.items, node.type.items, strict=True))
    if not node.items:
        return arrays.zeros(0)
    kind = node.type._replace(dims=node.type.dims - 1) if node.bracket == "{" else Type("real")
    items = [evaluate(frame, each, kind) for each in node.items]
    return notes.applied(node, items, lambda: each_leaf(stack, *items))
