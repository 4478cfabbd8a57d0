"""The ground graph: which elements each term reads, for one data set.

*Elements* are numbered through x and then z. A *term* is one instance of a factor or of a statement that
may reject, and terms are numbered in the order in which they run. What lies between them is a graph of
joins (see `provenance`), so a sum that many terms read is listed once, and most queries take linear time.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.nodes import INT, Factor, Statement
from minippl.graph import traversal
from minippl.graph.grounding import ARM, GUARD, OTHERS, SITE, SIZE, TABLES, VARIATE
from minippl.graph.provenance import FIRST_ELEMENT

_FIRST_ROOM = 2**16  # rows of each table; memory that is not written costs nothing


class Lists(NamedTuple):
    """A list of elements for each term: those of term `t` are `elements[starts[t] : starts[t + 1]]`."""

    starts: np.ndarray
    elements: np.ndarray

    @property
    def terms(self) -> np.ndarray:
        """The term that each entry of `elements` belongs to."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))


class Ground:
    """`fill` runs the function of `grounding`. Sets of terms or elements are arrays of bools."""

    def __init__(self, sites: list[Statement], element_count: int, fill: Callable[..., object]) -> None:
        counts, rooms = np.zeros(len(TABLES), np.int64), np.full(len(TABLES), _FIRST_ROOM)
        while True:
            tables = [
                np.empty((room, width), np.int64 if kind == INT else float)
                for room, (width, kind) in zip(rooms, TABLES, strict=True)
            ]
            fill(counts, *(each for table in tables for each in (table, len(table))))
            if (counts < rooms).all():
                break
            rooms = counts + 1
        self.joins, branches, terms, self.supports, variates = (
            table[:count] for table, count in zip(tables, counts, strict=True)
        )
        self.sites, self.element_count, self.term_count = sites, element_count, len(terms)
        self.site = terms[:, SITE]  # of each term, as a position in `sites`
        self.arm = terms[:, ARM]  # 0, or the innermost arm of a branch that unknowns decide
        self.outer_arms = branches[:, 0]  # the arms 2b + 1 and 2b + 2 are inside `outer_arms[b]`
        # The unknown elements of each variate that is just elements or data, and the size of that variate.
        self.variates = Lists(
            np.searchsorted(variates[:, 0], np.arange(len(terms) + 1)), variates[:, 1].copy()
        )
        self.variate_size = terms[:, SIZE]
        self._guards, self._computed, self._others = (terms[:, each] for each in (GUARD, VARIATE, OTHERS))

    def terms_where(self, test: Callable[[Statement], object]) -> np.ndarray:
        """The terms of the sites that pass a test."""
        return np.array([bool(test(each)) for each in self.sites], bool)[self.site]

    @property
    def is_constant(self) -> np.ndarray:
        """The terms that read nothing but their variate."""
        return np.asarray(self.roots().max(axis=1, initial=0) < FIRST_ELEMENT)

    def roots(self, terms: np.ndarray | None = None) -> np.ndarray:
        """The nodes that each term reads other than as its `variates`; none for a term outside `terms`."""
        roots = np.stack([self._guards, self._computed, self._others], axis=1)
        return roots if terms is None else roots * terms[:, None]

    def read_by(self, terms: np.ndarray | None = None, as_variate: bool = True) -> np.ndarray:
        """The elements that any of these terms reads."""
        readers = self._readers(self.roots(terms))
        found = readers[FIRST_ELEMENT:][: self.element_count] > 0
        if as_variate:
            found[self.variates.elements[slice(None) if terms is None else terms[self.variates.terms]]] = True
        return found

    def readers_of(self, elements: np.ndarray, as_variate: bool = True) -> np.ndarray:
        """The terms that read any of these elements."""
        found = self._summaries(elements)[self.roots()].any(axis=1)
        if as_variate:
            found[self.variates.terms[elements[self.variates.elements]]] = True
        return np.asarray(found)

    def reads(self, elements: np.ndarray, as_variate: bool = True, most: int = 2**26) -> Lists | None:
        """Which of these elements each term reads. None if that takes more than `most` steps to list."""
        summaries, starts = self._summaries(elements), np.zeros(self.term_count + 1, np.int64)
        own = self.variates if as_variate else Lists(starts.copy(), starts[:0])
        graph = traversal.Graph(self.joins, summaries, self.roots(), *own)
        count = int(native(traversal.list_reads)(Workspace(), graph, most, starts, starts[:0]))
        if count < 0:
            return None
        found = np.empty(count, np.int64)
        native(traversal.list_reads)(Workspace(), graph, most, starts, found)
        return Lists(starts, found)

    def markov_blanket(self, element: int) -> np.ndarray:
        """The other elements that share a term with one."""
        chosen = np.arange(self.element_count) == element
        return np.asarray(self.read_by(self.readers_of(chosen)) & ~chosen)

    def components(self, elements: np.ndarray) -> np.ndarray:
        """For each of these elements, the first one that terms link it to through these alone; else -1."""
        summaries = self._summaries(elements)
        graph = traversal.Graph(self.joins, summaries, self.roots(), *self.variates)
        leaders = np.arange(len(summaries))
        native(traversal.unite)(Workspace(), graph, self._readers(graph.roots), leaders)
        return np.where(elements, leaders[FIRST_ELEMENT:][: self.element_count] - FIRST_ELEMENT, -1)

    def supports_of_elements(self, in_branches: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The ends of what each element's own terms allow. NaN for one that is in no variate.

        With `in_branches`, one that has no sure term may take whatever any arm allows.
        """
        terms, elements = self.variates.terms, self.variates.elements
        is_sure, ends = self.arm[terms] == 0, list[np.ndarray]()
        for side, (narrower, wider) in enumerate(((np.fmax, np.fmin), (np.fmin, np.fmax))):
            always, sometimes = (np.full(self.element_count, np.nan) for _ in range(2))
            narrower.at(always, elements[is_sure], self.supports[terms[is_sure], side])
            wider.at(sometimes, elements[~is_sure], self.supports[terms[~is_sure], side])
            ends.append(np.where(np.isnan(always) & in_branches, sometimes, always))
        return ends[0], ends[1]

    def stated_once(self) -> np.ndarray:
        """The elements that are in the variate of exactly one term, whichever way the branches go."""
        terms, elements = self.variates.terms, self.variates.elements
        is_whole = self.terms_where(lambda site: isinstance(site, Factor) and site.term.within is None)[terms]
        arms, elements = self.arm[terms][is_whole], elements[is_whole]
        is_faulty = np.zeros(self.element_count, bool)
        while arms.any():  # the innermost arms must pair off, and then count as the arm around them
            depths = self._depths(arms)
            is_deepest = depths == depths.max()
            order = np.lexsort((arms[is_deepest], elements[is_deepest]))
            inner, owners = arms[is_deepest][order], elements[is_deepest][order]
            is_first = np.append(
                (inner[:-1] % 2 == 1) & (np.diff(inner) == 1) & (np.diff(owners) == 0), False
            )
            is_faulty[owners[~(is_first | np.roll(is_first, 1))]] = True
            arms = np.concatenate([arms[~is_deepest], self.outer_arms[inner[is_first] // 2]])
            elements = np.concatenate([elements[~is_deepest], owners[is_first]])
        return np.asarray((np.bincount(elements, minlength=self.element_count) == 1) & ~is_faulty)

    def barren(self, can_draw: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """The most elements of `can_draw` that no term reads, once their own terms are gone.

        Each must be stated once, by terms that sum to one. Only `terms` count. A variate goes as a whole.
        """
        own_terms, own = self.variates.terms, self.variates.elements
        leaders = np.arange(self.element_count)
        leaders[own] = own[self.variates.starts[own_terms]]
        roots = self.roots(terms)
        readers = self._readers(roots)
        readers[FIRST_ELEMENT:][: self.element_count] += ~can_draw
        order = np.argsort(own, kind="stable")
        starts = np.searchsorted(own[order], np.arange(self.element_count + 1))
        waiting = np.bincount(leaders, readers[FIRST_ELEMENT:][: self.element_count] > 0).astype(np.int64)
        waiting = np.pad(waiting, (0, self.element_count - len(waiting)))
        native(traversal.release)(
            Workspace(), self.joins, roots, readers, leaders, waiting, starts, own_terms[order]
        )
        return np.asarray(can_draw & (waiting[leaders] == 0))

    def _depths(self, arms: np.ndarray) -> np.ndarray:
        depths = np.zeros(len(arms), np.int64)
        while arms.any():
            depths += arms > 0
            arms = np.where(arms > 0, self.outer_arms[(arms - 1) // 2], 0)
        return depths

    def _readers(self, roots: np.ndarray) -> np.ndarray:
        """For each node, how many roots and needed joins read it."""
        readers = np.bincount(roots.ravel(), minlength=FIRST_ELEMENT + self.element_count + len(self.joins))
        native(traversal.count_readers)(Workspace(), self.joins, readers)
        return readers

    def _summaries(self, elements: np.ndarray) -> np.ndarray:
        """For each node, the earliest that reads the same of these elements: 0 if it reads none."""
        summaries = np.arange(FIRST_ELEMENT + self.element_count + len(self.joins))
        summaries[:FIRST_ELEMENT] = 0
        summaries[FIRST_ELEMENT:][: self.element_count] *= elements
        native(traversal.summarise)(Workspace(), self.joins, summaries)
        return summaries
