"""A subtracted tail probability, and the densities that it normalises: its hosts."""

from __future__ import annotations

from typing import Literal, NamedTuple

from minippl.compiler.ir.nodes import INT
from minippl.graph.outline import Entry
from minippl.graph.variates import Variates, call_of, is_alike, normalises
from minippl.lowering.syntax import is_tail, names_read
from minippl.lowering.terms import Cut

Pairing = Literal["last", "each", "all"]


class Normaliser(NamedTuple):
    hosts: list[tuple[Entry, Entry]]  # each term, and its density
    # Whether an instance goes with the latest point of the hosts, with theirs one by one, or with them all.
    pairing: Pairing | None
    cut: Cut | None  # the truncation that it stands for, if that is plain


def is_normaliser(entry: Entry) -> bool:
    held = entry.inputs.held
    return bool(entry.term.site and held) and entry.variate is None and all(map(normalises, held))


def normaliser(model: Variates, entry: Entry) -> Normaliser | None:
    """The hosts are the like densities in its statement, or else in its loop, or else the last before it."""
    tails = model.holds(entry, subtracted=True)
    alike = [
        (host, each)
        for host in model.entries[: model.entries.index(entry)]
        for each in model.densities(host)
        if all(is_alike(each.term, tail.term) for tail in tails)
    ]
    beside = [pair for pair in alike if pair[0].statement == entry.statement]
    looped = [pair for pair in alike if entry.loops and pair[0].loops == entry.loops]
    if not (hosts := beside or looped or alike[-1:]):
        return None
    # Its limits are worked out at the density, so they must mean the same there.
    in_sight = {
        model.root(name) for name in (*model.constants, *model.parameters) if len(tails[0].term.site) == 1
    }
    in_sight |= names_read([hosts[-1][0].term.node]) if looped else set()
    is_plain = beside or names_read(call_of(each.term).arguments[0] for each in tails) <= in_sight
    return Normaliser(hosts, _pairing(entry, tails, hosts[-1][0]), _cut(entry, tails) if is_plain else None)


def _pairing(entry: Entry, tails: list[Entry], host: Entry) -> Pairing | None:
    if host.loops == entry.loops:
        return "last"
    is_sum = any(each.is_vectorised or each.loops != entry.loops for each in tails)
    if is_sum or len(host.loops) < len(entry.loops):
        return None
    return "each" if len(host.loops) == len(entry.loops) else "all"


def _cut(entry: Entry, tails: list[Entry]) -> Cut | None:
    calls = [call_of(each.term) for each in tails]
    is_one = len(calls) == 1 and all(each.is_linear for each in entry.inputs.held)
    is_pair = len(calls) == 2 and getattr(entry.term.node, "name", "") == "log_diff_exp"
    if not ((is_one or is_pair) and is_tail(calls[0]) and calls[0].name == calls[-1].name):
        return None
    is_upper, is_discrete = calls[0].name.endswith("_lcdf"), calls[0].overload.parameters[0].base == INT
    return Cut(
        tuple(each.arguments[0] for each in calls), is_pair or not is_upper, is_pair or is_upper, is_discrete
    )
