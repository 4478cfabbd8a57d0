"""Generated models with shuffled statements, against a plain evaluation of their graphs."""

import numpy as np
import pytest
from support.random_bugs import RandomBugs

import minippl
from minippl.compiler.codegen.workspace import Workspace
from minippl.runtime import points


@pytest.mark.parametrize("seed", range(5))
def test_density_nodes_and_deviance(seed):
    case = RandomBugs(seed)
    arrays, joint, deviance = case.evaluate()
    source = minippl.Model(case.text)._source
    program, dataset = source.for_data(source.read(case.data), has_deviance=True)
    posterior = minippl.Posterior(bound := program.bind(dataset))
    values = {name: (case.values | arrays)[name] for name in bound.lowered.unknowns}
    assert posterior.log_joint(values) == pytest.approx(joint, abs=1e-9), case.text

    x, z = points.flatten(bound, values)
    draws = bound.generate_draws(points.unconstrain(bound, x, z)[None], z[None], Workspace())
    fit = minippl.Fit(bound.record({name: each[None] for name, each in draws.items()}, method="", seed=0))
    assert fit["deviance"].item() == pytest.approx(deviance, abs=1e-9)
    assert fit["tau"].item() == pytest.approx(1.7**-2)
    for name, expected in arrays.items():
        if name not in dataset.values or name in dataset.missing or name in fit:
            np.testing.assert_allclose(
                fit[name][0, 0], expected, atol=1e-12, err_msg=f"{name} of {case.text}"
            )
