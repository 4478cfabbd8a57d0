"""The model with its outcomes set free, so that they can be drawn, or scored at other values.

A state is a vector of reals and one of ints. Each holds the parameters, as in x and z, and then the outcomes.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from minippl.compiler.ir import arrays, builder
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import ZERO
from minippl.compiler.ir.nodes import INT, REAL, Block, Buffer, Function
from minippl.compiler.passes.optimise import optimise, tidy
from minippl.errors import ModelError
from minippl.graph.ancestral.marks import OutcomeMarks, choose_components
from minippl.graph.ancestral.priors import Declaring, bounds_of
from minippl.graph.ancestral.sampler import DRAWN, Ancestor, Target
from minippl.graph.roles import roles_of
from minippl.lowering.declarations import Leaf, build, leaves_of, value_of
from minippl.lowering.entries import DENSITY_BLOCKS
from minippl.lowering.frame import Frame
from minippl.lowering.program import Lowered
from minippl.lowering.terms import Collector, Term
from minippl.lowering.unknowns import Unknown

CONSTANT_BLOCKS = ("data", "transformed data")
_OWN_DISTRIBUTION = "Write the whole density as a function, such as `foo_lpmf`, with a `foo_rng` beside it."


def constant_leaves(lowered: Lowered) -> list[Leaf]:
    return leaves_of([each for block in CONSTANT_BLOCKS for each in lowered.program.declarations(block)])


def constant(lowered: Lowered, leaf: Leaf) -> Any:
    return value_of(lowered.frame(), leaf)


def outcome_leaves(lowered: Lowered) -> list[Leaf]:
    """The data and transformed data of which some elements are, as they stand, a variate."""
    return [leaf for leaf in constant_leaves(lowered) if leaf.name in roles_of(lowered).outcomes]


def _lay_out(
    shapes: dict[Leaf, Sequence[Any]], buffers: dict[str, Buffer], ends: dict[str, Any]
) -> dict[str, Stored]:
    """Views that follow each other from `ends`, which move on."""
    views = {}
    for leaf, shape in shapes.items():
        views[leaf.name] = Stored(buffers[leaf.kind], shape, ends[leaf.kind])
        ends[leaf.kind] += views[leaf.name].size
    return views


def _shape(value: Any) -> Sequence[Any]:
    return getattr(value, "shape", ())


class Scene:
    """The state, inside a function under construction whose parameters include `buffers`."""

    def __init__(self, lowered: Lowered) -> None:
        self.lowered, self.roles = lowered, roles_of(lowered)
        self.bounds: dict[str, list[Any]] = {}  # the view and the two bounds of each censored parameter
        self.outcomes = outcome_leaves(lowered)
        buffers = {REAL: Buffer(REAL, "reals"), INT: Buffer(INT, "ints")}
        ends = {REAL: lowered.constrained_dim, INT: lowered.discrete_range.shape[1]}
        self.views = _lay_out(
            {leaf: _shape(constant(lowered, leaf)) for leaf in self.outcomes}, buffers, ends
        )
        self.values = {kind: Stored(buffers[kind], [ends[kind]]) for kind in buffers}
        self.buffers = list(buffers.values())
        self.tag_count = 1 + ends[REAL] + ends[INT]  # a tag for nothing, then the reals, then the ints

    def run(self, collector: Collector, *blocks: str) -> Frame:
        def value(leaf: Leaf) -> Any:
            view = self.views.get(leaf.name)
            return constant(self.lowered, leaf) if view is None else view if view.ndim else view.at()

        freed = copy.copy(self.lowered)
        declared = (each for block in CONSTANT_BLOCKS for each in freed.program.declarations(block))
        freed.constants = {node.name: build(node, value) for node in declared}
        return freed.start(_Noting(self), collector, *blocks)

    def is_outcome(self, tag: Any) -> Any:
        reals, lowered = self.values[REAL].size, self.lowered
        return ((tag > lowered.constrained_dim) & (tag <= reals)) | (
            tag > reals + lowered.discrete_range.shape[1]
        )

    def marked(self, terms: Sequence[Term]) -> Block:
        """The model, with a mark for each instance of these densities that is to be drawn from."""
        for node, reason in self.roles.undrawable.items():
            raise ModelError(f"{reason}, so no outcomes can be drawn", node.span, _OWN_DISTRIBUTION)
        with builder.block(repeats=True) as program:
            self.run(OutcomeMarks(self.roles, {each.site for each in terms}), *DENSITY_BLOCKS)
        choose_components(program, self.lowered.places)
        return program


class _Noting(Declaring):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene.buffers[0], scene.buffers[1], ())
        self.scene = scene

    def value(self, frame: Frame, unknown: Unknown) -> Any:
        if unknown.leaf.name in self.scene.roles.integrable:
            view = unknown.view(frame, self.ints if unknown.is_discrete else self.reals)
            self.scene.bounds[unknown.leaf.name] = [view, *bounds_of(frame, unknown, view.shape)]
        return super().value(frame, unknown)


def constants(lowered: Lowered, names: tuple[str, ...]) -> Function:
    """`(reals, ints)` writes these data or transformed data, in the order of their declarations."""
    buffers = {REAL: Buffer(REAL, "reals"), INT: Buffer(INT, "ints")}
    with builder.function_body() as body:
        values = {leaf: constant(lowered, leaf) for leaf in constant_leaves(lowered) if leaf.name in names}
        views = _lay_out(
            {leaf: _shape(each) for leaf, each in values.items()}, buffers, {REAL: ZERO, INT: ZERO}
        )
        for leaf, value in values.items():
            views[leaf.name][()] = value
    function = Function("constants", list(buffers.values()), body)
    function.is_cold = True
    return tidy(function)


def draw_outcomes(lowered: Lowered, keeps_censoring: bool = False) -> Function:
    """`(reals, ints, wanted)` draws the outcomes that have a 1 in `wanted`, which goes by tag.

    The variate of a tail gets an uncensored value, unless the censoring is kept.
    """
    wanted = Buffer(INT, "wanted")
    with builder.function_body() as body:
        scene = Scene(lowered)
        states = arrays.copy(Stored(wanted, [scene.tag_count]))
        states[0] = DRAWN
        terms = [each for each in scene.roles.variate_terms if each.variable]
        targets = [
            Target(name, view, next(each.node for each in terms if each.variable == name), is_outcome=True)
            for name, view in scene.views.items()
        ]
        program = scene.marked(
            [each for each in terms if not (keeps_censoring and each in scene.roles.tails)]
        )
        Ancestor(program, scene.values, states, targets, lowered.places).run()
    return optimise(Function("draw_outcomes", [*scene.buffers, wanted], body))


def derived(lowered: Lowered, blocks: tuple[str, ...]) -> Function:
    """`(reals, ints, more reals, more ints)` writes the variables of these blocks to the last two."""
    buffers, ends = {REAL: Buffer(REAL, "more"), INT: Buffer(INT, "more")}, {REAL: ZERO, INT: ZERO}
    with builder.function_body() as body:
        scene = Scene(lowered)
        frame = scene.run(Collector())
        for block in blocks:
            lowered.run(frame, block)
            views = _lay_out(
                {leaf: lowered.shapes[leaf.name] for leaf in lowered.reported[block]}, buffers, ends
            )
            for leaf in lowered.reported[block]:
                views[leaf.name][()] = value_of(frame, leaf)
    return optimise(Function("derived", [*scene.buffers, *buffers.values()], body))
