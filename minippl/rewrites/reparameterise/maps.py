"""The map from the sampler's coordinates v to the model's u, with its chain rule, and its inverse.

Both begin with the effects blanked out, and reveal one element at a time, in passes over the statements that
compute locations and scales. Each location and scale is therefore a function of the elements revealed before
it. That makes the map triangular and its Jacobian exact, in whatever order the model is written.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any, NamedTuple

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Array, Stored
from minippl.compiler.ir.builder import const
from minippl.compiler.ir.nodes import (
    CONTEXT,
    INT,
    REAL,
    Alloc,
    Buffer,
    Call,
    Function,
    Statement,
    Store,
    Value,
)
from minippl.compiler.passes.gradient import differentiate
from minippl.compiler.passes.hoist import hoist
from minippl.compiler.passes.localise import localise
from minippl.compiler.passes.optimise import optimise, tidy
from minippl.compiler.passes.prune import keep, needed_by, prune
from minippl.compiler.passes.rewrite import Duplicator
from minippl.compiler.passes.staging import Stages, split
from minippl.library.conjugacy import inverse_of, root_of
from minippl.library.linalg.triangular import solve_transposed
from minippl.lowering.declarations import value_of
from minippl.lowering.program import Lowered
from minippl.lowering.terms import Collector
from minippl.lowering.unknowns import Unconstrained, free_view
from minippl.rewrites.reparameterise.effects import (
    Effect,
    MatrixProduct,
    Prior,
    Product,
    Site,
    effects_of,
    source_of,
)
from minippl.rewrites.reparameterise.joint import JointConditional
from minippl.rewrites.reparameterise.recipes import Recipes
from minippl.rewrites.reparameterise.weights import (
    GRADIENT,
    MET,
    PRECISION,
    ROWS,
    TARGET,
    TURN,
    Reading,
    conditional,
)

Schedule = tuple[tuple[str, ...], ...]  # for each pass, the effects that have elements in it

_NUDGE = 1e-4  # in standard deviations


class _Element(NamedTuple):
    effect: Effect
    position: Value  # in its holder
    location: Any
    scale: Any
    log_prior: Callable[[Any], Any] | None = None  # of its value in u, if that is not normal
    shift: Any = 0.0
    multiplier: Any = 1.0
    moments: tuple[Any, Any] | None = None  # of its conditional, in a latent field
    pull: Any = math.nan


class _Map:
    """Rows of `weights` have one spare column, whose turn never comes, for elements that are data."""

    def __init__(
        self, lowered: Lowered, names: Collection[str], source: Buffer, z: Buffer, blank: Any
    ) -> None:
        self.effects, self.lowered, self.source = effects_of(lowered), lowered, source
        self.weights = Stored(Buffer(REAL, "weights"), [3, lowered.dim + 1])
        self.weights.buffer.is_settled = True
        frame = lowered.start(Unconstrained(source, z), Collector())
        self.values: dict[str, Stored] = {}
        self.slots: dict[str, Callable[[Any], Any]] = {}
        for name, unknown in lowered.unknowns.items():
            value = value_of(frame, unknown.leaf)
            shape = getattr(value, "shape", ())
            held = Stored(builder.allocate(value.type, arrays.checked_size(shape), name), shape)
            held[()] = value
            self.values[name] = Stored(held.buffer, [held.size])
            if name in names:
                self.slots[name] = self._slots(unknown, shape)
                with builder.loop(0, held.size) as i:
                    is_blank = ops.ne(self.weights[TURN, self.slots[name](i)], 0)
                    self.values[name][i] = ops.select(is_blank, blank, self.values[name][i])

    def _slots(self, unknown: Any, shape: Any) -> Callable[[Any], Any]:
        """From a position in the unknown's holder to one in u."""
        if unknown.missing_elements:
            table = arrays.full(self.lowered.dim, Stored(self.source, shape).size)
            with builder.loop(0, unknown.missing_elements.positions.shape[0]) as i:
                table[unknown.missing_elements.positions[i]] = unknown.free_offset + i
        elif (free := free_view(unknown, shape, self.source)).is_dense:
            return lambda position: unknown.free_offset + position
        else:
            table = arrays.empty(*shape, type=INT)
            table[()] = arrays.Array(shape, free.position, INT)
        return partial(builder.load, table.buffer)

    def take(self, element: _Element, turn: Any) -> None:
        raise NotImplementedError

    def reveal(self, element: _Element, value: Any) -> None:
        self.values[element.effect.name][element.position] = (
            ops.exp(value) if element.effect.is_log else value
        )

    def pulls(self, effect: Effect, lower: Stored, z: Stored) -> Any:
        """For the readings of a latent field."""
        return Array(z.shape, lambda i: const(math.nan))

    def row_of(self, table: Stored, row: int, effect: Effect, z: Stored) -> Array:
        return Array(z.shape, lambda i: table[row, self.slots[effect.name](z.position(i))])

    def conditional(self, element: _Element, slot: Any) -> tuple[Any, Any]:
        if element.moments:
            return element.moments
        shift, multiplier = (
            ops.select(ops.is_finite(const(each)), each, 0.0) for each in (element.shift, element.multiplier)
        )
        reading = Reading(element.location, element.scale, shift, multiplier, None)
        return conditional(reading, self.weights[PRECISION, slot], self.weights[TARGET, slot])


class _Pass(Duplicator):
    """Emits what some effects' sites need, and hands their elements to the map."""

    def __init__(self, owner: _Map, names: Collection[str], turn: Any) -> None:
        super().__init__()
        self.owner, self.turn, effects = owner, turn, owner.effects
        self.buffers = {effects.holders[name]: each.buffer for name, each in owner.values.items()}
        chosen = [effects.found[name] for name in names]
        sites = [site for each in chosen for site in each.sites]
        self.sites: dict[Statement, Site] = {site.anchor: site for site in sites}
        self.effects: dict[Statement, list[Effect]] = {anchor: [] for anchor in self.sites}
        for each in chosen:
            for anchor in {site.anchor for site in each.sites}:
                self.effects[anchor].append(each)
        self.needed = effects.slice_of(sites)
        self.copying = {each for site in sites for each in effects.copying(site)}
        self.origins: dict[Buffer, Stored] = {}  # of each element of a copy: the unknown, and the position
        # A scalar product may be met many times, so its operands are noted, and used when the pass is over.
        self.noted = {
            each.name: (
                arrays.zeros(owner.values[each.name].size),
                arrays.zeros(owner.values[each.name].size),
            )
            for each in chosen
            if any(isinstance(site, Product) for site in each.sites)
        }
        self.recipes = {each.name: Recipes(effects, each, self) for each in chosen if each.standard is None}
        self._following = [each for each in self.recipes.values() if each.stores]
        self.block(effects.graph.body)
        for name, (shifts, multipliers) in self.noted.items():
            with builder.loop(0, shifts.size) as i:
                self._non_centred(effects.found[name], i, shifts[i], multipliers[i])

    def statement(self, node: Statement) -> None:
        if node in self.needed:
            super().statement(node)
            for each in self._following:
                each.follow(node)
        if node in self.copying:
            self._follow_copy(node)
        site = self.sites.get(node)
        if isinstance(site, Prior):
            (self._scalar if isinstance(site.element, Value) else self._vector)(site)
        elif isinstance(site, Product):
            self._note(self.effects[site.anchor][0], site)
        elif site:
            (self._field if site.is_field else self._columns)(self.effects[site.anchor][0], site)

    def _follow_copy(self, node: Statement) -> None:
        if isinstance(node, Alloc):
            self.origins[node.buffer] = arrays.full(-1, 2, self.value(node.size))
        elif isinstance(node, Store):
            source, origins = source_of(node.value), self.origins[node.buffer]
            origins[0, self.value(node.index)] = (
                list(self.owner.effects.names).index(source) if source else -1
            )
            origins[1, self.value(node.index)] = self.value(node.value.args[0]) if source else 0

    def _at(self, site: Prior, place: Any) -> Iterator[tuple[str, Any]]:
        """Opens a branch for each unknown that a place in the variate's buffer may hold an element of."""
        effects, origins = self.owner.effects, self.origins.get(source_of(site.element))
        for name in effects.sources(site):
            if origins is None:
                yield name, place
            else:
                with builder.when(
                    ops.eq(origins[0, place], list(effects.names).index(effects.holders[name]))
                ):
                    yield name, origins[1, place]

    def _scalar(self, site: Prior) -> None:
        assert isinstance(site.element, Value)
        for name, position in self._at(site, self.value(site.element.args[0])):
            for effect in (each for each in self.effects[site.anchor] if each.name == name):
                self.owner.take(self._element(effect, site, position), self.turn)

    def _element(self, effect: Effect, site: Prior, position: Value) -> _Element:
        distribution, fresh = site.anchor.term.distribution, self.recipes[effect.name].fresh
        facts, less = distribution.location_scale, fresh(site.less)
        others = [fresh(each) for each in site.anchor.arguments[1:] if isinstance(each, Value)]
        location, scale = (ops.real(others[at - 1]) for at in (facts.location, facts.scale))
        log_prior = None if facts.is_normal else lambda x: distribution.log_density(x - less, *others)
        return _Element(effect, position, location + less, facts.colour(const(1.0), scale), log_prior)

    def _vector(self, site: Prior) -> None:
        """Each element is normal given those before it."""
        facts, arguments = site.anchor.term.distribution.location_scale, site.anchor.arguments
        variate, location, factor = (self.argument(arguments[at]) for at in (0, facts.location, facts.scale))
        if facts.form != "cholesky":
            factor = root_of(inverse_of(factor) if facts.form == "precision_matrix" else factor)
        standard = arrays.zeros(variate.size)
        with builder.loop(0, variate.size) as i:
            mean = location[i] + arrays.total(factor[i, :i] * standard[:i])
            for name, position in self._at(site, variate.position(i)):
                for effect in (each for each in self.effects[site.anchor] if each.name == name):
                    self.owner.take(_Element(effect, position, mean, factor[i, i]), self.turn)
                standard[i] = (self.owner.values[name][position] - mean) / factor[i, i]

    def _note(self, effect: Effect, site: Product) -> None:
        shift, multiplier = const(0.0), const(1.0)
        for each, is_less in site.addends:
            shift = shift - self.value(each) if is_less else shift + self.value(each)
        for each, divides in site.factors:
            multiplier = multiplier / self.value(each) if divides else multiplier * self.value(each)
        for noted, value in zip(self.noted[effect.name], (shift, multiplier), strict=True):
            noted[self.value(site.position)] = value

    def _columns(self, effect: Effect, site: MatrixProduct) -> None:
        matrix, columns = self.argument(site.matrix), self.argument(site.columns)
        with arrays.loops(columns.shape[1:]) as j, builder.loop(0, ops.minimum(*matrix.shape)) as i:
            shift = arrays.total(matrix[i, :i] * columns[slice(i), *j])
            self._non_centred(effect, columns.position(i, *j), shift, matrix[i, i])

    def _field(self, effect: Effect, site: MatrixProduct) -> None:
        assert effect.standard is not None
        owner, matrix = self.owner, self.argument(site.matrix)
        size = ops.minimum(*matrix.shape)
        lower, z = matrix[:size, :size], self.argument(site.columns)[:size]
        weights = (owner.row_of(owner.weights, row, effect, z) for row in (PRECISION, TARGET))
        joint, pulls = JointConditional(lower, effect.standard, *weights), owner.pulls(effect, lower, z)
        with builder.loop(0, size) as i:
            shift = arrays.total(lower[i, :i] * z[:i])
            self._non_centred(effect, z.position(i), shift, lower[i, i], joint.moments(i, z), pulls[i])

    def _non_centred(self, effect: Effect, position: Any, *figures: Any) -> None:
        assert effect.standard is not None
        location, scale = (const(float(each)) for each in effect.standard)
        self.owner.take(_Element(effect, position, location, scale, None, *figures), self.turn)


def _without_checks(function: Function, outputs: list[Any]) -> Function:
    """The density makes them all again, and has the words for what went wrong."""
    function.body = keep(function.body, needed_by(function.body, [function.result, *outputs]))
    return function


class _Forward(_Map):
    u, log_jacobian = Buffer(REAL, "u"), Buffer(REAL, "jacobian", "cell")

    def take(self, element: _Element, turn: Any) -> None:
        slot = self.slots[element.effect.name](element.position)
        with builder.when(ops.eq(self.weights[TURN, slot], turn)):
            mean, sd = self.conditional(element, slot)
            value = mean + sd * builder.load(self.source, slot)
            builder.store(self.u, slot, value)
            builder.store(self.log_jacobian, 0, ops.log(sd), adds=True)
            self.reveal(element, value)


def forward(lowered: Lowered, schedule: Schedule) -> Stages:
    """`(v, z, gradient, u, weights, inner)` fills u, and gives the log density of v with its gradient.

    `inner` is the address of any closure `(u, z, gradient)`, or 0 if only u is wanted.
    """
    v, z, gradient, inner = Buffer(REAL, "v"), Buffer(INT, "z"), Buffer(REAL, "gradient"), Value("param", INT)
    u, jacobian, seed = _Forward.u, _Forward.log_jacobian, Buffer(REAL, "seed")
    with builder.function_body() as body:
        builder.emit(Alloc(jacobian, builder.ONE))
        builder.store(jacobian, 0, 0.0)
        Stored(u, [lowered.dim])[:] = Stored(v, [lowered.dim])
        owner = _Forward(lowered, {name for names in schedule for name in names}, v, z, 0.0)
        for turn, names in enumerate(schedule, 1):
            _Pass(owner, names, float(turn))
        total = builder.load(jacobian)
    parameters: list[Any] = [v, z, gradient, u, owner.weights.buffer, inner]
    function = _without_checks(Function("map", parameters, body, total), [u])
    stages = split(prune(hoist(localise(Duplicator().function(function)))))
    main, density = stages.main, Buffer(REAL, "density", "cell")
    last = main.body[-1]
    differentiate(main, _target(main), {v: gradient, u: seed})
    with builder.function_body() as middle:  # between the two sweeps
        builder.emit(Alloc(seed, lowered.dim))
        builder.emit(Alloc(density, builder.ONE))
        builder.store(density, 0, 0.0)
        with builder.block() as alone:
            Stored(seed, [lowered.dim])[:] = 0.0
        vectors = [Stored(each, [lowered.dim]) for each in (u, z, seed)]
        builder.branch(ops.ne(inner, 0), [Call(inner, vectors, [CONTEXT, seed], density)], alone)
        total = builder.load(density) + main.result
        main.result = ops.select(ops.is_nan(total), -math.inf, total)
    with builder.function_body() as first:
        Stored(gradient, [lowered.dim])[:] = 0.0
    at = main.body.index(last) + 1
    main.body[:] = [*first, *main.body[:at], *middle, *main.body[at:]]
    return stages._replace(main=optimise(main))


def _target(function: Function) -> Buffer:
    assert function.result is not None
    cell: Buffer = function.result.data
    return cell


class _Inverse(_Map):
    v, readings = Buffer(REAL, "v"), Buffer(REAL, "readings")

    @property
    def _table(self) -> Stored:
        return Stored(self.readings, [ROWS, self.lowered.dim + 1])

    def pulls(self, effect: Effect, lower: Stored, z: Stored) -> Any:
        assert effect.standard is not None
        location, scale = effect.standard
        values = Array(z.shape, lambda i: builder.load(self.source, self.slots[effect.name](z.position(i))))
        rest = self.row_of(self._table, GRADIENT, effect, z) + (values - location) / scale**2
        return solve_transposed(lower, rest)

    def take(self, element: _Element, turn: Any) -> None:
        slot, readings = self.slots[element.effect.name](element.position), self._table
        readings.write((MET, slot), 1.0, adds=True)
        own = self.weights[TURN, slot]
        is_ready = ops.not_(ops.is_nan(element.location + element.scale + element.shift + element.multiplier))
        with builder.when(ops.eq(own, turn) | ((own < 0) & is_ready)):
            value, (mean, sd) = builder.load(self.source, slot), self.conditional(element, slot)
            score = (element.location - value) / element.scale**2
            if element.log_prior:
                step = _NUDGE * element.scale
                score = (element.log_prior(value + step) - element.log_prior(value - step)) / (2 * step)
            reading = Reading(element.location, element.scale, element.shift, element.multiplier, score)
            for row, figure in enumerate(reading._replace(pull=element.pull)):
                readings[row, slot] = figure
            builder.store(self.v, slot, (value - mean) / sd)
            self.weights[TURN, slot] = turn
            self.reveal(element, value)


def inverse(lowered: Lowered, is_cold: bool) -> Function:
    """`(u, z, v, weights, readings, blank, passes)` fills v, and a `Reading` for each element it reveals.

    It counts in the row MET of `readings` how often each was met, and takes the pulls from the model's
    gradient in the row GRADIENT. An element whose turn is negative takes the first pass in which nothing that
    it reads is NaN, so a `blank` of NaN works out the turns.
    """
    u, z, blank, passes = Buffer(REAL, "u"), Buffer(INT, "z"), Value("param", REAL), Value("param", INT)
    names = list(effects_of(lowered).found)
    with builder.function_body() as body:
        Stored(_Inverse.v, [lowered.dim])[:] = Stored(u, [lowered.dim])
        owner = _Inverse(lowered, names, u, z, blank)
        owner.weights.buffer.is_settled = False
        with builder.loop(1, passes + 1) as turn:
            _Pass(owner, names, ops.real(turn))
    outputs = [_Inverse.v, owner.weights.buffer, _Inverse.readings]
    function = _without_checks(
        Function("inverse", [u, z, *outputs, blank, passes], body, const(0.0)), outputs
    )
    function.is_cold = is_cold
    return (tidy if is_cold else optimise)(function)
