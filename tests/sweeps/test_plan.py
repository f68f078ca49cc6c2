import json
import shutil
from unittest import mock

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from rce_vision import RceVisionError
from rce_vision.settings.loading import read_user_settings, resolve_config
from rce_vision.sweeps.plan import Job, add_to_plan, expand_grid, read_plan
from tests.helpers import ROOT
from tests.sweeps.helpers import plan_sweep


def test_grid_has_each_combination_once_and_varies_the_seed_slowest():
    choices = {"task": ["clearing"], "algo": ["rce", "sqil"], "seed": ["1", 2]}
    jobs = expand_grid(None, choices | {"gamma": ["0.90", 0.9, 0.8], "max_odds": ["2"]})
    assert [job.name for job in jobs[:2]] == [
        "clearing/rce/gamma=0.9,max_odds=2/seed1",
        "clearing/rce/gamma=0.8,max_odds=2/seed1",
    ]
    assert [job.seed for job in jobs] == [1] * 4 + [2] * 4


def test_equal_mappings_give_one_job():
    values = [{"a": 1, "b": 2}, "{b: 2, a: 1}", {"a": 1, "b": 3}]
    jobs = expand_grid(None, {"task": ["mine:make_env"], "env_kwargs": values})
    assert [job.variant["env_kwargs"] for job in jobs] == ['{"a": 1, "b": 2}', '{"a": 1, "b": 3}']


def test_edited_config_file_gives_new_jobs(tmp_path):
    names = []
    for text in ("gamma: 0.9", "gamma: 0.90  # The same", "gamma: 0.8"):
        (tmp_path / "mine.yaml").write_text(f"task: clearing\n{text}")
        names += [job.name for job in expand_grid(tmp_path / "mine.yaml", {})]
    assert names[0] == names[1] != names[2]


@given(st.lists(st.text(max_size=300), min_size=2, max_size=2, unique=True))
@example(["", ".."])
@example(["/tmp", "a/../.."])
def test_any_text_gives_a_unique_directory_inside_the_sweep(texts):
    names = [
        Job(task=text, algo=text, seed=0, overrides={"examples": text}, recipe={}).name
        for text in texts
    ]
    assert names[0] != names[1]
    for name in names:
        parts = name.split("/")
        assert len(parts) == 4
        assert all(0 < len(part.encode()) < 255 and part[0] != "." for part in parts)


@pytest.mark.parametrize("setting", ["gamma", "example_files"])
def test_seeds_from_before_and_after_a_change_are_never_mixed(tmp_path, setting):
    examples = tmp_path / "examples.npy"
    examples.write_text("first")
    choices = {"task": ["clearing"], "examples": [examples]}
    (job,) = expand_grid(None, choices)
    if setting == "gamma":  # Simulates an earlier default.
        job = job.model_copy(update={"resolved_config": job.resolved_config | {"gamma": 0.5}})
    else:
        examples.write_text("second")
    add_to_plan(tmp_path, [job])
    (tmp_path / job.name).mkdir(parents=True)
    with pytest.raises(RceVisionError, match=f"{setting} has changed"):
        plan_sweep(tmp_path, **choices, seed=[1])
    (tmp_path / job.name).rmdir()
    plan_sweep(tmp_path, **choices, seed=[1])
    assert len(read_plan(tmp_path)) == 2


@pytest.mark.parametrize(
    ("setting", "key"),
    [("examples", "example_files"), ("failures", "failure_files"), ("dataset", "dataset_files")],
)
def test_resolved_config_changes_with_any_input_file(tmp_path, setting, key):
    first, last = tmp_path / "first.npy", tmp_path / "last.npy"
    first.write_text("first")
    choices = {"task": ["clearing"], setting: [tmp_path if setting == "dataset" else [first, last]]}
    hashes = set()
    for text in ("original", "modified"):
        last.write_text(text)
        hashes.add(expand_grid(None, choices)[0].resolved_config[key])
    assert len(hashes) == 2


def test_preset_sections_apply_to_their_own_jobs_only():
    jobs = expand_grid("paper", {"task": ["sawyer_bin_picking", "sawyer_push"]})
    assert [job.resolved_config["critic_reduction"] for job in jobs] == ["max", "min"]
    assert jobs[0].config["critic_reduction"] == "max"


def test_group_that_predates_a_preset_section_keeps_its_settings(tmp_path):
    choices = {"task": ["sawyer_bin_picking"], "algo": ["sqil"]}
    with mock.patch("rce_vision.sweeps.plan.read_preset_sections", return_value={}):
        (original,) = expand_grid("paper", choices)
    stored_config = dict(original.resolved_config)
    del stored_config["critic_reduction"]
    add_to_plan(tmp_path, [original.model_copy(update={"resolved_config": stored_config})])
    (tmp_path / original.name).mkdir(parents=True)

    for _ in range(2):  # The second call reads the plan that the first one wrote.
        for job in plan_sweep(tmp_path, "paper", **choices, seed=[0, 1]):
            assert job.resolved_config == stored_config | {"critic_reduction": "min"}
            assert job.config["critic_reduction"] == "min"
            assert job.config.items() >= original.config.items()
    (new_job,) = plan_sweep(tmp_path, "paper", task=["sawyer_bin_picking"])
    assert new_job.config["critic_reduction"] == "max"
    assert new_job.config.keys() > read_user_settings("paper", {}).keys()


def test_sweep_that_started_with_a_releases_defaults_keeps_them(tmp_path):
    """If this fails after a default has changed, add its old value to `EARLIER_DEFAULTS`."""
    directory = shutil.copytree(ROOT / "tests/stored/sweep-v1-defaults", tmp_path / "sweep")
    stored_jobs, jobs = read_plan(directory), []
    for stored in stored_jobs:
        (directory / stored.name).mkdir(parents=True)
        jobs += expand_grid(stored.config_name, {"task": [stored.task]})
    for stored, job in zip(stored_jobs, add_to_plan(directory, jobs), strict=True):
        worker_config = resolve_config(job.config, **job.settings).model_dump(mode="json")
        assert (
            worker_config.items()
            >= {
                name: value
                for name, value in stored.resolved_config.items()
                if name != "example_files"
            }.items()
        )


def test_stored_job_never_supplies_settings_to_a_job_that_runs(tmp_path):
    (job,) = plan_sweep(tmp_path, task=["clearing"])
    edited = {"config": {"encoder": "other:Encoder"}}
    add_to_plan(tmp_path, [job.model_copy(update=edited)])
    (tmp_path / job.name).mkdir(parents=True)
    assert plan_sweep(tmp_path, task=["clearing"]) == [job]


def test_plan_without_steps_is_rejected(tmp_path):
    job = {"task": "a", "algo": "b", "seed": 0, "overrides": {"cameras": [1]}, "recipe": {}}
    (tmp_path / "sweep.json").write_text(json.dumps({"format_version": 1, "jobs": [job]}))
    with pytest.raises(RceVisionError, match="steps of a/b/cameras=1/seed0 must be an integer"):
        read_plan(tmp_path)
