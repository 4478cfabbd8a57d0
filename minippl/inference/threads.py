"""Running native code on threads, which leaves the main one free to notice Ctrl-C and to show progress."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from minippl.compiler.codegen.blas_threads import ONE_BLAS_THREAD
from minippl.compiler.codegen.native import start_thread
from minippl.compiler.codegen.workspace import Workspace

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

Result = TypeVar("Result")

TICK = 0.1  # seconds
_PATIENCE = 0.5  # for a thread that is in Python or a library, and so deaf to its workspace


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check(model: Bound, workspace: Workspace) -> None:
    """Raise if native code returned early, because of Ctrl-C or a fatal fault in the model."""
    if workspace.is_interrupted:
        raise KeyboardInterrupt
    model.raise_if_fatal(workspace)


class _Helpers:
    def __init__(self, owners: Sequence[Workspace]) -> None:
        self.workspaces: list[Workspace] = []
        self._owners, self._is_over, self._ended = owners, False, threading.Semaphore(0)

    def make_up(self, count: int) -> None:
        while len(self.workspaces) < count and any(each.posts_chunks for each in self._owners):
            self.workspaces.append(Workspace())
            start_thread(partial(self._serve, self.workspaces[-1]))

    def _serve(self, own: Workspace) -> None:
        try:
            from minippl.compiler.codegen.sharing import help_out

            help_out(own, self._owners, lambda: self._is_over)
        finally:
            self._ended.release()

    def dismiss(self) -> None:
        self._is_over = True
        for _ in self.workspaces:
            self._ended.acquire(timeout=_PATIENCE)


@ONE_BLAS_THREAD.held()
def on_threads(
    work: Callable[[int], Result],
    count: int,
    jobs: int,
    workspaces: Sequence[Workspace],
    tick: Callable[[], None] = lambda: None,
) -> list[Result]:
    """`work(0)`, `work(1)` and so on, `jobs` at a time. Meanwhile this thread calls `tick` now and then.

    Jobs that no work is left for take the chunks of long loops that the `workspaces` post.
    Ctrl-C or a fault in any of them interrupts the `workspaces`, and is raised here.
    """
    results: list[Any] = [None] * count
    faults: list[BaseException] = []
    waiting, ended = iter(range(count)), threading.Semaphore(0)
    helpers = _Helpers(workspaces)

    def stop(fault: BaseException) -> None:
        faults.append(fault)
        for each in (*workspaces, *helpers.workspaces):
            each.interrupt()

    def serve() -> None:
        try:
            for index in waiting:
                if not faults:
                    results[index] = work(index)
        except BaseException as fault:
            stop(fault)
        finally:
            ended.release()

    running = 0
    try:
        for _ in range(min(jobs, count)):
            start_thread(serve)
            running += 1
        while running:
            helpers.make_up(min(jobs, cores()) - running)
            if ended.acquire(timeout=TICK):
                running -= 1
            else:
                tick()
    except BaseException as fault:
        stop(fault)
        while running and ended.acquire(timeout=_PATIENCE):
            running -= 1
        raise
    finally:
        helpers.dismiss()
    if faults:
        raise faults[0]
    return results
