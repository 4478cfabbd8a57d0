"""The part of a model that has to run while some of its values are still stand-ins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minippl.compiler.ir.builder import known
from minippl.compiler.ir.nodes import REAL, Block, Check, Loop, Statement, Store, Value, walk
from minippl.compiler.passes.prune import needed_by


def with_guards(program: Block, wanted: Sequence[Statement]) -> set[Any]:
    """What these statements need, and the checks that may guard memory on the way.

    Checks of real values wait for the finished draw. So do those inside a loop that nothing needs, or every
    pass would solve the likelihood's ODE.
    """
    guards = [
        each for each in walk(program) if isinstance(each, Check) and not _has_real_test(each.condition)
    ]
    guards = [each for each in guards if not _counts_real_tests(each, program)]
    idle = [each for each in walk(program) if isinstance(each, Loop)]
    while True:
        skipped = set(walk(idle))
        needed = needed_by(program, [*wanted, *(each for each in guards if each not in skipped)])
        if needed.isdisjoint(idle):
            return needed
        idle = [each for each in idle if each not in needed]


def _has_real_test(condition: Value) -> bool:
    if condition.op in ("and", "or", "xor"):
        return any(map(_has_real_test, condition.args))
    return any(each.type == REAL for each in condition.args)


def _counts_real_tests(check: Check, program: Block) -> bool:
    """Whether it asks that none of some tests of reals failed, as the check of a whole array does."""

    def reads_reals(value: Value) -> bool:
        return value.type == REAL or (value.op != "load" and any(map(reads_reals, value.args)))

    if check.fatal or check.condition.op != "eq" or check.condition.args[0].op != "load":
        return False
    count, wanted = check.condition.args
    additions = [each for each in walk(program) if isinstance(each, Store) and each.buffer is count.data]
    return known(wanted) == 0 and any(each.adds and reads_reals(each.value) for each in additions)
