import sys

import pytest

COIN = ("fit", "coin.ppl", "coin.json", "--method", "nuts", "--seed", 1, "--chains", 2, "--draws", 100)


def test_a_dask_cluster_gives_the_draws_of_a_local_run(minippl):
    distributed = pytest.importorskip("distributed")
    local = minippl(*COIN)
    with distributed.LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
        remote = minippl(*COIN, "--scheduler", cluster.scheduler_address)
    assert (remote.status, remote.out) == (0, local.out), remote.err


def test_without_dask_the_message_says_what_to_install(minippl, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    status, _, err = minippl(*COIN, "--scheduler", "unused")
    assert status == 2 and "pip install distributed" in err
