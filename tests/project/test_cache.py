"""Whatever state the compile cache is in, a fit gives the same draws."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from minippl import cache as store
from minippl.resources import folder

# Root may write anywhere, so the child gives up its right to write files instead.
NO_WRITING = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\n"
FIT = """
import json, sys, minippl
fit = minippl.fit(sys.argv[1], json.loads(sys.argv[2]), method="nuts", seed=1, chains=1, progress=False)
print(json.dumps(fit["slope"].tolist()))
"""
DATA = {"x": [0.1, 0.9, 2.2, 2.9, 4.1], "y": [1.0, 2.1, 2.8, 4.3, 4.9]}


def start(cache, data=DATA, prelude=""):
    command = [sys.executable, "-c", prelude + FIT, folder("models") / "linear.ppl", json.dumps(data)]
    environment = {**os.environ, "MINIPPL_CACHE_DIR": str(cache)}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def draws(process):
    out, err = process.communicate()
    assert (process.returncode, err) == (0, b"")
    return json.loads(out)


def entries(cache):
    return {path: path.stat().st_mtime_ns for path in cache.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A cache that two processes filled at once, and the draws of each."""
    cache = tmp_path_factory.mktemp("cache")
    return cache, [draws(process) for process in [start(cache), start(cache)]]


@pytest.fixture
def cache(filled, tmp_path):
    return shutil.copytree(filled[0], tmp_path / "cache")


@pytest.fixture
def expected(filled):
    return filled[1][0]


def test_two_processes_may_fill_it_at_once(filled, cache):
    first, second = filled[1]
    before = entries(cache)
    assert first == second == draws(start(cache))
    assert entries(cache) == before
    assert before and not any(path.suffix for path in before), "no scratch file is left"


def test_new_data_need_no_new_compile(cache, expected):
    before = entries(cache)
    longer = {"x": list(range(37)), "y": [n % 5 + n / 2 for n in range(37)]}
    assert draws(start(cache, longer)) != expected
    assert entries(cache) == before


def test_damaged_entries_are_made_again(cache, expected):
    damages = [
        lambda whole: b"",
        lambda whole: whole[: len(whole) // 2],
        lambda whole: whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:],
    ]
    damaged = {path: damages[n % 3](path.read_bytes()) for n, path in enumerate(entries(cache))}
    for path, content in damaged.items():
        path.write_bytes(content)
    assert draws(start(cache)) == expected
    assert all(path.read_bytes() != content for path, content in damaged.items())


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_cache_that_takes_no_bytes_costs_only_time(cache, expected):
    shutil.rmtree(cache / "code")
    before = entries(cache)
    assert draws(start(cache, prelude=NO_WRITING)) == expected
    assert entries(cache) == before


def test_a_cache_that_cannot_be_created_costs_only_time(tmp_path, expected):
    (tmp_path / "file").write_text("not a folder")
    assert draws(start(tmp_path / "file" / "cache")) == expected


def test_it_is_trimmed_of_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("MINIPPL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(store, "MOST_BYTES", 100_000)
    (tmp_path / "code").mkdir()
    read_lately, stale, foreign = (tmp_path / "code" / name for name in ("a" * 40, "b" * 40, "notes.txt"))
    for path in (read_lately, stale, foreign):
        path.write_bytes(b"x")
        os.utime(path, (2**32 if path is read_lately else 0, 0))
    for key in range(500):
        store.cached("code" if key % 2 else "kernels", str(key), lambda: bytes(500))
    assert 75_000 < sum(path.stat().st_size for path in entries(tmp_path)) <= 100_000
    assert [path.exists() for path in (read_lately, stale, foreign)] == [True, False, True]
