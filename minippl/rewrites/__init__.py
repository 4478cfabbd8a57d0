"""Equivalent models that are cheaper to sample, each with a way to draw back what it removed."""
