"""Figures that say whether draws can be trusted. They know nothing of models."""
