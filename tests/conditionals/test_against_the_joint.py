"""Between any two values, each conditional's log density must change exactly as the joint's does."""

import pytest
from support.conditionals import compare_with_joint
from support.random_models import random_model

import minippl


@pytest.mark.parametrize("seed", range(18))
def test_generated_models(seed):
    source, data = random_model(seed)
    assert compare_with_joint(minippl.Model(source).condition(data), seed), source
