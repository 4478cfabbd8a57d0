"""Drawing unknowns and outcomes from their own statements, parents first."""
