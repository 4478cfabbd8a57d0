import gc
import subprocess
import sys

from minippl.compiler.codegen import jit


def test_code_in_a_reference_cycle_is_freed_safely():
    code = jit.object_code("define i64 @one() { ret i64 1 }")
    for _ in range(50):
        cycle = [jit.Library(code)]
        cycle.append(cycle)
        assert cycle[0]["one"]
        del cycle
        gc.collect(1)


INTERRUPTED_COMPILE = """
import gc
from minippl.compiler.codegen import jit

def interrupt(*_):
    raise KeyboardInterrupt

jit.llvm.create_new_module_pass_manager = interrupt
for _ in range(50):
    try:
        jit._compile("define i64 @f() { ret i64 1 }")
    except KeyboardInterrupt as fault:
        fault.cycle = fault
gc.collect()
"""


def test_an_interrupted_compile_leaves_nothing_for_the_collector_to_free_out_of_order():
    assert subprocess.run([sys.executable, "-c", INTERRUPTED_COMPILE]).returncode == 0
