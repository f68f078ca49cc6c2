"""Each failure gives an error that names its cause, and loses no data."""

import contextlib
import errno
import functools
import os
import pickle
import resource
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.quality.crash_recovery import read_untimed_rows
from rce_vision import RceVisionError
from rce_vision.agents.agent import Agent
from rce_vision.cli.commands import run_command
from rce_vision.envs.simulation.sawyer import Sawyer
from rce_vision.inference.checkpoint import load_checkpoint
from rce_vision.inference.policy import RolloutPolicy
from rce_vision.replay import memory
from rce_vision.runs import metrics
from rce_vision.settings.loading import resolve_config
from rce_vision.utils.serialization import CorruptFileError, open_archive
from tests.helpers import (
    ROOT,
    have_equal_weights,
    read_directory,
    resume_run,
    train_briefly,
    train_until_interrupted,
)
from tests.toy_runs import train_toy, train_toy_until_interrupted
from tests.tracking.callbacks import StepRecorder

pytestmark = pytest.mark.usefixtures("_skip_media")

ROW_LINE = '{"env_step": 1, "wall_s": 1}\n'
HOLD_RUN_LOCK = """
import pathlib, sys
from rce_vision.runs.directory import lock_run_directory
from rce_vision.settings.loading import resolve_config

config = resolve_config(task="clearing")
with lock_run_directory(config, pathlib.Path(sys.argv[1]), is_resumed=True):
    print("locked", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def copy_interrupted_run(tmp_path_factory):
    """Return a function that copies a run, interrupted at `step`, which is trained only once."""

    @functools.cache
    def train_once(step, needs_simulator):
        train = train_until_interrupted if needs_simulator else train_toy_until_interrupted
        return train(tmp_path_factory.mktemp("interrupted"), step)

    def copy_run(destination, step=96, needs_simulator=False):
        return shutil.copytree(train_once(step, needs_simulator), destination, dirs_exist_ok=True)

    return copy_run


@pytest.mark.parametrize(
    "failing_file",
    ["config.yaml", "0003.png", "replay-", "state-", "policy.", "report.", "final.mp4"],
)
def test_full_disk_causes_no_data_loss(toy_run, copy_interrupted_run, tmp_path, failing_file):
    def flush_or_fail(path):
        if failing_file in path.name:
            os.truncate(path, 10)
            raise OSError(errno.ENOSPC, "No space left on device")

    if failing_file not in ("config.yaml", "0003.png"):  # These precede any snapshot.
        copy_interrupted_run(tmp_path)
    saved = {
        file: data for file, data in read_directory(tmp_path).items() if "replay-" in file.name
    }
    with (
        mock.patch("rce_vision.utils.filesystem.flush_to_disk", flush_or_fail),
        mock.patch("rce_vision.training.run_examples.flush_to_disk", flush_or_fail),
        pytest.raises(RceVisionError, match=r"disk .* is full.*--resume"),
    ):
        train_toy(tmp_path, resume=True)
    assert saved.items() <= read_directory(tmp_path).items()
    recorder = StepRecorder()
    assert have_equal_weights(train_toy(tmp_path, resume=True, callbacks=[recorder]), toy_run)
    assert len(recorder.steps) <= (2 if saved else 3)
    assert read_untimed_rows(tmp_path) == read_untimed_rows(toy_run.folder)


def test_failed_append_leaves_no_partial_line(tmp_path):
    (file := tmp_path / "metrics.jsonl").touch()
    metrics.append_row(file, {"env_step": 1})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (file.stat().st_size + 5, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            metrics.append_row(file, {"env_step": 2})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert file.read_text() == '{"env_step": 1}\n'


@given(length=st.integers(0, 5 * len(ROW_LINE)), row_count=st.integers(0, 5))
def test_truncate_rows_keeps_exactly_row_count_rows_or_raises(tmp_path_factory, length, row_count):
    file, text = tmp_path_factory.mktemp("log") / "metrics.jsonl", (ROW_LINE * 5)[:length]
    file.write_text(text)
    if row_count > text.count("\n"):
        with pytest.raises(RceVisionError, match=f"had written {row_count}"):
            metrics.truncate_rows(file, row_count)
        assert file.read_text() == text
    else:
        metrics.truncate_rows(file, row_count)
        assert file.read_text() == ROW_LINE * row_count


def truncate_file(file):
    os.truncate(file, file.stat().st_size // 2)


def flip_bit(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize(
    ("pattern", "corrupt"),
    [("state-*", truncate_file), ("state-*", flip_bit), ("replay-*", Path.unlink)],
)
def test_damaged_snapshot_falls_back_to_the_previous_one(
    toy_run, copy_interrupted_run, tmp_path, caplog, pattern, corrupt
):
    corrupt(latest := max(copy_interrupted_run(tmp_path, 100).glob(f"resume/{pattern}")))
    assert have_equal_weights(resume_run(tmp_path), toy_run)
    assert read_untimed_rows(tmp_path) == read_untimed_rows(toy_run.folder)
    assert latest.name in caplog.text
    assert "from step 48" in caplog.text


@given(position=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7))
def test_flipped_bit_never_gives_wrong_values(tmp_path_factory, position, bit):
    np.savez(file := tmp_path_factory.mktemp("arrays") / "a.npz", values=np.arange(9))
    data = bytearray(file.read_bytes())
    data[int(position * len(data))] ^= 1 << bit
    file.write_bytes(data)
    with contextlib.suppress(CorruptFileError), open_archive(file) as stored:
        assert stored["values"].tolist() == list(range(9))


def test_extended_run_falls_back_to_the_finished_run(toy_run, tmp_path):
    copies = [shutil.copytree(toy_run.folder, tmp_path / name, symlinks=True) for name in "ab"]
    train_toy_until_interrupted(copies[0], 148, steps=200, resume=True)
    truncate_file(max(copies[0].glob("resume/state-*")))
    (copies[0] / "versions.json").write_text("{")
    assert have_equal_weights(*(resume_run(copy, steps=200) for copy in copies))
    assert read_untimed_rows(copies[0]) == read_untimed_rows(copies[1])


def test_damage_to_every_snapshot_changes_nothing(copy_interrupted_run, tmp_path):
    truncate_file(first := min(copy_interrupted_run(tmp_path, 100).glob("resume/replay-*")))
    before = read_directory(tmp_path)
    with pytest.raises(RceVisionError, match=f"{first.name} is truncated"):
        resume_run(tmp_path)
    assert read_directory(tmp_path) == before


def test_snapshot_from_a_later_release_is_rejected(tmp_path):
    with mock.patch("rce_vision.training.snapshots.FORMAT_VERSION", 99):
        train_toy_until_interrupted(tmp_path)
    with pytest.raises(RceVisionError, match="format version 99"):
        resume_run(tmp_path)


def test_snapshot_is_never_unpickled(copy_interrupted_run, tmp_path):
    for file in copy_interrupted_run(tmp_path).glob("resume/state-*"):
        np.savez(file, description=np.array([{}], object))
    with mock.patch.object(pickle, "load") as load, pytest.raises(RceVisionError, match="damaged"):
        resume_run(tmp_path)
    load.assert_not_called()


def test_second_process_on_the_same_run_is_rejected(copy_interrupted_run, tmp_path, capsys):
    before = read_directory(copy_interrupted_run(tmp_path))
    command = [sys.executable, "-c", HOLD_RUN_LOCK, tmp_path]
    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as first:
        assert first.stdout.readline() == b"locked\n"
        assert run_command("train-pixels", ["--resume", "--out", str(tmp_path)]) == 2
    assert capsys.readouterr().err == f"error: another process is training in {tmp_path}\n"
    assert read_directory(tmp_path) == before


def update_to_nan_weights(agent, *arguments, run_updates=Agent.run_updates):
    update_metrics = run_updates(agent, *arguments)
    agent.policy.actor.layers[0].bias.data[0] = np.nan
    return update_metrics


def apply_excessive_force(simulator, *arguments, apply_action=Sawyer.apply_action):
    simulator.data.qfrc_applied[0] = 1e30
    apply_action(simulator, *arguments)


def compute_nan_actions(*arguments, compute_actions=RolloutPolicy.compute_actions, **options):
    return compute_actions(*arguments, **options) * np.nan


@pytest.mark.parametrize(
    ("owner", "method", "fault", "message"),
    [
        (Agent, "run_updates", update_to_nan_weights, "loss stopped being finite near step 48"),
        (RolloutPolicy, "compute_actions", compute_nan_actions, "4 finite numbers"),
        (Sawyer, "apply_action", apply_excessive_force, "simulation diverged"),
    ],
)
def test_non_finite_values_stop_the_run_and_keep_it_resumable(
    toy_run,
    finished_run,
    copy_interrupted_run,
    tmp_path,
    monkeypatch,
    owner,
    method,
    fault,
    message,
):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes its warnings to a file here.
    needs_simulator = owner is not Agent
    run = copy_interrupted_run(tmp_path / "run", needs_simulator=needs_simulator)
    with mock.patch.object(owner, method, fault), pytest.raises(RceVisionError, match=message):
        resume_run(run)
    assert RolloutPolicy(load_checkpoint(run).network).is_finite()
    assert have_equal_weights(resume_run(run), finished_run if needs_simulator else toy_run)


def test_replay_larger_than_memory_is_rejected(tmp_path):
    with pytest.raises(RceVisionError, match=r"replay needs 17328.0 GB .* lower replay_size"):
        train_briefly(tmp_path / "run", steps=10**9, replay_size=10**9)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("cgroup", "file"),
    [
        ("0::/job/step", "job/memory.max"),
        ("4:memory:/job/step", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_replay_larger_than_the_cgroup_limit_is_rejected(tmp_path, monkeypatch, cgroup, file):
    monkeypatch.setattr(memory, "_PROCESS_CGROUPS", tmp_path / "groups")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    (tmp_path / "groups").write_text(f"{cgroup}\n")
    (tmp_path / "memory.max").write_text("max\n")
    config = resolve_config(task="clearing")
    memory.validate_replay_memory(config, config.env_spec.make(), on_cpu=True)
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("100000000\n")
    with pytest.raises(RceVisionError, match="lower replay_size"):
        memory.validate_replay_memory(config, config.env_spec.make(), on_cpu=True)
