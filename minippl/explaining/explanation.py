"""What `minippl explain` says of each unknown."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from minippl.conditionals.plan import Update, plan_for
from minippl.explaining.formulas import Variable
from minippl.explaining.reading import Reading
from minippl.inference.auto import choice_for
from minippl.syntax.limits import deep_recursion

if TYPE_CHECKING:
    from minippl.binding.bound import Bound

_UPDATES = {
    "exact": "exact draw",
    "enumeration": "exact draw, by enumeration",
    "chain": "exact draw of the whole chain, by forward filtering and backward sampling",
}


class Entry(NamedTuple):
    name: str
    family: str | None
    depends_on: list[str]
    update: str


class Explanation(NamedTuple):
    method: str
    reason: str  # why `auto` chose it
    entries: list[Entry]


def explain(bound: Bound, method: str = "auto") -> Explanation:
    reason, summed = "", {}
    if method == "auto":
        method, reason, summed = choice_for(bound)
    entries = []
    with deep_recursion():
        reading = Reading(bound.lowered.program, bound.dataset.missing)
        for name, update in plan_for(bound).items():
            variable = reading.given[name.partition(".")[0]]
            how = (
                f"summed out {summed[name]}, then drawn back exactly"
                if name in summed
                else _update(update, method)
            )
            entries.append(Entry(name, update.family, _depends_on(reading, variable), how))
    return Explanation(method, reason, entries)


def _update(update: Update, method: str) -> str:
    if method != "gibbs" and not update.part.is_discrete:
        return "NUTS"
    if update.kind == "block":
        others = [each for each in update.block if each != update.part.name]
        return "exact draw, in one normal block" + (f" with {', '.join(others)}" if others else "")
    return _UPDATES.get(update.kind, update.kind) + (f": {update.reason}" if update.reason else "")


def _depends_on(reading: Reading, variable: Variable) -> list[str]:
    groups = [*(each.variables for each in reading.factors), *(each.variables for _, each in reading.limits)]
    found = {each for group in map(reading.reach, groups) if variable in group for each in group}
    return [name for name, each in reading.given.items() if each in found - reading.sizes - {variable}]
