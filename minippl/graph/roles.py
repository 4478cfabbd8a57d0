"""Which terms are prior and which likelihood, and which bounds are observations.

This is decided once for a model, from its outline. Every later lowering, the factor graph's among them,
finds the answers in its terms.
"""

from __future__ import annotations

from weakref import WeakKeyDictionary

from minippl.compiler.ir.nodes import INT
from minippl.frontend import tree
from minippl.graph.normalisers import Pairing, is_normaliser, normaliser
from minippl.graph.outline import Entry
from minippl.graph.variates import Variates
from minippl.lowering.frame import Places
from minippl.lowering.program import Lowered
from minippl.lowering.syntax import is_density
from minippl.lowering.terms import Label, Role, Site, Term

SIDES = ("lower", "upper")


class Roles(Variates):
    def __init__(self, lowered: Lowered) -> None:
        super().__init__(lowered)
        self._labels = lowered.places.labels
        # Of the prior: the parameters that each term is about, and those with a term that is no statement.
        self.about: dict[Site, frozenset[str]] = {}
        self.implied: set[str] = set()
        # Of the likelihood: the statements and branches that are one point, the hosts of each subtracted
        # tail, and why some terms keep outcomes from being drawn.
        self.wholes: dict[Site, tree.Node] = {}
        self.normalisers: dict[Site, tuple[frozenset[Site], Pairing]] = {}
        self.undrawable: dict[tree.Node, str] = {}
        for entry in sorted((each for each in self.entries if each.term.site), key=is_normaliser):
            (self._follow_hosts if is_normaliser(entry) else self._decide)(entry)
        for entry in (each for each in self.outline.terms if each.term.within and each.variate):
            self._labels[entry.term.site] = Label(variable=self.variable(entry))
        self.terms = [self.term(each) for each in self.entries]
        self.likelihood = [each for each in self.entries if self.role(each) == "likelihood"]
        self._describe_likelihood()
        self._find_observed_bounds()
        computed = self.computed_from(self.observed)
        # The places of the rejections that an outcome decides, which are observations like those bounds.
        self.observed_checks = {
            check.place
            for check, each in self.outline.rejections.items()
            if each.names & computed and self.varies(each)
        }
        self.switch = self._find_switch()

    def term(self, entry: Entry) -> Term:
        role, variable, _ = self._labels.get(entry.term.site, Label(entry.term.role))
        return entry.term._replace(role=role, variable=variable)

    def role(self, entry: Entry) -> Role:
        return self.term(entry).role

    def is_weighted(self, entry: Entry) -> bool:
        """Whether it is a density times a weight."""
        return entry.variate is None and is_density(entry.term.node)

    def _decide(self, entry: Entry) -> None:
        densities, site = self.densities(entry), entry.term.site
        given = [each for each in densities if not self.varies(each.variate)]
        role: Role
        if given:
            role = "likelihood" if len(given) == len(densities) else "neither"
            if not any(map(self.values_of, given)):
                self._joins_branch(entry)
            if any(each.is_negative and is_density(each.mark.term.node) for each in entry.inputs.held):
                self.undrawable[entry.term.node] = "a density is subtracted here"
        elif not densities and (self._joins_branch(entry) or self._joins_statement(entry)):
            role = "likelihood"
        else:
            role = "neither" if self.may_observe(entry) else "prior"
            values = (name for each in self.subjects(entry) for name in each.values)
            self.about[site] = frozenset(values).intersection(self.parameters)
            self.implied |= set() if entry.variate and self.variable(entry) else self.about[site]
        if self._labels.get(site, Label(role)).role != role:  # a site may be lowered twice, as a callback is
            role = "neither"
        self._labels[site] = Label(role)
        self._labels.update({each.term.site: Label(role, self.variable(each)) for each in densities})

    def _joins_branch(self, entry: Entry) -> bool:
        """A term that an outcome chooses, as in a hurdle model, is part of the density of that outcome."""
        for site, condition in entry.branches:
            if self.data_behind(condition.names) & self.observed and not self._reads_outcomes(entry):
                self.wholes[site] = site[-1] or entry.term.node
                self.undrawable[entry.term.node] = "whether this statement runs depends on its own variate"
                return True
        return False

    def _joins_statement(self, entry: Entry) -> bool:
        """So is one that is added to the density of each row, unless it may be the prior of a row's label."""
        others = [each for e in self.entries if e.statement == entry.statement for each in self.densities(e)]
        is_label = any(self.parameters[name].kind == INT for name in entry.names & self.parameters.keys())
        is_likelihood = others and not any(self.varies(each.variate) for each in others)
        if not (is_likelihood and entry.loops) or is_label or self._reads_outcomes(entry):
            return False
        self.wholes[entry.statement] = entry.statement[-1] or entry.term.node
        if self.varies(entry.inputs):
            self.undrawable[entry.term.node] = "this term changes a density into one that has no generator"
        return True

    def _reads_outcomes(self, entry: Entry) -> bool:
        return bool(self.data_behind(entry.inputs.values, True) & self.observed)

    def _follow_hosts(self, entry: Entry) -> None:
        found, tails, site = normaliser(self, entry), self.holds(entry, subtracted=True), entry.term.site
        if found is None:
            is_prior = not self.varies(entry.inputs) or all(self.varies(each.variate) for each in tails)
            self._labels[site] = Label("prior" if is_prior else "neither")
            return
        last = found.hosts[-1][0]
        role: Role = "neither" if self.role(last) == "likelihood" and not found.pairing else self.role(last)
        self._labels.update({each.term.site: Label(role) for each in (entry, *tails)})
        if role != "likelihood" or not found.pairing:
            self.about[site] = self.about.get(last.term.site, frozenset())
            return
        hosts = [(host, density.term) for host, density in found.hosts if self.role(host) == role]
        self.normalisers[site] = frozenset(host.term.site for host, _ in hosts), found.pairing
        for _, term in hosts:
            if not found.cut or self._labels[term.site].cut or term.has_lower or term.has_upper:
                self.undrawable[entry.term.node] = "the limits of this truncation cannot be told"
            self._labels[term.site] = self._labels[term.site]._replace(cut=found.cut)

    def _describe_likelihood(self) -> None:
        variates = [each for entry in self.likelihood for each in self.variates(entry)]
        self.variate_terms = [self.term(each) for each in variates]
        self.outcomes = {each.variable for each in self.variate_terms if each.variable}
        self.tails = [each for each in self.variate_terms if not is_density(each.node)]
        self.literals = {e.term.site for e in variates if not self.values_of(e) and is_density(e.term.node)}
        self.mixtures: dict[Site, frozenset[Site]] = {}  # the densities that each term mixes
        self.shared_limits: set[Site] = set()  # the terms that are one tail at a scalar
        self.censoring: set[Site] = set()  # the terms that have only tails, and those tails
        densities = (each for each in self.outline.entries.values() if each.variate)
        arguments = {held.mark.term.site for each in densities for held in each.inputs.held}
        for entry in self.likelihood:
            own, site = self.variates(entry), entry.term.site
            sites = frozenset(each.term.site for each in own) - self.literals
            mixed = {each.mark.term.site for each in entry.inputs.held if not each.is_linear}
            if sites & mixed and not self.is_interval(entry):
                self.mixtures[site] = sites
                if sites & arguments:
                    self.undrawable[entry.term.node] = "a density that is mixed here is an argument too"
            if own and not any(is_density(each.term.node) for each in own):
                self.censoring |= {site, *(each.mark.term.site for each in entry.inputs.held)}
            if len(own) == 1 and self.is_limit(own[0]):
                self.shared_limits.add(site)

    def _find_switch(self) -> Site | None:
        """The branch, such as `if (!prior_only)`, by which data turn the whole likelihood off."""
        outermost = {each.branches[-1:] for each in self.likelihood}
        for site, condition in outermost.pop() if len(outermost) == 1 else ():
            flags = {name for name in self.data if self.is_scalar(name)} - self.sizes - self.observed
            if condition.names <= flags and not getattr(site[-1], "otherwise", None):
                return site
        return None

    def _find_observed_bounds(self) -> None:
        self.censored: dict[str, list[str]] = {}  # the sides that are data, of what only its statement reads
        self.observed_bounds: dict[str, list[str]] = {}  # those, and the sides that come from an outcome
        self.integrable: set[str] = set()  # the censored parameters whose distributions have tails
        bounding = self.leaves_read(*(each.declared for each in self.parameters.values()))
        for name, leaf in self.parameters.items():
            read = {side: self.leaves_read(getattr(leaf.declared, side)) for side in SIDES}
            data = [side for side in SIDES if read[side] and read[side].isdisjoint(self.parameters)]
            readers = [each for each in self.entries if name in each.names] if data else []
            if readers and name not in bounding and all(self._only_states(each, name) for each in readers):
                self.censored[name] = data
                if all(each.term.distribution and each.term.distribution.log_cdf for each in readers):
                    self.integrable.add(name)
            computed = [side for side in SIDES if self.data_behind(read[side]) & self.observed]
            if sides := [side for side in SIDES if side in (*computed, *self.censored.get(name, ()))]:
                self.observed_bounds[name] = sides

    def _only_states(self, entry: Entry, name: str) -> bool:
        return self.term(entry).variable == name and name not in entry.inputs.names | entry.control.names


_ROLES: WeakKeyDictionary[Places, Roles] = WeakKeyDictionary()


def roles_of(lowered: Lowered) -> Roles:
    if lowered.places not in _ROLES:
        _ROLES[lowered.places] = Roles(lowered)
    return _ROLES[lowered.places]
