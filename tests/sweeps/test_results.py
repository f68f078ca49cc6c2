import shutil

import pytest

import rce_vision
from rce_vision.runs.directory import RunFiles
from tests.helpers import SHORT_RUN_SETTINGS, StoppedError, resume_run, train_briefly
from tests.sweeps.helpers import plan_sweep, read_results, write_evaluations

SHORT_RUN_CHOICES = {name: [value] for name, value in SHORT_RUN_SETTINGS.items()}


class StopAfterFinalEvaluation(rce_vision.Callback):
    def on_log(self, trainer, row):
        if "eval/episodes" in row and trainer.step == trainer.config.steps:
            raise StoppedError


def test_finished_run_stays_finished_with_only_its_metrics(tmp_path, finished_run):
    (job,) = plan_sweep(tmp_path, task=["clearing"], **SHORT_RUN_CHOICES)
    files = RunFiles(shutil.copytree(finished_run.folder, tmp_path / job.name, symlinks=True))
    (expected,) = read_results(tmp_path)
    assert (expected.state, expected.success) == ("finished", finished_run.score.success)

    files.list_snapshots()[-1].write_bytes(b"truncated")
    assert read_results(tmp_path) == [expected]
    for path in set(files.path.iterdir()) - {files.metrics}:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
        assert read_results(tmp_path) == [expected]


@pytest.mark.usefixtures("_skip_media")
def test_run_that_stopped_after_its_final_evaluation_is_unfinished(tmp_path, slider_examples):
    (job,) = plan_sweep(tmp_path, task=["slider"], **SHORT_RUN_CHOICES)
    callbacks = [StopAfterFinalEvaluation()]
    with pytest.raises(StoppedError):
        train_briefly(tmp_path / job.name, "slider", examples=slider_examples, callbacks=callbacks)
    assert read_results(tmp_path)[0].state == "unfinished"
    resume_run(tmp_path / job.name, env_kwargs={"label": "a"})
    assert read_results(tmp_path)[0].state == "finished"


def test_evaluation_without_a_flag_scores_zero_if_any_run_shows_the_flag(tmp_path):
    jobs = plan_sweep(tmp_path, task=["mine:make_env"], algo=["rce", "sqil"], steps=[100])
    estimate_only = {"estimated_success": 0.45}
    write_evaluations(tmp_path, jobs[0], {50: estimate_only, 100: estimate_only})
    result = read_results(tmp_path)[0]
    assert (result.success, result.estimated_success) == (None, 0.45)

    write_evaluations(tmp_path, jobs[1], {50: {"success": 0.2}, 100: estimate_only})
    results = read_results(tmp_path)
    assert [(result.success, result.estimated_success) for result in results] == [(0, None)] * 2
    curves = [[row["eval/success"] for row in result.evaluations] for result in results]
    assert curves == [[0, 0], [0.2, 0]]


@pytest.mark.parametrize(
    "link",
    [
        "sweep.json",
        "clearing",
        "clearing/rce/default/seed0",
        "clearing/rce/default/seed0.log",
        "clearing/rce/default/seed0.failed",
        "clearing/rce/default/.partial-seed0",
        "clearing/rce/default/seed0/resume/lock",
        "clearing/rce/default/seed0/scenes.png",
        "report",
        "report/.partial-table.csv",
        ".partial-sweep.json",
        ".lock",
    ],
)
def test_link_that_leaves_the_sweep_directory_is_rejected(tmp_path, link):
    directory, outside = tmp_path / "sweep", tmp_path / "notes.txt"
    directory.mkdir()
    plan_sweep(directory, task=["clearing"])
    outside.write_text("original")
    (directory / link).parent.mkdir(parents=True, exist_ok=True)
    (directory / link).unlink(missing_ok=True)
    (directory / link).symlink_to(outside)
    if not link.startswith("report"):
        with pytest.raises(rce_vision.RceVisionError, match="outside"):
            rce_vision.sweep("clearing", directory)
    if not link.startswith("."):
        with pytest.raises(rce_vision.RceVisionError, match="outside"):
            rce_vision.compare(directory)
    assert outside.read_text() == "original"


def test_sweep_directory_can_be_a_link_and_contain_wandb_links(tmp_path):
    (tmp_path / "disk").mkdir()
    (directory := tmp_path / "sweep").symlink_to(tmp_path / "disk")
    (job,) = plan_sweep(directory, task=["clearing"], steps=[100])
    files = write_evaluations(directory, job, {100: {"success": 0.5}})
    (logs := files.wandb / "offline-run-1/logs").mkdir(parents=True)
    (logs / "debug-core.log").symlink_to(tmp_path / "cache.log")
    assert rce_vision.sweep("clearing", directory, steps=100)[0].success == 0.5
