"""The names of a fit's elements and dimensions, and choosing among them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from minippl.errors import OptionError
from minippl.results.record import Dims, Record


class UnknownVariableError(OptionError, KeyError):
    """A name that the fit does not hold."""


def unknown_variable(record: Record, name: str) -> UnknownVariableError:
    from difflib import get_close_matches

    if name in record.dropped:
        return UnknownVariableError(
            f"`{name}` was not kept in this fit",
            hint=f"Fit again, with `{name}` among the variables to keep.",
        )
    near = get_close_matches(str(name), list(record.variables), n=1)
    hint = f"Did you mean `{near[0]}`?" if near else f"It holds: {listed(list(record.variables), 20)}."
    return UnknownVariableError(f"the fit has no draws of `{name}`", hint=hint)


def listed(names: Sequence[str], most: int = 4) -> str:
    """`a, b and 7 more`."""
    if len(names) > most:
        return f"{', '.join(names[: most - 1])} and {len(names) - most + 1:,} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]])) or "nothing"


def axes(shape: Sequence[int], dims: Dims) -> list[tuple[str | None, int]]:
    """The name, if any, and the size of each declared axis."""
    return list(zip(dims or (None,) * len(shape), shape, strict=True))


def dimension_sizes(record: Record) -> dict[str, int]:
    """The size of each dimension that has a name."""
    shapes = [(datum.values.shape, datum.dims) for datum in record.data.values()]
    shapes += [(v.draws.shape[2:], v.dims) for v in record.variables.values() if v.role != "missing data"]
    return {dim: size for shape, dims in shapes for dim, size in axes(shape, dims) if dim}


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def axis_labels(record: Record, dim: str | None, size: int) -> Sequence[str] | None:
    labels = record.labels.get(dim or "")
    return labels if labels is not None and len(labels) == size else None


def element_names(record: Record, name: str, labelled: bool = False) -> list[str]:
    """`theta`, `alpha[3]`, `M[2,1]`, in row-major order; `alpha[Cook]` if `labelled`."""
    variable = record.variables[name]
    datum = record.data[name] if variable.role == "missing data" else None
    declared = (
        axes(datum.values.shape, datum.dims) if datum else axes(variable.draws.shape[2:], variable.dims)
    )
    positions = []
    for dim, size in declared:
        labels = axis_labels(record, dim, size) if labelled else None
        positions.append([_shown(label) for label in labels] if labels else [str(i + 1) for i in range(size)])
    names = [f"{name}[{','.join(index)}]" if index else name for index in itertools.product(*positions)]
    return names if datum is None else [names[gap] for gap in datum.missing_elements]


def _shown(label: str) -> str:
    """Quoted where it could pass for a position or for two labels, or would upset a terminal."""
    plain = label.isprintable() and label.strip() and not label.isdigit() and "," not in label
    return label if plain else repr(label)


def select(record: Record, wanted: Iterable[str]) -> dict[str, list[int]]:
    """The flat positions, by variable, of `alpha`, `alpha[3]`, `alpha[Cook]`, `alpha[1:10]` or `M[2,]`."""
    chosen: dict[str, list[int]] = {}
    for text in wanted:
        name, bracket, _ = (part.strip() for part in text.partition("["))
        if name not in record.variables:
            raise unknown_variable(record, name)
        elements = element_names(record, name)
        positions, undefined = list(range(len(elements))), set(record.undefined.get(name, ()))
        if bracket:
            known = [*elements, *element_names(record, name, labelled=True)]
            found = [i for i, element in enumerate(known) if _squeezed(element) == _squeezed(text)]
            positions = [found[0] % len(elements)] if found else _in_slice(text, elements)
            if undefined.issuperset(positions):
                raise UnknownVariableError(
                    f"the fit has no element `{text}`", hint=f"It has {listed(elements)}."
                )
        positions = [each for each in positions if each not in undefined]
        chosen[name] = list(dict.fromkeys([*chosen.get(name, []), *positions]))
    return chosen


def _in_slice(text: str, elements: list[str]) -> list[int]:
    """An empty index takes a whole axis, and so do those left off the end."""
    inside = re.fullmatch(r"[^[]*\[([\d:,]*)\]", "".join(text.split()))
    ranges = (
        [re.fullmatch(r"(\d{0,9})(?::(\d{0,9}))?", each) for each in inside[1].split(",")] if inside else []
    )
    bounds = [(int(r[1] or 1), int((r[1] if r[2] is None else r[2]) or 2**62)) for r in ranges if r]
    if not bounds or len(bounds) < len(ranges):
        return []
    indices = ([int(each) for each in re.findall(r"\d+", name.partition("[")[2])] for name in elements)
    return [
        position
        for position, index in enumerate(indices)
        if len(index) >= len(bounds)
        and all(low <= at <= high for at, (low, high) in zip(index, bounds, strict=False))
    ]


def _squeezed(text: str) -> str:
    return re.sub(r"\s*([][,])\s*", r"\1", text.strip())


def checked_labels(record: Record, labels: Mapping[str, Sequence[Any]]) -> dict[str, list[str]]:
    """`labels` as text, once each is known to suit its dimension."""
    sizes = dimension_sizes(record)
    checked = {dim: [str(label) for label in given] for dim, given in labels.items()}
    for dim, given in checked.items():
        if dim not in sizes:
            raise OptionError(
                f"the fit has no dimension `{dim}` to label",
                hint=f"A dimension is named after its declared size. There are: {listed(list(sizes), 20)}.",
            )
        if len(given) != sizes[dim]:
            raise OptionError(f"`{dim}` has {sizes[dim]} positions, but {len(given)} labels were given")
        if len(set(given)) != len(given):
            repeated = next(label for i, label in enumerate(given) if label in given[:i])
            raise OptionError(f"the labels of `{dim}` must differ, but {repeated!r} is repeated")
    return checked
