"""The statements that outcomes are drawn from, with one component chosen for each mixture."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from minippl.compiler.ir import builder, ops
from minippl.compiler.ir.builder import TRUE
from minippl.compiler.ir.nodes import INT, REAL, Alloc, Block, Buffer, Factor, Statement, Value, walk
from minippl.compiler.passes.prune import needed_by
from minippl.compiler.passes.rewrite import Duplicator
from minippl.compiler.passes.staging import dependents
from minippl.errors import ModelError
from minippl.graph.roles import Roles
from minippl.graph.tracing import Marks
from minippl.library import random
from minippl.lowering.frame import Places
from minippl.lowering.terms import Site, Term

_NO_MIXTURE = "this term is no mixture of densities whose weights add up to 1, so it cannot be drawn from"


class _Component(NamedTuple):
    """The mark of a density in a mixture. Its body sets `cell`, and has the marks that draw from it."""

    site: Site
    cell: Buffer


class _Mixture(NamedTuple):
    """The mark of a term that mixes densities. Its argument is the term's value."""

    term: Term
    components: frozenset[Site]


class OutcomeMarks(Marks):
    """Marks the densities at some sites. A tail stands for its distribution, and weights play no part."""

    follows_densities = draws = True

    def __init__(self, roles: Roles, sites: Collection[Site]) -> None:
        super().__init__(lambda term: term.site in sites)
        self.roles = roles
        self.mixtures = {site: own for site, own in roles.mixtures.items() if not own.isdisjoint(sites)}

    def enclosing(self, site: Site, condition: Value | None = None) -> AbstractContextManager[Any]:
        return nullcontext(TRUE if site == self.roles.switch else condition)

    def weighted(self, term: Term, weight: Any, value: Any) -> None:
        if term.site in self.mixtures:
            builder.emit(Factor(_Mixture(term, self.mixtures[term.site]), [builder.const(value)], []))

    def user_density(self, term: Term, arguments: Sequence[Any], lower_body: Callable[[], None]) -> None:
        super().user_density(term, arguments, lambda: None)

    def held(self, term: Term, arguments: Sequence[Any], compute: Callable[[], Any]) -> Any:
        is_mixed = any(term.site in each for each in self.mixtures.values())
        if not (is_mixed or self.wanted(term)):
            return compute()
        cell = builder.cell(REAL)
        with builder.block() as body:
            builder.store(cell, 0, 0.0)
            if term.distribution:
                self.density(term, arguments)
            else:
                self.user_density(term, arguments, lambda: None)
        for each in [Factor(_Component(term.site, cell), [], body)] if is_mixed else body:
            builder.emit(each)
        return builder.load(cell)


def choose_components(program: Block, places: Places) -> None:
    """Leave only the marks of the component that each mixture picks at random."""
    for block in _blocks(program):
        for position in reversed(range(len(block))):
            mark = block[position]
            if isinstance(mark, Factor) and isinstance(mark.term, _Mixture):
                with builder.block(repeats=True) as choice, places.at(mark.term.term.node):
                    _choose(block[:position], mark)
                block[position : position + 1] = choice
    for block in _blocks(program):
        block[:] = [each.body[0] if _is_component(each) else each for each in block]  # type: ignore[attr-defined]


def _blocks(program: Block) -> list[Block]:
    return [program, *(block for each in walk(program) for block in each.blocks)]


def _is_component(node: Statement) -> bool:
    return isinstance(node, Factor) and isinstance(node.term, _Component)


def _choose(before: Block, mark: Factor) -> None:
    """A component's weight is the term's value when its density is 1 and the others are 0."""
    found = [each for each in walk(before) if isinstance(each, Factor) and _is_component(each)]
    own = [each for each in found if each.term.site in mark.term.components]
    if {each.term.site for each in own} != mark.term.components:
        raise ModelError(
            "this mixture cannot be drawn from, since its densities are worked out in another loop or block",
            mark.term.term.node.span,
            "Work them out just before this statement.",
        )
    changing = dependents(before, [each.term.cell for each in own])
    inner = {each.buffer for each in walk(before) if isinstance(each, Alloc) and each not in before}
    given = {each for each in before if isinstance(each, Value)} | {b for e in walk(before) for b in e.writes}
    given -= changing | inner
    needed = needed_by(before, [*mark.operands, *walk(own)], given) - given

    def weight(component: Any, draws: bool = False) -> tuple[Any, Any]:
        probe = _Probe(needed, component, draws)
        probe.block(before)
        return ops.exp(probe.argument(mark.arguments[0])), builder.load(probe.count)

    (rest, count), total, chosen = weight(-1), builder.cell(REAL, 0.0), builder.cell(INT, 0)
    with builder.loop(0, count) as component:
        share = weight(component)[0]
        builder.store(total, 0, builder.load(total) + share)
        is_taken = random.uniform() * builder.load(total) < share
        builder.store(chosen, 0, ops.select(is_taken, component, builder.load(chosen)))
    builder.require(
        ops.not_(rest > 0) & (ops.absolute(builder.load(total) - 1) < 1e-6), _NO_MIXTURE, fatal=True
    )
    weight(builder.load(chosen), draws=True)


class _Probe(Duplicator):
    def __init__(self, needed: set[Any], component: Any, draws: bool) -> None:
        super().__init__(keeps_partials=False)
        self.needed, self.component, self.draws, self.count = needed, component, draws, builder.cell(INT, 0)

    def statement(self, node: Statement) -> None:
        if node not in self.needed:
            return
        if not isinstance(node, Factor):
            super().statement(node)
        elif not isinstance(node.term, _Component):
            builder.emit(Factor(node.term, [self.argument(each) for each in node.arguments], []))
        else:
            is_chosen = ops.eq(count := builder.load(self.count), self.component)
            builder.store(self.count, 0, count + 1)
            builder.store(self._buffer(node.term.cell), 0, ops.select(is_chosen, 0.0, -math.inf))
            with builder.when(is_chosen & self.draws):
                self.block(node.body[1:] if self.draws else [])
