"""The domains of vector and matrix arguments."""

from __future__ import annotations

from minippl.library.distribution import ANY, COUNT, FINITE, POSITIVE, Domain
from minippl.library.transforms.kinds import Transform
from minippl.library.transforms.vectors import SIMPLEX, every


def of_elements(element: Domain, signature: str, rank: int = 1) -> Domain:
    test = element.holds
    assert test is not None
    return element._replace(
        signature=signature,
        holds=lambda x: every(test, x),
        description=f"{element.description} in every element",
        rank=rank,
    )


def of_kind(kind: Transform, signature: str, rank: int) -> Domain:
    return Domain(signature, kind.holds, kind.description, rank=rank)


ANY_VECTORS = of_elements(ANY, "vectors")
FINITE_VECTOR = of_elements(FINITE, "vector")
FINITE_VECTORS = of_elements(FINITE, "vectors")
FINITE_MATRIX = of_elements(FINITE, "matrix", 2)
POSITIVE_VECTOR = of_elements(POSITIVE, "vector")
POSITIVE_REAL = POSITIVE._replace(signature="real")
COUNTS = of_elements(COUNT, "array[] int")
CHANCES = of_kind(SIMPLEX, "vector", 1)._replace(lower=0, upper=1)
COVARIANCE = Domain("matrix", rank=2)  # checked as it is factored, which is then done only once
