"""Chains in other processes."""

import multiprocessing
import os
import signal
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from minippl import InferenceError, Model, ModelError, load

# Half of the starts lead to a negligible mode, so that chains are started again.
SOURCE = """
data { array[2] real y; int i; }
parameters { real x; }
model { target += log_sum_exp(normal_lpdf(x | -1, 0.01), normal_lpdf(x | 1, 0.01) - 40); y ~ normal(x, 1); }
generated quantities { real noise = normal_rng(y[poisson_rng(1) > 1 ? i : 1], 1); }
"""


def test_a_process_pool():
    model, options = Model(SOURCE), {"seed": 1, "chains": 8, "draws": 50}
    posterior = model.condition({"y": [0.5, None], "i": 1})
    local = posterior.sample(**options)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        remote = posterior.sample(executor=pool, **options)
        assert all(np.array_equal(local[name], remote[name]) for name in ("x", "y", "noise"))
        assert local.diagnostics == remote.diagnostics and any(local.diagnostics["restarts"])

        resumed = posterior.sample(resume=local, executor=pool)
        assert np.array_equal(resumed["noise"], posterior.sample(resume=remote)["noise"])

        with pytest.raises(ModelError, match=r"<model>:5:.* is 3"):
            model.condition({"y": [0.5, None], "i": 3}).sample(executor=pool, **options)
        with pytest.raises(InferenceError, match="pickle"):
            posterior.sample("mh", proposal=lambda values, rng: {}, executor=pool)


COIN = ("fit", "coin.ppl", "coin.json", "--method", "nuts", "--seed", 1, "--draws", 200)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_dask_cluster_that_loses_a_worker(minippl, tmp_path):
    distributed = pytest.importorskip("distributed")
    marker = str(tmp_path / "killed")

    def sabotage():
        """The first worker to make a batch of draws is killed before it can hand them over."""
        from minippl.inference.ensemble import Local

        def draw_and_die(*arguments, draw=Local.draw):
            snapshots = draw(*arguments)
            try:
                os.mkdir(marker)
            except FileExistsError:
                return snapshots
            os.kill(os.getpid(), signal.SIGKILL)

        Local.draw = draw_and_die

    assert minippl(*COIN, "--output", "local.nc").status == 0
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**settings) as cluster:
        with distributed.Client(cluster) as client:
            client.run(sabotage)
        remote = minippl(*COIN, "--scheduler", cluster.scheduler_address)
    assert remote.status == 0, remote.err
    assert os.path.exists(marker) and np.array_equal(load("coin.nc")["theta"], load("local.nc")["theta"])


def test_without_dask_the_message_says_what_to_install(minippl, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    status, _, err = minippl(*COIN, "--scheduler", "unused")
    assert status == 2 and "pip install distributed" in err
