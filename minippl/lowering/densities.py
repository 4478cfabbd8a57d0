"""`~` and `target +=`: finding the terms in a statement, and handing them to the collector."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Array
from minippl.compiler.ir.flow import Flow
from minippl.errors import ModelError
from minippl.frontend import tree
from minippl.library.define import require_same_size
from minippl.library.distribution import ANY, INTEGER
from minippl.lowering import notes
from minippl.lowering.accumulators import gather
from minippl.lowering.expressions import arguments_of, call, evaluate
from minippl.lowering.frame import Frame
from minippl.lowering.functions import enter
from minippl.lowering.syntax import family, is_built_in, is_density, is_pure, is_tail
from minippl.lowering.terms import Generator, Term, truncation
from minippl.lowering.values import promote


def increment(frame: Frame, node: tree.Expression, is_jacobian: bool = False) -> None:
    """Add an expression to the target, summand by summand, so that densities in it stay densities."""
    assert frame.collector is not None
    with frame.collector.enclosing((*frame.path, node)):
        if is_jacobian:
            _bare(frame, Term(node, "jacobian"), node, None)
        else:
            _add(frame, node, None)


def _has_terms(frame: Frame, node: tree.Node) -> bool:
    return any(
        each in frame.gathered or is_density(each) or is_tail(each) or _definition(each) is not None
        for each in node.walk()
    )


def _definition(node: tree.Node) -> tree.FunctionDefinition | None:
    callee = node.overload.callee if isinstance(node, tree.Call) else None
    return callee if isinstance(callee, tree.FunctionDefinition) else None


def _add(frame: Frame, node: tree.Expression, weight: Any) -> None:
    """`weight` is a scalar that multiplies the expression, or None."""
    if node in frame.gathered:
        return
    if not isinstance(node, tree.Call):
        _bare(frame, frame.bare_term(node), node, weight)
    elif is_density(node) and weight is None:
        density(frame, node)
    elif (is_density(node) or is_tail(node)) and getattr(node.overload.callee, "distribution", None):
        _each_instance(frame, node, weight)
    elif is_built_in(node, {"sum"}):
        _add(frame, node.arguments[0], weight)
    elif is_built_in(node, {"reduce_sum", "reduce_sum_static"}) and weight is None:
        _reduce_sum(frame, node)
    elif weight is None and not is_tail(node) and _returns_terms(frame, definition := _definition(node)):
        with frame.at(node):
            _inline(frame, definition, arguments_of(frame, node), node, frame.within)
    elif not (node.type.is_scalar and is_pure(node) and _split(frame, node, weight)):
        _bare(frame, frame.bare_term(node), node, weight)


def _split(frame: Frame, node: tree.Call, weight: Any) -> bool:
    """Add the parts of a sum, or of a product with a weight, if it is one."""
    has_terms = [_has_terms(frame, each) for each in node.arguments]
    if not any(has_terms) or not all(each.type.is_scalar for each in node.arguments):
        return False
    if node.operator in ("+", "-"):
        for each in node.arguments[:-1]:
            _add(frame, each, weight)
        _add(frame, node.arguments[-1], weight if node.operator == "+" else -_times(weight, 1))
    elif node.operator == "*" and not all(has_terms):
        factor, rest = node.arguments[:: -1 if has_terms[0] else 1]
        _add(frame, rest, _times(weight, evaluate(frame, factor)))
    return node.operator in ("+", "-") or (node.operator == "*" and not all(has_terms))


def _times(weight: Any, value: Any) -> Any:
    return builder.const(value) if weight is None else weight * value


def _bare(frame: Frame, term: Term, node: tree.Expression, weight: Any) -> None:
    assert frame.collector is not None
    if isinstance(node, tree.Call) and is_built_in(node, {"dot_product"}):
        a, b = map(arrays.as_real, arguments_of(frame, node))
        with frame.at(node):
            require_same_size("dot_product", a.shape[0], b.shape[0])
        value = a * b
    else:
        value = arrays.as_real(evaluate(frame, node))
    with arrays.loops(getattr(value, "shape", ())) as indices:
        frame.collector.weighted(term, weight, arrays.element_of(value, indices))


def _each_instance(frame: Frame, node: tree.Call, weight: Any) -> None:
    """A tail or a weighted density of the library gives a term for each instance, as `~` does."""
    assert frame.collector is not None
    arguments, callee = arguments_of(frame, node), node.overload.callee
    with frame.at(node):
        distribution, resolved = callee.distribution.resolve(arguments)
        domains, log_value = list(distribution.domains.values()), distribution.log_density
        if is_tail(node):
            domains[0] = INTEGER if distribution.is_discrete else ANY
            log_value = distribution.log_ccdf if node.name.endswith("_lccdf") else distribution.log_cdf
        term, bounds = _with_cut(frame, frame.term(node)._replace(distribution=distribution))
        with distribution.instances(resolved, domains) as instance:

            def compute() -> Any:
                instance.check()
                if resolved is not arguments:
                    return ops.real(log_value(*instance.arguments))
                return ops.real(
                    notes.applied(node, instance.arguments, lambda: log_value(*instance.arguments))
                )

            ends = [arrays.element_of(each, [instance.index]) for each in bounds]
            value = (
                compute()
                if frame.within
                else frame.collector.held(term, [*instance.arguments, *ends], compute)
            )
            frame.collector.weighted(frame.bare_term(node), weight, value)


def held(frame: Frame, node: tree.Call) -> Any:
    """The value of a density or a tail inside an expression, for a collector that follows those."""
    assert frame.collector is not None
    arguments, callee = arguments_of(frame, node), node.overload.callee
    term, bounds = _with_cut(frame, frame.term(node))
    arguments = [arrays.stored(each) for each in arguments]

    def compute() -> Any:
        frame.within = term
        value = call(frame, node.overload, arguments, node)
        frame.within = None
        return value

    if getattr(callee, "distribution", None) is None:
        return frame.collector.held(_with_generator(frame, term, node), [*arguments, *bounds], compute)
    distribution, resolved = callee.distribution.resolve(arguments)
    return frame.collector.held(term._replace(distribution=distribution), [*resolved, *bounds], compute)


def _with_cut(frame: Frame, term: Term) -> tuple[Term, list[Any]]:
    """For a collector that draws: the truncation that a subtracted tail stands for, and its bounds."""
    assert frame.collector is not None
    cut = frame.places.labels[term.site].cut if term.site in frame.places.labels else None
    if cut is None or not frame.collector.draws:
        return term, []
    ends = [evaluate(frame, each) for each in cut.ends]
    if len(ends) == 2:
        ends = [arrays.elementwise(pick, *ends) for pick in (ops.minimum, ops.maximum)]
    if cut.has_lower and cut.is_discrete:
        ends[0] = ends[0] + 1
    return term._replace(has_lower=cut.has_lower, has_upper=cut.has_upper), ends


def _with_generator(frame: Frame, term: Term, node: tree.Call) -> Term:
    """The user's `foo_rng` draws from their `foo_lpdf`, if it takes the arguments that follow the variate."""
    variate, *rest = node.overload.parameters
    outside = partial(Frame, frame.places, body=[])
    for each in frame.places.functions:
        fits = each.result == variate and [parameter.type for parameter in each.parameters] == rest
        if (
            each.name == family(node) + "_rng"
            and each.body
            and fits
            and all(a.type.base != "tuple" for a in node.arguments)
        ):
            overload = tree.Overload(each, tuple(rest), variate)
            generator = Generator(
                lambda *arguments, overload=overload: call(outside(Flow({})), overload, arguments),
                lambda *arguments: call(outside(Flow({})), node.overload, arguments),
            )
            return term._replace(generator=generator)
    return term


def density(frame: Frame, node: tree.Call, statement: tree.Tilde | None = None) -> None:
    assert frame.collector is not None
    arguments, callee = arguments_of(frame, node), node.overload.callee
    ends = (statement.lower, statement.upper) if statement else (None, None)
    lower, upper = (None if each is None else evaluate(frame, each) for each in ends)
    term = frame.term(node)._replace(has_lower=lower is not None, has_upper=upper is not None)
    is_truncated = term.has_lower or term.has_upper
    bounds = [each for each in (lower, upper) if each is not None]
    if not is_truncated:
        term, bounds = _with_cut(frame, term)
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
            if _returns_terms(frame, _definition(node)):
                _inline(frame, callee, arguments, node, term)
            else:
                outer, frame.within = frame.within, term
                value = call(frame, node.overload, arguments, node)
                frame.within = outer
                frame.collector.bare(Term(node, term.role, within=term), value)
            if is_truncated and statement:
                _truncate_user_density(frame, statement, term, arguments, lower, upper)

        drawn = _with_generator(frame, term, node) if frame.collector.draws else term
        frame.collector.user_density(drawn, [*arguments, *bounds], lower_body)


def _returns_terms(frame: Frame, callee: tree.FunctionDefinition | None) -> bool:
    """A body whose only `return` is its last statement adds what it returns term by term."""
    if callee is None or not isinstance(callee.body, tree.Block) or not callee.body.body:
        return False
    returns = [each for each in callee.body.walk() if isinstance(each, tree.Jump) and each.kind == "return"]
    return returns == callee.body.body[-1:] and frame.places.inlining.is_inlined(callee)


def _inline(frame: Frame, callee: Any, arguments: list[Any], node: tree.Call, within: Term | None) -> None:
    from minippl.lowering.statements import run_all

    inner, body = enter(frame, callee, arguments, node), callee.body.body
    inner.within = within
    gather(inner, body, returns_terms=True)
    run_all(inner, body[:-1])
    with inner.at(body[-1]):
        increment(inner, body[-1].value)


def _reduce_sum(frame: Frame, node: tree.Call) -> None:
    """Its terms are those of the partial sum, even if that is named as a density of the slice."""
    definition, (_, *arguments) = getattr(node.arguments[0], "function", None), arguments_of(frame, node)
    if definition is None or not _returns_terms(frame, definition):
        _bare(frame, frame.bare_term(node), node, None)
        return

    def partial_sum(*given: Any) -> float:
        values = [
            promote(each, parameter.type)
            for each, parameter in zip(given, definition.parameters, strict=True)
        ]
        _inline(frame, definition, values, node, frame.within)
        return 0.0

    with frame.at(node):
        node.overload.callee.build(partial_sum, *arguments)


def _truncate_user_density(
    frame: Frame, statement: tree.Tilde, term: Term, arguments: list[Any], lower: Any, upper: Any
) -> None:
    def tail(overload: tree.Overload | None) -> Callable[[Any], Any]:
        assert overload is not None
        return lambda x: call(frame, overload, [x if is_discrete else arrays.as_real(x), *arguments[1:]])

    is_discrete = statement.density.name.endswith("_lpmf")
    variate, tails = arguments[0], (tail(statement.lcdf), tail(statement.lccdf))
    if isinstance(variate, Array) and any(isinstance(each, Array) for each in arguments[1:]):
        message = "truncation of a user's distribution needs a scalar variate, or scalars for all else"
        raise ModelError(message, statement.span, "Write a loop over the elements.")
    assert frame.collector is not None
    outer, frame.within = frame.within, term
    with arrays.loops(getattr(variate, "shape", ())) as indices:
        added = truncation(arrays.element_of(variate, indices), lower, upper, *tails, is_discrete)
        frame.collector.bare(Term(term.node, term.role, within=term), added)
    frame.within = outer
