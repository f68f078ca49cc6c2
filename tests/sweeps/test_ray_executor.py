"""Sweeps on a real two-node Ray cluster, whose nodes train in separate directories."""

import ipaddress
import json
import os
import subprocess
import sys
import tempfile

import psutil
import pytest

import rce_vision
from rce_vision.runs.directory import RunFiles
from tests.helpers import ROOT, format_flags, have_equal_weights, read_metric_rows, wait_until
from tests.ray_cluster import LOOPBACK_ONLY
from tests.sweeps import user_script
from tests.sweeps.helpers import read_results

STEPS = 700


@pytest.fixture(scope="module")
def cluster():
    """The launcher process, the cluster's description and the environment for a driver."""
    with tempfile.TemporaryDirectory() as directory:  # Ray's sockets need a short path.
        variables = os.environ | LOOPBACK_ONLY | {"HOME": directory, "TMPDIR": directory}
        variables.pop("CUDA_VISIBLE_DEVICES", None)
        with subprocess.Popen(
            [sys.executable, "-m", "tests.ray_cluster"],
            cwd=ROOT,
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as launcher:
            yield launcher, json.loads(launcher.stdout.readline()), variables


def start_driver(cluster, *arguments, **settings):
    _, description, variables = cluster
    flags = format_flags(tasks="slider", ray_address=description["address"], **settings)
    return subprocess.Popen(
        [sys.executable, user_script.__file__, *flags, *arguments],
        cwd=ROOT / "tests/sweeps",  # Not the nodes' working directory.
        env=variables,
        stderr=subprocess.PIPE,
        text=True,
    )


def has_saved_progress(run_directory):
    return len(RunFiles(run_directory).list_snapshots()) > 1  # The first is from step 0.


def test_code_references_resolve_on_a_node_and_zero_gpus_hides_all(
    tmp_path, cluster, slider_examples
):
    references = {"algos": "user_script.py:DelayedRce", "encoder": "user_script:PoolingEncoder"}
    with start_driver(
        cluster, out=tmp_path, examples=slider_examples, gpus_per_run=0, **references
    ) as driver:
        stderr = driver.communicate()[1]
    assert driver.returncode == 0, stderr
    (result,) = read_results(tmp_path)
    assert "train/delay" in read_metric_rows(result.folder)[-2]
    assert "CUDA_VISIBLE_DEVICES=''" in result.folder.with_suffix(".log").read_text()


def test_run_with_registered_components_resumes_exactly_after_its_node_is_killed(
    tmp_path, cluster, slider_examples
):
    launcher, description, _ = cluster
    out = tmp_path / "sweep"
    settings = {"examples": slider_examples, "encoder": "pooling", "steps": STEPS}
    flags = {"algos": "delayed", "algo_options": "{delay: 0.25}", "gpus_per_run": 0.5}
    with start_driver(cluster, "--seeds", "0", "1", out=out, **settings | flags) as driver:
        try:
            wait_until(lambda: sum(map(has_saved_progress, out.glob("*/*/*/seed*/"))) == 2)
            for process in psutil.Process(launcher.pid).children(recursive=True):
                for connection in process.net_connections():
                    address = ipaddress.ip_address(connection.laddr.ip.removeprefix("::ffff:"))
                    assert address.is_loopback
            raylet = psutil.Process(description["raylet_pid"])
            for process in [raylet, *raylet.children(recursive=True)]:
                process.kill()
            stderr = driver.communicate(timeout=200)[1]
        finally:
            driver.kill()

    assert driver.returncode == 0, stderr
    (moved,) = [
        result for result in read_results(out) if f"{result.job.name} lost its worker" in stderr
    ]
    log = moved.folder.with_suffix(".log").read_text()
    assert log.count("saved at step 0\n") == 1, "the run restarted from step 0"
    assert "CUDA_VISIBLE_DEVICES='0'" in log
    uninterrupted = rce_vision.train(
        "slider", out=tmp_path / "run", algo="delayed", seed=moved.job.seed, quiet=True, **settings
    )
    assert have_equal_weights(moved, uninterrupted)
