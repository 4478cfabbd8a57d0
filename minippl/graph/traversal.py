"""The kernels behind the ground graph's queries. Each join comes after the two nodes that it joins."""

from __future__ import annotations

from typing import Any, NamedTuple

from minippl.compiler.ir.arrays import Stored, empty, full
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.nodes import INT
from minippl.graph.provenance import FIRST_ELEMENT


class Graph(NamedTuple):
    """NumPy arrays, which a kernel sees as staged ones."""

    joins: Any
    summaries: Any
    roots: Any
    variate_starts: Any
    variates: Any


@kernel
def count_readers(joins: Stored, readers: Stored) -> None:
    first = len(readers) - len(joins)
    for j in reversed(range(len(joins))):
        if readers[first + j] > 0:
            readers[joins[j, 0]] += 1
            readers[joins[j, 1]] += 1


@kernel
def summarise(joins: Stored, summaries: Stored) -> None:
    first = len(summaries) - len(joins)
    for j in range(len(joins)):
        a, b = summaries[joins[j, 0]], summaries[joins[j, 1]]
        if a == 0 or b == 0 or a == b:
            summaries[first + j] = max(a, b)


@kernel
def list_reads(graph: Graph, most: int, starts: Stored, found: Stored) -> int:
    """A search from each term. Gives the number of entries, or -1 if it takes too many steps."""
    summaries, first = graph.summaries, len(graph.summaries) - len(graph.joins)
    seen, stack = full(-1, len(summaries)), empty(len(summaries) + len(graph.variates) + 4, type=INT)
    count, steps = 0, 0
    for t in range(len(graph.roots)):
        top = graph.roots.shape[1]
        stack[:top] = graph.roots[t]
        for i in range(graph.variate_starts[t], graph.variate_starts[t + 1]):
            stack[top] = FIRST_ELEMENT + graph.variates[i]
            top += 1
        while top > 0 and steps <= most:
            top -= 1
            node = summaries[stack[top]]
            if node != 0 and seen[node] != t:
                seen[node] = t
                steps += 1
                if node >= first:
                    stack[top] = graph.joins[node - first, 1]
                    stack[top + 1] = graph.joins[node - first, 0]
                    top += 2
                else:
                    if count < len(found):
                        found[count] = node - FIRST_ELEMENT
                    count += 1
        starts[t + 1] = count
    return count if steps <= most else -1


@kernel
def _leader(leaders: Stored, node: int) -> int:
    while leaders[node] != node:
        leaders[node] = leaders[leaders[node]]
        node = leaders[node]
    return node


@kernel
def _link(leaders: Stored, a: int, b: int) -> int:
    """Gives a node of the united set. Node 0 is in none."""
    if a != 0 and b != 0:
        a, b = _leader(leaders, a), _leader(leaders, b)
        leaders[max(a, b)] = min(a, b)
    return max(a, b)


@kernel
def unite(graph: Graph, readers: Stored, leaders: Stored) -> None:
    summaries, first = graph.summaries, len(graph.summaries) - len(graph.joins)
    for j in range(len(graph.joins)):
        if readers[first + j] > 0:
            for side in range(2):
                _link(leaders, summaries[first + j], summaries[graph.joins[j, side]])
    for t in range(len(graph.roots)):
        node = 0
        for i in range(graph.roots.shape[1]):
            node = _link(leaders, node, summaries[graph.roots[t, i]])
        for i in range(graph.variate_starts[t], graph.variate_starts[t + 1]):
            node = _link(leaders, node, summaries[FIRST_ELEMENT + graph.variates[i]])
    for each in range(first):
        leaders[each] = leaders[leaders[each]]


@kernel
def release(
    joins: Stored,
    roots: Stored,
    readers: Stored,
    leaders: Stored,
    waiting: Stored,
    starts: Stored,
    terms: Stored,
) -> None:
    """Remove the terms of each variate that no element is `waiting` in, and so on with what they read."""
    first = len(readers) - len(joins)
    unread, due = empty(2 * len(joins) + roots.size + 1, type=INT), empty(len(leaders) + 1, type=INT)
    top, count = 0, 0
    for element in range(len(leaders)):
        if leaders[element] == element and waiting[element] == 0:
            due[count] = element
            count += 1
    while count > 0:
        count -= 1
        element = due[count]
        for i in range(starts[element], starts[element + 1]):
            unread[top : top + roots.shape[1]] = roots[terms[i]]
            top += roots.shape[1]
        while top > 0:
            top -= 1
            node = unread[top]
            readers[node] -= 1
            if readers[node] == 0 and node >= first:
                unread[top : top + 2] = joins[node - first]
                top += 2
            elif readers[node] == 0 and node >= FIRST_ELEMENT:
                leader = leaders[node - FIRST_ELEMENT]
                waiting[leader] -= 1
                if waiting[leader] == 0:
                    due[count] = leader
                    count += 1
