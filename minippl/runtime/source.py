"""A checked program with its compilers: a model before it has data."""

from __future__ import annotations

import copyreg
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from minippl.data.dataset import Dataset
from minippl.data.reading import read_data
from minippl.errors import DataError
from minippl.frontend.languages import parse_model
from minippl.frontend.tree import Program
from minippl.lowering.syntax import design_matrices
from minippl.runtime.bound import Bound, Passes
from minippl.runtime.compiler import Compiler

if TYPE_CHECKING:
    from minippl.frontend.bugs.syntax import Script
    from minippl.frontend.bugs.translation import Request


class Source:
    def __init__(self, program: Program, name: str) -> None:
        self.program, self.name = program, name
        self._compilers: dict[frozenset[str], Compiler] = {}

    def compiler(self, missing: frozenset[str]) -> Compiler:
        """For data in which these variables have missing elements."""
        if missing not in self._compilers:
            self._compilers[missing] = Compiler(self.program, missing)
        return self._compilers[missing]

    def bind(self, data: Any, settings: Mapping[str, Any] | None = None, passes: Passes = ()) -> Bound:
        if not (self.program.translated and isinstance(data, Dataset) and not settings):
            declarations, by_columns = self.program.declarations("data"), design_matrices(self.program)
            data = read_data(declarations, data, settings or {}, by_columns=by_columns)
        return Bound(self.compiler(frozenset(data.missing)), data, self.name, passes=passes)


class BugsSource:
    """A BUGS model, whose program depends on its data."""

    def __init__(self, script: Script, name: str) -> None:
        self.script, self.name = script, name

    def read(self, data: Any, settings: Mapping[str, Any] | None = None) -> Dataset:
        from minippl.data.undeclared import read_undeclared

        return read_undeclared(self.script.ranks(), data, settings)

    def for_data(self, given: Dataset, has_deviance: bool = False) -> tuple[Source, Dataset]:
        from minippl.frontend.bugs.translation import Request

        return translated(Request(self.script, given.values, has_deviance), self.name, given)

    def bind(self, data: Any, settings: Mapping[str, Any] | None = None, passes: Passes = ()) -> Bound:
        source, dataset = self.for_data(self.read(data, settings))
        return source.bind(dataset, passes=passes)


def translated(request: Request, name: str, like: Dataset | None = None) -> tuple[Source, Dataset]:
    """The program of a BUGS model, and the data that it takes, with the remarks of `like`."""
    from minippl.frontend.bugs.translation import translate

    program, values, missing = translate(request)
    for each, array in values.items():
        given = request.data.get(each)  # the program keeps its request, so an equal array is held once
        values[each] = given if given is not None and _is_same(given, array) else np.array(array, order="C")
        values[each].flags.writeable = False
    return Source(program, name), (like or Dataset({}, {}, {}))._replace(values=values, missing=missing)


def _is_same(given: np.ndarray, array: np.ndarray) -> bool:
    return not given.flags.writeable and given.dtype == array.dtype and np.array_equal(given, array)


def source_from(model: Program | Script, name: str) -> Source | BugsSource:
    return Source(model, name) if isinstance(model, Program) else BugsSource(model, name)


@lru_cache(4)
def source_of(text: str, name: str) -> Source | BugsSource:
    """Of the text that a fit holds, or that another process sent."""
    if not text:
        raise DataError("this fit does not hold its model")
    return source_from(parse_model(text, f"<{name}>"), name)


def _source_again(text: str, name: str, request: Request | None) -> Source:
    source = translated(request, name)[0] if request else source_of(text, name)
    assert isinstance(source, Source)
    return source


def _bind_again(source: Source, dataset: Dataset, passes: Passes, may_be_rewritten: bool) -> Bound:
    model = source.bind(dataset, passes=passes)
    return model if may_be_rewritten else model.literally()


def _pickled(model: Bound) -> tuple[Any, ...]:
    source = Source(model.lowered.program, model.name)
    return _bind_again, (source, model.dataset, model.passes, model.may_be_rewritten)


copyreg.pickle(Source, lambda each: (_source_again, (each.program.text, each.name, each.program.translated)))
copyreg.pickle(Bound, _pickled)
