import gc

from minippl.codegen import jit


def test_code_in_a_reference_cycle_is_freed_safely():
    code = jit.object_code("define i64 @one() { ret i64 1 }")
    for _ in range(50):
        cycle = [jit.Library(code)]
        cycle.append(cycle)
        assert cycle[0]["one"]
        del cycle
        gc.collect(1)
