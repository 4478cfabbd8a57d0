"""Warnings about programs that are legal, but probably not what their author meant."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

from minippl.errors import Span
from minippl.frontend import tree
from minippl.frontend.limits import deep_recursion
from minippl.frontend.typecheck.calls import DENSITIES
from minippl.frontend.typecheck.dataflow import Dataflow, roots
from minippl.library.types import INT

_Warnings = Iterator[tuple[Span, str]]

# The interval that the elements of a constrained type lie in. A flat prior is proper where it is finite.
_RANGES = {
    "simplex": (0, 1),
    "row_stochastic_matrix": (0, 1),
    "column_stochastic_matrix": (0, 1),
    "unit_vector": (-1, 1),
    "corr_matrix": (-1, 1),
    "cholesky_factor_corr": (-1, 1),
    "positive_ordered": (0, math.inf),
}


def lint(program: tree.Program) -> list[str]:
    """The likely slips in a checked program, in the order of their lines."""
    with deep_recursion():
        flow = Dataflow(program)
        found = [
            *_without_prior(program, flow),
            *_outside_support(program, flow),
            *_without_jacobian(flow),
            *_integer_division(program),
        ]
    found.sort(key=lambda each: (each[0].source.name, each[0].start))
    return list(dict.fromkeys(f"{span}: {message}" for span, message in found))


def _everything(program: tree.Program) -> Iterator[tree.Node]:
    for each in chain[tree.Node](program.functions, *program.blocks.values()):
        yield from each.walk()


def _densities(flow: Dataflow) -> list[tree.Call]:
    return [node for node in flow.nodes if isinstance(node, tree.Call) and node.name.endswith(DENSITIES)]


def _freely_weighted(flow: Dataflow) -> set[str]:
    """The parameters in terms written by hand, which could be their prior or their Jacobian."""
    found: set[str] = set()
    for node in flow.nodes:
        if isinstance(node, tree.Increment):
            if not any(isinstance(each, tree.Call) and each.has_bar for each in node.value.walk()):
                found |= flow.sources(node.value)
        elif isinstance(node, tree.Call) and node.name.endswith(("_lp", "_jacobian")):
            found |= flow.sources(node)
    return found


def _without_prior(program: tree.Program, flow: Dataflow) -> _Warnings:
    outside_functions = (node for block in program.blocks.values() for each in block for node in each.walk())
    used = {node.name for node in outside_functions if isinstance(node, tree.Name)}
    weighted = _freely_weighted(flow).union(*(flow.sources(each.arguments[0]) for each in _densities(flow)))
    for each in program.declarations("parameters"):
        is_bounded = not any(map(math.isinf, _declared_range(each.declared)))
        if each.name not in used:
            yield each.span, f"the parameter '{each.name}' is never used. Use it or remove it."
        elif each.name not in weighted and not is_bounded:
            advice = f"Add a statement such as {each.name} ~ ..., unless the data alone pin it down."
            yield each.span, f"the parameter '{each.name}' has no prior, so it is flat and improper. {advice}"


def _number(node: tree.Expression | None, absent: float = math.nan) -> float:
    """The value of a bound or an argument; NaN if it is not written as a number."""
    match node:
        case None:
            return absent
        case tree.Literal():
            return node.value
        case tree.Call(name="minus", arguments=[operand]):
            return -_number(operand)
    return math.nan


def _declared_range(declared: tree.SizedType) -> tuple[float, float]:
    return _RANGES.get(declared.kind) or (
        _number(declared.lower, -math.inf),
        _number(declared.upper, math.inf),
    )


def _support(density: tree.Call) -> tuple[float, float]:
    """The limits of a distribution's variate; NaN for one that is set by something other than a number."""
    distribution: Any = getattr(density.overload.callee, "distribution", None)
    if not hasattr(distribution, "limits") or density.name.endswith("_lpmf"):
        return -math.inf, math.inf
    lower, upper = distribution.limits(*(float(_number(each)) for each in density.arguments[1:]))
    return -math.inf if lower is None else lower, math.inf if upper is None else upper


def _exceeds(bound: float, limit: float) -> bool:
    return bound > limit or (bound == math.inf and math.isnan(limit))


def _outside_support(program: tree.Program, flow: Dataflow) -> _Warnings:
    declared = {each.name: each.declared for each in program.declarations("parameters")}
    statements = {node.density: node for node in flow.nodes if isinstance(node, tree.Tilde)}
    for density in _densities(flow):
        family, (lower, upper) = density.name[:-5], _support(density)
        if statement := statements.get(density):
            lower, upper = _number(statement.lower, lower), _number(statement.upper, upper)
        for name in roots(density.arguments[0]):
            if name not in declared or declared[name].type.base in ("int", "tuple"):
                continue
            if advice := _narrower(declared[name], density, lower, upper):
                problem = f"'{name}' may take values that this '{family}' rules out, which stalls sampling"
                yield density.span, f"{problem}. Declare it {advice}."


def _narrower(declared: tree.SizedType, density: tree.Call, lower: float, upper: float) -> str | None:
    """How to declare a variable so that it stays in a distribution's support, if it does not already."""
    distribution: Any = getattr(density.overload.callee, "distribution", None)
    if kinds := getattr(distribution, "kinds", ()):
        return None if declared.kind in kinds + distribution.narrower_kinds else f"as a {kinds[0]}"
    least, greatest = _declared_range(declared)
    sides = [("lower", lower)] * _exceeds(-least, -lower) + [("upper", upper)] * _exceeds(greatest, upper)
    bounds = [f"{side}={'...' if math.isnan(limit) else f'{limit:g}'}" for side, limit in sides]
    return f"with <{', '.join(bounds)}>" if bounds else None


def _without_jacobian(flow: Dataflow) -> _Warnings:
    adjusted = _freely_weighted(flow)
    for node in flow.nodes:
        if isinstance(node, tree.Tilde):
            variate = node.density.arguments[0]
            if flow.is_curved(variate) and not flow.sources(variate) & adjusted:
                advice = "Add the log of its absolute derivative to target, or make it the parameter."
                message = f"'{variate.span.text}' is a transform of parameters, with no Jacobian. {advice}"
                yield variate.span, message


def _integer_division(program: tree.Program) -> _Warnings:
    for node in _everything(program):
        if isinstance(node, tree.Call) and node.operator == "/" and node.type == INT:
            advice = "Multiply one side by 1.0 for a fraction, or write %/% if that is meant."
            yield (
                node.span,
                f"'{node.span.text.rstrip(';')}' divides ints, which drops the remainder. {advice}",
            )
