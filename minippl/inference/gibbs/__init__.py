"""Gibbs sampling, alone or in turn with NUTS."""
