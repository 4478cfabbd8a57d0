"""Between any two values, each conditional's log density must change exactly as the joint's does."""

import pytest
from support.conditionals import compare_with_joint
from support.random_models import random_model

import minippl


@pytest.mark.parametrize("seed", range(18))
def test_generated_models(seed):
    for each in range(seed, 5000, 1000):  # a few models make their own data impossible
        source, data = random_model(each)
        print(source)
        if compare_with_joint(minippl.Model(source).condition(data), each):
            return
    pytest.fail("no model had a possible point")
