"""Names the check of the model that rejects most points, where so many are rejected that sampling suffers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from minippl.compiler.codegen.workspace import Failure
from minippl.inference.ensemble import Job

# For each iteration. One rejection ends a whole trajectory, but costs a random walk only a step.
_MANY_FOR_GRADIENTS, _MANY_FOR_PROPOSALS = 0.05, 0.5


class Rejections:
    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._examples: dict[int, Failure] = {}

    def add(self, tally: Iterable[tuple[int, Failure]]) -> None:
        for count, failure in tally:
            self._counts[failure.place] += count
            self._examples[failure.place] = failure

    def warnings(self, job: Job, length: int) -> list[str]:
        """Slice sampling and enumeration try impossible points on purpose, so they get none."""
        stats, total, iterations = job.backend.stats, self._counts.total(), length * job.thin * job.run.chains
        many = _MANY_FOR_GRADIENTS if "diverging" in stats else _MANY_FOR_PROPOSALS
        if "acceptance_rate" not in stats or job.model.discrete_dim or total <= many * iterations:
            return []
        place = min(self._counts, key=lambda each: (-self._counts[each], each))
        cause = str(job.model.error(self._examples[place])).splitlines()[0]
        return [
            f"The model rejected {total:,} points in {iterations:,} iterations, which hinders sampling. The "
            f"commonest cause ({self._counts[place] / total:.0%}) is, for example, {cause}. Declare bounds "
            "or a constrained type that keep the parameters where this cannot happen."
        ]
