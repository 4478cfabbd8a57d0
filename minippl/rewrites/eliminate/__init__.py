"""Summing a discrete unknown out of the density, and drawing it back exactly."""
