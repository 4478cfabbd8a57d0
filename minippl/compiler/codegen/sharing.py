"""Sharing the chunks of a long loop between the thread that needs them and any threads that are idle.

The owner posts them in its workspace, and takes them from the front. Helpers take them from the back. The IR
has no atomic operations, so these two functions are written in LLVM assembly.
"""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from minippl.compiler.codegen import jit
from minippl.compiler.codegen import workspace as ws
from minippl.compiler.codegen.native import Closure

_SPINS = 2**18  # looks, a tenth of a millisecond's worth or so, before a thread that waits goes to sleep
_SHORTEST_SLEEP, _LONGEST_SLEEP = 5e-5, 1e-2  # seconds
_COUNT, _WIDTH, _STRIDE, _CLOSURES = range(1, 5)  # positions in a table, after its code
_MINUS_INFINITY = "0xFFF0000000000000"


def _slots(context: str, *names: str) -> str:
    return "\n".join(
        f"  %{name} = getelementptr i64, ptr %{context}, i64 {getattr(ws, name)}" for name in names
    )


_BOARD = "LEFT", "BACK", "FINISHED", "TABLE", "INPUTS", "RESULTS"
# A chunk that a helper saw fail is run again by the owner, which so records what it would have by itself.
_ASSEMBLY = f"""
define internal ptr @value(ptr %table, ptr %results, i64 %chunk, i64 %offset) {{
  %p = getelementptr i64, ptr %table, i64 {_STRIDE}
  %stride = load i64, ptr %p
  %start = mul i64 %chunk, %stride
  %own = getelementptr double, ptr %results, i64 %start
  %place = getelementptr double, ptr %own, i64 %offset
  ret ptr %place
}}

define internal i1 @run(ptr %ctx, ptr %table, ptr %inputs, ptr %results, i64 %chunk, i1 %again) {{
  %p = getelementptr i64, ptr %table, i64 {_WIDTH}
  %width = load i64, ptr %p
  %place = call ptr @value(ptr %table, ptr %results, i64 %chunk, i64 %width)
  br i1 %again, label %look, label %call
look:
  %seen = load double, ptr %place
  %was_sound = fcmp une double %seen, {_MINUS_INFINITY}
  br i1 %was_sound, label %skip, label %call
skip:
  ret i1 true
call:
  %closures = getelementptr ptr, ptr %table, i64 {_CLOSURES}
  %q = getelementptr ptr, ptr %closures, i64 %chunk
  %closure = load ptr, ptr %q
  %code = load ptr, ptr %closure
  %gradient = call ptr @value(ptr %table, ptr %results, i64 %chunk, i64 0)
  %found = call double %code(ptr %ctx, ptr %closure, ptr %inputs, ptr %gradient)
  store double %found, ptr %place
  %is_sound = fcmp une double %found, {_MINUS_INFINITY}
  ret i1 %is_sound
}}

define double @share(ptr %ctx, ptr %table, ptr %inputs, ptr %results) nounwind {{
post:
{_slots("ctx", *_BOARD, "SERVICE")}
  %p = getelementptr i64, ptr %table, i64 {_COUNT}
  %count = load i64, ptr %p
  store ptr %table, ptr %TABLE
  store ptr %inputs, ptr %INPUTS
  store ptr %results, ptr %RESULTS
  store i64 %count, ptr %BACK
  store i64 0, ptr %FINISHED
  store atomic i64 %count, ptr %LEFT release, align 8
  br label %claim
claim:
  %chunk = phi i64 [0, %post], [%next, %work]
  %left = atomicrmw sub ptr %LEFT, i64 1 acq_rel
  %has = icmp sgt i64 %left, 0
  br i1 %has, label %work, label %gather
work:
  %is_sound = call i1 @run(ptr %ctx, ptr %table, ptr %inputs, ptr %results, i64 %chunk, i1 false)
  %next = add i64 %chunk, 1
  br i1 %is_sound, label %claim, label %withdraw
withdraw:
  %untaken = atomicrmw xchg ptr %LEFT, i64 0 acq_rel
  %has_any = icmp sgt i64 %untaken, 0
  %withdrawn = select i1 %has_any, i64 %untaken, i64 0
  %accounted = add i64 %next, %withdrawn
  br label %gather
gather:
  %own = phi i64 [%chunk, %claim], [%accounted, %withdraw]
  %has_failed = phi i1 [false, %claim], [true, %withdraw]
  %lent = sub i64 %count, %own
  br label %wait
wait:
  %looks = phi i64 [0, %gather], [%more, %spin], [%more, %sleep]
  %finished = load atomic i64, ptr %FINISHED acquire, align 8
  %are_back = icmp eq i64 %finished, %lent
  br i1 %are_back, label %gathered, label %spin
spin:
  %more = add i64 %looks, 1
  %is_early = icmp slt i64 %more, {_SPINS}
  br i1 %is_early, label %wait, label %sleep
sleep:
  %service = load ptr, ptr %SERVICE
  call i64 %service(ptr %ctx, i64 {ws.SLEEP}, ptr null, double {_SHORTEST_SLEEP:e})
  br label %wait
gathered:
  br i1 %has_failed, label %failed, label %review
review:
  %other = phi i64 [%own, %gathered], [%following, %repeat]
  %is_over = icmp eq i64 %other, %count
  br i1 %is_over, label %done, label %repeat
repeat:
  %holds = call i1 @run(ptr %ctx, ptr %table, ptr %inputs, ptr %results, i64 %other, i1 true)
  %following = add i64 %other, 1
  br i1 %holds, label %review, label %failed
failed:
  ret double {_MINUS_INFINITY}
done:
  ret double 0.0
}}

define i64 @help(ptr %ctx, ptr %owners, i64 %count) nounwind {{
start:
{_slots("ctx", "STOP")}
  br label %look
look:
  %turn = phi i64 [0, %start], [%next, %idle], [%turn, %work]
  %looks = phi i64 [0, %start], [%more, %idle], [0, %work]
  %helped = phi i64 [0, %start], [%helped, %idle], [1, %work]
  %p = getelementptr ptr, ptr %owners, i64 %turn
  %owner = load ptr, ptr %p
{_slots("owner", *_BOARD)}
  %seen = load atomic i64, ptr %LEFT monotonic, align 8
  %is_open = icmp sgt i64 %seen, 0
  br i1 %is_open, label %claim, label %idle
claim:
  %left = atomicrmw sub ptr %LEFT, i64 1 acq_rel
  %has = icmp sgt i64 %left, 0
  br i1 %has, label %work, label %idle
work:
  %end = atomicrmw sub ptr %BACK, i64 1 monotonic
  %chunk = sub i64 %end, 1
  %table = load ptr, ptr %TABLE
  %inputs = load ptr, ptr %INPUTS
  %results = load ptr, ptr %RESULTS
  call i1 @run(ptr %ctx, ptr %table, ptr %inputs, ptr %results, i64 %chunk, i1 false)
  cmpxchg ptr %STOP, i64 {ws.FATAL}, i64 0 monotonic monotonic
  atomicrmw add ptr %FINISHED, i64 1 release
  br label %look
idle:
  %after = add i64 %turn, 1
  %wraps = icmp eq i64 %after, %count
  %next = select i1 %wraps, i64 0, i64 %after
  %more = add i64 %looks, 1
  %is_early = icmp slt i64 %more, {_SPINS}
  br i1 %is_early, label %look, label %leave
leave:
  ret i64 %helped
}}
"""


@cache
def _library() -> jit.Library:
    return jit.Library(jit.object_code(_ASSEMBLY))


class Shared:
    """A closure `(inputs, results)`, which calls each chunk with the inputs and its own row of the results.

    A chunk's value goes after the `width` numbers that it writes. The call gives 0, or else minus infinity.
    """

    def __init__(self, chunks: Sequence[Closure], width: int, stride: int) -> None:
        self._alive = chunks, library = chunks, _library()
        words = [library["share"], len(chunks), width, stride, *(each.address for each in chunks)]
        self._table = np.array(words, np.int64)
        self.address: int = self._table.ctypes.data


def help_out(own: ws.Workspace, owners: Sequence[ws.Workspace], is_over: Callable[[], bool]) -> None:
    """Take the chunks that the owners post. While there are none, sleep for longer and longer."""
    library, addresses = _library(), np.array([each.address for each in owners], np.int64)
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    take, seconds = prototype(library["help"]), _SHORTEST_SLEEP
    while not is_over():
        has_helped = take(own.address, addresses.ctypes.data, len(addresses))
        seconds = _SHORTEST_SLEEP if has_helped else min(2 * seconds, _LONGEST_SLEEP)
        time.sleep(seconds)
