"""A checked program with its compilers: a model before it has data."""

from __future__ import annotations

import copyreg
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from minippl.data.dataset import Dataset
from minippl.data.reading import read_data
from minippl.errors import DataError
from minippl.frontend.stan.parser import parse
from minippl.frontend.tree import Program
from minippl.frontend.typecheck.checker import check
from minippl.lowering.entries import Pass
from minippl.runtime.bound import Bound
from minippl.runtime.compiler import Compiler


class Source:
    def __init__(self, program: Program, name: str) -> None:
        self.program, self.name = program, name
        self._compilers: dict[frozenset[str], Compiler] = {}

    def compiler(self, missing: frozenset[str]) -> Compiler:
        """For data in which these variables have missing elements."""
        if missing not in self._compilers:
            self._compilers[missing] = Compiler(self.program, missing)
        return self._compilers[missing]

    def bind(
        self, data: Any, settings: Mapping[str, Any] | None = None, passes: tuple[Pass, ...] = ()
    ) -> Bound:
        dataset = read_data(self.program.declarations("data"), data, settings or {})
        return Bound(self.compiler(frozenset(dataset.missing)), dataset, self.name, passes=passes)


@lru_cache(4)
def source_of(text: str, name: str) -> Source:
    """Of the text that a fit holds, or that another process sent."""
    if not text:
        raise DataError("this fit does not hold its model")
    program = parse(text, f"<{name}>")
    check(program)
    return Source(program, name)


def _bind_again(
    text: str, name: str, dataset: Dataset, passes: tuple[Pass, ...], may_be_rewritten: bool
) -> Bound:
    model = source_of(text, name).bind(dataset, passes=passes)
    return model if may_be_rewritten else model.literally()


def _pickled(model: Bound) -> tuple[Any, ...]:
    text = model.lowered.program.text
    return _bind_again, (text, model.name, model.dataset, model.passes, model.may_be_rewritten)


copyreg.pickle(Bound, _pickled)
