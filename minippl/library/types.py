"""Stan's unsized types."""

from __future__ import annotations

from typing import NamedTuple

_BASE_RANKS = {"vector": 1, "row_vector": 1, "matrix": 2}


class Type(NamedTuple):
    """`dims` array dimensions of `base`: int, real, vector, row_vector, matrix, tuple, function or void."""

    base: str
    dims: int = 0
    items: tuple[Type, ...] = ()  # of a tuple

    @property
    def rank(self) -> int:
        """The number of indices that reach a scalar or a tuple."""
        return self.dims + _BASE_RANKS.get(self.base, 0)

    @property
    def is_scalar(self) -> bool:
        return self.dims == 0 and self.base in ("int", "real")

    @property
    def element(self) -> Type:
        """The type without its array dimensions."""
        return self._replace(dims=0)

    def array(self, dims: int = 1) -> Type:
        return self._replace(dims=self.dims + dims)

    def __str__(self) -> str:
        base = f"tuple({', '.join(map(str, self.items))})" if self.base == "tuple" else self.base
        return f"array[{',' * (self.dims - 1)}] {base}" if self.dims else base


INT = Type("int")
REAL = Type("real")
VECTOR = Type("vector")
ROW_VECTOR = Type("row_vector")
MATRIX = Type("matrix")
FUNCTION = Type("function")
VOID = Type("void")

# For each keyword that declares a variable: its base type, and how many sizes it may be given.
KINDS: dict[str, tuple[str, tuple[int, ...]]] = {
    "int": ("int", (0,)),
    "real": ("real", (0,)),
    "vector": ("vector", (1,)),
    "ordered": ("vector", (1,)),
    "positive_ordered": ("vector", (1,)),
    "simplex": ("vector", (1,)),
    "unit_vector": ("vector", (1,)),
    "sum_to_zero_vector": ("vector", (1,)),
    "row_vector": ("row_vector", (1,)),
    "matrix": ("matrix", (2,)),
    "corr_matrix": ("matrix", (1,)),
    "cov_matrix": ("matrix", (1,)),
    "cholesky_factor_corr": ("matrix", (1,)),
    "cholesky_factor_cov": ("matrix", (1, 2)),
    "sum_to_zero_matrix": ("matrix", (2,)),
    "row_stochastic_matrix": ("matrix", (2,)),
    "column_stochastic_matrix": ("matrix", (2,)),
}
