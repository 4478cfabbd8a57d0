"""How large and how deep a model may be."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

MAX_CHARACTERS = 1_000_000  # of a model and all that it includes
MAX_INCLUDES = 200
MAX_BRACKETS = 100  # open at once
MAX_DEPTH = 1000  # of the tree: each term of a sum and each `else if` is one level

_FRAMES = 20 * MAX_DEPTH


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Room for a recursive walk over the deepest tree that the parser accepts."""
    before = sys.getrecursionlimit()
    if before >= _FRAMES:
        yield
        return
    sys.setrecursionlimit(_FRAMES)
    try:
        yield
    finally:
        sys.setrecursionlimit(before)
