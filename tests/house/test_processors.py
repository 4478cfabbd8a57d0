"""The compiler's tests again, with the vector widths that older processors and Arm get."""

import subprocess
import sys

import pytest
from house.examples import ROOT

from minippl.codegen import jit

WIDTHS = {"x86-64": 1, "x86-64-v3": 4}


def test_the_width_follows_the_processor(request):
    processor = request.config.getoption("processor")
    assert jit.lanes() == WIDTHS[processor] if processor else jit.lanes() in (1, 4, 8)


@pytest.mark.parametrize("processor", WIDTHS)
def test_the_compiler_at_a_narrower_width(processor):
    if jit.lanes() <= WIDTHS[processor]:
        pytest.skip("this processor's vectors are no wider")
    tests = ["tests/compiler", f"{__file__}::test_the_width_follows_the_processor"]
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", f"--processor={processor}"]
    done = subprocess.run([*command, *tests], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:]
