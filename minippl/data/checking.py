"""Checks arrays against their declarations, and reads the sizes that were left out off them."""

from __future__ import annotations

import math

import numpy as np

from minippl.data.arrays import Array, to_array
from minippl.data.given import Given, quote
from minippl.data.variables import DataVariable, evaluate, names_in
from minippl.errors import DataError
from minippl.frontend import tree

_INT_RANGE = (-(2**31), 2**31 - 1)


def with_ranks(variables: list[DataVariable], given: dict[str, Array]) -> dict[str, Array]:
    """The arrays with their declared numbers of dimensions, and the sizes that can be read off them."""
    present = [(each, given[each.name]) for each in variables if each.name in given]
    short = [(each, a) for each, a in present if a.numbers.size > 1 and a.numbers.ndim < len(each.sizes)]
    arrays = {each.name: with_rank(each, a) for each, a in present if all(each is not e for e, _ in short)}
    infer_sizes(variables, arrays)
    known = {name: each.numbers for name, each in arrays.items()}
    for variable, array in short:  # R drops a dimension of size 1, and so do people
        is_one = [evaluate(size, known) == 1 for size in variable.sizes]
        if is_one.count(False) == array.numbers.ndim:
            lengths = iter(array.numbers.shape)
            array = array.reshape(tuple(1 if each else next(lengths) for each in is_one))
        arrays[variable.name] = with_rank(variable, array)
    if short:
        infer_sizes(variables, arrays)
    return arrays


def with_rank(variable: DataVariable, array: Array) -> Array:
    """One value passes for an array of one element, and the reverse. Empty arrays wait for their sizes."""
    rank, shape = len(variable.sizes), array.numbers.shape
    if array.numbers.size == 1:
        return array.reshape((1,) * rank)
    if len(shape) == rank or (array.numbers.size == 0 and len(shape) < rank):
        return array
    if rank == 1 and shape[1:] == (1,):  # as R's scale() leaves it
        return array.reshape(shape[:1])
    hint = "A matrix is a list of its rows." if len(shape) == 1 and rank == 2 else None
    wanted = (
        f"have {rank} dimension{'s' * (rank > 1)}, {_written(variable)}" if rank else "be a single number"
    )
    raise DataError(f"{array.given} has {_extent(shape)}, but must {wanted} ({variable.place}).", hint=hint)


def infer_sizes(variables: list[DataVariable], arrays: dict[str, Array]) -> None:
    """Adds to `arrays` each absent int that can be worked out from the shape of an array that it sizes."""
    scalars = [each for each in variables if each.is_int and not each.sizes]
    known = {
        each.name: int(number)
        for each in scalars
        if each.name in arrays and (number := float(arrays[each.name].numbers)).is_integer()
    }
    absent = {each.name for each in scalars if each.name not in arrays}
    # The surest evidence comes first: a plain name, and an array whose shape is written out in full.
    clues = sorted(
        (
            array.numbers.ndim < len(each.sizes),
            not isinstance(size, tree.Name),
            order,
            axis,
            each,
            size,
            array,
        )
        for order, each in enumerate(variables)
        if (array := arrays.get(each.name)) is not None
        for axis, size in enumerate(each.sizes)
    )
    for is_bare, _, _, axis, variable, size, array in clues * 2:  # twice, as one size can unlock another
        unknown = [name for name in names_in(size) if name in absent and name not in known]
        if len(unknown) != 1:
            continue
        if is_bare and any(evaluate(each, known) == 0 for each in variable.sizes):
            continue  # `[]` says only that some size is zero
        length = 0 if is_bare else array.numbers.shape[axis]
        if (value := _solve(size, unknown[0], length, known)) is not None:
            known[unknown[0]] = value
            arrays[unknown[0]] = to_array(Given(unknown[0], value, f"read off {array.given}"))


def _solve(size: tree.Expression, name: str, length: int, known: dict[str, int]) -> int | None:
    """The only value of `name` that gives the length, for a size that is linear in it."""
    values = [evaluate(size, {**known, name: each}) for each in range(3)]
    divides = any(isinstance(node, tree.Call) and node.operator in ("/", "%/%", "%") for node in size.walk())
    if None in values or divides or not (slope := values[1] - values[0]) or values[2] - values[1] != slope:
        return None
    value = (length - values[0]) // slope
    return value if value >= 0 and evaluate(size, {**known, name: value}) == length else None


def checked(
    variable: DataVariable, array: Array, known: dict[str, np.ndarray], arrays: dict[str, Array]
) -> Array:
    """The array in its final shape and type. `known` has the complete variables declared before it."""
    array = _with_shape(variable, array, known, arrays)
    if variable.is_int:
        _check_whole(variable, array)
    _check_bounds(variable, array, known, arrays)
    if variable.is_int:
        ints = np.zeros(array.numbers.shape, np.int64)
        np.copyto(ints, array.numbers, "unsafe", where=~array.missing)
        return array._replace(numbers=ints)
    return array


def _with_shape(variable: DataVariable, array: Array, known: dict, arrays: dict[str, Array]) -> Array:
    for size in variable.sizes:
        _refuse_missing(size, arrays, f"the size of {variable.name} ({variable.place})")
    wanted, shape = [evaluate(size, known) for size in variable.sizes], array.numbers.shape
    for size, value in zip(variable.sizes, wanted, strict=True):
        if value is not None and not 0 <= value <= _INT_RANGE[1]:
            raise DataError(
                f"The size {size.span.text} of {variable.name} ({variable.place}) is {value}, "
                f"but must be from 0 to {_INT_RANGE[1]}."
            )
    if array.numbers.size == 0 and (0 in wanted or None in wanted):
        if all(each in (None, found) for each, found in zip(wanted, shape, strict=False)) or shape == (0,):
            padded = (*shape, *(0,) * len(wanted))
            final = tuple(padded[axis] if each is None else each for axis, each in enumerate(wanted))
            if math.prod(each or 1 for each in final) >= 2**59:
                raise DataError(f"The sizes {_written(variable)} of {variable.name} are too large.")
            if 0 in final:
                return array.reshape(final)
    elif len(shape) == len(wanted) and all(a in (None, b) for a, b in zip(wanted, shape, strict=True)):
        return array
    raise _wrong_shape(variable, array, wanted, arrays)


def _wrong_shape(variable: DataVariable, array: Array, wanted: list, arrays: dict[str, Array]) -> DataError:
    shape = array.numbers.shape
    names = dict.fromkeys(name for size in variable.sizes for name in names_in(size) if name in arrays)
    facts = [arrays[name].first(np.array(True)) for name in names if not arrays[name].numbers.ndim]
    hint = None
    if len(shape) >= 2 and [*shape[:-2], shape[-1], shape[-2]] == wanted:
        hint = f"It looks transposed: give {variable.name} as {wanted[-2]} rows of {wanted[-1]} values each."
    elif array.numbers.size == 1:
        hint = "A single value is never repeated to fill an array."
    return DataError(
        f"{array.given} has {_extent(shape)}, but is declared with size {_written(variable)} "
        f"({variable.place}){', and ' if facts else ''}{' and '.join(facts)}.",
        hint=hint,
    )


def _refuse_missing(expression: tree.Expression, arrays: dict[str, Array], reader: str) -> None:
    if isinstance(expression, tree.Call) and expression.operator:
        for each in expression.arguments:
            _refuse_missing(each, arrays, reader)
    elif isinstance(expression, tree.Name) and (array := arrays[expression.name]).missing.any():
        element = array.given.element(int(np.argmax(array.missing)), array.missing.shape)
        raise DataError(f"{element} is missing, but {reader} needs it.", hint="Give it a value.")


def _check_whole(variable: DataVariable, array: Array) -> None:
    numbers = array.numbers
    if (fractional := (np.floor(numbers) != numbers) & ~array.missing).any():
        raise DataError(
            f"{array.first(fractional)}, but must be a whole number: it is declared int ({variable.place})."
        )
    if (too_large := (numbers < _INT_RANGE[0]) | (numbers > _INT_RANGE[1])).any():
        raise DataError(
            f"{array.first(too_large)}, but an int must be from {_INT_RANGE[0]} to {_INT_RANGE[1]}.",
            hint=f"Declare {variable.name} real ({variable.place}), or rescale it.",
        )


def _check_bounds(variable: DataVariable, array: Array, known: dict, arrays: dict[str, Array]) -> None:
    numbers, declared = array.numbers, variable.declared
    for side, written, holds in (
        ("least", declared.lower, np.greater_equal),
        ("most", declared.upper, np.less_equal),
    ):
        if written is None:
            continue
        _refuse_missing(written, arrays, f"a bound of {variable.name} ({variable.place})")
        bound = evaluate(written, known)
        if (
            bound is None
            or np.shape(bound) not in ((), numbers.shape)
            or (np.ndim(bound) == 0 and abs(bound) > 1e308)
        ):
            continue
        bounds = np.broadcast_to(np.asarray(bound, dtype=np.float64), numbers.shape)
        if (outside := ~holds(numbers, bounds) & ~array.missing).any():
            position = np.argmax(outside)
            limit, hint = quote(float(bounds.flat[position])), None
            if variable.is_int and side == "least" and limit == "1" and np.nanmin(numbers) == 0:
                hint = f"Indices start at 1. If {variable.name} counts from 0, add 1 to every value."
            elif np.isnan(numbers.flat[position]):
                hint = "In JSON, a missing value is written null."
            named = limit if limit == written.span.text else f"{written.span.text} = {limit}"
            raise DataError(
                f"{array.first(outside)}, but must be at {side} {named} ({variable.place}).", hint=hint
            )


def _written(variable: DataVariable) -> str:
    return f"[{', '.join(size.span.text for size in variable.sizes)}]"


def _extent(shape: tuple[int, ...]) -> str:
    return f"{' x '.join(map(str, shape))} value{'s' * (math.prod(shape) != 1)}"
