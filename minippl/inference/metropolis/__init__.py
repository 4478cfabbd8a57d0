"""Markov chains that need only the density."""
