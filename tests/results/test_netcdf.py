import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5netcdf
import h5py
import numpy as np
import pytest
import xarray
from support.fits import fit_of, importance_fit, varied_fit

import minippl
from minippl.results.arviz_lines import import_arviz
from minippl.results.files import check_writable
from minippl.results.groups import pointwise_group
from minippl.results.record import Datum, Drawn

arviz = import_arviz()
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals, links and resource limits")


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "my fit é.nc"
    varied_fit().save(path)
    return path


def plain(value):
    """Records as nested lists that compare by dtype, shape and bytes."""
    if isinstance(value, np.ndarray):
        return [value.dtype, value.shape, value.tobytes()]
    if hasattr(value, "items"):
        return [[key, plain(member)] for key, member in value.items()]
    return [plain(member) for member in value] if isinstance(value, tuple | list) else value


FITS = {
    "varied": varied_fit,
    "long source": lambda: varied_fit(source="// é\n" * 100_000, partial=True),
    "weighted": lambda: importance_fit(np.random.default_rng(0)),
    "no draws": lambda: fit_of({"partial": True}, x=np.empty((4, 0, 2))),
    "no variables": fit_of,
    "strided": lambda: fit_of(x=np.arange(240.0).reshape(3, 4, 20).transpose(1, 2, 0)[:, ::2]),
    "missing scalar": lambda: fit_of(
        {"data": {"y": Datum(np.array(0), (), True, np.array(True))}},
        y=Drawn(np.arange(20).reshape(2, 10, 1), "missing data"),
    ),
    "clashes": lambda: fit_of(
        {"data": {"draw": Datum(np.array(2)), "x": Datum(np.ones(2), ("draw",))}},
        chain=np.ones((2, 5)),
        chain_=np.zeros((2, 5)),
        a=Drawn(np.ones((2, 5, 2)), dims=("draw",)),
        a_dim_0=np.ones((2, 5)),
    ),
}


@pytest.mark.parametrize("name", FITS)
def test_a_loaded_fit_equals_the_fresh_one(name, tmp_path):
    fresh, path = FITS[name](), tmp_path / "fit.nc"
    fresh.save(path)
    loaded = minippl.load(path)
    assert plain(loaded._record) == plain(fresh._record)
    assert (loaded.summary(), loaded.warnings) == (fresh.summary(), fresh.warnings)
    read, converted = arviz.from_netcdf(str(path)), fresh.to_arviz()
    for title in ("posterior", "sample_stats", "observed_data", "constant_data", "weighted_draws"):
        assert (title in read) == (title in converted)
        if title in read:
            xarray.testing.assert_identical(read[title], converted[title])


def test_the_layout_that_arviz_reads(saved):
    data = arviz.from_netcdf(str(saved))
    posterior = data["posterior"]
    assert posterior["S"].dims == ("chain", "draw", "J", "J_2")
    assert list(posterior["J"].values) == list(posterior["J_2"].values) == varied_fit()._record.labels["J"]
    assert list(posterior["chain"].values) == list(posterior["t.1_dim_0"].values) == [1, 2]
    assert list(posterior["y_missing"].values) == [2] and list(posterior["W_missing"].values) == [
        "1,2",
        "3,1",
    ]
    assert posterior["draw_"].dtype == np.int64 and data["sample_stats"]["diverging"].dtype == bool
    np.testing.assert_array_equal(data["observed_data"]["y"], [4, np.nan, 6])
    assert data["constant_data"]["J_"] == 3
    assert float(arviz.summary(data, round_to="none").loc["mu", "ess_bulk"]) == pytest.approx(
        varied_fit().summary()["mu"]["ess_bulk"]
    )
    with h5netcdf.File(saved) as file:
        assert file.attrs["minippl_format_version"] == 1
        assert file.attrs["model_source"] == varied_fit()._record.source


def test_a_fit_that_arviz_saved_again_still_loads(saved, tmp_path):
    arviz.from_netcdf(str(saved)).to_netcdf(str(tmp_path / "again.nc"))
    assert plain(minippl.load(tmp_path / "again.nc")._record) == plain(varied_fit()._record)


def test_format_version_1_still_opens():
    """Never write this file again: it stands for the fits that users have kept."""
    fit = minippl.load(Path(__file__).with_name("version-1.nc"))
    assert (fit.method, fit.seed, list(fit.summary())) == ("gibbs", 1, ["theta", "y[3]"])
    assert fit["y"].shape == (2, 100, 5) and fit["y"][0, 0, [0, 1, 3, 4]].tolist() == [1, 0, 1, 1]
    row = fit.summary()["theta"]
    assert row["mean"] == pytest.approx(5 / 8, abs=4 * row["mcse"])
    assert fit._record.labels == {"N": list("abcde")} and "y ~ bernoulli(theta);" in fit._record.source


def test_pointwise_arrays_take_the_dimensions_of_their_data():
    arrays = {"x": np.ones((2, 60, 3)), "W": np.ones((2, 60, 3)), "y": np.ones((2, 60, 2))}
    group = pointwise_group(varied_fit()._record, arrays | {"log(x)": np.ones((2, 60, 5))})
    assert [array.dims[2] for array in group.arrays.values()] == [
        "J",
        "J",
        "y_observed",
        "log(x)_point_dim_0",
    ]
    assert list(group.coordinates["y_observed"]) == [1, 3]


def test_resampled_draws_are_marked():
    data = importance_fit(np.random.default_rng(0)).to_arviz()
    assert data["posterior"].attrs["resampled"] == 1
    assert data["weighted_draws"]["theta"].shape == data["weighted_draws"]["log_weight"].shape == (4000,)
    assert "resampled" not in varied_fit().to_arviz()["posterior"].attrs


def test_an_object_among_the_settings_is_not_pickled(tmp_path):
    varied_fit(settings={"proposal": range(3)}).save(tmp_path / "fit.nc")
    assert minippl.load(tmp_path / "fit.nc")._record.settings == {"proposal": "range(0, 3)"}


def test_what_is_not_a_fit_is_refused(saved, tmp_path):
    (tmp_path / "draws.csv").write_text("chain,draw\n")
    (tmp_path / "cut.nc").write_bytes(saved.read_bytes()[:-100])
    h5py.File(tmp_path / "other.nc", "w").close()
    with h5py.File(saved, "r+") as file:
        file.attrs["minippl_format_version"] = 2
    messages = {
        "absent.nc": "cannot read the fit",
        ".": "cannot read the fit",
        "draws.csv": "not a saved fit",
        "cut.nc": "damaged",
        "other.nc": "not a fit that minippl saved",
        saved.name: "newer minippl",
    }
    for name, message in messages.items():
        with pytest.raises(minippl.DataError, match=message):
            minippl.load(tmp_path / name)


def test_a_changed_byte_is_noticed_or_harmless(saved):
    original, expected, noticed = saved.read_bytes(), plain(varied_fit()._record), 0
    for position in np.random.default_rng(0).integers(len(original), size=100):
        changed = bytearray(original)
        changed[position] ^= 0x55
        saved.write_bytes(changed)
        try:
            assert plain(minippl.load(saved)._record) == expected
        except minippl.DataError:
            noticed += 1
    assert noticed > 40


SAVE = """
import resource, sys, numpy as np, minippl
from minippl.results.groups import pointwise_group
from minippl.results.record import Record, Drawn
fit = minippl.Fit(Record({"x": Drawn(np.ones((4, 1000, 250)))}, "nuts", 2))
"""


@posix_only
def test_a_full_disk_leaves_the_earlier_file_whole(saved):
    before = saved.read_bytes()
    script = f"""{SAVE}
for room in 0, 100, 3000, 10**6, 8_012_000:
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    try:
        fit.save(sys.argv[1])
    except minippl.MinipplError as error:
        print(str(error).rpartition(": ")[2])
"""
    done = subprocess.run([sys.executable, "-c", script, saved], capture_output=True, text=True)
    assert (done.returncode, done.stderr, done.stdout) == (0, "", "File too large\n" * 5)
    assert saved.read_bytes() == before and os.listdir(saved.parent) == [saved.name]


@posix_only
def test_a_kill_while_saving_leaves_a_whole_file(saved):
    with subprocess.Popen([sys.executable, "-c", SAVE + "while True: fit.save(sys.argv[1])", saved]) as child:
        caught = False
        while not caught and child.poll() is None:
            child.send_signal(signal.SIGSTOP)
            os.waitpid(child.pid, os.WUNTRACED)
            caught = any(scratch.stat().st_size for scratch in saved.parent.glob(".*.tmp"))
            child.send_signal(signal.SIGKILL if caught else signal.SIGCONT)
            time.sleep(0.003)
    assert caught and minippl.load(saved).seed in (2**70, 2)


def test_saving_over_a_file_that_arviz_has_open(saved):
    data = arviz.from_netcdf(str(saved))
    assert minippl.load(saved).seed == 2**70
    try:
        varied_fit(seed=3).save(saved)
    except minippl.OptionError as fault:  # Windows does not let an open file be replaced
        assert os.name == "nt" and "has it open" in str(fault)
        assert minippl.load(saved).seed == 2**70 and os.listdir(saved.parent) == [saved.name]
    else:
        assert minippl.load(saved).seed == 3
    assert "mu" in data["posterior"]


@posix_only
def test_unwritable_outputs_are_found_beforehand(tmp_path):
    model = tmp_path / "model.ppl"
    model.write_text("model {}")
    (tmp_path / "link.nc").symlink_to(model)
    os.mkfifo(tmp_path / "pipe")
    messages = {
        "absent/fit.nc": "there is no folder",
        ".": "it is a folder",
        "pipe": "not a regular file",
        "model.ppl": "would overwrite the input",
        "link.nc": "would overwrite the input",
        "x" * 300: "too long",
    }
    for name, message in messages.items():
        with pytest.raises(minippl.OptionError, match=message):
            check_writable(tmp_path / name, [model])
    check_writable(tmp_path / "fit.nc", [model])
    assert sorted(os.listdir(tmp_path)) == ["link.nc", "model.ppl", "pipe"]
