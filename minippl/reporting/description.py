"""What a report says of a fit's model."""

from __future__ import annotations

from minippl.errors import MinipplError
from minippl.reporting.explain.explanation import METHODS, explain
from minippl.reporting.explain.text import as_text
from minippl.results.fit import Fit
from minippl.workflow.replay import dataset_of, model_of


def describe_model(fit: Fit) -> tuple[str | None, str | None]:
    """Its graph as SVG, and its full conditionals as text."""
    record = fit._record
    if not record.source:
        return None, None
    model = model_of(record.source, record.model_name)
    method = record.method if record.method in METHODS else "auto"
    try:
        conditionals = as_text(explain(model.condition(dataset_of(record)).native, method))
    except MinipplError:  # a simulation need not hold all the data
        conditionals = None
    return model.graph("svg"), conditionals
