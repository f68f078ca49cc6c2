"""A run directory from someone else selects no code, no variable and no path outside itself."""

import json
import os
import shutil
from unittest import mock

import numpy as np
import pytest
import safetensors
import safetensors.torch
import wandb
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from rce_vision import RceVisionError
from rce_vision.runs.directory import RunFiles, validate_run_directory
from rce_vision.runs.metrics import read_rows
from rce_vision.tracking import wandb_identity
from rce_vision.tracking.wandb_worker import sanitize_config
from tests.helpers import read_directory, resume_run


@pytest.fixture
def run(finished_run, tmp_path):
    return shutil.copytree(finished_run.folder, tmp_path / "run", symlinks=True)


def edit_config(run, **settings):
    file = run / "config.yaml"
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | settings))


def test_snapshot_sets_no_environment_variable(run, monkeypatch):
    variables = {"LD_PRELOAD": "marker", "WANDB_BASE_URL": "marker", "WANDB_RUN_ID": "../marker"}
    for file in RunFiles(run).list_snapshots():
        with np.load(file) as stored:
            arrays = dict(stored)
        description = json.loads(arrays["description"].item())
        description["tally"]["dashboard"] = variables | {"WANDB_PROJECT": "stored-project"}
        np.savez(file, **arrays | {"description": np.array(json.dumps(description).encode())})
    monkeypatch.setenv("WANDB_MODE", "offline")
    with mock.patch("rce_vision.utils.processes.subprocess") as subprocess:
        subprocess.Popen.side_effect = OSError
        resume_run(run)
    (command,), options = subprocess.Popen.call_args
    assert "marker" not in str([command, options])
    assert "stored-project" in str(command)
    assert "stored-project" not in str(options["env"])


@given(run_id=st.text(max_size=150), project=st.text(max_size=150))
@example(run_id="lr=0.1", project="a/b")
@example(run_id="x" * 128, project="")
def test_any_stored_identity_resolves_to_values_that_wandb_accepts(run_id, project):
    stored = {"WANDB_RUN_ID": run_id, "WANDB_PROJECT": project}
    identity = wandb_identity.resolve_run_identity(stored)
    assert identity == wandb_identity.resolve_run_identity(stored)
    assert wandb.Settings(run_id=identity.run_id, project=identity.project).run_id
    assert wandb.Artifact(wandb_identity.make_artifact_name("policy", identity.run_id), "model")


def test_shortened_and_sanitized_names_stay_distinct():
    assert len({wandb_identity.shorten_name("a" * 200 + suffix) for suffix in "xy"}) == 2
    assert (
        len({wandb_identity.make_artifact_name("policy", f"a{character}1") for character in "=_+"})
        == 3
    )
    assert wandb_identity.make_artifact_name("policy", "0af3") == "policy-0af3"


def test_uploaded_config_has_no_artifact_references():
    config = {
        "task": "wandb-artifact://entity/project/name:v0",
        "versions": {"_type": "artifactVersion", "id": "1"},
    }
    assert sanitize_config(config) == {
        "task": "wandb-artifact%3A//entity/project/name%3Av0",
        "versions": {"id": "1"},
    }


@pytest.mark.parametrize(
    "name",
    [
        "metrics.jsonl",
        ".partial-report.html",
        "policy.safetensors",
        "check.png",
        "examples/link.txt",
        "media",
        "media/000000100/examples.png",
        "resume/lock",
        "wandb",
        "wandb/offline-run-link",
    ],
)
def test_symbolic_link_is_rejected_before_any_write(run, tmp_path, name):
    link, target = run / name, tmp_path / "outside"
    if link.exists():
        link.rename(target)
    else:
        target.write_text("private")
    link.symlink_to(target)
    before = read_directory(tmp_path)
    with pytest.raises(RceVisionError, match=f"{name} is a symbolic link"):
        resume_run(run)
    assert read_directory(tmp_path) == before


def test_special_file_is_rejected(run):
    os.mkfifo(run / "examples/pipe")
    with pytest.raises(RceVisionError, match="pipe is a symbolic link or a special file"):
        validate_run_directory(RunFiles(run))


def test_link_to_the_run_and_unrelated_link_in_it_are_accepted(finished_run, run, tmp_path):
    (run / "notes").symlink_to(tmp_path / "notes")
    (link := tmp_path / "latest").symlink_to(run)
    assert resume_run(link).score == finished_run.score


@pytest.mark.parametrize("name", ["wandb/settings", ".wandb/settings", "config-defaults.yaml"])
def test_wandb_settings_in_the_run_are_rejected_where_wandb_would_load_them(
    tmp_path, monkeypatch, name
):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).touch()
    validate_run_directory(RunFiles(tmp_path))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(RceVisionError, match=f"W&B would load .*{name}"):
        validate_run_directory(RunFiles(tmp_path))


@pytest.mark.parametrize(
    "fields",
    [
        {"env_step": "../../outside"},
        {"env_step": -1},
        {"env_step": 1.5},
        {"wall_s": float("inf")},
        {"eval/episodes": "<script>"},
        {"eval/video": {"_type": "video-file", "path": "../outside"}},
    ],
)
def test_metrics_row_must_contain_only_numbers(tmp_path, fields):
    file = tmp_path / "metrics.jsonl"
    file.write_text(json.dumps({"env_step": 1, "wall_s": 1} | fields) + "\n")
    with pytest.raises(RceVisionError, match="damaged row"):
        read_rows(file)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "untrusted_module:make"}, "give its environment again"),
        ({"encoder": "untrusted_module:Encoder"}, "give its encoder again"),
        ({"algo": "untrusted_module:Objective"}, "give its algo again"),
        ({"task": "Pendulum-v1", "env_kwargs": {"a": ["../b"]}}, "give its env_kwargs again"),
    ],
)
def test_stored_config_selects_no_code(run, tmp_path, monkeypatch, settings, message):
    (tmp_path / "untrusted_module.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    edit_config(run, **settings)
    with pytest.raises(RceVisionError, match=message):
        resume_run(run)


def test_stored_config_selects_no_examples_outside_the_run(run, tmp_path):
    edit_config(run, examples=str((run / "examples").rename(tmp_path / "outside")))
    with pytest.raises(RceVisionError, match="give the examples again"):
        resume_run(run)


def test_camera_name_in_a_checkpoint_selects_no_path(run):
    file = run / "policy.safetensors"
    with safetensors.safe_open(file, "pt") as stored:
        description = json.loads(stored.metadata()["rce_vision"])
    description["interface"]["lenses"][0]["name"] = "../../outside"
    tensors = safetensors.torch.load(file.read_bytes())
    file.write_bytes(safetensors.torch.save(tensors, {"rce_vision": json.dumps(description)}))
    with pytest.raises(RceVisionError, match="other observations"):
        resume_run(run)
