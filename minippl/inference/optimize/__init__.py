"""Climbing a density: for `optimize`, and for the modes that proposals start from."""
