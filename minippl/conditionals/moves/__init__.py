"""Metropolis moves of several unknowns at once, for where they pin each other. All work on u and z."""
