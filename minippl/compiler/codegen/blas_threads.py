"""Keeping BLAS to one thread while ours run, so that chains do not compete with its threads for cores.

The user's own setting comes back afterwards. Nothing is imported until a model first calls BLAS.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from minippl import forking


class _Limit:
    def __init__(self) -> None:
        self._lock, self._holders = forking.Lock(), 0
        self._libraries: Any = None
        self._in_force: Any = None

    def notice_libraries(self) -> None:
        """Call this once SciPy's BLAS is loaded, and before native code uses it."""
        from threadpoolctl import ThreadpoolController

        with self._lock:
            self._libraries = self._libraries or ThreadpoolController()
        self._count(0)

    @contextmanager
    def held(self) -> Iterator[None]:
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._lock:
            self._holders += change
            if self._holders and self._libraries and not self._in_force:
                self._in_force = self._libraries.limit(limits=1, user_api="blas")
            elif self._in_force and not self._holders:
                self._in_force.restore_original_limits()
                self._in_force = None


ONE_BLAS_THREAD = _Limit()
