"""The progress bar, which appears on a terminal or in a notebook once a run has lasted a moment."""

from __future__ import annotations

import sys
import time
from typing import Any

_DELAY = 0.4  # seconds; a shorter run does not pay for importing rich
_NOTEBOOK_PAUSE = 0.1  # between updates, each of which is a message to the browser


class Progress:
    """A context in which `show` is called again and again."""

    def __init__(self, wanted: bool) -> None:
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        self._in_notebook = hasattr(shell, "kernel")
        self.is_visible = wanted and (self._in_notebook or bool(sys.stderr and sys.stderr.isatty()))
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
        if self._in_notebook:
            self._bar = self._bar or _NotebookBar()
            self._bar.show(stage, done, total)
            self._due = time.monotonic() + _NOTEBOOK_PAUSE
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


class _NotebookBar:
    """Plain HTML. Rich would need ipywidgets, and warns where that is not installed."""

    def __init__(self) -> None:
        from IPython.display import display

        self._handle = display({"text/plain": ""}, raw=True, display_id=True)

    def show(self, stage: str, done: float, total: float | None) -> None:
        share, value = (f"{done / total:.0%}", f' value="{done / total:.3f}"') if total else ("", "")
        html = f'{stage} <progress style="width:20em"{value}></progress> {share}'
        self._handle.update({"text/html": html, "text/plain": f"{stage} {share}"}, raw=True)

    def stop(self) -> None:
        self._handle.update({"text/html": "", "text/plain": ""}, raw=True)
