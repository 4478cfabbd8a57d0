"""Identical rows, which are evaluated once and weighted by their count."""
