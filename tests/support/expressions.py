"""Tables of Stan expressions, compiled into one model and compared with Python expressions.

A data variable picks the expression, and `probe` turns its shape and elements into the log density.
Statements may come before it, as in "real a = s; a += t; a".
"""

from functools import cached_property

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.special

import minippl

_SEQUENCE = (
    "real probe({0} x) {{ real p = 0.37 * {1}; for (i in 1:{1}) p += probe(x[i]) / (i + 0.5); return p; }}"
)
_PROBES = [
    "real probe(real x) { return x; }",
    *(
        _SEQUENCE.format(each, "size(x)")
        for each in ("vector", "row_vector", "array[] real", "array[,] real", "array[] vector")
    ),
    _SEQUENCE.format("matrix", "rows(x)").replace("/ (i + 0.5)", "/ (i + 0.25)"),
]
_DECLARATIONS = """
data { int which; int N; int M; array[N] int k; matrix[N, M] D; }
parameters {
  real s; real t; vector[N] u; vector[N] v; vector[M] w; row_vector[N] r; row_vector[M] q;
  matrix[N, N] A; matrix[N, M] B; matrix[N, M] C; array[N] real x; array[M] real y;
  array[N] vector[M] p; array[M] vector[M] z;
}
"""
_SHAPES = {"s": "", "t": "", "u": "N", "v": "N", "w": "M", "r": "N", "q": "M", "A": "NN", "B": "NM"}
_SHAPES |= {"C": "NM", "x": "N", "y": "M", "p": "NM", "z": "MM"}


def nested(value):
    """Marks a reference value as an array of arrays or of vectors, and not a matrix."""
    return list(value)


def _probe(value):
    if np.ndim(value) == 0:
        return float(value)
    offset = 0.25 if isinstance(value, np.ndarray) and value.ndim == 2 else 0.5
    return 0.37 * len(value) + sum(_probe(each) / (i + offset) for i, each in enumerate(value, 1))


class Table:
    """`cases` maps Stan to Python. `faults` are further expressions, which have no value to compare."""

    def __init__(self, cases, faults=(), prelude="", functions="", **helpers):
        self.cases, self.expressions, self.prelude = cases, [*cases, *faults], prelude
        self.functions = functions
        self.names = vars(np) | {"la": scipy.linalg, "sp": scipy.special, "sparse": scipy.sparse}
        self.names |= {"nested": nested, **helpers}

    @cached_property
    def model(self):
        parts = (each.rpartition("; ") for each in self.expressions)
        branches = [
            f"if (which == {i}) {{ {before}; target += probe({last}); }}"
            for i, (before, _, last) in enumerate(parts)
        ]
        functions, body = "\n".join([*_PROBES, self.functions]), "\n".join([self.prelude, *branches])
        return minippl.Model(f"functions {{ {functions} }} {_DECLARATIONS} model {{ {body} }}")

    def _setting(self, expression, n, m):
        rng, sizes = np.random.default_rng([n, m]), {"N": n, "M": m}
        data = sizes | {"k": rng.integers(-3, 4, n), "D": rng.normal(size=(n, m))}
        point, direction = (
            {name: rng.normal(size=[sizes[axis] for axis in axes]) for name, axes in _SHAPES.items()}
            for _ in range(2)
        )
        posterior = self.model.condition(data | {"which": self.expressions.index(expression)})
        return posterior, data, point, direction

    def evaluate(self, expression, n=3, m=2):
        posterior, _, point, _ = self._setting(expression, n, m)
        return posterior.log_density(posterior.unconstrain(point))

    def check(self, expression, n, m):
        """The value against the reference, and the gradient against the reference's finite differences."""
        posterior, data, point, direction = self._setting(expression, n, m)

        def reference(step):
            moved = {name: value + step * direction[name] for name, value in point.items()}
            return _probe(eval(self.cases[expression], self.names | data | moved))

        u, h = posterior.unconstrain(point), 1e-6
        value, gradient = posterior.log_density_gradient(u)
        assert value == pytest.approx(reference(0), rel=1e-9, abs=1e-11)
        assert posterior.log_density(u) == pytest.approx(value, rel=1e-9, abs=1e-11)
        if np.isfinite(value):
            slope = (reference(h) - reference(-h)) / (2 * h)
            noise = 1e-7 * (1 + abs(value))
            assert gradient @ posterior.unconstrain(direction) == pytest.approx(slope, rel=1e-5, abs=noise)

    def check_fault(self, expression, message):
        """With a message the run must end with it; without one the point must be rejected."""
        if message is None:
            assert self.evaluate(expression) == -np.inf
        else:
            with pytest.raises(minippl.errors.MinipplError, match=message):
                self.evaluate(expression)
