"""Files that earlier releases wrote must keep opening. Add a sample for each new version."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

import rce_vision
from rce_vision.cli.commands import run_command
from rce_vision.evaluation.checkpoint_evaluation import evaluate_checkpoint
from rce_vision.examples.io import load_examples
from rce_vision.settings.loading import load_run_config, resolve_config
from rce_vision.training.run_spec import resolve_run_spec
from tests.helpers import ROOT, have_equal_weights, read_metric_rows, resume_run
from tests.toy import make_two_camera_toy, sample_observations

pytestmark = pytest.mark.usefixtures("_skip_media")

STORED = ROOT / "tests" / "stored"


def assert_expected_actions(run, observations):
    actions = list(map(rce_vision.load_policy(run).act, observations))
    expected = json.loads((run / "expected_actions.json").read_text())
    np.testing.assert_allclose(actions, expected, atol=1e-4)


@pytest.fixture(params=["v1", "v1-resumable"])
def run(request):
    return STORED / request.param


def test_a_stored_policy_gives_its_recorded_actions(run):
    examples = load_examples(run / "examples", resolve_config(run / "config.yaml").env_spec)
    assert_expected_actions(run, examples)


def test_a_stored_run_can_be_evaluated(run, capsys):
    assert run_command("evaluate", [str(run), "--episodes", "1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["env_step"] == 200


@pytest.mark.parametrize("name", ["v2", "v4"])
def test_a_stored_policy_with_two_cameras_gives_its_recorded_actions(name):
    assert_expected_actions(STORED / name, sample_observations(make_two_camera_toy(), 3))


def test_a_stored_policy_keeps_its_viewpoint_and_perturbations():
    spec = evaluate_checkpoint(STORED / "v5", episodes=1).env_spec
    assert (spec.viewpoint, spec.perturbations) == ("front", ("dim_light",))
    assert_expected_actions(STORED / "v5", load_examples(STORED / "v5/examples", spec))


@pytest.mark.parametrize("name", ["success-model-v1", "success-model-v2"])
def test_a_stored_success_model_gives_its_recorded_probabilities(name):
    model = rce_vision.load_success_model(STORED / name / "success_model.safetensors")
    gray_levels = np.arange(0, 256, 16, dtype=np.uint8)
    images = gray_levels[:, None, None, None] + np.zeros((32, 32, 3), np.uint8)
    expected = json.loads((STORED / name / "expected_probabilities.json").read_text())
    np.testing.assert_allclose(model.predict(images), expected, atol=1e-3)


def test_a_stored_state_policy_gives_its_recorded_actions():
    assert_expected_actions(STORED / "v3", np.load(STORED / "v3/examples/states.npy"))


@pytest.mark.parametrize(
    ("name", "env", "steps"),
    [
        pytest.param("v1-resumable", None, 260, id="pixels"),
        pytest.param("v2", make_two_camera_toy, 130, id="two cameras and a frame stack"),
        pytest.param("v3", None, 150, id="state"),
        pytest.param("v4", make_two_camera_toy, 40, id="proprioception and action repeat"),
        pytest.param("v5", None, 80, id="keypoint reward, viewpoint and perturbation"),
    ],
)
def test_a_stored_snapshot_restores_its_policy_and_resumes(tmp_path, name, env, steps):
    stored = STORED / name
    run = shutil.copytree(stored, tmp_path / "run")
    (run / "policy.safetensors").unlink()
    assert have_equal_weights(resume_run(run, env=env), SimpleNamespace(folder=stored))
    score = resume_run(run, env=env, steps=steps).score
    assert score.episodes == load_run_config(stored / "config.yaml").final_eval_episodes
    before, after = read_metric_rows(stored), read_metric_rows(run)
    assert (after[: len(before)], after[-1]["env_step"]) == (before, steps)


def test_a_run_from_before_snapshots_cannot_be_resumed():
    with pytest.raises(rce_vision.RceVisionError, match="no snapshot"):
        resume_run(STORED / "v1")


def test_a_run_from_before_a_setting_keeps_its_behavior(tmp_path):
    (tmp_path / "config.yaml").write_text("task: clearing\n")
    assert resolve_config(tmp_path / "config.yaml").most_doubted > 0
    assert load_run_config(tmp_path / "config.yaml").most_doubted == 0


def test_a_stored_sweep_is_reported_and_its_run_with_proprioception_acts(tmp_path):
    page = rce_vision.compare(STORED / "sweep-v1", tmp_path)
    assert "1 of 1" in page.read_text()
    (run,) = STORED.glob("sweep-v1/clearing/rce/*/seed0")
    spec = load_run_config(run / "config.yaml").env_spec
    with spec.make() as env:
        examples = load_examples(run / "examples", spec, env.interface.sensors)
    parts = zip(
        env.observation_spec.get_images(examples),
        env.observation_spec.get_state(examples),
        strict=True,
    )
    assert_expected_actions(run, [{"pixels": pixels, "hand": hand} for pixels, hand in parts])


def test_an_earlier_release_resumes_from_its_own_copy_of_the_examples(tmp_path):
    run = shutil.copytree(STORED / "v1-resumable", tmp_path / "run")
    config = yaml.safe_load((run / "config.yaml").read_text()) | {"examples": str(tmp_path)}
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    assert resolve_run_spec(None, {"examples": tmp_path}, run, resume=True).examples is None
