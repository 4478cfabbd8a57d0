"""What differs between platforms, as far as one platform can provoke it."""

import collections
import ctypes
import gc
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest

import minippl
from minippl.compiler.codegen import jit, workspace

DEEP = """
functions { real f(real x, int n) { return n == 0 ? x : sin(f(x, n - 1)) + x / 2; } }
parameters { real x; }
model { x ~ normal(0, 1); f(x, 1900) ~ normal(0, 1); }
"""


def test_deep_recursion_runs_where_threads_have_small_stacks():
    script = (
        "import sys, threading, minippl; threading.stack_size(2**17)\n"  # the least that Arm allows
        "minippl.Model(sys.argv[1]).condition().sample('nuts', chains=2, draws=5, warmup=5)\n"
        "assert threading.stack_size() == 2**17"
    )
    done = subprocess.run([sys.executable, "-c", script, DEEP], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_library_that_fails_to_load_is_an_error_and_no_crash(monkeypatch, capsys):
    def fail(name):
        raise ImportError(name)

    monkeypatch.setattr(workspace, "_foreign_address", fail)
    model = minippl.Model("data { matrix[2, 2] m; } transformed data { vector[2] v = singular_values(m); }")
    with pytest.raises(minippl.MinipplError, match="could not be loaded"):
        model.condition({"m": np.eye(2)})
    assert "ImportError" in capsys.readouterr().err


def test_code_outlives_the_models_around_it():
    posteriors = [
        minippl.Model(f"parameters {{ real x; }} model {{ target += {n} * sin(x); }}").condition()
        for n in range(4)
    ]
    kept = posteriors[2]
    del posteriors
    gc.collect()
    assert kept.log_density_gradient([0.5])[0] == pytest.approx(2 * np.sin(0.5))


LOGISTIC = """
data { vector[9] x; array[9] int y; }
parameters { real b; }
model { y ~ bernoulli_logit(sin(b) * x); }
"""
VECTOR_PRODUCTS = {
    "aarch64-unknown-linux-gnu": r"fmla\s+v\d+\.2d",
    "arm64-apple-darwin": r"fmla\.2d",
    "x86_64-pc-windows-msvc-elf": r"mulpd",
}


@pytest.mark.parametrize("triple", VECTOR_PRODUCTS)
def test_other_platforms_get_vector_instructions(monkeypatch, triple):
    assemblies, object_code = [], jit.object_code
    monkeypatch.setattr(jit, "has_masks", lambda: False)
    monkeypatch.setattr(jit, "object_code", lambda text: assemblies.append(text) or object_code(text))
    minippl.Model(LOGISTIC).condition({"x": np.arange(9.0), "y": [1] * 9}).log_density_gradient([0.5])
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # On Windows, llvmlite's default code model would turn every triple into one for ELF.
    machine = llvm.Target.from_triple(triple).create_target_machine(jit=True, codemodel="default")
    compiled = "".join(
        machine.emit_assembly(jit._parse(each, machine, llvm.create_context())) for each in assemblies
    )
    assert re.search(VECTOR_PRODUCTS[triple], compiled)
    assert re.search(r"\b_?sin", compiled) and not re.search(r"\b_?fma\b", compiled)


def test_the_c_library_gives_the_right_values():
    if sys.platform == "win32":
        ctypes.CDLL("msvcrt")  # an old rival, which other packages load
    names = "exp expm1 exp2 log log1p log2 log10 cbrt sin cos tan asin acos atan sinh cosh asinh erf erfc"
    calls = {f"{name}(x)": getattr(math, name) for name in names.split()}
    calls |= {"tgamma(x)": math.gamma, "x ^ x": lambda x: x**x, "fmod(1, x)": lambda x: math.fmod(1, x)}
    model = minippl.Model(f"""
        data {{ int which; }}
        parameters {{ real x; }}
        model {{ target += {{{", ".join(calls)}}}[which]; }}""")
    for which, (call, function) in enumerate(calls.items(), 1):
        density = model.condition(which=which).log_density
        for x in (1e-9, 0.3, 0.99):
            assert density([x]) == pytest.approx(function(x), rel=1e-14, abs=0), call


def test_every_function_of_the_c_library_is_bound_by_name():
    bound = {}
    library = collections.defaultdict(lambda: ctypes.c_void_p(len(library) + 1))
    jit.bind_c_library(library, bound.__setitem__)
    sources = "".join(each.read_text("utf-8") for each in Path(minippl.__file__).parent.rglob("*.py"))
    assert {"exp", "log", "log1p", "pow", *re.findall(r'libm\("(\w+)"', sources)} <= bound.keys()
    assert bound["j0"] == library["_j0"].value and bound["exp"] == library["exp"].value


FORK = """
import os, signal, sys, threading, time, minippl

def density(n):
    source = f"parameters {{ real x; }} model {{ target += {n} * x; }}"
    return minippl.Model(source).condition().log_density([1.0])

def compile_on():
    for n in range(6):
        density(os.getpid() + n)

thread = threading.Thread(target=compile_on)
thread.start()
for pause in (0.02, 0.03, 0.01):  # the first falls among the imports
    time.sleep(pause)
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(density(os.getpid()) != os.getpid())
    assert os.waitpid(child, 0)[1] == 0
thread.join()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_fork_while_another_thread_compiles():
    done = subprocess.run([sys.executable, "-c", FORK], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
