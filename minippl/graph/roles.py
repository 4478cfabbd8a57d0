"""Which terms are prior and which likelihood, and which bounds are observations.

This is decided once for a model, from its outline. Every later lowering, the factor graph's among them,
finds the answers in its terms.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

from minippl.compiler.ir.nodes import INT
from minippl.frontend import tree
from minippl.graph.outline import Entry, Outline, transformed_data
from minippl.graph.sources import NOTHING, Held, Sources
from minippl.lowering.declarations import leaves_of
from minippl.lowering.entries import DENSITY_BLOCKS
from minippl.lowering.frame import Places
from minippl.lowering.program import Lowered
from minippl.lowering.syntax import family, is_density, is_same, is_tail, names_read
from minippl.lowering.terms import Cut, Label, Role, Site, Term

SIDES = ("lower", "upper")


class Normaliser(NamedTuple):
    """A subtracted tail probability goes with the last point of its hosts, or one by one, or with all."""

    hosts: frozenset[Site]
    pairing: Literal["last", "each", "all"]


def root(name: str) -> str:
    """The variable that a member of a tuple belongs to."""
    return name.partition(".")[0]


def call_of(term: Term) -> tree.Call:
    assert isinstance(term.node, tree.Call)
    return term.node


class Roles:
    def __init__(self, lowered: Lowered) -> None:
        program, self._labels = lowered.program, lowered.places.labels
        self.parameters = {each.name: each for each in leaves_of(program.declarations("parameters"))}
        self._data = {each.name: each for each in leaves_of(program.declarations("data"))}
        self._constants = self._data | {
            e.name: e for e in leaves_of(program.declarations("transformed data"))
        }
        self._made_from = transformed_data(lowered)
        self._outline = outline = Outline(lowered, *DENSITY_BLOCKS)
        self.entries = [each for each in outline.terms if not each.term.within]
        self.normalisers: dict[Site, Normaliser] = {}
        self.wholes: dict[
            Site, tree.Node
        ] = {}  # the statements and branches whose likelihood terms are one point
        self.implied: set[str] = set()  # the parameters with a prior term that is not about them alone
        self.about: dict[Site, frozenset[str]] = {}  # the parameters that each prior term is the prior of
        self.undrawable: dict[tree.Node, str] = {}  # likelihood terms, and why
        self._find_outcomes()
        for entry in self.entries:
            if entry.term.site and not self._is_subtracted(entry):
                self._decide(entry)
        for entry in filter(self._is_subtracted, self.entries):
            self._find_hosts(entry)
        for entry in (each for each in outline.terms if each.term.within and each.variate):
            self._labels[entry.term.site] = Label(variable=self._variable(entry))
        self._find_observed_bounds()
        self.terms = [self.term(each) for each in self.entries]
        self._describe_likelihood([each for each in self.entries if self.role(each) == "likelihood"])

    def term(self, entry: Entry) -> Term:
        role, variable, _ = self._labels.get(entry.term.site, Label(entry.term.role))
        return entry.term._replace(role=role, variable=variable)

    def role(self, entry: Entry) -> Role:
        return self.term(entry).role

    def densities(self, entry: Entry) -> list[Entry]:
        """Those that give a term its variates: itself, or what it holds other than subtracted tails."""
        if entry.variate:
            return [entry]
        marks = {each.mark for each in entry.inputs.held if not _normalises(each)}
        return [held for mark, held in self._outline.entries.items() if mark in marks] if marks else []

    def variates(self, entry: Entry) -> list[Entry]:
        """The densities that say what was observed. Of two tails that bound an interval, that is one."""
        found = self.densities(entry)
        found = [each for each in found if each.variate and each.variate.values] or found
        if self._is_interval(entry, found):
            return [min(found, key=lambda each: self.term(each).variable not in self._measured)]
        return found

    def _is_interval(self, entry: Entry, found: list[Entry]) -> bool:
        names = [getattr(entry.term.node, "name", ""), *(call_of(each.term).name for each in found)]
        return (
            bool(found)
            and (names[0] == "log_diff_exp" or names[1].endswith("_cdf"))
            and all(not is_density(each.term.node) and _is_alike(found[0].term, each.term) for each in found)
        )

    def _describe_likelihood(self, entries: list[Entry]) -> None:
        variates = [each for entry in entries for each in self.variates(entry)]
        self.variate_terms = [self.term(each) for each in variates]
        self.tails = [each for each in self.variate_terms if not is_density(each.node)]
        self.literals = {
            each.term.site
            for each in variates
            if not (each.variate or NOTHING).values and is_density(each.term.node)
        }
        self.outcomes = {each.variable for each in self.variate_terms if each.variable}
        self.mixtures: dict[Site, frozenset[Site]] = {}  # the densities that each term mixes
        self.shared_limits: set[Site] = set()  # the terms that are one tail at a scalar
        self.censoring: set[Site] = set()  # the terms that have only tails, and those tails
        arguments = {
            held.mark.term.site
            for each in self._outline.entries.values()
            if each.variate
            for held in each.inputs.held
        }
        for entry in entries:
            own, site = self.variates(entry), entry.term.site
            sites = frozenset(each.term.site for each in own) - self.literals
            mixed = {each.mark.term.site for each in entry.inputs.held if not each.is_linear}
            if sites & mixed and not self._is_interval(entry, self.densities(entry)):
                self.mixtures[site] = sites
                if sites & arguments:
                    self.undrawable[entry.term.node] = (
                        "a density that is mixed here is also part of an argument"
                    )
            if own and not any(is_density(each.term.node) for each in own):
                self.censoring |= {site, *(each.mark.term.site for each in entry.inputs.held)}
            if len(own) == 1 and self._is_limit(own[0]):
                self.shared_limits.add(site)
        self.switch: Site | None = None  # as `if (!prior_only)`: data that turn the whole likelihood off
        if (
            len(outermost := {each.branches[-1] if each.branches else None for each in entries}) == 1
            and None not in outermost
        ):
            site, condition = entries[0].branches[-1]
            is_flag = all(name in self._data and not self._data[name].sizes for name in condition.names)
            if (
                is_flag
                and not condition.names & {*self._sizes, *self.observed}
                and not getattr(site[-1], "otherwise", None)
            ):
                self.switch = site

    def data_behind(self, names: Iterable[str], by_value: bool = False) -> set[str]:
        """The data among these variables, and those that the transformed data among them are made from."""
        found = (self._made_from.get(name, Sources(frozenset({name}))) for name in names)
        return {
            name for each in found for name in (each.values if by_value else each.names)
        } & self._data.keys()

    def computed_from(self, names: Collection[str]) -> set[str]:
        """These data, and the transformed data that depend on them."""
        return {*names, *(name for name, each in self._made_from.items() if not each.names.isdisjoint(names))}

    def is_scalar(self, name: str) -> bool:
        return name in self._constants and not self._constants[name].sizes

    def leaves_read(self, *nodes: tree.Node | None) -> set[str]:
        """By parts of a declaration."""
        names = names_read(each for each in nodes if each is not None)
        return {name for name in (*self._constants, *self.parameters) if root(name) in names}

    def _varies(self, sources: Sources | None) -> bool:
        return sources is not None and not sources.names.isdisjoint(self.parameters)

    def _variable(self, entry: Entry) -> str | None:
        assert entry.variate is not None
        (name, *others), is_picked = (
            entry.variate.copies or [""],
            entry.variate.picks & self.parameters.keys(),
        )
        return None if others or is_picked or self._is_limit(entry) else name or None

    def _is_limit(self, entry: Entry) -> bool:
        """Whether it is a tail at a scalar, which any number of censored values may share."""
        names = (entry.variate or NOTHING).values
        return not is_density(entry.term.node) and all(map(self.is_scalar, names))

    def _find_outcomes(self) -> None:
        densities = [each for entry in self.entries if entry.term.site for each in self.densities(entry)]
        given = [each for each in densities if not self._varies(each.variate)]
        self._has_likelihood = bool(given)
        direct = {self._variable(each) for each in given}
        self._measured = {self._variable(each) for each in given if is_density(each.term.node)}
        variates = [each.variate.values for each in given if each.variate and not self._is_limit(each)]
        sizes = self._sizes = self.leaves_read(*(size for leaf in self._data.values() for size in leaf.sizes))
        # The data that the variates are made of.
        self.observed = self.data_behind(frozenset().union(*variates), True) - (sizes - direct)
        self._counts = self.leaves_read(*(size for name in self.observed for size in self._data[name].sizes))
        self._inputs = self.data_behind(name for each in given for name in each.inputs.names) - self._counts

    def _decide(self, entry: Entry) -> None:
        densities = self.densities(entry)
        given = [each for each in densities if not self._varies(each.variate)]
        role: Role
        if given:
            role = "likelihood" if len(given) == len(densities) else "neither"
            if not any(each.variate and each.variate.values for each in given):
                self._joins_branch(entry)
            if any(each.is_negative and is_density(each.mark.term.node) for each in entry.inputs.held):
                self.undrawable[entry.term.node] = "a density is subtracted here"
        elif not densities and (self._joins_branch(entry) or self._joins_statement(entry)):
            role = "likelihood"
        else:
            role = "neither" if self._may_observe(entry, densities) else "prior"
            about = [each.variate for each in densities if each.variate] or [entry.inputs]
            own = self.about[entry.term.site] = frozenset(
                n for e in about for n in e.values if n in self.parameters
            )
            self.implied |= set() if entry.variate and self._variable(entry) else own
        known = self._labels.get(entry.term.site)  # a site may be lowered twice, as a callback is
        self._labels[entry.term.site] = Label(role if known is None or known.role == role else "neither")
        for each in densities:
            self._labels[each.term.site] = Label(self.role(entry), self._variable(each))

    def _joins_branch(self, entry: Entry) -> bool:
        """A term that an outcome chooses, as in a hurdle model, is part of the density of that outcome."""
        for site, condition in entry.branches:
            if self.data_behind(condition.names) & self.observed and not self._reads_outcomes(entry.inputs):
                self.wholes[site] = site[-1] or entry.term.node
                self.undrawable[entry.term.node] = "whether this statement runs depends on its own variate"
                return True
        return False

    def _joins_statement(self, entry: Entry) -> bool:
        """So is one that is added to the density of each row, unless it may be the prior of a row's label."""
        others = [each for e in self.entries if e.statement == entry.statement for each in self.densities(e)]
        is_label = any(self.parameters[name].kind == INT for name in entry.names & self.parameters.keys())
        if not (others and entry.loops) or is_label or self._reads_outcomes(entry.inputs):
            return False
        if any(self._varies(each.variate) for each in others):
            return False
        self.wholes[entry.statement] = entry.statement[-1] or entry.term.node
        if self._varies(entry.inputs):
            self.undrawable[entry.term.node] = "this term changes a density into one that has no generator"
        return True

    def _reads_outcomes(self, sources: Sources) -> bool:
        return bool(self.data_behind(sources.values, True) & self.observed)

    def _may_observe(self, entry: Entry, densities: list[Entry]) -> bool:
        """Whether what passes for a prior may be a likelihood that is written out by hand."""
        if entry.variate and self._variable(entry):
            inner = (each for each in self._outline.terms if each.term.within is entry.term)
            return any(each.variate and self._variable(each) in self._constants for each in inner)
        about = [each.variate for each in densities if each.variate] or [entry.inputs]
        if any(each.values.isdisjoint(self.parameters) and self._varies(each) for each in about if densities):
            return True  # a parameter picks the data
        values = {name for each in about for name in each.values}
        own = [self.parameters[name] for each in about for name in each.names & self.parameters.keys()]
        sizes = self.leaves_read(*(size for leaf in own for size in leaf.sizes))
        chosen = [condition.values for _, condition in entry.branches]
        read, choosing = self.data_behind(values, True), self.data_behind(frozenset().union(*chosen), True)
        if read & self.observed or (not densities and self.data_behind(values) & self.observed):
            return True
        if not own:
            return False
        if read & (self._counts - sizes):
            return True
        unknown = [self._data[name] for name in read - self._inputs - sizes]
        unknown += [self._data[name] for name in choosing - self._inputs if self._data[name].sizes]
        return any(not self._has_likelihood or not self.leaves_read(*each.sizes) <= sizes for each in unknown)

    def _is_subtracted(self, entry: Entry) -> bool:
        held = entry.inputs.held
        return bool(entry.term.site and held) and entry.variate is None and all(map(_normalises, held))

    def _find_hosts(self, entry: Entry) -> None:
        marks = {each.mark for each in entry.inputs.held}
        tails = [held for mark, held in self._outline.entries.items() if mark in marks]
        earlier = self.entries[: self.entries.index(entry)]
        pairs = [
            (host, each)
            for host in earlier
            for each in self.densities(host)
            if all(_is_alike(each.term, tail.term) for tail in tails)
        ]
        beside = [pair for pair in pairs if pair[0].statement == entry.statement]
        looped = [pair for pair in pairs if entry.loops and pair[0].loops == entry.loops]
        hosts = beside or looped or pairs[-1:]
        if not hosts:
            is_prior = not self._varies(entry.inputs) or all(self._varies(each.variate) for each in tails)
            self._labels[entry.term.site] = Label("prior" if is_prior else "neither")
            return
        last, is_sum = hosts[-1][0], any(each.is_vectorised or each.loops != entry.loops for each in tails)
        role, depth = self.role(last), len(last.loops) - len(entry.loops)
        if role == "likelihood" and (depth < 0 or (is_sum and last.loops != entry.loops)):
            role = "neither"
        self._labels.update({each.term.site: Label(role) for each in (entry, *tails)})
        if role != "likelihood":
            self.about[entry.term.site] = self.about.get(last.term.site, frozenset())
            return
        hosts = [pair for pair in hosts if self.role(pair[0]) == role]
        self.normalisers[entry.term.site] = Normaliser(
            frozenset(host.term.site for host, _ in hosts),
            "last" if last.loops == entry.loops else "all" if depth else "each",
        )
        # Its limits are worked out at the density, so they must mean the same there.
        calls = [call_of(each.term) for each in tails]
        in_sight = {
            root(name) for name in (*self._constants, *self.parameters) if len(tails[0].term.site) == 1
        }
        in_sight |= names_read([last.term.node]) if looped else set()
        is_plain = bool(beside) or names_read(each.arguments[0] for each in calls) <= in_sight
        is_one = len(calls) == 1 and is_tail(calls[0]) and all(each.is_linear for each in entry.inputs.held)
        is_pair = (
            len(calls) == 2
            and is_tail(calls[0])
            and calls[0].name == calls[1].name
            and getattr(entry.term.node, "name", "") == "log_diff_exp"
        )
        if not (is_plain and (is_one or is_pair)):
            self.undrawable[entry.term.node] = "the limits of this truncation cannot be told"
            return
        is_upper = calls[0].name.endswith("_lcdf")
        for _, each in hosts:
            label, is_discrete = self._labels[each.term.site], calls[0].overload.parameters[0].base == INT
            cut = Cut(
                tuple(call.arguments[0] for call in calls),
                is_pair or not is_upper,
                is_pair or is_upper,
                is_discrete,
            )
            if label.cut or each.term.has_lower or each.term.has_upper:
                self.undrawable[entry.term.node] = "this is a second truncation of one density"
            self._labels[each.term.site] = label._replace(cut=cut)

    def _find_observed_bounds(self) -> None:
        self.censored: dict[str, list[str]] = {}  # the sides that are data, of what only its statement reads
        self.observed_bounds: dict[str, list[str]] = {}  # those, and the sides that come from an outcome
        self.integrable: set[str] = set()  # the censored parameters whose distributions have tails
        for name, leaf in self.parameters.items():
            read = {side: self.leaves_read(getattr(leaf.declared, side)) for side in SIDES}
            data = [side for side in SIDES if read[side] and read[side].isdisjoint(self.parameters)]
            readers = [each for each in self.entries if name in each.names] if data else []
            is_alone = all(
                self.term(each).variable == name and name not in each.inputs.names | each.control.names
                for each in readers
            )
            if (
                readers
                and is_alone
                and not any(name in self.leaves_read(e.declared) for e in self.parameters.values())
            ):
                self.censored[name] = data
                if all(each.term.distribution and each.term.distribution.log_cdf for each in readers):
                    self.integrable.add(name)
            computed = [side for side in SIDES if self.data_behind(read[side]) & self.observed]
            if sides := [side for side in SIDES if side in computed or side in self.censored.get(name, ())]:
                self.observed_bounds[name] = sides


def _normalises(held: Held) -> bool:
    return (held.is_negative or held.normalises) and not is_density(held.mark.term.node)


def _is_alike(density: Term, tail: Term) -> bool:
    """Whether they are of one distribution at the same arguments, in one function."""
    a, b = call_of(density), call_of(tail)
    return (
        density.site[:-1] == tail.site[:-1]
        and family(a) == family(b)
        and len(a.arguments) == len(b.arguments)
        and all(map(is_same, a.arguments[1:], b.arguments[1:]))
    )


_ROLES: WeakKeyDictionary[Places, Roles] = WeakKeyDictionary()


def roles_of(lowered: Lowered) -> Roles:
    if lowered.places not in _ROLES:
        _ROLES[lowered.places] = Roles(lowered)
    return _ROLES[lowered.places]
