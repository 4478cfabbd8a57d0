"""`minippl check MODEL DATA`."""

from __future__ import annotations

import argparse

from minippl.api.advice import data_warnings
from minippl.cli.arguments import add_json, add_model_and_data, load_model, settings_of
from minippl.cli.output import note, print_json, warn
from minippl.data.dataset import Dataset
from minippl.data.labels import describe_labels
from minippl.data.reading import read_data
from minippl.frontend.typecheck.lints import lint


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    model = load_model(arguments)
    declarations = model._program.declarations("data")
    warn(warnings := [each.text for each in lint(model._program)])
    data = None
    if arguments.data or arguments.settings or not declarations:
        data = read_data(declarations, arguments.data, settings_of(arguments))
        model.condition(data)  # runs transformed data, and the checks that need compiled code
    else:
        note("No data were given, so only the model was checked.")
    if data:
        warn(guesses := data_warnings(model._program, data))
        warnings += guesses
    if arguments.json:
        found = data and {name: _figures(data, name) for name in data.values}
        print_json(
            {
                "data": found,
                "labels": data and data.labels,
                "notes": data and data.notes,
                "warnings": warnings,
            }
        )
        return
    print(f"{arguments.model}: the model {'and its data are' if data and data.values else 'is'} valid.")
    if data:
        width = max(map(len, data.values), default=0)
        for name in data.values:
            print(f"  {name:{width}}  {_describe(_figures(data, name))}")
        for line in (*describe_labels(data.labels), *data.notes):
            print(line)


def _figures(data: Dataset, name: str) -> dict:
    """Enough about a variable to show that it was read as meant."""
    values, missing = data.values[name], data.missing.get(name)
    seen = values if missing is None else values[~missing]
    low, high = (seen.min().item(), seen.max().item()) if seen.size else (None, None)
    return {"shape": values.shape, "missing": values.size - seen.size, "min": low, "max": high}


def _describe(figures: dict) -> str:
    shape, missing, low, high = figures.values()
    if not shape:
        return "missing" if missing else f"{low:.10g}"
    parts = [f"size {' x '.join(map(str, shape))}"]
    if low is not None:
        parts.append(f"from {low:.10g} to {high:.10g}")
    return ", ".join([*parts, f"{missing} missing"] if missing else parts)
