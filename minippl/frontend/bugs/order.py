"""An order for the statements in which every element comes after those that it reads.

Loops stay loops where they can, by the algorithm of Allen and Kennedy (1987): statements that depend on each
other share a loop, which runs up or down, and are ordered again inside it. Failing that, they follow a list.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from minippl.errors import ModelError
from minippl.frontend import tree
from minippl.frontend.bugs.dependences import Dependences, Read
from minippl.frontend.bugs.nodes import Statement

_Node = TypeVar("_Node")


class Nest(NamedTuple):
    """The next loop of all the statements inside."""

    body: list[Step]
    is_falling: bool


class Listed(NamedTuple):
    """Instances one at a time: for each, the place of its statement in `statements`, and its row."""

    statements: list[Statement]
    which: np.ndarray
    rows: np.ndarray


Step = Statement | Nest | Listed  # a statement stands for all its remaining loops


class _Links(NamedTuple):
    source: Statement
    reader: Statement
    source_rows: np.ndarray
    reader_rows: np.ndarray


class Cycle(ModelError):
    statements: list[Statement]  # all that depend on each other


def statements_of(steps: Iterable[Step]) -> list[Statement]:
    found: list[Statement] = []
    for step in steps:
        found += statements_of(step.body) if isinstance(step, Nest) else getattr(step, "statements", [step])
    return found


def components(parents: Mapping[_Node, Sequence[_Node]]) -> list[list[_Node]]:
    """The strongly connected components, each after its parents, by Tarjan's algorithm."""
    number: dict[_Node, int] = {}
    low: dict[_Node, int] = {}  # of the nodes that are not yet in a component
    stack: list[_Node] = []
    found = []
    for root in (each for each in parents if each not in number):
        path = [(root, iter(parents[root]))]
        while path:
            node, pending = path[-1]
            if node not in number:
                number[node] = low[node] = len(number)
                stack.append(node)
            parent = next((each for each in pending if each not in number), None)
            if parent is not None:
                path.append((parent, iter(parents[parent])))
                continue
            path.pop()
            low[node] = min([low[node], *(low[each] for each in parents[node] if each in low)])
            if low[node] == number[node]:
                members = [stack.pop()]
                while members[-1] != node:
                    members.append(stack.pop())
                found.append(members[::-1])
                for each in members:
                    del low[each]
    return found


def schedule(
    dependences: Dependences, statements: Sequence[Statement], counts: Callable[[Statement, Read], bool]
) -> list[Step]:
    """`counts` tells whether a read has to come after what it reads. A cycle raises `Cycle`."""
    included = set(statements)
    reads = {
        each: [read for read in dependences.reads[each].values() if counts(each, read)] for each in statements
    }
    parents = {
        statement: list(dict.fromkeys(each for read in found for each in read.sources if each in included))
        for statement, found in reads.items()
    }
    steps: list[Step] = []
    for members in components(parents):
        links = [
            _Links(source, reader, *dependences.links(reader, read, source))
            for reader in members
            for read in reads[reader]
            for source in read.sources
            if source in members
        ]
        nested = _nested(members, links, 0)
        steps += [_listed(dependences, members, links)] if nested is None else nested
    return steps


def _nested(statements: list[Statement], links: list[_Links], depth: int) -> list[Step] | None:
    links = [each for each in links if len(each.source_rows)]
    parents = {reader: [each.source for each in links if each.reader is reader] for reader in statements}
    steps: list[Step] = []
    for members in components(parents):
        inner = [each for each in links if each.source in members and each.reader in members]
        if not inner:
            steps += members
            continue
        loops = {each.relation.loops[depth : depth + 1] for each in members}
        if len(loops) > 1 or not (shared := loops.pop()):
            return None
        distances = [
            each.reader.counters[depth, each.reader_rows] - each.source.counters[depth, each.source_rows]
            for each in inner
        ]
        rises, falls = (
            any((each > 0).any() for each in distances),
            any((each < 0).any() for each in distances),
        )
        is_range = isinstance(shared[0].over, tree.Call) and shared[0].over.name == ":"
        if (rises and falls) or ((rises or falls) and not is_range):
            return None
        within = [
            each._replace(source_rows=each.source_rows[apart == 0], reader_rows=each.reader_rows[apart == 0])
            for each, apart in zip(inner, distances, strict=True)
        ]
        if (body := _nested(members, within, depth + 1)) is None:
            return None
        steps.append(Nest(body, falls))
    return steps


def _listed(dependences: Dependences, statements: list[Statement], links: list[_Links]) -> Listed:
    """Kahn's algorithm on the instances."""
    starts = np.cumsum([0, *(each.count for each in statements)])
    first = dict(zip(statements, starts, strict=False))
    sources = np.concatenate([first[each.source] + each.source_rows for each in links])
    readers = np.concatenate([first[each.reader] + each.reader_rows for each in links])
    by_source = np.argsort(sources, kind="stable")
    children, ends = (
        readers[by_source].tolist(),
        np.searchsorted(sources[by_source], np.arange(starts[-1] + 1)).tolist(),
    )
    waiting = np.bincount(readers, minlength=starts[-1]).tolist()
    order = [each for each, count in enumerate(waiting) if not count]
    for done in order:
        for child in children[ends[done] : ends[done + 1]]:
            waiting[child] -= 1
            if not waiting[child]:
                order.append(child)

    def located(instances: Sequence[int]) -> Listed:
        which = np.searchsorted(starts, instances, side="right") - 1
        return Listed(statements, which, instances - starts[which])

    if len(order) == starts[-1]:
        return located(order)
    stuck = np.array(waiting)[sources] > 0
    parent = dict(zip(readers[stuck].tolist(), sources[stuck].tolist(), strict=True))
    path, node = dict[int, int](), min(parent)
    while node not in path:
        path[node], node = len(path), parent[node]
    raise _cycle(dependences, located(list(path)[path[node] :]))


def _cycle(dependences: Dependences, cycle: Listed) -> Cycle:
    def named(which: int, row: int) -> str:
        statement = cycle.statements[which]
        element = dependences.nodes.of(statement).element(statement.firsts[row])
        return f"{element} (line {statement.relation.span.line})"

    names = list(map(named, cycle.which[:6], cycle.rows[:6]))
    others = [*names[1:], *([f"{len(cycle.rows) - 6} more"] if len(cycle.rows) > 6 else [])]
    chain = ", which depends on ".join([*others, names[0].partition(" ")[0] if others else "itself"])
    span = cycle.statements[cycle.which[0]].relation.span
    hint = "The order of statements means nothing in BUGS, and no node can be its own ancestor."
    fault = Cycle(f"there is a cycle: {names[0]} depends on {chain}", span, hint)
    fault.statements = cycle.statements
    return fault
