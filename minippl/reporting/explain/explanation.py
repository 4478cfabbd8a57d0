"""What `minippl explain` says of each unknown."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from minippl.conditionals.conjugacy import Proof
from minippl.conditionals.groups import groups_for
from minippl.conditionals.plan import Update, discrete_updates, graph_for, plan_for, proof_for
from minippl.conditionals.sweep import as_swept
from minippl.errors import OptionError
from minippl.frontend.limits import deep_recursion
from minippl.inference.auto import choice_for
from minippl.inference.gibbs.discontinuities import jumping
from minippl.inference.gibbs.joint import moves_of
from minippl.inference.gibbs.marginal import block_among, in_windows, summed_out
from minippl.reporting.explain.bugs import InBugs
from minippl.reporting.explain.laws import Law, laws
from minippl.reporting.explain.names import Names
from minippl.reporting.explain.recovery import names_of
from minippl.rewrites import order

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

METHODS = ("auto", "nuts", "gibbs", "composite")
_IN_BLOCK = "exact draw together with the ints that it depends on, along a junction tree"
_UPDATES = {
    "exact": "exact draw",
    "enumeration": "exact draw, by enumeration",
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
    rewrites: Sequence[str] = ()  # a sentence for each


def explain(bound: Bound, method: str = "auto", as_written: bool = False) -> Explanation:
    if not bound.unknowns:
        return Explanation(choice_for(bound).method, "The model has no unknowns.", [])
    sampled = order.rewritten(bound, method, as_written)
    choice = choice_for(sampled)
    if method == "nuts" and sampled.discrete_dim:
        raise OptionError(
            "nuts cannot sample discrete unknowns.", hint="Use --method auto or --method gibbs."
        )
    if method == "composite" and not sampled.dim:
        raise OptionError("composite needs a continuous unknown.", hint="Use --method gibbs.")
    sentence = str(choice)
    if method not in ("auto", choice.method):
        sentence = (
            f"These are the updates of {method}. By default, fit uses {choice.method}, as {choice.reason}."
        )
    method = choice.method if method == "auto" else method
    summed = choice.summed if method == choice.method else {}
    with deep_recursion():
        names = names_of(graph_for(bound), bound.lowered.program)
        entries = [
            _entry(bound, names, each, *_how(sampled, name, method, summed))
            for name, each in plan_for(bound).items()
        ]
    return Explanation(method, sentence, entries, order.lines(sampled))


def _how(sampled: Bound, name: str, method: str, summed: Mapping[str, str]) -> tuple[str, bool]:
    """The update that an unknown gets, and whether it is part of a sweep."""
    if removed := order.updates(sampled).get(name):
        return removed, False
    update = plan_for(sampled)[name]
    is_held = method == "composite" and name in jumping(sampled)
    if method != "gibbs" and not (update.part.is_discrete or is_held):
        return "NUTS", False
    swept = [each for each in discrete_updates(sampled) if each.part.name not in summed]
    found = summed_out(sampled).model if method == "composite" else in_windows(sampled)
    moves = "".join(f"; also {each}" for each in moves_of(sampled, swept, update.part, found))
    if name in summed:
        return f"summed out {summed[name]}, then drawn back exactly{moves}", False
    block = block_among(sampled, swept)
    how = (_IN_BLOCK if block and name in block.names else _swept(as_swept(sampled, update))) + moves
    if method == "gibbs" and found and name in found.names:
        how += "; also an exact draw with the other ints, each count within a window"
    if method == "composite" and (reason := summed_out(sampled).kept.get(name)):
        how += f"; not summed out, as {reason}"
    return how + (_if_slow(sampled, update) if method == "gibbs" else ""), True


def _entry(bound: Bound, names: Names, update: Update, how: str, is_swept: bool) -> Entry:
    part, family = update.part, update.family
    proof = proof_for(bound, part.name) if family and not part.is_discrete else None
    found = laws(names, part.name, proof if isinstance(proof, Proof) else None)
    is_derived = all(each.density for each in found)
    notes = []
    if part.is_missing:
        notes.append(f"missing: {_missing(bound, part.name)}")
    if family and not is_derived:
        notes.append(f"family: {family}")
    if update.reason and not is_swept and not is_derived:
        notes.append(f"not conjugate: {update.reason}")
    others = _depends_on(names, part.name, found)
    notes += [f"depends on: {', '.join(others) or 'nothing else'}", f"update: {how}"]
    if names.is_bugs:
        how, *notes = map(InBugs(names).reason, [how, *notes])
    return Entry(part.name, family, others, how, found, notes)


def _missing(bound: Bound, name: str) -> str:
    gaps = bound.dataset.missing[name]
    return f"{gaps.sum():,} of {gaps.size:,} values"


def _swept(update: Update) -> str:
    if update.kind == "block":
        others = [each for each in update.block if each != update.part.name]
        return "exact draw, in one normal block" + (f" with {', '.join(others)}" if others else "")
    return _UPDATES.get(update.kind, update.kind) + (f", as {update.reason}" if update.reason else "")


def _if_slow(bound: Bound, update: Update) -> str:
    """What a Gibbs sweep adds where warm-up finds the plain updates slow."""
    name, extras = update.part.name, []
    for group in groups_for(bound):
        others = ", ".join(each for each in group.names if each != name)
        if name in group.governors:
            extras.append(f"with {others} integrated out")
        elif (
            name in group.names
            and not set(group.names) <= set(update.block)
            and (others or update.is_coupled)
        ):
            extras.append(f"in one block with {others}" if others else "in one block")
    return f"; if that is slow, also {' and '.join(extras)}" if extras else ""


def _depends_on(names: Names, name: str, found: list[Law]) -> list[str]:
    """The data and the other unknowns in its conditional. Sizes and a translation's tables are left out."""
    read = names.behind({variable for law in found for each in law.formulas for variable in each.variables})
    read -= {variable for each in names.given.values() for size in each.sizes for variable in size.variables}
    return [key for key, each in names.given.items() if each in read and key != name and "'" not in key]
