"""From points in the sampler's space to named draws, and the record of a fit."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.nodes import INT, REAL
from minippl.frontend import tree
from minippl.lowering.declarations import Leaf, leaves_of
from minippl.results.record import NO_INT, Datum, Dims, Drawn, Record, Role

if TYPE_CHECKING:
    from minippl.runtime.binding import Binding


@kernel
def _generate_rows(generate: int, u: Stored, z: Stored, reals: Stored, ints: Stored) -> float:
    """The result is the first row that rejected, or -1."""
    rejected = -1
    for i in range(len(reals)):
        if call_closure(generate, u[i], z[i], reals[i], ints[i]) < 0 and rejected < 0:
            rejected = i
    return rejected


def _reported(bound: Binding) -> list[tuple[Leaf, Role]]:
    """In the order in which `generate` writes them."""
    found: list[tuple[Leaf, Role]]
    found = [(each.leaf, "missing data" if each.is_missing else "parameter") for each in bound.unknowns]
    found += [(leaf, "transformed parameter") for leaf in bound.lowered.reported["transformed parameters"]]
    return found + [(leaf, "generated quantity") for leaf in bound.lowered.reported["generated quantities"]]


def blank_rows(bound: Binding, count: int) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Room for what `generate` writes, by type, and each variable's view of it."""
    ends, columns = {REAL: 0, INT: 0}, {}
    for leaf, _ in _reported(bound):
        start = ends[leaf.kind]
        ends[leaf.kind] += math.prod(bound.shapes[leaf.name])
        columns[leaf.name] = leaf.kind, slice(start, ends[leaf.kind])
    rows = {REAL: np.full((count, ends[REAL]), np.nan), INT: np.full((count, ends[INT]), NO_INT, np.int64)}
    return rows, {
        name: rows[kind][:, part].reshape(count, *bound.shapes[name])
        for name, (kind, part) in columns.items()
    }


def generate_draws(
    bound: Binding,
    generate: int,
    u: np.ndarray,
    z: np.ndarray,
    workspace: Workspace,
    faults: list[str] | None,
) -> dict[str, np.ndarray]:
    rows, draws = blank_rows(bound, len(u))
    if len(u):
        u, z = np.ascontiguousarray(u, np.float64), np.ascontiguousarray(z, np.int64)
        rejected = native(_generate_rows)(workspace, generate, u, z, rows[REAL], rows[INT])
        bound.raise_if_fatal(workspace)
        if rejected >= 0 and faults is not None:
            at = slice(int(rejected), int(rejected) + 1)
            faults.append(
                _why_rejected(bound, generate, u[at], z[at], *(each[at].copy() for each in rows.values()))
            )
    return completed(bound, draws)


def completed(bound: Binding, draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The user's variables, from those of a translation."""
    program = bound.lowered.program
    for name, whole in program.completions.items():
        if whole in draws and name in bound.missing_elements:
            draws[name] = draws.pop(whole).reshape(-1, bound.dataset.values[name].size)[
                :, recorded(bound, name)
            ]
        elif whole in draws:
            draws[name] = draws.pop(whole)
    return {
        name: each
        for name, each in draws.items()
        if name not in program.internal or name in program.completions
    }


def recorded(bound: Binding, name: str) -> np.ndarray:
    """The missing elements of a variable that have draws."""
    return np.setdiff1d(np.flatnonzero(bound.dataset.missing[name]), _ignored(bound, name))


def _why_rejected(bound: Binding, generate: int, *row: np.ndarray) -> str:
    workspace = Workspace(verbose=True)
    native(_generate_rows)(workspace, generate, *row)
    failure = workspace.take_failure()
    cause = f" For example, {str(bound.error(failure)).splitlines()[0]}." if failure else ""
    return (
        "The generated quantities were rejected in some draws, where they are NaN (or -2147483648)." + cause
    )


def dimension_names(leaf: Leaf) -> Dims:
    return tuple(each.name if isinstance(each, tree.Name) else None for each in leaf.sizes)


def _ignored(bound: Binding, name: str) -> list[int]:
    if name in bound.lowered.program.completions:  # the model computes the others
        return bound.lowered.program.undefined.get(name, [])
    if name not in bound.omission.unknown:
        return []
    return list(
        np.setdiff1d(np.flatnonzero(bound.dataset.missing[name]), bound.omission.unknown[name]).tolist()
    )


def record(bound: Binding, draws: Mapping[str, np.ndarray], **fields: Any) -> Record:
    program, dataset = bound.lowered.program, bound.dataset
    names = {whole: name for name, whole in program.completions.items()}
    variables: dict[str, Drawn] = {}
    for leaf, role in _reported(bound):
        if (name := names.get(leaf.name, leaf.name)) in draws:
            variables.setdefault(name, Drawn(draws[name], role, dimension_names(leaf)))
    undefined = {
        name: positions
        for name, positions in program.undefined.items()
        if name not in variables or variables[name].role != "missing data"
    }
    data = {
        leaf.name: Datum(
            dataset.values[leaf.name],
            dimension_names(leaf),
            leaf.name in bound.compiler.roles.observed or leaf.name in bound.missing_elements,
            dataset.missing.get(leaf.name),
            _ignored(bound, leaf.name),
        )
        for leaf in leaves_of(program.declarations("data"))
        if leaf.name not in program.internal
    }
    fields = {"undefined": undefined, **fields}
    return Record(
        variables, model_name=bound.name, source=program.text, data=data, labels=dataset.labels, **fields
    )
