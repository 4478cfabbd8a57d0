"""What a model asks of a source of data, whether or not it declares its variables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from minippl.data import columns
from minippl.data.given import Given
from minippl.data.variables import DataVariable
from minippl.errors import DataError
from minippl.frontend import tree


class Wanted(Protocol):
    names: frozenset[str]

    def pick(
        self, content: Mapping[str, Any], origin: str = "", nan_is_missing: bool = True
    ) -> dict[str, Given]:
        """The values of the variables, from a mapping."""

    def candidates(self, header: Sequence[str]) -> dict[str, list[int]]:
        """The positions of the columns of a table that could fill each variable."""

    def match(self, header: Sequence[str], origin: str) -> dict[str, list[int]]:
        """The same, in order, and refusing what is ambiguous."""

    def assemble(
        self, found: dict[str, list[Any]], origin: str, lines: Sequence[int] = ()
    ) -> dict[str, Given]:
        """The values of the variables, from the columns that were matched."""


class Declared:
    """The variables of a data block."""

    def __init__(self, variables: list[DataVariable]) -> None:
        self._variables = variables
        self.names = frozenset(name for each in variables for name in (each.name, each.declaration.name))

    def pick(
        self, content: Mapping[str, Any], origin: str = "", nan_is_missing: bool = True
    ) -> dict[str, Given]:
        values = {}
        for variable in self._variables:
            name, declaration = variable.name, variable.declaration
            if name in content:
                values[name] = Given(name, content[name], origin, nan_is_missing)
            elif (root := declaration.name) in content:
                leaf = _project(Given(root, content[root], origin), variable.path, declaration.declared)
                values[name] = Given(name, leaf, origin, nan_is_missing)
        return values

    def candidates(self, header: Sequence[str]) -> dict[str, list[int]]:
        return columns.candidates(header, self._variables)

    def match(self, header: Sequence[str], origin: str) -> dict[str, list[int]]:
        return columns.match(header, self._variables, origin)

    def assemble(
        self, found: dict[str, list[Any]], origin: str, lines: Sequence[int] = ()
    ) -> dict[str, Given]:
        return columns.assemble(self._variables, found, origin, lines)


def _project(given: Given, path: tuple[tuple[int, int], ...], declared: tree.SizedType) -> Any:
    """One leaf of a value made of tuples, with the arrays around it kept."""
    if not path:
        return given.value
    (dims, position), value, count = path[0], given.value, len(declared.items)
    if dims and isinstance(value, list | tuple):
        inner = ((dims - 1, position), *path[1:])
        return [
            _project(given._replace(name=f"{given.name}[{index}]", value=each), inner, declared)
            for index, each in enumerate(value, 1)
        ]
    if isinstance(value, Mapping) and set(map(str, value)) == {str(each + 1) for each in range(count)}:
        value = [item for _, item in sorted(value.items(), key=lambda pair: int(pair[0]))]
    if dims or not isinstance(value, list | tuple) or len(value) != count:
        wanted = "a list of tuples" if dims else f'a tuple of {count} items, as in {{"1": ..., "2": ...}}'
        raise DataError(f"{given} must be {wanted}.")
    item = given._replace(name=f"{given.name}.{position}", value=value[position - 1])
    return _project(item, path[1:], declared.items[position - 1])
