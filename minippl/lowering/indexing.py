"""Stan's indices, which start at 1 and are checked, as views and gathers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Array, Stored


class Pick(NamedTuple):
    """One index: an int, an array of ints or a slice, all from 1. `text` and `values` name it in messages."""

    value: Any
    text: str
    values: Sequence[Any] = ()


class Gathered(Array):
    """The elements of `source` at an outer product of index arrays; None stands for a whole axis."""

    def __init__(self, source: Array, positions: Sequence[Array | None]) -> None:
        self.source, self.positions = source, positions
        shape = [
            size if each is None else each.shape[0]
            for size, each in zip(source.shape, positions, strict=True)
        ]
        super().__init__(shape, lambda *indices: source.at(*self._locate(indices)), source.type)

    def _locate(self, indices: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(
            i if each is None else each.at(i) - 1 for i, each in zip(indices, self.positions, strict=True)
        )

    def __setitem__(self, key: Any, value: Any) -> None:
        with arrays.loops(self.shape) as indices:
            self.source[self._locate(indices)] = value.at(*indices)


def index(array: Array, picks: Sequence[Pick], name: str, as_place: bool = False) -> Any:
    """`array[picks]`. With `as_place`, a single element comes as a view without axes, to assign to."""
    key: list[Any] = []
    positions: list[Array | None] = []
    for pick, size in zip(picks, array.shape, strict=False):
        if isinstance(pick.value, slice):
            key.append(_range(pick, size, name))
            positions.append(None)
        elif isinstance(pick.value, Array):
            is_overwritten = as_place and getattr(pick.value, "buffer", None) is getattr(
                array, "buffer", array
            )
            chosen = arrays.copy(pick.value) if is_overwritten else arrays.stored(pick.value)
            with builder.loop(0, chosen.shape[0]) as i:
                _require_inside(Pick(chosen.at(i), pick.text + "[{}]", [i + 1]), size, name)
            key.append(slice(None))
            positions.append(chosen)
        else:
            _require_inside(pick, size, name)
            key.append(pick.value - 1)
    if as_place and isinstance(array, Stored) and not positions and len(key) == array.ndim:
        return Stored(array.buffer, (), array.position(*key))
    part = array[tuple(key)]
    if all(each is None for each in positions):
        return part
    return Gathered(arrays.stored(part), positions + [None] * (part.ndim - len(positions)))


def _require_inside(pick: Pick, size: Any, name: str, unless: Any = False) -> None:
    position = pick.value - 1
    if position.op == "index" and position.data and _covers(size, *position.data):
        return
    subject = (
        "the index" if builder.known(pick.value) is not None and pick.text.isdigit() else f"`{pick.text}`"
    )
    message = f"{subject} is {{}}, but `{name}` has indices from 1 to {{}} (indices start at 1)"
    inside = (position >= 0) & (position < size)
    builder.require(inside | unless, message, *pick.values, pick.value, size, fatal=True)


def _covers(size: Any, start: Any, stop: Any) -> bool:
    """Whether a loop from `start` to `stop` plainly stays inside an axis."""
    with builder.block():
        first, spare = builder.known(start), builder.known(size - stop)
    return first is not None and spare is not None and first >= 0 and spare >= 0


def _range(pick: Pick, size: Any, name: str) -> slice:
    first, last = pick.value.start, pick.value.stop
    if first is None and last is None:
        return slice(None)
    start, stop = 0 if first is None else first - 1, size if last is None else last
    is_empty = ops.le(stop, start)
    for end in (first, last):
        if end is not None:
            _require_inside(Pick(end, f"an end of {pick.text}"), size, name, unless=is_empty)
    return slice(start, start + ops.maximum(stop - start, 0))
