"""`minippl check MODEL DATA`."""

from __future__ import annotations

import argparse

from minippl.api.advice import data_warnings, require_something_to_fit
from minippl.cli.arguments import add_json, add_model_and_data, load_model, settings_of
from minippl.cli.output import note, print_json, warn
from minippl.data.dataset import Dataset
from minippl.data.labels import describe_labels
from minippl.data.reading import read_data
from minippl.errors import ModelError
from minippl.frontend.typecheck.lints import lint
from minippl.runtime.source import Source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    source, data, warnings = load_model(arguments)._source, None, []
    settings = settings_of(arguments)
    if isinstance(source, Source):
        warnings = [each.text for each in lint(source.program)]
        try:
            require_something_to_fit(source.program, source.name)
        except ModelError as fault:  # a file of functions is still worth checking
            warnings.append(fault.message)
        warn(warnings)
    if arguments.data or settings or (isinstance(source, Source) and not source.program.declarations("data")):
        # Binding runs transformed data, and the checks that need compiled code.
        if isinstance(source, Source):
            data = read_data(source.program.declarations("data"), arguments.data, settings)
            guesses = data_warnings(source.bind(data).lowered.program, data)
        else:
            source.bind(data := source.read(arguments.data, settings))
            guesses = list(data.warnings)
        warn(guesses)
        warnings += guesses
    else:
        checked = "model" if isinstance(source, Source) else "model's text"
        note(f"No data were given, so only the {checked} was checked.")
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
