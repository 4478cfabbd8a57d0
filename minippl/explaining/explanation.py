"""What `minippl explain` says of each unknown."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from minippl.conditionals.conjugacy import Proof
from minippl.conditionals.plan import Update, plan_for, proof_for
from minippl.errors import OptionError
from minippl.explaining.laws import Law, laws
from minippl.explaining.reading import Reading
from minippl.inference.auto import choice_for
from minippl.syntax.limits import deep_recursion

if TYPE_CHECKING:
    from minippl.binding.bound import Bound

METHODS = ("auto", "nuts", "gibbs", "composite")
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
    laws: list[Law]
    notes: list[str]  # the above in words


class Explanation(NamedTuple):
    method: str
    choice: str  # in a sentence
    entries: list[Entry]


def explain(bound: Bound, method: str = "auto") -> Explanation:

    if not bound.unknowns:
        return Explanation(choice_for(bound).method, "The model has no unknowns.", [])
    choice = choice_for(bound)
    if method == "nuts" and bound.discrete_dim:
        raise OptionError(
            "nuts cannot sample discrete unknowns.", hint="Use --method auto or --method gibbs."
        )
    if method == "composite" and not bound.dim:
        raise OptionError("composite needs a continuous unknown.", hint="Use --method gibbs.")
    sentence = str(choice)
    if method not in ("auto", choice.method):
        sentence = (
            f"These are the updates of {method}. By default, fit uses {choice.method}, as {choice.reason}."
        )
    method = choice.method if method == "auto" else method
    summed = choice.summed if method == choice.method else {}
    with deep_recursion():
        reading = Reading(bound.lowered.program, bound.dataset.missing)
        entries = [_entry(bound, reading, each, method, summed) for each in plan_for(bound).values()]
    return Explanation(method, sentence, entries)


def _entry(bound: Bound, reading: Reading, update: Update, method: str, summed: Mapping[str, str]) -> Entry:
    part, family = update.part, update.family
    proof = proof_for(bound, part.name) if family and not part.is_discrete else None
    found = laws(reading, part, proof if isinstance(proof, Proof) else None)
    is_derived = all(each.density for each in found)
    notes = []
    if part.is_missing:
        notes.append(f"missing: {_missing(bound, part.name)}")
    if family and not is_derived:
        notes.append(f"family: {family}")
    is_swept = part.name not in summed and (method == "gibbs" or part.is_discrete)
    if update.reason and not is_swept and not is_derived:
        notes.append(f"not conjugate: {update.reason}")
    if part.name in summed:
        how = f"summed out {summed[part.name]}, then drawn back exactly"
    else:
        how = _swept(update) if is_swept else "NUTS"
    names = _depends_on(reading, part.name)
    notes += [f"depends on: {', '.join(names) or 'nothing else'}", f"update: {how}"]
    return Entry(part.name, family, names, how, found, notes)


def _missing(bound: Bound, name: str) -> str:
    gaps = bound.dataset.missing[name]
    return f"{gaps.sum():,} of {gaps.size:,} values"


def _swept(update: Update) -> str:
    if update.kind == "block":
        others = [each for each in update.block if each != update.part.name]
        return "exact draw, in one normal block" + (f" with {', '.join(others)}" if others else "")
    return _UPDATES.get(update.kind, update.kind) + (f", as {update.reason}" if update.reason else "")


def _depends_on(reading: Reading, name: str) -> list[str]:
    """The data and the other unknowns that share a factor or a constraint with it. Sizes are left out."""
    variable = reading.given[name.partition(".")[0]]
    groups = [*(each.variables for each in reading.factors), *(each.variables for _, each in reading.limits)]
    found = {each for group in map(reading.reach, groups) if variable in group for each in group}
    found -= {*reading.sizes, variable}
    return [each.name for each in reading.given.values() if each in found]
