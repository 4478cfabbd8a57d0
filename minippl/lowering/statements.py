"""Statements."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from minippl.compiler.ir import arrays, builder
from minippl.compiler.ir.calls import send
from minippl.compiler.ir.flow import BREAK, CONTINUE, RETURN
from minippl.compiler.ir.nodes import INT, OPTIONAL_REASON, OUTPUT, REASON
from minippl.frontend import tree
from minippl.library.types import MATRIX, VOID
from minippl.lowering import accumulators, assignments, densities, notes
from minippl.lowering.expressions import evaluate
from minippl.lowering.frame import Frame, escaped
from minippl.lowering.syntax import assigned_names, is_pure, names_read
from minippl.lowering.values import each_leaf, first_leaf, placeholder, show, snapshot

_JUMPS = {"break": BREAK, "continue": CONTINUE, "return": RETURN}
_CHANNELS = {"print": OUTPUT, "reject": OPTIONAL_REASON, "fatal_error": REASON}


def run_all(frame: Frame, statements: Sequence[tree.Statement]) -> None:
    frame.flow.sequence(statements, lambda each: run(frame, each))


def run_function_body(frame: Frame, definition: tree.FunctionDefinition) -> Any:
    assert definition.body is not None
    run(frame, definition.body)
    if definition.result == VOID:
        return None
    with frame.at(definition):
        builder.require(
            frame.flow.has_returned, f"`{definition.name}` ended without returning a value", fatal=True
        )
    result = frame.flow.result
    return placeholder(definition.result) if result is None or result == () else result


def run(frame: Frame, node: tree.Statement) -> None:
    with frame.at(node):
        match node:
            case tree.Declaration() | tree.Assignment() if node in frame.gathered:
                _gathered(frame, node)
            case tree.Declaration():
                assignments.declare(frame, node)
            case tree.Assignment():
                assignments.assign(frame, node)
            case tree.Tilde():
                densities.density(frame, node.density, node)
            case tree.Increment():
                densities.increment(frame, node.value, node.accumulator == "jacobian")
            case tree.CallStatement():
                evaluate(frame, node.call)
            case tree.Message():
                _message(frame, node)
            case tree.Block():
                accumulators.gather(frame, node.body)
                run_all(frame, node.body)
                for each in node.body:
                    if isinstance(each, tree.Declaration):
                        notes.name(each, frame.variables.pop(each.name, None))
            case tree.If():
                _if(frame, node)
            case tree.For():
                _for(frame, node)
            case tree.ForEach():
                _for_each(frame, node)
            case tree.While():
                frame.flow.repeat(
                    lambda: evaluate(frame, node.condition), *_effects(node), lambda: run(frame, node.body)
                )
            case tree.Jump():
                value = None if node.value is None else evaluate(frame, node.value, frame.calls[-1].result)
                frame.flow.jump(_JUMPS[node.kind], value)


def _gathered(frame: Frame, node: tree.Declaration | tree.Assignment) -> None:
    """What an accumulator would get goes straight to the target."""
    assert node.value is not None
    densities.increment(frame, node.value)
    if isinstance(node, tree.Declaration):
        frame.variables[node.name] = builder.const(0.0)
    else:
        evaluate(frame, node.target)  # for the checks of its indices


def _if(frame: Frame, node: tree.If) -> None:
    otherwise, condition = [] if node.otherwise is None else [node.otherwise], evaluate(frame, node.condition)
    site = (*frame.path, node)
    with (
        frame.collector.enclosing(site, condition) if frame.collector else nullcontext(condition) as condition
    ):
        frame.flow.branch(condition, lambda: run(frame, node.then), lambda: run_all(frame, otherwise))


def _effects(loop: tree.For | tree.ForEach | tree.While) -> tuple[list[str], set[int]]:
    """The variables that a loop's body assigns, and the jumps that it may take."""

    def jumps(node: tree.Node) -> set[int]:
        if isinstance(node, tree.Jump):
            return {_JUMPS[node.kind]}
        found = {kind for each in node.children() if isinstance(each, tree.Statement) for kind in jumps(each)}
        return found & {RETURN} if isinstance(node, tree.For | tree.ForEach | tree.While) else found

    return assigned_names(loop.body), jumps(loop.body)


def _with_variable(frame: Frame, node: tree.For | tree.ForEach, value: Any) -> None:
    frame.variables[node.variable] = value
    if isinstance(node, tree.For):
        notes.name(node, value)
    run(frame, node.body)
    frame.variables.pop(node.variable, None)


def _for(frame: Frame, node: tree.For) -> None:
    assigned, jumps = _effects(node)
    first = evaluate(frame, node.lower)
    if names_read([node.upper]).isdisjoint(assigned) and is_pure(node.upper):
        last = evaluate(frame, node.upper)
        frame.flow.count(first - 1, last, assigned, jumps, lambda i: _with_variable(frame, node, i + 1))
        return
    counter = builder.cell(INT, first)  # Stan works out the upper bound again before each iteration

    def advance() -> None:
        current = builder.load(counter)
        builder.store(counter, 0, current + 1)
        _with_variable(frame, node, current)

    frame.flow.repeat(lambda: builder.load(counter) <= evaluate(frame, node.upper), assigned, jumps, advance)


def _for_each(frame: Frame, node: tree.ForEach) -> None:
    assigned, jumps = _effects(node)
    container = evaluate(frame, node.container)
    is_overwritten = not names_read([node.container]).isdisjoint(assigned)
    if is_overwritten and not isinstance(node.container, tree.Name):
        container = snapshot(container)
    shape, is_matrix = first_leaf(container).shape, node.container.type == MATRIX

    def item(i: Any) -> Any:
        if is_matrix:  # by rows, as Stan does, though its manual says by columns
            return container[i // shape[1], i % shape[1]]
        return (snapshot if is_overwritten else arrays.stored)(each_leaf(lambda leaf: leaf[i], container))

    count = shape[0] * shape[1] if is_matrix else shape[0]
    frame.flow.count(0, count, assigned, jumps, lambda i: _with_variable(frame, node, item(i)))


def _message(frame: Frame, node: tree.Message) -> None:
    channel = _CHANNELS[node.kind]
    for part in node.parts:
        if isinstance(part, str):
            send(channel, escaped(part))
        else:
            show(channel, evaluate(frame, part), part.type.dims if part.type.base == "tuple" else 0)
    if channel == OUTPUT:
        send(channel, "\n")
    else:
        builder.require(False, "", fatal=channel == REASON)
