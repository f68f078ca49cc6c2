import shutil
import signal

import numpy as np
import pytest

from benchmarks.quality.crash_recovery import kill_and_resume, read_untimed_rows
from rce_vision import RceVisionError, load_policy
from rce_vision.inference.checkpoint import load_checkpoint
from rce_vision.settings.loading import resolve_config
from tests.helpers import (
    SHORT_RUN_SETTINGS,
    have_equal_weights,
    read_directory,
    read_metric_rows,
    resume_run,
)
from tests.toy_runs import TOY_EXAMPLES, TOY_RUN_SETTINGS, train_toy, train_toy_until_interrupted
from tests.tracking.callbacks import StepRecorder

pytestmark = pytest.mark.usefixtures("_skip_media")


class SignalAtStep(StepRecorder):
    def __init__(self, step, signal_number):
        super().__init__()
        self.step, self.signal_number = step, signal_number

    def on_step(self, trainer):
        super().on_step(trainer)
        if trainer.step == self.step:
            signal.raise_signal(self.signal_number)


def assert_same_run(result, reference):
    assert have_equal_weights(result, reference)
    assert read_untimed_rows(result.folder) == read_untimed_rows(reference.folder)
    assert result.score == reference.score


@pytest.mark.parametrize("step", [48, 96, 100])
def test_interrupted_and_moved_run_matches_uninterrupted_run(toy_run, tmp_path, step):
    moved = train_toy_until_interrupted(tmp_path / "a", step).rename(tmp_path / "b")
    recorder = StepRecorder()
    assert_same_run(resume_run(moved, callbacks=[recorder]), toy_run)
    assert recorder.steps[0] == step
    wall_times = [row["wall_s"] for row in read_metric_rows(moved)]
    assert wall_times == sorted(wall_times)


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "random_size", "examples": None, "replay_size": 100, "envs": 2, "workers": 1},
        {"config": "paper", "colour_jitter": 0.1, "affine_jitter": 0.1},
    ],
    ids=["full replay buffer and worker", "paper preset with jitter"],
)
def test_other_settings_resume_exactly(tmp_path, settings):
    settings = settings | {"steps": 200, "eval_every": 100, "updates_per_step": 0.2}
    train_toy_until_interrupted(tmp_path / "a", 180, **settings)
    assert_same_run(resume_run(tmp_path / "a"), train_toy(tmp_path / "b", **settings))


def test_kills_at_random_times_do_not_change_the_result(tmp_path):
    settings = SHORT_RUN_SETTINGS | TOY_RUN_SETTINGS | {"steps": 480, "eval_every": 480}
    settings["env"] = "tests.toy_runs:SquareToy-v0"  # Each new process must register the id.
    counts = kill_and_resume(tmp_path, kills=4, seed=0, settings=settings)
    assert counts["kills"] == 4
    assert counts["kills_during_saves"] >= 1
    assert counts["identical_runs"] == counts["runs"]


@pytest.mark.parametrize(
    ("signal_number", "expected_error"),
    [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)],
)
def test_signal_saves_the_run_before_exiting(
    toy_run, tmp_path, caplog, signal_number, expected_error
):
    handler, callback = signal.getsignal(signal_number), SignalAtStep(96, signal_number)
    with pytest.raises(expected_error):
        train_toy(tmp_path, callbacks=[callback])
    assert "Saved at step 96" in caplog.text
    assert signal.getsignal(signal_number) is handler
    assert_same_run(resume_run(tmp_path, callbacks=[callback]), toy_run)
    assert callback.steps == [48, 96, 100]


def test_ctrl_c_before_the_first_evaluation_leaves_a_policy(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train_toy(tmp_path, eval_every=1000, callbacks=[SignalAtStep(48, signal.SIGINT)])
    assert not any("eval/episodes" in row for row in read_metric_rows(tmp_path))
    assert load_checkpoint(tmp_path).run_metadata.env_step == 48
    assert np.isfinite(load_policy(tmp_path).act(np.zeros((32, 32, 3), np.uint8))).all()


@pytest.mark.parametrize("first_missing_file", ["config.yaml", "examples", "resume/state-*"])
def test_run_killed_before_its_first_snapshot_restarts(toy_run, tmp_path, first_missing_file):
    (tmp_path / "resume").mkdir()
    if first_missing_file == "config.yaml":
        (tmp_path / ".partial-config.yaml").write_text("task: cle")
    else:
        shutil.copy(toy_run.folder / "config.yaml", tmp_path)
        partial_examples = tmp_path / "resume/partial-examples"
        shutil.copytree(toy_run.folder / "examples", partial_examples)
        if first_missing_file == "examples":
            (partial_examples / "manifest.json").write_text("")
        else:
            partial_examples.rename(tmp_path / "examples")
    assert_same_run(train_toy(tmp_path, resume=True), toy_run)


def test_resume_starts_a_new_run_and_only_repairs_a_finished_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = train_toy(None, resume=True)
    policy, rows = (
        (first.folder / "policy.safetensors").read_bytes(),
        read_metric_rows(first.folder),
    )
    (first.folder / "policy.safetensors").write_bytes(policy[:100])
    assert train_toy(None, resume=True) == first
    assert (first.folder / "policy.safetensors").read_bytes() == policy
    assert read_metric_rows(first.folder) == rows
    train_toy(None, steps=1)
    with pytest.raises(RceVisionError, match="say which run"):
        train_toy(None, resume=True)


def test_more_steps_extend_a_run_across_an_interruption(toy_run, tmp_path):
    for name in "ab":
        shutil.copytree(toy_run.folder, tmp_path / name, symlinks=True)
    extended = resume_run(tmp_path / "a", steps=250)
    old, new = read_metric_rows(toy_run.folder), read_metric_rows(extended.folder)
    assert new[: len(old)] == old
    assert (new[-1]["env_step"], new[-2]["train/updates"]) == (250, 9 + (244 - 60) // 2)
    assert resolve_config(extended.folder / "config.yaml").steps == 250
    assert not have_equal_weights(extended, toy_run)
    assert_same_run(
        resume_run(train_toy_until_interrupted(tmp_path / "b", 196, steps=250, resume=True)),
        extended,
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, r"seed=1 \(the run has 0\)"),
        ({"env": "random_size"}, "task=random_size"),
        ({"steps": 200, "learning_rate": 0.5}, "learning_rate=0.5"),
        ({"config": "paper"}, "gamma=0.99"),
        ({"steps": 99}, "steps=99"),
        ({"examples": np.zeros((10, 64, 64, 3), np.uint8)}, "these examples"),
    ],
)
def test_any_other_setting_change_is_rejected_by_name(finished_run, change, message):
    before = read_directory(finished_run.folder)
    with pytest.raises(RceVisionError, match=message):
        resume_run(finished_run.folder, **change)
    assert read_directory(finished_run.folder) == before


def test_a_run_resumes_with_another_device_setting_and_workers(toy_run, tmp_path):
    run = train_toy_until_interrupted(tmp_path, device="cpu", workers=1)
    assert have_equal_weights(resume_run(run, device="auto", workers=0), toy_run)
    assert "workers: 0" in (run / "config.yaml").read_text()


def test_edited_config_file_is_rejected(tmp_path):
    file = train_toy_until_interrupted(tmp_path) / "config.yaml"
    file.write_text(file.read_text().replace("hidden_size: 16", "hidden_size: 64"))
    with pytest.raises(RceVisionError, match=r"hidden_size=64 \(the run has 16\)"):
        resume_run(tmp_path)


def test_directory_with_only_a_config_is_not_a_run(tmp_path):
    (tmp_path / "config.yaml").write_text("task: clearing  # The user's file.")
    before = read_directory(tmp_path)
    with pytest.raises(RceVisionError, match="not an empty"):
        resume_run(tmp_path, config=tmp_path / "config.yaml")
    assert read_directory(tmp_path) == before


def test_resume_does_not_need_the_original_examples(toy_run, tmp_path):
    source = shutil.copytree(toy_run.folder / "examples", tmp_path / "source")
    train_toy_until_interrupted(tmp_path / "array", examples=TOY_EXAMPLES)
    train_toy_until_interrupted(tmp_path / "directory", examples=source)
    shutil.rmtree(source)
    assert_same_run(resume_run((tmp_path / "array").rename(tmp_path / "moved")), toy_run)
    assert_same_run(resume_run(tmp_path / "directory", examples=source), toy_run)


def test_replay_chunks_are_written_once_and_deleted_when_overwritten(tmp_path):
    def get_chunk_mtimes():
        return {file.name: file.stat().st_mtime_ns for file in tmp_path.glob("resume/replay-*")}

    train_toy_until_interrupted(tmp_path, 240, steps=1000, replay_size=100, eval_every=1000)
    before = get_chunk_mtimes()
    train_toy_until_interrupted(
        tmp_path, 288, steps=1000, replay_size=100, eval_every=1000, resume=True
    )
    after = get_chunk_mtimes()
    # A round is 54 observations. Two fill the buffer, and the earlier snapshot needs one more.
    assert len(before) == len(after) == 3
    assert len(before.items() & after.items()) == 2
