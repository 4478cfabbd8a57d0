"""Native values and gradients of generated programs against a plain evaluation."""

import numpy as np
import pytest
from support.random_programs import program

import minippl


@pytest.mark.parametrize("seed", [*range(40), 148, 326])
def test_value_and_gradient_equal_a_plain_evaluation(seed):
    source, evaluate = program(seed)
    model, rng = minippl.Model(source), np.random.default_rng(seed)
    # Loops run as scalars, as vectors across a nest, and as vectors in the innermost loop.
    for size in (2, 9, 13):
        y, g, X = rng.normal(size=size), rng.integers(1, size + 1, size), rng.normal(size=(size, size)) / size
        data = {"N": size, "E": 0, "y": y, "g": g, "X": X}
        u = rng.normal(size=size + 2)
        value, gradient = evaluate(data, u)
        posterior = model.condition(data)
        ours = posterior.log_density_gradient(u)
        assert ours[0] == pytest.approx(value, rel=1e-7, abs=1e-9), source
        np.testing.assert_allclose(
            ours[1], gradient, atol=1e-7 * (1 + np.abs(gradient).max()), err_msg=source
        )
