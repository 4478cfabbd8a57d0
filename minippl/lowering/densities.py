"""`~` and `target +=`: finding the terms in a statement, and handing them to the collector."""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir import arrays
from minippl.compiler.ir.arrays import Array
from minippl.errors import ModelError
from minippl.frontend import tree
from minippl.library.types import REAL
from minippl.lowering.expressions import arguments_of, call, evaluate
from minippl.lowering.frame import Frame
from minippl.lowering.functions import enter
from minippl.lowering.origins import is_pure, origin_of
from minippl.lowering.terms import Role, Term, truncation


def is_density(node: tree.Node) -> bool:
    return isinstance(node, tree.Call) and node.name.endswith(("_lpdf", "_lpmf"))


def increment(frame: Frame, node: tree.Expression, role: Role = "neither") -> None:
    """Add an expression to the target, summand by summand, so that densities in it stay densities."""
    assert frame.collector is not None
    if (
        isinstance(node, tree.Call)
        and node.operator in ("+", "-")
        and node.type.is_scalar
        and len(node.arguments) == 2
    ):
        left, right = node.arguments
        if role != "jacobian" and any(map(is_density, node.walk())) and is_pure(right):
            increment(frame, left)
            if node.operator == "+":
                increment(frame, right)
            else:
                frame.collector.bare(_bare_term(frame, right, role), -evaluate(frame, right, REAL))
            return
    if isinstance(node, tree.Call) and is_density(node) and role != "jacobian":
        density(frame, node)
        return
    value = arrays.as_real(evaluate(frame, node))
    with arrays.loops(getattr(value, "shape", ())) as indices:
        frame.collector.bare(_bare_term(frame, node, role), arrays.element_of(value, indices))


def _bare_term(frame: Frame, node: tree.Expression, role: Role) -> Term:
    return Term(node, frame.within.role if frame.within else role, within=frame.within)


def _density_term(frame: Frame, node: tree.Call) -> Term:
    origin = origin_of(node.arguments[0], frame.origins)
    role: Role = "likelihood" if not origin.varies else "prior" if origin.variable else "neither"
    return Term(node, frame.within.role if frame.within else role, origin.variable, within=frame.within)


def density(frame: Frame, node: tree.Call, statement: tree.Tilde | None = None) -> None:
    assert frame.collector is not None
    arguments, callee = arguments_of(frame, node), node.overload.callee
    ends = (statement.lower, statement.upper) if statement else (None, None)
    lower, upper = (None if each is None else evaluate(frame, each) for each in ends)
    term = _density_term(frame, node)._replace(has_lower=lower is not None, has_upper=upper is not None)
    bounds = [each for each in (lower, upper) if each is not None]
    with frame.at(node):
        if getattr(callee, "distribution", None) is not None:
            distribution, resolved = callee.distribution.resolve(arguments)
            if bounds and distribution.log_cdf is None:
                raise ModelError(f"truncation of {distribution.name} is not supported", node.span)
            frame.collector.density(term._replace(distribution=distribution), [*resolved, *bounds])
            return
        arguments = [arrays.stored(each) for each in arguments]

        def lower_body() -> None:
            assert frame.collector is not None
            _user_body(frame, node, term, arguments)
            if bounds and statement:
                _truncate_user_density(frame, statement, term, arguments, lower, upper)

        frame.collector.user_density(term, [*arguments, *bounds], lower_body)


def _user_body(frame: Frame, node: tree.Call, term: Term, arguments: list[Any]) -> None:
    """A body whose only `return` is its last statement adds what it returns term by term."""
    from minippl.lowering.statements import run_all

    assert frame.collector is not None
    callee = node.overload.callee
    body = callee.body.body if isinstance(getattr(callee, "body", None), tree.Block) else []
    returns = [
        each for top in body for each in top.walk() if isinstance(each, tree.Jump) and each.kind == "return"
    ]
    if not body or returns != body[-1:] or not frame.places.inlining.is_inlined(callee):
        frame.collector.bare(Term(node, term.role, within=term), call(frame, node.overload, arguments, node))
        return
    inner = enter(frame, callee, arguments, node)
    inner.within = term
    run_all(inner, body[:-1])
    increment(inner, body[-1].value)


def _truncate_user_density(
    frame: Frame, statement: tree.Tilde, term: Term, arguments: list[Any], lower: Any, upper: Any
) -> None:
    def tail(overload: tree.Overload | None) -> Any:
        assert overload is not None
        return lambda x: call(frame, overload, [x if is_discrete else arrays.as_real(x), *arguments[1:]])

    is_discrete = statement.density.name.endswith("_lpmf")
    variate, tails = arguments[0], (tail(statement.lcdf), tail(statement.lccdf))
    if isinstance(variate, Array) and any(isinstance(each, Array) for each in arguments[1:]):
        message = "truncation of a user's distribution needs a scalar variate, or scalars for all else"
        raise ModelError(message, statement.span, "Write a loop over the elements.")
    assert frame.collector is not None
    with arrays.loops(getattr(variate, "shape", ())) as indices:
        added = truncation(arrays.element_of(variate, indices), lower, upper, *tails, is_discrete)
        frame.collector.bare(Term(term.node, term.role, within=term), added)
