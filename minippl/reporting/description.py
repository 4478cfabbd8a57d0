"""What a report says of a fit's model."""

from __future__ import annotations

from minippl.errors import MinipplError
from minippl.reporting.drawing import draw_graph
from minippl.reporting.explain.explanation import METHODS, explain
from minippl.reporting.explain.text import as_text
from minippl.results.result import Result
from minippl.workflow.replay import dataset_of, model_of


def describe_model(fit: Result) -> tuple[str | None, str | None]:
    """Its graph as SVG, and its full conditionals as text."""
    record = fit._record
    if not record.source:
        return None, None
    model = model_of(record)
    method = record.method if record.method in METHODS else "auto"
    try:
        conditionals = as_text(explain(model.bind(dataset_of(record)), method))
    except MinipplError:  # a simulation need not hold all the data
        conditionals = None
    return draw_graph(model.program, "svg"), conditionals
