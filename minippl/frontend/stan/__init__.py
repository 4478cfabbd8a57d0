"""Parsing Stan's language."""
