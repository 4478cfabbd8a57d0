"""Where a run diverged because of a centred hierarchy: its line, and its non-centred form."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from minippl.frontend import tree
from minippl.frontend.typecheck.dataflow import Dataflow
from minippl.library.location import LocationScale
from minippl.lowering.densities import is_density
from minippl.results.causes import divergence_suspects
from minippl.results.record import Record

_MOST_HINTS = 3


def centred_hierarchies(record: Record, program: tree.Program) -> list[str]:
    flow, declared = Dataflow(program), {each.name: each for each in program.declarations("parameters")}
    # A few divergences single out no parameter, but a scale that comes close to zero makes a funnel.
    suspects = {each.variable for each in divergence_suspects(record)} or set(_near_zero(record))
    hints = {}
    for call in (each for each in flow.nodes if isinstance(each, tree.Call) and is_density(each)):
        variate, distribution = call.arguments[0], getattr(call.overload.callee, "distribution", None)
        facts = getattr(distribution, "location_scale", None)
        if not facts or facts.scale != len(call.arguments) - 1 or facts.form.startswith("precision"):
            continue
        base = variate.base if isinstance(variate, tree.Index) else variate
        if not (facts.is_normal or facts.form == "sd"):
            continue
        if not isinstance(base, tree.Name) or base.name not in declared:
            continue
        own, scales = (
            declared[base.name].declared,
            sorted(flow.sources(call.arguments[-1]) & suspects - {base.name}),
        )
        is_free = not (own.upper or own.multiplier or (own.lower and not facts.is_log))
        if scales and is_free and own.kind in ("real", "vector", "row_vector", "matrix"):
            hints[base.name] = (
                f"The run diverged, and the likely cause is the centred hierarchy at "
                f"{call.span.source.name}:{call.span.line}, where {scales[0]} is the scale of {base.name}. "
                "Try its non-centred form:\n" + _non_centred(facts, call, declared[base.name])
            )
    return list(hints.values())[:_MOST_HINTS]


def _near_zero(record: Record) -> Iterator[str]:
    for name, variable in record.variables.items():
        if variable.role == "parameter" and variable.draws.size and variable.draws.min() > 0:
            low, middle = np.quantile(variable.draws, [0.02, 0.5], axis=(0, 1), method="nearest")
            if (low < middle / 3).any():
                yield name


def _operand(node: tree.Expression, index: str) -> str:
    is_compound = isinstance(node, tree.Conditional) or getattr(node, "operator", None)
    return (f"({node.span.text})" if is_compound else node.span.text) + (index if node.type.rank else "")


def _non_centred(facts: LocationScale, call: tree.Call, declaration: tree.Declaration) -> str:
    variate, *_, location, scale = call.arguments
    name, own = declaration.name, declaration.declared
    sizes = [", ".join(each.span.text for each in part) for part in (own.dims, own.sizes)]
    kind = (f"array[{sizes[0]}] " if own.dims else "") + own.kind + (f"[{sizes[1]}]" if own.sizes else "")
    left = variate.span.text
    raw, is_multivariate = left.replace(name, f"{name}_raw", 1), facts.form != "sd"
    # Arrays have no arithmetic, and vectors of scales need another operator, so those go element by element.
    loops = variate.type.dims or (not is_multivariate and (location.type.dims or scale.type.rank))
    opening, index = (f"for (i in 1:size({left})) ", "[i]") if loops and variate.type.rank else ("", "")
    factor = _operand(scale, "" if is_multivariate else index)
    factor = f"cholesky_decompose({scale.span.text})" if facts.form == "covariance" else factor
    centre = _operand(location, "" if is_multivariate and not location.type.dims else index)
    value = f"{centre} + {factor} * {raw}{index}".removeprefix("0 + ")
    value = f"exp({value})" if facts.is_log else value
    law, arguments = facts.standard(*(each.span.text for each in call.arguments[1:]))
    standard = (
        f"{law.name}({', '.join(each if isinstance(each, str) else f'{each:g}' for each in arguments)})"
    )
    statement = f"{opening}{raw}{index} ~ {standard};" if is_multivariate else f"{raw} ~ {standard};"
    same_loop = "  // in the same loops as now" * isinstance(variate, tree.Index)
    return (
        f"  parameters:              {kind} {name}_raw;\n"
        f"  transformed parameters:  {kind} {name};\n"
        f"                           {opening}{left}{index} = {value};{same_loop}\n"
        f"  model:                   {statement}"
    )
