"""Algebra that makes a log density cheaper without changing it."""
