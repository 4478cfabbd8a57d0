"""Outcomes that the data leave out: reading such data, and checking that nothing needs their values."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from minippl.data.dataset import Dataset
from minippl.data.reading import read_data
from minippl.data.variables import Variable, evaluate, names_in, variables_of
from minippl.errors import DataError
from minippl.frontend import tree
from minippl.graph.ancestral.proposals import PLAIN_KINDS
from minippl.lowering.entries import DENSITY_BLOCKS
from minippl.lowering.origins import Origin, assigned_names, names_read, values_read, with_locals
from minippl.lowering.terms import Term


def root(name: str) -> str:
    """The variable that a member of a tuple belongs to."""
    return name.partition(".")[0]


def observed_names(program: tree.Program, terms: Sequence[Term]) -> set[str]:
    """The data that the variates are made of, perhaps by way of transformed data."""
    found: set[str] = set()
    for term in terms:
        found |= {root(term.variable)} if term.variable else values_read(term.node.arguments[0])  # type: ignore[attr-defined]
    nodes = [each for statement in program.blocks["transformed data"] for each in statement.walk()]
    for node in nodes[::-1] * 2:
        if isinstance(node, tree.Declaration | tree.Assignment) and node.value is not None:
            written = [node.name] if isinstance(node, tree.Declaration) else assigned_names(node)
            found |= values_read(node.value) if not found.isdisjoint(written) else set()
    sizes = names_read(each.declared for each in program.declarations("data"))
    direct = {root(each.variable) for each in terms if each.variable}
    return (found - (sizes - direct)) & {each.name for each in program.declarations("data")}


def read_with_gaps(
    program: tree.Program,
    terms: Sequence[Term],
    data: Any,
    settings: Mapping[str, Any],
    defaults: Mapping[str, Any],
) -> tuple[Dataset, list[str]]:
    """Outcomes that are absent count as missing, and other data take `defaults`. Also, which did that."""
    observed, defaulted = observed_names(program, terms), []

    def absent(variable: Variable, known: Mapping[str, Any]) -> Any:
        if variable.declaration.name in observed:
            shape = [evaluate(size, known) for size in variable.sizes]
            for size in (size for size, each in zip(variable.sizes, shape, strict=True) if each is None):
                unset = [name for name in names_in(size) if name not in known]
                hint = (
                    f"Add --set {unset[0]}=VALUE." if unset else f"Give {variable.name} as a list of nulls."
                )
                raise DataError(
                    f"The data lack {variable.name}, and do not tell its size {size.span.text}.", hint=hint
                )
            return np.broadcast_to(np.nan, [max(each, 0) for each in shape])
        defaulted.extend([variable.name] * (variable.name in defaults))
        return defaults.get(variable.name)

    return read_data(program.declarations("data"), data, settings, absent), defaulted


def with_stand_ins(program: tree.Program, dataset: Dataset) -> Dataset:
    """The data with values in their gaps that are as declared, and that nothing should depend on."""
    values = dict(dataset.values)
    for variable in variables_of(program.declarations("data")):
        if (gaps := dataset.missing.get(variable.name)) is not None:
            given = values[variable.name]
            if variable.declared.kind not in PLAIN_KINDS and not gaps.all():
                gaps = np.broadcast_to(gaps.any(axis=-1, keepdims=True), gaps.shape)
            filled = np.where(gaps, _stand_in(variable, gaps.shape, values), given)
            values[variable.name] = np.array(filled, given.dtype, order="C")
    return Dataset(values, {}, dataset.labels)


def _stand_in(variable: Variable, shape: tuple[int, ...], known: Mapping[str, Any]) -> Any:
    kind = variable.declared.kind
    if kind.startswith(("cov", "corr", "cholesky")):
        return np.eye(shape[-2], shape[-1])
    if kind == "simplex" or "stochastic" in kind:
        return 1 / shape[-2 if kind.startswith("column") else -1]
    if "ordered" in kind or kind == "unit_vector":
        return np.arange(shape[-1]) + 1 if "ordered" in kind else shape[-1] ** -0.5
    lower, upper = (evaluate(each, known) for each in (variable.declared.lower, variable.declared.upper))
    start = 0 if "zero" in kind else 1 if variable.is_int else 0.5
    return np.clip(start, -np.inf if lower is None else lower, np.inf if upper is None else upper)


def computed_from(program: tree.Program, names: Collection[str]) -> set[str]:
    """These data, and the transformed data that depend on them."""
    found = with_locals(program.blocks["transformed data"], dict.fromkeys(map(root, names), Origin(True)))
    declared = {each.name for block in ("data", "transformed data") for each in program.declarations(block)}
    return {name for name, origin in found.items() if origin.varies and name in declared}


def stale_reads(
    program: tree.Program, terms: Sequence[Term], changing: Collection[str], blocks: Sequence[str]
) -> Iterator[tree.Name]:
    """Where these blocks read a value that would not follow if the `changing` data were drawn afresh."""
    spoilt = computed_from(program, changing)
    stale = spoilt - {root(each.variable) for each in terms if each.variable}
    variates = {node for each in terms for node in each.node.arguments[0].walk()}  # type: ignore[attr-defined]
    for statement in (each for block in blocks for each in program.blocks[block]):
        is_layout = isinstance(statement, tree.Declaration) and statement in program.blocks["parameters"]
        wanted = (spoilt if is_layout else stale) & names_read([statement])
        for node in statement.walk():
            if isinstance(node, tree.Name) and node.name in wanted and node not in variates:
                yield node


def prior_reads(
    program: tree.Program, priors: Sequence[Term], changing: Collection[str]
) -> Iterator[tree.Name]:
    """Where these prior statements, or the conditions around them, read what the `changing` data decide."""
    statements = [each for block in DENSITY_BLOCKS for each in program.blocks[block]]
    found = with_locals(statements, dict.fromkeys(computed_from(program, changing), Origin(True)))
    spoilt, readers = (
        {name for name, origin in found.items() if origin.varies},
        {each.node for each in priors},
    )
    for node in (each for statement in statements for each in statement.walk()):
        is_guard = isinstance(node, tree.If) and not readers.isdisjoint(node.walk())
        if is_guard or node in readers:
            reader = node.condition if isinstance(node, tree.If) else node
            wanted = spoilt & names_read([reader])
            yield from (each for each in reader.walk() if isinstance(each, tree.Name) and each.name in wanted)
