"""The progress bar, which appears on a terminal or in a notebook once a run has lasted a moment."""

from __future__ import annotations

import sys
import time
from typing import Any

_DELAY = 0.4  # seconds; a shorter run does not pay for importing rich


class Progress:
    """A context in which `show` is called again and again."""

    def __init__(self, wanted: bool) -> None:
        self.is_visible = wanted and ("ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty()))
        self._due = time.monotonic() + _DELAY
        self._bar: Any = None

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *fault: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def show(self, stage: str, done: float, total: float | None) -> None:
        if not self.is_visible or time.monotonic() < self._due:
            return
        if self._bar is None:
            from rich.console import Console
            from rich.progress import Progress as Bar

            self._bar = Bar(
                console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
            )
            self._task, self._stage = self._bar.add_task(stage), stage
            self._bar.start()
        if stage != self._stage:
            self._bar.reset(self._task)
            self._stage = stage
        self._bar.update(self._task, description=stage, completed=done, total=total, refresh=True)
