"""Finding the effects of a model in its factor graph, and where their locations and scales are computed."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import ZERO, const, known
from minippl.compiler.ir.nodes import INT, REAL, Call, Factor, For, Loop, Statement, Store, Value
from minippl.graph.linearity import LINEAR_ROUTINES
from minippl.graph.plated import Variable, graph_of, literal_bounds
from minippl.library.linalg.cholesky import CHOLESKY
from minippl.lowering.program import Lowered
from minippl.rewrites.coordinates import read_by_transforms


class Prior(NamedTuple):
    """A statement of a centred effect. `element` is the variate, or the first side of a difference."""

    anchor: Factor
    element: Value | Stored
    less: Value = const(0.0)

    @property
    def needs(self) -> list[Any]:
        others = [part for each in self.anchor.arguments[1:] for part in _parts(each)]
        return [*others, self.less, *_layout(self.element)]


class Product(NamedTuple):
    """A use of a non-centred effect: element `index`, times and over some values, plus and minus others."""

    anchor: Value
    position: Value
    factors: tuple[tuple[Value, bool], ...]  # each with whether it divides
    addends: tuple[tuple[Value, bool], ...]  # each with whether it is subtracted

    @property
    def needs(self) -> list[Any]:
        return [self.position, *(each for each, _ in (*self.factors, *self.addends))]


class MatrixProduct(NamedTuple):
    """A use of a non-centred effect: `matrix`, taken to be lower triangular, times some of its `columns`."""

    anchor: Call
    matrix: Stored
    columns: Stored
    is_field: bool  # one vector, and not one for each group, under a Cholesky factor of unknowns

    @property
    def needs(self) -> list[Any]:
        return [*_parts(self.matrix), *_layout(self.columns)]


Site = Prior | Product | MatrixProduct


class Effect(NamedTuple):
    name: str
    sites: list[Site]
    is_log: bool = False
    standard: tuple[float, float] | None = None  # the fixed location and scale of a non-centred effect

    @property
    def is_field(self) -> bool:
        return any(isinstance(each, MatrixProduct) and each.is_field for each in self.sites)


def _parts(argument: Value | Stored) -> list[Any]:
    if isinstance(argument, Value):
        return [argument]
    return [argument.buffer, argument.offset, *argument.shape, *argument.strides]


def _layout(element: Value | Stored) -> list[Any]:
    """Where in its buffer a load or a view lies."""
    return list(element.args) if isinstance(element, Value) else _parts(element)[1:]


def _as_prior(factor: Factor) -> Prior | None:
    term, variate = factor.term, factor.arguments[0]
    if term.distribution is None or term.has_lower or term.has_upper:
        return None
    if not (term.distribution.location_scale or term.distribution.is_standard):
        return None
    if isinstance(variate, Value) and variate.op == "sub":
        return Prior(factor, *variate.args)
    return Prior(factor, variate)


class Effects:
    """An unknown's *holder* is the buffer that the model reads: for missing data, their completed copy."""

    def __init__(self, lowered: Lowered) -> None:
        graph = self.graph = graph_of(lowered)
        self._root, self._in_bounds = lowered.program.root, read_by_transforms(lowered)
        self.holders = {name: each.buffer for name, each in graph.variables.items()}
        self.holders |= {name: buffer for buffer, name in graph.completed.items()}
        self.names = {buffer: name for name, buffer in self.holders.items()}
        self._varying = graph.varying
        self._users: dict[Any, list[Statement]] = defaultdict(list)
        self.writers = graph.slices.writers
        for node in graph.position:
            if isinstance(node, Statement):
                for used in dict.fromkeys((*node.operands, *node.reads)):
                    self._users[used].append(node)
        self._priors: dict[str, list[Prior]] = defaultdict(list)
        for node in graph.position:
            if isinstance(node, Factor) and (prior := _as_prior(node)):
                for name in self.sources(prior):
                    self._priors[name].append(prior)
        standards = {name: each for name in self._priors if (each := self._standard(name))}
        self._rivals = graph.slices.forward(self.holders[name] for name in self._multiplied(standards))
        effects = (
            self._centred(name) or self._non_centred(name, standards.get(name)) for name in self._priors
        )
        self.found = {each.name: each for each in effects if each}

    def slice_of(self, sites: list[Site]) -> set[Any]:
        """The statements that lead from the unknowns to the locations and scales at these sites."""
        wanted: list[Any] = [
            each for site in sites for each in (*site.needs, *self.graph.around[site.anchor])
        ]
        for store in (each for site in sites for each in self.copying(site)):
            wanted += [*self.graph.around[store], *_positions(store)]
        return self.graph.slices.backward(wanted, self.names)

    def copying(self, site: Site) -> list[Statement]:
        """What fills the copy, such as `to_vector(effect)`, that a prior is stated for."""
        if not isinstance(site, Prior) or (buffer := source_of(site.element)) in self.names:
            return []
        return self.writers[buffer]

    def sources(self, prior: Prior) -> list[str]:
        """The unknowns that its variate is just elements of."""
        buffers = [source_of(prior.element)]
        if buffers[0] not in self.names:
            stores = self.copying(prior)[1:]
            if not all(isinstance(each, Store) and not each.adds for each in stores):
                return []
            buffers = [source_of(each.operands[1]) for each in stores if each.operands[1].op != "const"]
        is_plain = all(each in self.names for each in buffers)
        return list(dict.fromkeys(self.names[each] for each in buffers)) if is_plain else []

    def _is_free(self, variable: Variable, is_log: bool) -> bool:
        """Whether u is the variable itself, or its log. The supports of missing data are known later."""
        declared = variable.leaf.declared
        if variable.unknown.is_discrete or self._root(variable.name) in self._in_bounds:
            return False
        if variable.unknown.missing_elements:
            return True
        if variable.leaf.transform or declared.upper or declared.offset or declared.multiplier:
            return False
        return literal_bounds(variable.leaf) == (0, math.inf) if is_log else not declared.lower

    def _is_safe(self, site: Site) -> bool:
        """Whether data alone decide where it reads and writes, since the map runs before any check does."""
        if not self._varying.isdisjoint([*self.graph.around[site.anchor], *self._places(site)]):
            return False
        for node in self.slice_of([site]):
            if node in self.names and node.type == INT:
                return False
            if isinstance(node, Statement) and not self._varying.isdisjoint(_positions(node)):
                return False
        return True

    def _places(self, site: Site) -> list[Any]:
        if isinstance(site, Prior):
            copying = [each for store in self.copying(site) for each in self.graph.around[store]]
            return [*copying, *_layout(site.element)]
        return [site.position] if isinstance(site, Product) else _layout(site.columns)

    def _centred(self, name: str) -> Effect | None:
        for is_log in (False, True):
            sites: list[Site] = [
                each
                for each in self._priors[name]
                if (facts := each.anchor.term.distribution.location_scale) and facts.is_log == is_log
                if not (is_log and known(each.less) != 0)
                if not self._varying.isdisjoint(_parts(each.anchor.arguments[facts.scale])[:1])
                if self._is_free(self.graph.variables[name], is_log) and self._is_safe(each)
            ]
            if sites:
                return Effect(name, sites, is_log)
        return None

    def _standard(self, name: str) -> tuple[float, float] | None:
        """The location and scale of an unknown whose priors all have the same fixed ones."""
        found: set[Any] = set()
        for prior in self._priors[name]:
            distribution, arguments = prior.anchor.term.distribution, prior.anchor.arguments
            facts = distribution.location_scale
            if facts is None:
                found.add((0.0, 1.0))
            elif facts.form in ("sd", "precision") and not facts.is_log:
                location, scale = known(arguments[facts.location]), known(arguments[facts.scale])
                is_known = location is not None and scale is not None and scale > 0
                found.add((location, scale ** (1 if facts.form == "sd" else -0.5)) if is_known else None)
        is_free = self._is_free(self.graph.variables[name], is_log=False)
        return found.pop() if len(found) == 1 and is_free else None

    def _uses(self, name: str) -> Iterator[tuple[Statement, Statement]]:
        """Each read of an unknown outside its priors, with each statement that takes what was read."""
        priors = {each.anchor for each in self._priors[name]}
        copying = {each for prior in self._priors[name] for each in self.copying(prior)}
        for read in self._users[self.holders[name]]:
            for user in self._users[read] if isinstance(read, Value) else [read]:
                if user not in priors and user not in copying and self.graph.factor_of(user) not in priors:
                    yield read, user

    def _multiplied(self, names: Any) -> list[str]:
        """Those that are nowhere used but in a product with another unknown."""

        def is_product(read: Statement, user: Statement) -> bool:
            if isinstance(user, Call):
                is_linear = getattr(user.callee, "name", None) in LINEAR_ROUTINES
                return is_linear and all(each in self._varying for each in user.reads[:2])
            factors = self._chain(read, user, ("mul", "div"))[1] if isinstance(read, Value) else []
            return any(each in self._varying for each, _ in factors)

        uses = {name: list(self._uses(name)) for name in names}
        return [name for name, each in uses.items() if each and all(is_product(*use) for use in each)]

    def _chain(
        self, node: Value, user: Statement | None, ops: tuple[str, str]
    ) -> tuple[Value, list[tuple[Value, bool]]]:
        """The end of a run of products or sums that starts at a value, and its other operands."""
        others = []
        while isinstance(user, Value) and user.op in ops and user.type == REAL:
            if user.args[1] is node and (user.op == ops[1] or user.args[0] is node):
                break
            others.append((user.args[user.args[0] is node], user.op == ops[1]))
            node, user = user, next(iter(self._users[user]), None)
        return node, others

    def _non_centred(self, name: str, standard: tuple[float, float] | None) -> Effect | None:
        if self.holders[name] not in self._rivals:
            return None
        sites = [self._product(name, *use) for use in self._uses(name)]
        safe = [each for each in sites if each and self._is_safe(each)]
        return Effect(name, safe, standard=standard) if len(safe) == len(sites) else None

    def _product(self, name: str, read: Any, user: Statement) -> Site | None:
        if isinstance(user, Call):
            left, right = user.arguments[:2]
            assert isinstance(left, Stored) and isinstance(right, Stored)
            if left.buffer is self.holders[name]:
                if right.ndim < 2:
                    return None
                left, right = right.T, left.T
            is_field = right.ndim == 1 and not self.graph.around[user] and self._is_factorised(left)
            return None if left.buffer in self._rivals else MatrixProduct(user, left, right, is_field)
        position = read.args[0]
        end, factors = self._chain(read, user, ("mul", "div"))
        scales = tuple(each for each in factors if each[0] in self._varying)
        if not all(self._goes_with(each, position) for each, _ in scales):
            return None
        top, addends = self._chain(end, next(iter(self._users[end]), None), ("add", "sub"))
        terms = [
            (each, is_less != is_negated)
            for addend, is_less in (addends if len(scales) == len(factors) else ())
            for each, is_negated in _summands(addend)
            if each in self._varying and self._goes_with(each, position)
        ]
        site = Product(top, position, scales, tuple(terms))
        return site if terms and self._is_safe(site) else Product(end, position, scales, ())

    def _is_factorised(self, matrix: Stored) -> bool:
        """Whether each gradient takes cubic time already, which `scale * L` with a known L does not."""
        needed = self.graph.slices.backward([matrix.buffer], self.names) & self._varying
        return any(
            isinstance(each, Call) and getattr(each.callee, "name", None) == CHOLESKY for each in needed
        )

    def _goes_with(self, value: Value, position: Value) -> bool:
        """Whether a value is the same wherever one element is used, and reads no non-centred effect."""
        atoms, pending, seen = set(_atoms(position)), [value], set()
        while pending:
            node = pending.pop()
            if node not in atoms and node not in seen:
                if node.op == "index":
                    return False
                seen.add(node)
                pending += node.args
        return value not in self._rivals


def source_of(element: Value | Stored) -> Any:
    if isinstance(element, Stored):
        return element.buffer
    return element.data if element.op == "load" else None


def _positions(node: Statement) -> list[Any]:
    """What decides which memory a statement touches, or how often it runs."""
    if isinstance(node, Value):
        return list(node.args) if node.op == "load" else []
    if isinstance(node, Store):
        return [node.index, *(node.value.args if node.value.op == "load" else ())]
    if isinstance(node, Call):
        return [each for each in node.operands if each.type == INT]
    if isinstance(node, Loop):
        return [node.again]
    return list(node.operands) if isinstance(node, For) or node.writes else []


def _atoms(position: Value) -> Iterator[Value]:
    """The loop indices and loaded ints that a position is made of."""
    if position.op in ("add", "sub", "mul"):
        for each in position.args:
            yield from _atoms(each)
    elif position is not ZERO:
        yield position


def _summands(value: Value, is_negated: bool = False) -> Iterator[tuple[Value, bool]]:
    if value.op in ("add", "sub"):
        yield from _summands(value.args[0], is_negated)
        yield from _summands(value.args[1], is_negated != (value.op == "sub"))
    else:
        yield value, is_negated


def effects_of(lowered: Lowered) -> Effects:
    graph = graph_of(lowered)
    if "effects" not in graph.analyses:
        graph.analyses["effects"] = Effects(lowered)
    found: Effects = graph.analyses["effects"]
    return found
