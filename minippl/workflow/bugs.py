"""The program of a BUGS model for a saved fit, a simulation or a prediction: each has its own data."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from minippl.data.dataset import Dataset
from minippl.data.variables import variables_of
from minippl.errors import ModelError
from minippl.frontend import tree
from minippl.frontend.bugs.evaluation import ONCE, Evaluator, NodeArray
from minippl.frontend.bugs.syntax import Script, computed_from, depths_in, indices_of, name_of, references
from minippl.frontend.bugs.translation import DEVIANCE, Request
from minippl.lowering.syntax import names_read
from minippl.results.names import listed
from minippl.results.record import Record
from minippl.runtime.source import BugsSource, Source, translated

_SUMMARIES = ("mean", "sd", "sum", "min", "max")
_LATEST: dict[tuple[object, ...], tuple[Source, Dataset]] = {}  # so that a fit's model is compiled once


def of_record(model: BugsSource, record: Record) -> tuple[Source, Dataset]:
    data = _data_of(record)
    request = Request(model.script, data, DEVIANCE in record.variables, frozenset(_drawn(record)))
    digests = ((name, each.shape, hashlib.sha256(each.tobytes()).digest()) for name, each in data.items())
    key = model, *request[2:], *digests
    if (found := _LATEST.get(key)) is None:
        found = translated(request, model.name)
        _LATEST.clear()
        _LATEST[key] = found
    return found


def with_data_of(record: Record, model: BugsSource, given: Dataset) -> tuple[Source, Dataset]:
    """What `given` lacks is the fit's."""
    names = model.script.ranks()
    data = {name: each for name, each in _data_of(record).items() if name in names} | given.values
    return translated(Request(model.script, data), model.name, given)


def _data_of(record: Record) -> dict[str, np.ndarray]:
    data = {
        name: np.where(False if each.missing is None else each.missing, np.nan, each.values)
        for name, each in record.data.items()
    }
    return data | {name: np.full(record.variables[name].draws.shape[2:], np.nan) for name in _drawn(record)}


def _drawn(record: Record) -> list[str]:
    """The outcomes of a simulation or a prediction."""
    return [each for each in record.settings.get("outcomes", ()) if each in record.variables]


def for_simulation(model: BugsSource, data: Any, settings: Mapping[str, Any]) -> tuple[Source, Dataset]:
    """If no ~ node is in the data, the outcomes are those on which no other depends."""
    given, drawing = model.read(data, settings), [each for each in model.script.model if each.is_stochastic]
    outcomes = {each.name for each in drawing} & {*given.values, *(each.name for each in model.script.data)}
    if not outcomes:
        roots = [root for each in drawing for root in each.right()]
        outcomes = {each.name for each in drawing} - computed_from(roots, model.script.model)
    return translated(Request(model.script, given.values, outcomes=frozenset(outcomes)), model.name, given)


def data_set(record: Record, script: Script, outcomes: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The inputs of a simulation with these outcomes, as the model would read them again."""
    computed = {each.name: each for each in script.data}
    for name in computed.keys() & outcomes.keys():
        message = f"a simulated data set cannot hold `{name}`, since the data block works it out"
        raise ModelError(message, computed[name].span)
    values = {name: each for name, each in _data_of(record).items() if name not in computed} | dict(outcomes)
    return {name: np.where(np.isnan(each), None, each).tolist() for name, each in values.items()}  # type: ignore[call-overload]


def for_prediction(
    model: BugsSource,
    old: tuple[Source, Dataset],
    outcomes: Collection[str],
    changing: set[str],
    given: Dataset,
    warnings: list[str],
) -> tuple[Source, Dataset]:
    """What the new data lack is the fit's, unless it goes with the rows, whose sizes are `changing`."""
    program, script, data = old[0].program, model.script, dict(given.values)
    declared = {each.name: each for each in variables_of(program.declarations("data"))}
    for name in data.keys() & declared.keys():
        for size, count in zip(declared[name].sizes, data[name].shape or (1,), strict=False):
            if isinstance(size, tree.Name) and size.name in changing:
                data.setdefault(size.name, np.array(float(count)))
    by_row = {name for name, each in declared.items() if names_read(each.sizes) & changing}
    computed = {each.name for each in script.data + script.model if not each.is_stochastic}
    data = {name: each for name, each in data.items() if name in given.values or name not in computed}
    lacking = (program.translated.data.keys() & script.ranks().keys()) - data.keys() - computed
    reused = sorted(lacking - {*outcomes, *by_row, *changing})
    data |= {name: program.translated.data[name] for name in reused}
    if reused := [each for each in reused if each not in names_read(program.declarations("parameters"))]:
        warnings.append(f"The new data lack {listed(reused, 10)}, so the values in the fit are used.")

    # A summary of the rows, such as the mean by which a covariate is centred, is part of the fitted model.
    held = {
        name
        for name in (computed & declared.keys()) - {*outcomes, *by_row, *changing, *data}
        if not declared[name].is_int and not by_row.isdisjoint(_inputs(script, name))
    }
    summaries = _Summaries(old[1], by_row, outcomes)
    script = script._replace(model=[each._replace(value=summaries.held(each.value)) for each in script.model])
    if kept := sorted({*held, *summaries.found}):
        warnings.append(f"These keep their values from the fit: {listed(kept, 10)}.")
    if summaries.changed:
        warnings.append(f"The draws may not suit {listed(sorted(summaries.changed), 10)} of the new rows.")
    absent = {each for each in outcomes if not _inputs(script, each) <= {*data, *computed}}
    script = script._replace(
        data=[each for each in script.data if each.name not in held | absent],
        model=[each for each in script.model if each.name not in held],
    )
    data |= {name: old[1].values[name] for name in held}
    return translated(Request(script, data, outcomes=frozenset(outcomes)), model.name, given)


class _Summaries(Evaluator):
    """Replaces a summary of the rows that is written in place, as in `x[i] - mean(x[])`, by the fit's."""

    def __init__(self, old: Dataset, by_row: set[str], outcomes: Collection[str]) -> None:
        super().__init__()
        self.values = {
            name: each for name, each in old.values.items() if name not in {*outcomes, *old.missing}
        }
        self.by_row, self.found, self.changed = by_row, set[str](), set[str]()

    def held(self, node: tree.Expression) -> tree.Expression:
        if not isinstance(node, tree.Call):
            return node
        names = {name_of(each) for each in references(node)}
        if (
            node.name in _SUMMARIES
            and not depths_in(node)
            and names & self.by_row
            and names <= self.values.keys()
        ):
            for name in names:
                self.variables[name] = NodeArray(name, node.span, self.values[name].shape, self.values[name])
            self.found.add(node.span.text)
            return tree.Literal(node.span, self.value(node, ONCE).item())
        pooled = [each for each in references(node) if name_of(each) in self.by_row & self.values.keys()]
        firsts = [(indices_of(each) or [each])[0] for each in pooled]
        if node.name in _SUMMARIES and any(
            isinstance(each, tree.Range) and not depths_in(each) for each in firsts
        ):
            self.changed.add(node.span.text)
        return tree.Call(node.span, node.name, list(map(self.held, node.arguments)))


def _inputs(script: Script, name: str) -> set[str]:
    relations = script.data + script.model
    roots = [each.value for each in relations if each.name == name and not each.is_stochastic]
    return computed_from(roots, relations)
