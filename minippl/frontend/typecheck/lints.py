"""Warnings about programs that are legal, but probably not what their author meant."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from minippl.errors import Span
from minippl.frontend import tree
from minippl.frontend.limits import deep_recursion
from minippl.frontend.typecheck.calls import DENSITIES
from minippl.frontend.typecheck.dataflow import SIZES, Dataflow, roots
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


class Slip(NamedTuple):
    text: str
    is_silent: bool  # it changes the posterior, and nothing in the draws would show it


def lint(program: tree.Program) -> list[Slip]:
    """The likely slips in a checked program, in the order of their lines."""
    if program.translated:  # BUGS leaves no room for these
        return []
    with deep_recursion():
        flow = Dataflow(program)
        silent = [*_without_jacobian(program, flow), *_integer_division(program), *_whole_in_loop(program)]
        found = [*_without_prior(program, flow), *_outside_support(program, flow), *silent]
    found.sort(key=lambda each: (each[0].source.name, each[0].start))
    return list(dict.fromkeys(Slip(f"{each[0]}: {each[1]}", each in silent) for each in found))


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


def _residuals(program: tree.Program, flow: Dataflow) -> set[str]:
    """The variables defined as data less something, which need no Jacobian."""
    data = {each.name for each in program.declarations("data") if not each.declared.type.is_scalar}
    return {
        name
        for name, value in flow.definitions()
        if isinstance(value, tree.Call) and value.operator == "-" and len(value.arguments) == 2
        if data.intersection(roots(value.arguments[0]))
    }


def _without_jacobian(program: tree.Program, flow: Dataflow) -> _Warnings:
    adjusted, residuals = _freely_weighted(flow), _residuals(program, flow)
    for node in flow.nodes:
        if isinstance(node, tree.Tilde):
            variate = node.density.arguments[0]
            if residuals.intersection(roots(variate)):
                continue
            if flow.is_curved(variate) and not flow.sources(variate) & adjusted:
                advice = "Add the log of its absolute derivative to target, or make it the parameter."
                message = f"'{variate.span.text}' is a transform of parameters, with no Jacobian. {advice}"
                yield variate.span, message


def _must_be_ints(node: tree.Node) -> Sequence[tree.Node]:
    """The parts of a node in which a fraction could not have been meant."""
    match node:
        case tree.Index():
            return node.indices
        case tree.SizedType():
            return [*node.dims, *node.sizes]
        case tree.For():
            return [node.lower, node.upper]
        case tree.Declaration(value=tree.Expression() as value) if node.declared.kind == "int":
            return [value]
        case tree.Assignment() if node.target.type == INT:
            return [node.value]
    return []


def _integer_division(program: tree.Program) -> _Warnings:
    nodes = list(_everything(program))
    whole = {each for node in nodes for part in _must_be_ints(node) for each in part.walk()}
    for node in nodes:
        if isinstance(node, tree.Call) and node.operator == "/" and node.type == INT and node not in whole:
            advice = "Multiply one side by 1.0 for a fraction, or write %/% if that is meant."
            yield (
                node.span,
                f"'{node.span.text.rstrip(';')}' divides ints, which drops the remainder. {advice}",
            )


def _whole_in_loop(program: tree.Program) -> _Warnings:
    """`for (n in 1:N) y[n] ~ normal(mu, 1)` is legal where `mu` has N elements, and adds N * N terms."""
    lengths: dict[str, str] = {}
    for loop in _everything(program):
        if isinstance(loop, tree.Declaration):
            sizes = [*loop.declared.dims, *loop.declared.sizes]
            lengths[loop.name] = sizes[0].span.text if len(sizes) == 1 else ""
        if not isinstance(loop, tree.For):
            continue
        extent, inside = loop.upper.span.text, list(loop.body.walk())
        if isinstance(loop.upper, tree.Call) and loop.upper.name in SIZES:
            extent = lengths.get(loop.upper.arguments[0].span.text) or extent
        renewed = {each.name for each in inside if isinstance(each, tree.Declaration)}
        renewed.update(each.target.span.text for each in inside if isinstance(each, tree.Assignment))
        for node in inside:
            parts = [part for each in _vectorised(node) for part in _containers(each)]
            if all(isinstance(each, tree.Name) and each.name not in renewed for each in parts):
                for part in (each for each in parts if lengths.get(each.span.text) == extent):
                    name = part.span.text
                    problem = f"all of '{name}' is used in each turn of a loop over its {extent} elements"
                    yield (
                        part.span,
                        f"{problem}. Write {name}[{loop.variable}], or take this out of the loop.",
                    )
                    break


def _vectorised(node: tree.Node) -> list[tree.Expression]:
    """The expressions of which a node adds one term to the density for each element."""
    if isinstance(node, tree.Increment):
        return [node.value]
    if isinstance(node, tree.Call) and (distribution := getattr(node.overload.callee, "distribution", None)):
        domains = list(getattr(distribution, "domains", {}).values())
        if not node.name.endswith("_rng") and len(domains) == len(node.arguments):
            return [each for each, domain in zip(node.arguments, domains, strict=True) if not domain.rank]
    return []


def _containers(node: tree.Expression) -> list[tree.Expression]:
    """What gives an expression its several elements."""
    if node.type.is_scalar:
        return []
    if isinstance(node, tree.Call):
        return [part for each in node.arguments for part in _containers(each)] or [node]
    return [node]
