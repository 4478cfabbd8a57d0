"""The vectoriser's tests again, with the vector widths that older processors and Arm get."""

import subprocess
import sys

import pytest
from project.examples import ROOT

from minippl.compiler.codegen import jit

WIDTHS = {"x86-64": 1, "x86-64-v3": 4}
GENERATED = "tests/compiler/test_random_programs.py::test_value_and_gradient_equal_a_plain_evaluation"
VECTOR_TESTS = [
    "tests/compiler/test_kernels.py",
    "tests/compiler/test_loop_nests.py",
    *(f"{GENERATED}[{seed}]" for seed in range(10)),
]


def test_the_width_follows_the_processor(request):
    processor = request.config.getoption("processor")
    assert jit.lanes() == WIDTHS[processor] if processor else jit.lanes() in (1, 4, 8)


@pytest.mark.parametrize("processor", WIDTHS)
def test_the_compiler_at_a_narrower_width(processor):
    if jit.lanes() <= WIDTHS[processor]:
        pytest.skip("this processor's vectors are no wider")
    tests = [*VECTOR_TESTS, f"{__file__}::test_the_width_follows_the_processor"]
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", f"--processor={processor}"]
    done = subprocess.run([*command, *tests], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:]
