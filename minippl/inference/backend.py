"""The protocol that every back-end follows, built in or not."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from minippl.errors import OptionError

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from numpy.typing import ArrayLike

    from minippl.inference.target import Target
    from minippl.results.record import Record
    from minippl.runtime.bound import Bound

Values = Mapping[str, "ArrayLike"]
Need = Literal["gradients", "conditionals", "proper prior", "bounded support"]


class Option(NamedTuple):
    """A back-end's own option: `step_size` in Python is `--step-size` on the command line.

    `type` converts the text or the value that the user gave, and raises ValueError if it is invalid.
    """

    name: str
    type: Callable[[Any], Any]
    default: Any
    help: str

    def read(self, given: Any) -> Any:
        if given is None:
            return self.default
        try:
            return self.type(given)
        except (TypeError, ValueError) as cause:
            raise OptionError(f"{self.name} cannot be {given!r}: {cause}.") from None


class Run(NamedTuple):
    """What the user asked for. A plug-in may rely on the first five fields, and on `init`."""

    chains: int
    draws: int
    warmup: int | None  # None leaves it to the back-end
    seed: int
    options: Mapping[str, Any]  # every option that the back-end declares
    jobs: int = 1
    progress: bool = False
    keep: Sequence[str] | None = None
    executor: Executor | None = None
    init: Sequence[Values] = ()  # the starting values of each chain, if the user gave any


class Method:
    """What a back-end declares, built in or not."""

    name: str = ""
    needs: Sequence[Need] = ()
    options: Sequence[Option] = ()
    has_starts = True  # whether starting values mean anything to it


class BuiltIn(Method):
    """It works on the native functions, of a model that may have been rewritten."""

    has_starts = False

    def sample(self, model: Bound, run: Run) -> Record:
        raise NotImplementedError


class Backend(Method):
    """An inference method. Subclass it, and pass an instance as `method=` or name it in an entry point."""

    Option = Option

    def sample(self, posterior: Target, run: Run) -> np.ndarray | Values:
        """Equally weighted draws, `run.chains` times `run.draws` of them, in one of two forms.

        Either an array of unconstrained points of shape (chain, draw, `posterior.dim`), or a mapping from
        each unknown's name to its values, of shape (chain, draw, *declared shape).
        """
        raise NotImplementedError


def whole_number(least: int, most: int = 2**31) -> Callable[[Any], int]:
    def convert(given: Any) -> int:
        try:
            is_spelled = isinstance(given, str) or (isinstance(given, float) and given.is_integer())
            number = int(given) if is_spelled else operator.index(given)
        except (TypeError, ValueError):
            raise ValueError("it must be a whole number") from None
        if not least <= number <= most:
            raise ValueError(f"it must be at least {least}" if number < least else f"the limit is {most:,}")
        return number

    return convert


def between(low: float, high: float) -> Callable[[Any], float]:
    def convert(given: Any) -> float:
        if not low < float(given) < high:
            raise ValueError(f"it must be above {low:g}" + (f" and below {high:g}" if high < np.inf else ""))
        return float(given)

    return convert


def one_of(*choices: str) -> Callable[[Any], str]:
    def convert(given: Any) -> str:
        if given not in choices:
            raise ValueError(f"it must be one of {', '.join(choices)}")
        return str(given)

    return convert
