"""What a report says of a fit's model."""

from __future__ import annotations

from minippl.results.fit import Fit
from minippl.workflow.replay import model_of


def describe_model(fit: Fit) -> tuple[str | None, str | None]:
    """Its graph as SVG, and its full conditionals as text."""
    record = fit._record
    if not record.source:
        return None, None
    model = model_of(record.source, record.model_name)
    return model.graph("svg"), None
