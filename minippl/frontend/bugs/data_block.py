"""The `data` block of JAGS, which runs once and yields data. Only it may need SciPy's distributions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from minippl.errors import ModelError
from minippl.frontend import tree
from minippl.frontend.bugs.evaluation import Evaluator, squeezed
from minippl.frontend.bugs.functions import FUNCTIONS
from minippl.frontend.bugs.nodes import Nodes
from minippl.frontend.bugs.syntax import Relation, Script
from minippl.library.bugs.table import OBSERVABLE, SPELLINGS

_SEED = 1  # fixed, as for Stan's transformed data, so that a saved fit can be bound again


class DataBlock(Nodes):
    def __init__(self, script: Script, data: Mapping[str, np.ndarray]) -> None:
        self._random = np.random.default_rng(_SEED)
        super().__init__(script, script.data, data, self._drawn)

    def _call(self, node: tree.Call, counters: np.ndarray) -> np.ndarray:
        if node.name in FUNCTIONS:
            return super()._call(node, counters)
        prefix = "logdensity." if node.name.startswith("logdensity.") else node.name[0]
        name, (x, *arguments) = "d" + node.name.removeprefix(prefix), node.arguments
        frozen, density = (
            self._univariate(name, node, arguments, counters),
            "pmf" if SPELLINGS[name].is_discrete else "pdf",
        )
        method = {"d": density, "p": "cdf", "q": "ppf"}.get(prefix, f"log{density}")
        return np.asarray(getattr(frozen, method)(self.value(x, counters)), float)

    def _univariate(
        self, name: str, node: tree.Call, arguments: list[tree.Expression], counters: np.ndarray
    ) -> Any:
        from minippl.library.bugs.in_scipy import UNIVARIATE

        make = next((UNIVARIATE[each] for each in UNIVARIATE if SPELLINGS[each] is SPELLINGS[name]), None)
        if make is None:
            raise ModelError(f"`{node.name}` is not supported in the data block", node.span)
        values = [self.value(each, counters) for each in arguments]
        if any(each.ndim > 1 for each in values):
            raise ModelError(f"`{node.name}` takes single values", node.span)
        return make(*values)

    def _drawn(self, _: Evaluator, relation: Relation, counters: np.ndarray) -> np.ndarray:
        from minippl.library.bugs.in_scipy import WITH_ARRAYS

        call, count = relation.distribution, counters.shape[1]
        if call.name in OBSERVABLE:
            return self.value(call, counters)
        spelling = SPELLINGS[call.name]
        if draw := next((WITH_ARRAYS[each] for each in WITH_ARRAYS if SPELLINGS[each] is spelling), None):
            return self._one_by_one(draw, relation, counters)
        frozen = self._univariate(call.name, call, call.arguments, counters)
        first = (
            frozen.cdf(self.value(relation.lower, counters) - 1e-9 * spelling.is_discrete)
            if relation.lower
            else 0
        )
        last = frozen.cdf(self.value(relation.upper, counters)) if relation.upper else 1
        return np.asarray(frozen.ppf(first + (last - first) * self._random.random(count)), float)

    def _one_by_one(self, draw: Callable[..., Any], relation: Relation, counters: np.ndarray) -> np.ndarray:
        count, call = counters.shape[1], relation.distribution
        values = [self.value(each, counters) for each in call.arguments]
        found = np.full((count, *self.right_shape(relation, counters)), np.nan)
        for row in range(count):
            arguments = [each[min(row, len(each) - 1)] for each in values]
            if not any(np.isnan(each).any() for each in arguments):
                try:
                    found[row] = draw(self._random, *arguments)
                except (ValueError, np.linalg.LinAlgError):
                    raise ModelError(f"the arguments of `{call.name}` are not valid", call.span) from None
        return squeezed(found)
