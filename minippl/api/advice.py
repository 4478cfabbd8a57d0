"""What `check` warns of, and `fit` too: likely slips in the model, and guesses made in reading its data."""

from __future__ import annotations

from minippl.data.dataset import Dataset
from minippl.data.given import listing
from minippl.data.variables import variables_of
from minippl.errors import ModelError
from minippl.frontend.tree import Program

_RESULT_BLOCKS = ("parameters", "transformed parameters", "model", "generated quantities")


def require_something_to_fit(program: Program, name: str) -> None:
    if not any(program.blocks[each] for each in _RESULT_BLOCKS):
        raise ModelError(
            f"{name} has nothing to fit: it has no parameters, no model and no generated quantities.",
            hint="Was the file saved? `minippl example` lists models to start from.",
        )


def data_warnings(program: Program, dataset: Dataset) -> list[str]:
    warnings = list(dataset.warnings)
    for size in dataset.sorted_sizes:
        from minippl.frontend.typecheck.order import use_of_order

        indices = {
            each.name for each in variables_of(program.declarations("data")) if each.index_size == size
        }
        if span := use_of_order(program, indices):
            warnings.append(
                f"{span}: this depends on the order of the labels of {size}, which are only in alphabetical "
                f"order: {listing(dataset.labels[size])}. State their order with "
                f"--set {size}=FIRST,SECOND,... or by giving {size} as their list."
            )
    return warnings
