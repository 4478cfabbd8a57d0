"""The variates of a model's terms, and the data that they and all else are made of."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from minippl.frontend import tree
from minippl.graph.outline import Entry, Outline, transformed_data
from minippl.graph.sources import NOTHING, Held, Sources
from minippl.lowering.declarations import Leaf, leaves_of
from minippl.lowering.entries import DENSITY_BLOCKS
from minippl.lowering.program import Lowered
from minippl.lowering.syntax import family, is_density, is_same, names_read
from minippl.lowering.terms import Term


def call_of(term: Term) -> tree.Call:
    assert isinstance(term.node, tree.Call)
    return term.node


def normalises(held: Held) -> bool:
    """Whether it is a tail probability that is subtracted."""
    return (held.is_negative or held.normalises) and not is_density(held.mark.term.node)


def is_alike(density: Term, tail: Term) -> bool:
    """Whether they are of one distribution at the same arguments, in one function."""
    a, b = call_of(density), call_of(tail)
    return (
        density.site[:-1] == tail.site[:-1]
        and family(a) == family(b)
        and len(a.arguments) == len(b.arguments)
        and all(map(is_same, a.arguments[1:], b.arguments[1:]))
    )


class Variates:
    """`entries` are the terms, less those inside a user's density. `observed` are the data of which the
    variates that depend on no parameter are made, and `inputs` those that their arguments read."""

    def __init__(self, lowered: Lowered) -> None:
        def declared(block: str) -> dict[str, Leaf]:
            return {each.name: each for each in leaves_of(lowered.program.declarations(block))}

        self.root = lowered.program.root
        self.parameters, self.data = declared("parameters"), declared("data")
        self.constants = self.data | declared("transformed data")
        self._made_from = transformed_data(lowered)
        self.outline = Outline(lowered, *DENSITY_BLOCKS)
        self.entries = [each for each in self.outline.terms if not each.term.within]
        densities = [each for entry in self.entries if entry.term.site for each in self.densities(entry)]
        self.given = [each for each in densities if not self.varies(each.variate)]
        self.sizes = self.sizes_of(self.data.values())
        values = [self.values_of(each) for each in self.given if not self.is_limit(each)]
        direct = {self.variable(each) for each in self.given}
        self.observed = self.data_behind(frozenset().union(*values), True) - (self.sizes - direct)
        self.inputs = self.data_behind(name for each in self.given for name in each.inputs.names)

    def holds(self, entry: Entry, subtracted: bool = False) -> list[Entry]:
        """The subtracted tails in a bare term, or else the other densities and tails."""
        marks = {each.mark for each in entry.inputs.held if normalises(each) == subtracted}
        return [held for mark, held in self.outline.entries.items() if mark in marks] if marks else []

    def densities(self, entry: Entry) -> list[Entry]:
        """Those that give a term its variates."""
        return [entry] if entry.variate else self.holds(entry)

    def variates(self, entry: Entry) -> list[Entry]:
        """The densities that say what was observed. Of two tails that bound an interval, that is one."""
        found = [each for each in self.densities(entry) if self.values_of(each)] or self.densities(entry)
        if not self.is_interval(entry):
            return found
        measured = {self.variable(each) for each in self.given if is_density(each.term.node)}
        return [min(found, key=lambda each: self.variable(each) not in measured)]

    def is_interval(self, entry: Entry) -> bool:
        """Whether a term is the probability of a range of one distribution's values."""
        found = [each.term for each in self.densities(entry)]
        return (
            bool(found)
            and (
                getattr(entry.term.node, "name", "") == "log_diff_exp"
                or call_of(found[0]).name.endswith("_cdf")
            )
            and all(not is_density(each.node) and is_alike(found[0], each) for each in found)
        )

    def values_of(self, density: Entry) -> frozenset[str]:
        """The variables that a variate is computed from. A literal has none."""
        return (density.variate or NOTHING).values

    def variable(self, density: Entry) -> str | None:
        """The one of which a variate is just some elements, whatever the parameters are."""
        variate = density.variate or NOTHING
        if (
            len(variate.copies) != 1
            or not variate.picks.isdisjoint(self.parameters)
            or self.is_limit(density)
        ):
            return None
        return min(variate.copies) or None

    def is_limit(self, density: Entry) -> bool:
        """Whether it is a tail at a scalar, which any number of censored values may share."""
        return not is_density(density.term.node) and all(map(self.is_scalar, self.values_of(density)))

    def is_scalar(self, name: str) -> bool:
        return name in self.constants and not self.constants[name].sizes

    def varies(self, sources: Sources | None) -> bool:
        return sources is not None and not sources.names.isdisjoint(self.parameters)

    def data_behind(self, names: Iterable[str], by_value: bool = False) -> set[str]:
        """The data among these variables, and those that the transformed data among them are made from."""
        found = (self._made_from.get(name, Sources(frozenset({name}))) for name in names)
        behind = {name for each in found for name in (each.values if by_value else each.names)}
        return behind & self.data.keys()

    def computed_from(self, names: Collection[str]) -> set[str]:
        """These data, and the transformed data that depend on them."""
        return {*names, *(name for name, each in self._made_from.items() if not each.names.isdisjoint(names))}

    def leaves_read(self, *nodes: tree.Node | None) -> set[str]:
        """By parts of a declaration."""
        names = names_read(each for each in nodes if each is not None)
        return {name for name in (*self.constants, *self.parameters) if self.root(name) in names}

    def sizes_of(self, leaves: Iterable[Leaf]) -> set[str]:
        return self.leaves_read(*(size for leaf in leaves for size in leaf.sizes))

    def may_observe(self, entry: Entry) -> bool:
        """Whether what passes for a prior may be a likelihood that is written out by hand.

        It may if it reads an outcome or their number. It may also if it reads other data that no likelihood
        takes as an input, unless these are sized like its parameters, as the settings of a prior are.
        """
        if entry.variate and self.variable(entry):
            inner = (each for each in self.outline.terms if each.term.within is entry.term)
            return any(self.variable(each) in self.constants for each in inner if each.variate)
        about = self.subjects(entry)
        if self.densities(entry) and any(each.values.isdisjoint(self.parameters) for each in about):
            return True  # a parameter picks the data
        values, names = (
            frozenset().union(*(getattr(e, part) for e in about)) for part in ("values", "names")
        )
        if self.observed & (
            self.data_behind(values, True) if self.densities(entry) else self.data_behind(names)
        ):
            return True
        own = [self.parameters[name] for name in names & self.parameters.keys()]
        sizes, read = self.sizes_of(own), self.data_behind(values, True)
        if own and read & (self.sizes_of(self.data[name] for name in self.observed) - sizes):
            return True
        picks = self.data_behind((name for _, condition in entry.branches for name in condition.values), True)
        if not self.given or any(each.declared.kind == "simplex" for each in own):  # as in `log(p[y[n]])`
            picks |= self.data_behind(names)
        unknown = ((read - sizes) | {name for name in picks if not self.is_scalar(name)}) - self.inputs
        return bool(own) and any(
            not self.given or self.sizes_of([self.data[each]]) - sizes for each in unknown
        )

    def subjects(self, entry: Entry) -> list[Sources]:
        """What a term is the density of: its variates, or its value if it has none."""
        return [each.variate for each in self.densities(entry) if each.variate] or [entry.inputs]
