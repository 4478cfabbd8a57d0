"""Turns labels into indices from 1, the same for all the variables that one size bounds."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from minippl.data.arrays import Array, tidy, to_array
from minippl.data.given import Given, listing, quote
from minippl.data.variables import DataVariable
from minippl.errors import DataError


def is_label_list(given: Given, bounds_an_index: bool) -> bool:
    """Whether a size is given as its labels in order, as in `"J": ["low", "high"]`."""
    value = given.value
    if not isinstance(value, list | tuple) or not all(isinstance(each, str) for each in value):
        return False
    return len(value) > (0 if bounds_an_index else 1)  # R may write the number 2 as ["2"]


def encode(
    variables: list[DataVariable], arrays: dict[str, Array], listed: dict[str, Given]
) -> dict[str, list[str]]:
    """Recodes the labelled `arrays` and fills in their sizes. Returns the labels of each size."""
    indices: dict[str, list[Array]] = {size: [] for size in listed}
    for variable in variables:
        if (array := arrays.get(variable.name)) is not None and array.labels:
            if variable.index_size:
                indices.setdefault(variable.index_size, []).append(array)
            elif variable.is_int:
                array.refuse_labels(
                    "Code it as whole numbers. Labels are turned into indices only for a variable declared "
                    "as int<lower=1, upper=J>, where J is data."
                )
            else:
                array.refuse_labels()
    labels = {}
    for size, labelled in indices.items():
        labels[size] = order = _order(size, labelled, listed.get(size))
        if size not in listed and not any(array.has_own_order for array in labelled):
            _refuse_unstated_order(size, order, variables, arrays)
        for array in labelled:
            arrays[array.given.name] = _recode(array, order, size)
        if size not in arrays:
            arrays[size] = to_array(Given(size, len(order), "the number of its labels"))
        elif arrays[size].numbers.ravel().tolist() != [len(order)]:
            given = arrays[size]
            raise DataError(
                f"{given.given} is {listing(given.numbers.ravel().tolist())}, but the labels that it "
                f"counts are {len(order)}: {listing(order)}.",
                hint=f"Leave {size} out, or give it as the list of all its labels.",
            )
    return labels


def is_only_sorted(order: list[str], labelled: list[Array]) -> bool:
    """R and pandas sort the levels of a factor too, unless they are told otherwise. Numbers sort rightly."""
    if any(array.is_ordinal for array in labelled) or all(re.fullmatch(r"[-+.\d]+", each) for each in order):
        return False
    return any(order == sorted(order, key=key) for key in (_natural, str, str.casefold))


def _order(size: str, labelled: list[Array], listed: Given | None) -> list[str]:
    if listed is not None:
        order = [tidy(each) for each in listed.value]
        ((label, count),) = Counter(order).most_common(1)
        if count > 1:
            raise DataError(f"{listed} has the label {quote(label)} {count} times.")
        return order
    if own := {array.labels: array.given for array in labelled if array.has_own_order}:
        if len(own) > 1:
            one, other, *_ = own.values()
            raise DataError(
                f"{one} and {other} both index {size}, but their categories differ.",
                hint=f"Give them the same categories, or give {size} as the list of its labels.",
            )
        return list(next(iter(own)))
    order = sorted({label for array in labelled for label in array.labels}, key=_natural)
    seen: dict[str, str] = {}
    for label in order:
        if (twin := seen.setdefault(_essence(label), label)) != label:
            raise DataError(
                f"The labels {quote(twin)} and {quote(label)} of {labelled[0].given} differ only in "
                "letter case, spaces or the like.",
                hint=f"Spell them alike or, if they are distinct, give {size} as the list of its labels.",
            )
    return order


def _refuse_unstated_order(
    size: str, order: list[str], variables: list[DataVariable], arrays: dict[str, Array]
) -> None:
    """Values for each group would be paired with the sorted labels, whatever order they are in."""
    for each in variables:
        if each.name in arrays and any(written.span.text == size for written in each.sizes):
            raise DataError(
                f"{arrays[each.name].given} has a value for each of the labels {listing(order, 3)}, "
                "but nothing says in which order.",
                hint=f"Give {size} as the list of its labels, or put them in a table beside {each.name}.",
            )


def _essence(label: str) -> str:
    """What is left without the differences that are more often slips than meant."""
    folded = unicodedata.normalize("NFKC", label).casefold()
    return "".join(each for each in folded if each.isprintable() and each != " ").rstrip(".,;")


def _natural(label: str) -> tuple[list[tuple[int, str]], str]:
    """Sorts `site2` before `site10`, and ignores case."""
    parts = re.split(r"(\d+)", label.casefold())
    return [
        (len(part.lstrip("0")), part.lstrip("0")) if at % 2 else (0, part) for at, part in enumerate(parts)
    ], label


def _recode(array: Array, order: list[str], size: str) -> Array:
    codes = {label: code for code, label in enumerate(order, 1)}
    table = np.array([np.nan, *(codes.get(label, 0) for label in array.labels)])
    numbers = np.asarray(table[np.nan_to_num(array.numbers).astype(np.intp)])
    if (numbers == 0).any():
        raise DataError(
            f"{array.first(numbers == 0)}, which is not among the labels of {size}: {listing(order)}."
        )
    return array._replace(numbers=numbers, labels=())


def describe_labels(labels: Mapping[str, Sequence[str]]) -> list[str]:
    """A line for each size that shows its coding, since a model may depend on the order."""
    return [
        f"{size} counts {len(order)} labels, coded from 1 as {listing(order)}."
        for size, order in labels.items()
    ]
