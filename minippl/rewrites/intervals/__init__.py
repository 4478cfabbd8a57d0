"""Intervals that are written as indicators become bounds, within which NUTS can move."""
