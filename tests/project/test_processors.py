"""The vectoriser's tests again, with the vectors of older processors. Like Arm, the oldest has no masks."""

import platform
import subprocess
import sys

import pytest
from project.examples import ROOT

from minippl.compiler.codegen import jit

VECTORS = {"x86-64": (4, False), "x86-64-v3": (4, True)}
GENERATED = "tests/compiler/test_random_programs.py::test_value_and_gradient_equal_a_plain_evaluation"
VECTOR_TESTS = [
    "tests/compiler/test_kernels.py",
    "tests/compiler/test_loop_nests.py",
    *(f"{GENERATED}[{seed}]" for seed in range(10)),
]


def test_the_vectors_follow_the_processor(request):
    processor, vectors = request.config.getoption("processor"), (jit.lanes(), jit.has_masks())
    assert vectors == VECTORS[processor] if processor else vectors in (*VECTORS.values(), (8, True))


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="it runs x86-64 code")
@pytest.mark.parametrize("processor", VECTORS)
def test_the_compiler_for_an_older_processor(processor):
    if (jit.lanes(), jit.has_masks()) <= VECTORS[processor]:
        pytest.skip("this processor is no newer")
    tests = [*VECTOR_TESTS, f"{__file__}::test_the_vectors_follow_the_processor"]
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", f"--processor={processor}"]
    done = subprocess.run([*command, *tests], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:]
