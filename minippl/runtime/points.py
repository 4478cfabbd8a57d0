"""Between named values, as users give them, and the flat vectors that native code takes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from minippl.compiler.codegen.workspace import Workspace
from minippl.data.reading import read_values
from minippl.errors import DataError, OptionError
from minippl.lowering import entries

if TYPE_CHECKING:
    from minippl.runtime.binding import Binding, Part


def _elements(bound: Binding, part: Part, given: np.ndarray, may_lack: bool) -> np.ndarray:
    """An unknown's flat values. A data variable with missing elements is given whole."""
    shape = bound.dataset.values[part.name].shape if part.is_missing else part.shape
    if given.shape != shape and not (given.size == np.prod(shape) <= 1):
        raise DataError(f"`{part.name}` must have shape {shape}, but has shape {given.shape}")
    flat = given.ravel()[bound.missing_elements[part.name][0]] if part.is_missing else given.ravel()
    is_whole = (np.abs(flat) < 2**53) & (flat == np.round(flat))
    if part.is_discrete and not (is_whole | (np.isnan(flat) & may_lack)).all():
        raise DataError(f"`{part.name}` must hold whole numbers")
    return flat


def fill(
    bound: Binding, values: Mapping[str, Any], x: np.ndarray, z: np.ndarray, needed: Iterable[Part]
) -> None:
    """Write the values into x and z. Other variables of the model are passed over, so a draw will do."""
    given = read_values(values)
    names = {*bound.shapes, *bound.dataset.values}
    for name in given.keys() - names:
        from difflib import get_close_matches

        near = get_close_matches(name, bound.lowered.unknowns, 1)
        raise DataError(
            f"the model has no unknown `{name}`", hint=f"Did you mean `{near[0]}`?" if near else None
        )
    for part in needed:
        if part.name not in given and part.values.stop > part.values.start:
            raise DataError(f"there is no value for `{part.name}`")
    for part in bound.unknowns:
        if part.name in given:
            flat = z if part.is_discrete else x
            flat[part.values] = _elements(bound, part, given[part.name], may_lack=flat.dtype.kind == "f")


def flatten(bound: Binding, values: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    x, z = np.zeros(bound.constrained_dim), np.zeros(bound.discrete_dim, np.int64)
    fill(bound, values, x, z, bound.unknowns)
    return x, z


def discrete_vector(bound: Binding, values: Mapping[str, Any] | None) -> np.ndarray:
    z = np.zeros(bound.discrete_dim, np.int64)
    needed = [each for each in bound.unknowns if each.is_discrete]
    if values is None and bound.discrete_dim:
        raise OptionError(f'the model has discrete unknowns: pass discrete={{"{needed[0].name}": ...}}')
    if values is not None:
        fill(bound, values, np.zeros(bound.constrained_dim), z, needed)
    return z


def named(bound: Binding, x: np.ndarray, z: np.ndarray) -> dict[str, Any]:
    """The reverse of `flatten`."""
    values = {}
    for part in bound.unknowns:
        value = (z if part.is_discrete else x)[part.values].reshape(part.shape).copy()
        if part.is_missing:
            elements, value = value, bound.dataset.values[part.name].copy()
            value.flat[bound.missing_elements[part.name][0]] = elements
        values[part.name] = value if value.ndim else value.item()
    return values


def _call(bound: Binding, build: Any, *arguments: np.ndarray) -> None:
    workspace = Workspace(verbose=True)
    bound.closure(build)(workspace, *arguments)
    if failure := workspace.take_failure():
        raise bound.error(failure, DataError)


def constrain(bound: Binding, u: np.ndarray, z: np.ndarray) -> np.ndarray:
    x = np.empty(bound.constrained_dim)
    _call(bound, entries.constrain, u, z, x)
    return x


def unconstrain(bound: Binding, x: np.ndarray, z: np.ndarray) -> np.ndarray:
    u = np.empty(bound.dim)
    _call(bound, entries.unconstrain, x, z, u)
    return u


def given_values(bound: Binding, values: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Laid out like x and like z, but both real, with NaN wherever there is no value."""
    x, z = np.full(bound.constrained_dim, np.nan), np.full(bound.discrete_dim, np.nan)
    fill(bound, values, x, z, ())
    return x, z


def overlay(
    bound: Binding, values: Mapping[str, Any], u: np.ndarray, z: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Unknowns that are not given keep their unconstrained values, and so follow bounds that move."""
    x, ints = given_values(bound, values)
    z, u, holes = np.where(np.isnan(ints), z, ints).astype(np.int64), u.copy(), np.isnan(x)
    given = np.array([each.is_discrete or not holes[each.values].all() for each in bound.unknowns], np.int64)
    for position, part in enumerate(bound.unknowns):
        if given[position] and not part.is_discrete and holes[part.values].any():
            if part.leaf.transform and not part.is_missing:
                raise DataError(f"the values of `{part.name}` must all be given, or none")
            _call(bound, entries.overlay, x, z, u, given * (np.arange(len(given)) < position))
            own = part.values
            x[own] = np.where(holes[own], constrain(bound, u, z)[own], x[own])
    _call(bound, entries.overlay, x, z, u, given)
    return u, z
