"""Tying compiled functions to one data set."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from minippl import forking
from minippl.compiler.codegen.native import Closure, run_interruptibly, word
from minippl.compiler.codegen.workspace import Failure, Workspace
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.nodes import INT, Buffer, Value
from minippl.data.dataset import Dataset
from minippl.errors import DataError, MinipplError, ModelError
from minippl.lowering.declarations import Leaf
from minippl.runtime.compiler import Build, Compiler, Made, binding


class Part(NamedTuple):
    """An unknown's place in the flat vectors (see `lowering/unknowns.py`). Missing data have one axis."""

    name: str
    shape: tuple[int, ...]
    is_discrete: bool
    is_missing: bool  # missing data, or else what pruning has left of a parameter
    values: slice  # of x, or of z
    free: slice | np.ndarray  # of u; a member of an array of tuples has positions
    leaf: Leaf
    is_parameter: bool


class Omission(NamedTuple):
    """By the name of each variable that has elements that are no longer unknowns."""

    values: dict[str, np.ndarray]  # with stand-ins for those
    unknown: dict[str, np.ndarray]  # the flat positions of the others
    skipped: dict[str, np.ndarray]  # 1 for each element whose terms are left out


class Binding:
    """The data, the transformed data and the layout of the unknowns, which every function captures."""

    def __init__(
        self, compiler: Compiler, dataset: Dataset, name: str, omission: Omission | None = None
    ) -> None:
        self.omission = omission or Omission({}, {}, {})
        self.compiler, self.lowered, self.dataset, self.name = compiler, compiler.lowered, dataset, name
        self.environment: dict[Value | Buffer, int] = {}
        self._alive: list[object] = [dataset]  # what the environment points into
        self._made: dict[Hashable, Any] = {}
        self._lock = forking.Lock()
        # Transformed data and the setups allocate here. The data say from which seed.
        self._memory = Workspace(dataset.seed, verbose=True)
        self._supply_data()
        words = self.run_once(Closure(compiler.unit(binding).main, self.environment))
        self.environment.update(zip(self.lowered.handed, words, strict=True))
        self.shapes = {name: tuple(map(self.number, shape)) for name, shape in self.lowered.shapes.items()}
        self.dim, self.constrained_dim = (
            self.number(self.lowered.dim),
            self.number(self.lowered.constrained_dim),
        )
        self.unknowns = [self._part(name) for name in self.lowered.unknowns]
        self.discrete_dim = self.number(self.lowered.discrete_range.shape[1])
        self.discrete_lower, self.discrete_upper = self.array(self.lowered.discrete_range)

    def keep(self, owner: object) -> None:
        """Of memory that the environment points into."""
        self._alive.append(owner)

    def supply(self, buffer: Buffer, array: np.ndarray) -> None:
        """Let functions that capture `buffer` see a contiguous array."""
        self.keep(array)
        self.environment[buffer] = array.ctypes.data

    def _supply_data(self) -> None:
        self.missing_elements: dict[str, tuple[np.ndarray, ...]] = {}  # positions, lower and upper ends
        for name, buffer in self.lowered.skips.items():
            self.supply(buffer, self.omission.skipped[name])
        for name, (source, shape, mask, unguarded, by_columns) in self.lowered.inputs.items():
            array = self.omission.values.get(name, self.dataset.values[name])
            array = np.asarray(array, order="F" if by_columns else "C")
            self.environment.update(zip(shape, array.shape, strict=True))
            if isinstance(source, Value):
                self.environment[source] = word(array.item(), source.type)
            else:  # every array has room for one element
                self.supply(source, array if array.size else np.zeros(1, array.dtype))
            if mask and unguarded:
                self.supply(unguarded, array)
                self.supply(mask, self.dataset.missing[name].astype(np.int64, order="C"))
            if mask and name in self.lowered.unknowns:
                positions = self.omission.unknown.get(name, np.flatnonzero(self.dataset.missing[name]))
                self.missing_elements[name] = (
                    positions,
                    np.full(len(positions), -np.inf),
                    np.full(len(positions), np.inf),
                )
                staged = self.lowered.unknowns[name].missing_elements
                assert staged is not None
                self.environment[staged.positions.shape[0]] = len(positions)
                for view, contents in zip(staged, self.missing_elements[name], strict=True):
                    self.supply(view.buffer, contents)

    def number(self, value: Value) -> int:
        """What an int of the binding function came to."""
        return int(value.data) if value.op == "const" else self.environment[value]

    def array(self, view: Stored) -> np.ndarray:
        """A dense array of the binding function, in place."""
        shape = tuple(map(self.number, view.shape))
        kind = np.ctypeslib.as_ctypes_type(np.int64 if view.type == INT else np.float64)
        address = self.environment[view.buffer] + 8 * self.number(view.offset)
        memory: Any = (kind * max(math.prod(shape), 1)).from_address(address)
        memory.owner = self._memory, self._alive
        return np.ctypeslib.as_array(memory)[: math.prod(shape)].reshape(shape)

    def _part(self, name: str) -> Part:
        unknown, shape = self.lowered.unknowns[name], self.shapes[name]
        start, free, size = map(self.number, (unknown.offset, unknown.free_offset, unknown.free_size))
        values = slice(start, start + math.prod(shape))
        place: slice | np.ndarray = slice(free, free + size)
        if strides := list(map(self.number, unknown.free_strides)):
            outer = shape[: len(strides)]
            starts = free + np.tensordot(strides, np.indices(outer), 1)
            place = (starts[..., None] + np.arange(size // max(math.prod(outer), 1))).ravel()
        return Part(
            name,
            shape,
            unknown.is_discrete,
            unknown.missing_elements is not None,
            values,
            place,
            unknown.leaf,
            unknown.is_parameter,
        )

    def run_once(self, closure: Closure, *arguments: np.ndarray | int) -> list[int]:
        """Run a function of the data alone, and give what it exports."""
        workspace = self._memory
        try:
            run_interruptibly(workspace, lambda: closure(workspace, *arguments))
        except KeyboardInterrupt:  # it would make every later call return at once
            self._alive.append(workspace)
            self._memory = Workspace(0, verbose=True)
            raise
        if failure := workspace.take_failure():
            raise self.error(failure, DataError)
        return closure.exported()

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """What is worked out from the model and these data, the first time that it is asked for."""
        if key not in self._made:
            with self._lock:
                if key not in self._made:
                    self._made[key] = make()
        made: Made = self._made[key]
        return made

    def closure(self, build: Build, *options: Hashable) -> Closure:
        """The function that `build(lowered, *options)` makes, compiled and bound to the data."""

        def make() -> Closure:
            main, setup, handed = self.compiler.unit(build, *options)
            words = self.run_once(Closure(setup, self.environment)) if setup else []
            environment = {**self.environment, **dict(zip(handed, words, strict=True))}
            return Closure(main, environment, (self._memory, self._alive))

        return self.once((build, *options), make)

    def error(self, failure: Failure, kind: type[MinipplError] = ModelError, lead: str = "") -> MinipplError:
        span = self.lowered.places.spans[failure.place] if failure.place >= 0 else None
        return kind(lead + (failure.message or "this statement rejected"), span)

    def raise_if_fatal(self, workspace: Workspace) -> None:
        failure = workspace.take_failure()
        if failure and failure.is_fatal:
            raise self.error(failure)
