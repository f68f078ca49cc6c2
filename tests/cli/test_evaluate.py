import json
import shutil

import numpy as np
import pytest
import torch

import rce_vision
from rce_vision.cli.commands import run_command
from rce_vision.envs.perturbations import PERTURBATIONS
from rce_vision.networks.encoders import KeypointEncoder
from rce_vision.success.estimate import SuccessEstimate
from tests.helpers import ROOT, format_flags, train_briefly
from tests.toy import Toy, sample_observations

ENV = f"{__name__}:SparseSuccessEnv"
ENCODER = f"{__name__}:CustomEncoder"
ENV_KWARGS = {"success_key": "success", "success_step": 3}
REQUIRED_FLAGS = {"env": ENV, "encoder": ENCODER, "env_kwargs": ENV_KWARGS}


class CustomEncoder(KeypointEncoder):
    pass


class SparseSuccessEnv(Toy):
    """Sets its success flag at `success_step`, and omits it at every other step."""

    def __init__(self, success_key, success_step):
        super().__init__()
        self.success_key, self.success_step, self.step_count = success_key, success_step, 0

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.step_count += 1
        info = {self.success_key: True} if self.step_count == self.success_step else {}
        return *super().step(action)[:4], info


def make_env_without_flag(**_):
    return Toy()


@pytest.fixture(scope="module")
def external_run(tmp_path_factory):
    return train_briefly(
        tmp_path_factory.mktemp("external"),
        **REQUIRED_FLAGS,
        examples=sample_observations(Toy()),
        held_out_share=0.3,
        roughen=False,
        action_repeat=2,
        image_size=32,
        steps=32,
    )


@pytest.fixture
def evaluate_to_json(capsys):
    def evaluate(run, **options):
        assert run_command("evaluate", [str(run), "--json", *format_flags(**options)]) == 0
        return json.loads(capsys.readouterr().out)

    return evaluate


@pytest.mark.parametrize("suffix", ["", "policy.safetensors"])
def test_defaults_repeat_the_final_evaluation(external_run, evaluate_to_json, suffix):
    result = evaluate_to_json(external_run.folder / suffix, **REQUIRED_FLAGS)
    assert result.items() >= vars(external_run.score).items()
    assert (result["success"], result["any_step_success"]) == (0, 1)
    assert (result["episodes"], result["action_repeat"]) == (3, 2)


def test_episode_count_of_an_old_checkpoint_comes_from_its_config(tmp_path, evaluate_to_json):
    run = shutil.copytree(ROOT / "tests/stored/v1", tmp_path / "run")
    (run / "config.yaml").write_text("task: clearing\nfinal_eval_episodes: 2")
    assert evaluate_to_json(run)["episodes"] == 2


@pytest.mark.parametrize("omitted", REQUIRED_FLAGS)
def test_stored_code_references_and_strings_must_be_given_again(external_run, omitted, capsys):
    options = {name: value for name, value in REQUIRED_FLAGS.items() if name != omitted}
    assert run_command("evaluate", [str(external_run.folder), *format_flags(**options)]) == 2
    assert f"--{omitted.replace('_', '-')}" in capsys.readouterr().err


def test_result_names_the_evaluated_task(finished_run, evaluate_to_json):
    result = evaluate_to_json(finished_run.folder, env="random_size", episodes=1, seed=4)
    assert (result["task"], result["training_task"]) == ("random_size", "clearing")
    assert (result["episodes"], result["seed"]) == (1, 4)


def test_perturbations_are_evaluated_separately(finished_run, evaluate_to_json):
    result = evaluate_to_json(
        finished_run.folder, episodes=1, perturb=(name := next(iter(PERTURBATIONS)))
    )
    assert result["perturbations"] == {name: 0}
    assert result["training_perturbations"] is None


def test_unknown_perturbation_is_rejected(finished_run, capsys):
    assert run_command("evaluate", [str(finished_run.folder), "--perturb", "fog"]) == 2
    assert "'fog'" in capsys.readouterr().err


def test_sparse_flag_that_never_appears_is_zero_success(external_run, evaluate_to_json):
    env_kwargs = ENV_KWARGS | {"success_step": -1}
    result = evaluate_to_json(external_run.folder, **REQUIRED_FLAGS | {"env_kwargs": env_kwargs})
    assert (result["success"], result["any_step_success"]) == (0, 0)
    assert result["env_kwargs"] == env_kwargs


def test_estimate_is_labeled(external_run, monkeypatch, capsys):
    monkeypatch.setattr(
        "rce_vision.evaluation.episode_summaries.estimate_success_rate",
        lambda *_: SuccessEstimate(0.45, 0.2, 0.6),
    )
    env = f"{__name__}:make_env_without_flag"
    flags = format_flags(**REQUIRED_FLAGS | {"env": env})
    assert run_command("evaluate", [str(external_run.folder), *flags]) == 0
    assert capsys.readouterr().out == f"{env}: estimated success 45% (20% to 60%) over 3 episodes\n"


def test_export_policy_accepts_a_custom_encoder(external_run, tmp_path):
    arguments = [str(external_run.folder), f"--out={tmp_path / 'policy.pt2'}"]
    assert run_command("export-policy", arguments) == 2
    assert run_command("export-policy", [*arguments, f"--encoder={ENCODER}"]) == 0
    (observation,) = sample_observations(Toy(), 1)
    np.testing.assert_allclose(
        torch.export.load(tmp_path / "policy.pt2").module()(torch.tensor(observation)),
        rce_vision.load_policy(external_run.folder, encoder=ENCODER).act(observation),
        atol=1e-3,
    )


def test_check_examples_passes_env_kwargs(tmp_path, capsys):
    np.save(tmp_path / "examples.npy", sample_observations(Toy()))
    flags = format_flags(env=ENV, env_kwargs=ENV_KWARGS, examples=tmp_path / "examples.npy")
    assert run_command("check-examples", flags) == 0
    assert "10 examples" in capsys.readouterr().out


def test_resuming_with_the_other_train_command_names_the_expected_one(external_run, capsys):
    flags = format_flags(env=ENV, out=external_run.folder, resume=True)
    assert run_command("train-state", flags) == 2
    assert "use train_pixels.py" in capsys.readouterr().err


def test_symbolic_links_in_a_run_are_not_followed(external_run, tmp_path, evaluate_to_json, caplog):
    run = shutil.copytree(external_run.folder, tmp_path / "run")
    (run / "config.yaml").unlink()
    (run / "config.yaml").symlink_to(external_run.folder / "config.yaml")
    result = evaluate_to_json(run, **REQUIRED_FLAGS)
    assert (result["any_step_success"], result["estimated_success"]) == (1, None)
    assert "symbolic link" in caplog.text
