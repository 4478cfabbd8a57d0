"""Every run compiles into a cache of its own, and may compile as if for an older processor."""

import os
import tempfile

import pytest

# LLVM's names for levels of x86-64, and those of their features that minippl asks about.
PROCESSORS = {"x86-64": [], "x86-64-v3": ["avx2", "fma"]}


def pytest_addoption(parser):
    parser.addoption("--processor", choices=list(PROCESSORS), help="compile for this level of x86-64")
    parser.addoption("--compile-cache", metavar="FOLDER", help="keep compiled code here between runs")


def pytest_configure(config):
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    patch.setenv("MPLBACKEND", "Agg")  # on a desktop, Matplotlib would otherwise load a window toolkit
    if not hasattr(config, "workerinput"):  # pytest-xdist's workers inherit the folder
        scratch = tempfile.TemporaryDirectory(prefix="minippl-tests-")
        config.add_cleanup(scratch.cleanup)
        patch.setenv("MINIPPL_CACHE_DIR", os.path.abspath(config.getoption("compile_cache") or scratch.name))
    if processor := config.getoption("processor"):
        import llvmlite.binding as llvm

        features = llvm.FeatureMap.fromkeys(PROCESSORS[processor], True)
        patch.setattr(llvm, "get_host_cpu_name", lambda: processor)
        patch.setattr(llvm, "get_host_cpu_features", lambda: features)
