"""Formulas, the model's picture, plots and the report."""
