"""A real scheduler and real workers, on loopback only."""

import json
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from distributed import Client
from repository import EXAMPLES

import clinfit
from clinfit.cli import main

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
LINE = "y ~ a + b*x\na + b ~ 1\nprior a + b ~ normal(0, 1)\nprior sigma ~ lognormal(0, 0.3)"
DESIGN = {"x": np.linspace(-1, 1, 12)}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes = folder, []

    def start(self, *arguments):
        self.processes.append(
            subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *LOOPBACK, "--scheduler-file", "scheduler.json"],
                cwd=self.folder,
                stderr=subprocess.DEVNULL,
            )
        )
        return self.processes[-1]

    def start_worker(self, threads):
        return self.start("worker", "--no-nanny", "--nthreads", str(threads), "--local-directory", ".")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("dask"))
    try:
        cluster.start("scheduler", "--port", "0")
        cluster.start_worker(threads=2)
        with Client(scheduler_file=cluster.folder / "scheduler.json", set_as_default=False) as cluster.client:
            cluster.client.wait_for_workers(1, timeout=120)
            cluster.address = cluster.client.scheduler.address
            assert cluster.address.startswith("tcp://127.0.0.1:")
            yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()


def same_here_and_there(cluster, run):
    """`run` takes the cluster, and gives plain data."""

    def tasks_run():
        return cluster.client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)

    before, here, there = tasks_run(), run(None), run(cluster.client)
    assert tasks_run() > before + 2
    assert json.dumps(there, default=str) == json.dumps(here, default=str)


@pytest.mark.parametrize("name, method", [("theophylline", "focei"), ("decay", "least-squares")])
def test_a_point_fits_bootstrap(cluster, name, method):
    def run(where):
        files = EXAMPLES / f"{name}.model", EXAMPLES / f"{name}.csv"
        report = clinfit.fit(*files, method=method, bootstrap=8, seed=1, cluster=where).to_dict()
        return [report[key] for key in ("parameters", "bootstrap", "arguments")]

    same_here_and_there(cluster, run)


def test_a_search_and_its_bootstrap(cluster):
    def run(where):
        space = {"route": "infusion", "compartments": "1", "elimination": "linear", "error": "lognormal"}
        options = {"candidates": "WT,CRCL", "bootstrap": 2, "seed": 1, "threads": 1, "cluster": where}
        found = clinfit.build(EXAMPLES / "infusions.csv", **space, **options).to_dict()
        return [found[key] for key in ("best", "candidates", "bootstrap")]

    same_here_and_there(cluster, run)


def test_a_networks_bootstrap(cluster):
    rng = np.random.default_rng(1)
    a = rng.random(60) < 0.5
    data = {"a": a, "b": a ^ (rng.random(60) < 0.3), "c": rng.random(60) < 0.5}
    same_here_and_there(
        cluster, lambda where: clinfit.network.learn(data, bootstrap=8, seed=1, cluster=where).to_dict()
    )


def test_a_scores_bootstrap_with_imputation(cluster):
    rng = np.random.default_rng(1)
    x, z = rng.standard_normal((2, 120))
    data = {"y": rng.random(120) < 1 / (1 + np.exp(-x)), "x": x, "z": np.where(rng.random(120) < 0.1, np.nan, z)}

    def run(where):
        return clinfit.risk.fit(data, "y ~ rcs(x, 3) + z", bootstrap=10, seed=1, cluster=where).to_dict()

    same_here_and_there(cluster, run)


def test_feedback_from_the_command_line(cluster, capsys):
    def run(where):
        arguments = ["risk", "feedback", "--replicates", "6", "--years", "3", "--seed", "1", "--json"]
        assert main(arguments + ["--cluster", cluster.address] * (where is not None)) == 0
        return capsys.readouterr().out

    same_here_and_there(cluster, run)


def test_a_study_survives_a_killed_worker(cluster, tmp_path):
    doomed, journal = cluster.start_worker(threads=1), tmp_path / "study.jsonl"
    cluster.client.wait_for_workers(2, timeout=120)
    [address] = [address for address, pid in cluster.client.run(os.getpid).items() if pid == doomed.pid]
    was_busy = []

    def kill_at_work():
        wait_until(lambda: cluster.client.processing()[address] and journal.exists())
        doomed.kill()
        was_busy.append(len(journal.read_text().splitlines()))

    killer = threading.Thread(target=kill_at_work)
    killer.start()
    there = clinfit.study(LINE, DESIGN, replicates=30, seed=1, cluster=cluster.address, out=journal)
    killer.join()
    assert was_busy[0] <= 30 and len(cluster.client.nthreads()) == 1
    assert there.estimates().equals(clinfit.study(LINE, DESIGN, replicates=30, seed=1, threads=1).estimates())


def test_a_workers_refusal_reaches_the_user(cluster):
    with pytest.raises(clinfit.ClinfitError, match="FOCEI is for models with group effects"):
        clinfit.study(LINE, DESIGN, method="focei", cluster=cluster.client)
    assert cluster.client.status == "running"


def test_misuse_is_refused():
    with pytest.raises(clinfit.ClinfitError, match="--bootstrap"):
        clinfit.fit(EXAMPLES / "decay.model", EXAMPLES / "decay.csv", cluster=4)
    with pytest.raises(clinfit.ClinfitError, match="scheduler's address"):
        clinfit.study(LINE, DESIGN, cluster=4)
