import shutil
import signal
import subprocess
import sys

import filelock
import gymnasium
import numpy as np
import psutil
import pytest
import yaml

import rce_vision
from rce_vision.cli.commands import run_command
from rce_vision.runs.directory import RunFiles
from rce_vision.settings.schema import PIXEL_SETTINGS
from rce_vision.sweeps.local_executor import LocalExecutor
from rce_vision.sweeps.plan import expand_grid, read_plan
from tests.helpers import (
    ROOT,
    SHORT_RUN_SETTINGS,
    format_flags,
    have_equal_weights,
    load_weights,
    read_directory,
    read_metric_rows,
    wait_until,
)
from tests.sweeps import user_script
from tests.sweeps.helpers import read_results
from tests.toy_runs import TOY_RUN_SETTINGS


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--algos rce sqill", "unknown algo 'sqill'"),
        ("--gamma 0.9 2", "gamma: input should be less than 1"),
        ("--seeds 1,2", "seed: input should be a valid integer"),
        ("--jobs 0", "jobs must be at least 1"),
        ("--gpus-per-run 0.5", "needs a Ray address"),
        ("--ray-address local --gpus-per-run 2", "must be from 0 to 1"),
        ("--ray-address local --gpus-per-run 0 --device cuda", "hides all GPUs"),
        ("--ray-address local", "must be HOST:PORT or auto"),
    ],
)
def test_invalid_argument_is_rejected_before_any_run_starts(tmp_path, capsys, arguments, message):
    arguments = ["--tasks", "clearing", "--out", str(tmp_path / "out"), *arguments.split()]
    assert run_command("sweep", arguments) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_oversized_grid_class_value_and_used_or_locked_directory_are_rejected(tmp_path):
    with pytest.raises(rce_vision.RceVisionError, match="at most 10,000"):
        rce_vision.sweep("clearing", tmp_path, seeds=range(2**32))
    with pytest.raises(rce_vision.RceVisionError, match="takes encoder by name"):
        rce_vision.sweep("clearing", tmp_path, encoder=user_script.PoolingEncoder)
    (tmp_path / "notes.txt").touch()
    with pytest.raises(rce_vision.RceVisionError, match="not an empty"):
        rce_vision.sweep("clearing", tmp_path)
    with (
        filelock.FileLock(tmp_path / "locked" / ".lock"),
        pytest.raises(rce_vision.RceVisionError, match="another sweep"),
    ):
        rce_vision.sweep("clearing", tmp_path / "locked")


def test_sweep_continues_after_a_failure_and_skips_finished_runs(tmp_path, capsys, toy_run):
    settings = SHORT_RUN_SETTINGS | TOY_RUN_SETTINGS | {"examples": toy_run.folder / "examples"}
    task = settings.pop("env")
    arguments = ["--tasks", "missing.py:make", task, "--out", str(tmp_path)]
    with pytest.raises(SystemExit, match="1"):
        run_command("sweep", arguments + format_flags(**settings))
    assert "there is no Python file at missing.py" in capsys.readouterr().out
    failed, finished = read_results(tmp_path)
    assert (failed.state, finished.state) == ("failed", "finished")
    assert have_equal_weights(finished, toy_run)

    RunFiles(finished.folder).video.unlink()
    original_files = read_directory(finished.folder.parent)
    assert rce_vision.sweep(task, tmp_path, **settings) == [finished]
    assert read_directory(finished.folder.parent) == original_files
    assert len(read_plan(tmp_path)) == 2


def test_stored_sweep_resumes_in_its_original_paths(tmp_path):
    directory = shutil.copytree(ROOT / "tests/stored/sweep-v1", tmp_path / "sweep")
    (stored_job,) = read_plan(directory)
    (run_directory,) = directory.glob("clearing/rce/*/seed0")
    (run_directory / "final.mp4").unlink()
    original_files = read_directory(run_directory)
    (config := tmp_path / "tiny.yaml").write_text(yaml.safe_dump(stored_job.config))

    results = rce_vision.sweep(
        "clearing", directory, seeds=[0, 1], config=config, proprioception="hand"
    )
    assert [(result.folder, result.state) for result in results] == [
        (run_directory, "finished"),
        (run_directory.with_name("seed1"), "finished"),
    ]
    assert read_directory(run_directory) == original_files


def test_code_references_and_mapping_values_reach_the_worker(
    tmp_path, capsys, monkeypatch, slider_examples
):
    spec = gymnasium.envs.registration.EnvSpec("Slider-v0", user_script.SliderEnv)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    monkeypatch.chdir(ROOT / "tests/sweeps")
    (result,) = rce_vision.sweep(
        spec.id,
        tmp_path,
        "user_script.py:DelayedRce",
        examples=slider_examples,
        encoder="user_script:PoolingEncoder",
        encoder_options={"grid": 3},
        algo_options={"delay": 2**-10},
        env_kwargs={"label": "b", "succeeds": True},
        **user_script.SETTINGS,
    )
    assert result.state == "finished", result.error
    assert load_weights(result)["encoder.linear.weight"].shape == (4, 27)
    assert read_metric_rows(result.folder)[-2]["train/delay"] == 2**-10
    assert "label=b" in result.folder.with_suffix(".log").read_text()
    assert "finished, success 100%" in capsys.readouterr().err


def test_state_observations_reach_the_worker_and_an_estimate_is_labeled(tmp_path, capsys):
    upright_states = np.random.default_rng(0).normal([1, 0, 0], 0.01, (40, 3))
    np.save(tmp_path / "states.npy", upright_states)
    settings = {
        name: value for name, value in user_script.SETTINGS.items() if name not in PIXEL_SETTINGS
    }
    (result,) = rce_vision.sweep(
        "Pendulum-v1",
        tmp_path / "sweep",
        examples=tmp_path / "states.npy",
        observation_type="state",
        episode_steps=8,
        **settings,
    )
    assert (result.state, result.success) == ("finished", None), result.error
    assert f"finished, estimated success {result.estimated_success:.0%}" in capsys.readouterr().err


def test_capacity_falls_as_runs_need_more_cores_or_memory(monkeypatch):
    monkeypatch.setattr("rce_vision.sweeps.local_executor.get_usable_core_count", lambda: 8)
    monkeypatch.setattr("rce_vision.sweeps.local_executor.get_free_memory", lambda: 20e9)
    variants = [
        {},
        {"threads": [1, 4]},
        {"image_size": [128], "steps": [100_000]},
        {"task": ["mine:make_env"], "steps": [100_000], "cameras": ["a,b"]},
        {"task": ["mine:make_env"], "steps": [100_000], "observation_type": ["state"]},
    ]
    grids = [expand_grid(None, {"task": ["clearing"]} | variant) for variant in variants]
    assert [LocalExecutor().get_capacity(grid) for grid in grids] == [8, 2, 2, 4, 8]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_stopped_sweep_saves_its_run_and_resumes(tmp_path, slider_examples, signal_number):
    settings = {"encoder": "pooling", "algo_options": "{delay: 0.1}", "steps": 300}
    flags = format_flags(
        tasks="slider", algos="delayed", out=tmp_path, examples=slider_examples, **settings
    )
    with subprocess.Popen([sys.executable, user_script.__file__, *flags]) as driver:
        wait_until(lambda: any(tmp_path.glob("*/*/*/*/report.html")) or driver.poll() is not None)
        (worker,) = psutil.Process(driver.pid).children()
        driver.send_signal(signal_number)
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    (result,) = read_results(tmp_path)
    assert result.state == "unfinished"
    assert "Saved at step" in result.folder.with_suffix(".log").read_text()
    if signal_number == signal.SIGINT:
        assert driver.returncode == 130
        (resumed,) = rce_vision.sweep(
            "slider", tmp_path, "delayed", examples=slider_examples, **settings
        )
        assert (resumed.folder, resumed.state) == (result.folder, "finished"), resumed.error
