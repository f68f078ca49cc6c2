"""Runs with a dataset: offline with and without an environment, and mixed into replay."""

import shutil

import numpy as np
import pytest
from gymnasium import spaces

import rce_vision
from rce_vision.datasets.minari_writer import write_minari_dataset
from rce_vision.envs.spec import EnvSpec
from rce_vision.errors import RceVisionError
from rce_vision.settings.loading import load_run_config, resolve_config
from tests.helpers import (
    have_equal_weights,
    read_metric_rows,
    resume_run,
    train_briefly,
    train_until_interrupted,
)
from tests.toy import StateToy, Toy, sample_observations

GOAL = np.array([0.55, 0.25])
STATE_SETTINGS = {
    "observation_type": "state",
    "examples": GOAL + np.random.default_rng(0).uniform(-0.05, 0.05, (20, 2)),
    "hidden_size": 32,
}


def write_logs(directory, factory, select_action, episode_count, observation_type):
    spec = EnvSpec("toy", 32, episode_steps=8, factory=factory, observation_type=observation_type)
    episodes = []
    with spec.make() as env:
        for seed in range(episode_count):
            observations, actions = [env.reset(seed=seed)[0]], []
            for _ in range(8):
                actions.append(select_action(observations[-1]).clip(-1, 1).astype(np.float32))
                observations.append(env.step(actions[-1])[0])
            episodes.append((np.stack(observations), np.stack(actions)))
        write_minari_dataset(directory, episodes, env.interface, spec.image_size)
    return directory


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("logs"), np.random.default_rng(0)

    def sample_action(_):
        return rng.uniform(-1, 1, 2)

    def select_expert_action(position):
        return 5 * (GOAL - position) + rng.normal(0, 0.2, 2)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(root / "cache"))
        yield {
            "pixels": write_logs(root / "pixels", Toy, sample_action, 20, "pixels"),
            "random": write_logs(root / "random", StateToy, sample_action, 60, "state"),
            "expert": write_logs(root / "expert", StateToy, select_expert_action, 20, "state"),
        }


def measure_success(run):
    policy, env, successes = rce_vision.load_policy(run), StateToy(), []
    for seed in range(100, 120):
        observation, _ = env.reset(seed=seed)
        policy.reset()
        for _ in range(8):
            observation, *_ = env.step(policy.act(observation))
        successes.append(np.linalg.norm(env.position - GOAL) < 0.15)
    return np.mean(successes)


@pytest.mark.parametrize(
    ("algo", "name", "is_solved"),
    [
        ("rce", "random", True),
        ("bc", "random", False),
        ("bc", "expert", True),
        ("valuedice", "expert", True),
    ],
)
def test_only_imitation_needs_demonstrations(logs, tmp_path, algo, name, is_solved):
    settings = {"steps": 300, "batch_size": 64, "policy_average_rate": 0.1, "held_out_share": 0}
    if algo == "rce":
        settings |= {"examples": STATE_SETTINGS["examples"], "cloning_weight": 0.5}
    run = rce_vision.train(
        out=tmp_path,
        dataset=logs[name],
        algo=algo,
        observation_type="state",
        hidden_size=32,
        quiet=True,
        **settings,
    )
    success = measure_success(run.folder)
    assert success >= 0.8 if is_solved else success <= 0.4


def test_a_run_with_no_environment_streams_reports_and_resumes_exactly(logs, tmp_path):
    settings = {
        "env": None,
        "examples": sample_observations(Toy()),
        "dataset": logs["pixels"],
        "image_size": 32,
        "hidden_size": 16,
        "replay_size": 100,  # The dataset has 180 observations.
        "steps": 60,
        "eval_every": 100,
    }
    result = train_briefly(tmp_path / "whole", **settings)
    config = load_run_config(result.folder / "config.yaml")
    assert (config.task, config.offline, result.score.episodes) == ("offline", True, 0)
    last_row = read_metric_rows(result.folder)[-1]
    assert last_row["env_step"] == 60
    assert last_row["offline/action_error"] > 0
    assert all((result.folder / name).is_file() for name in ("values.png", "report.html"))
    assert rce_vision.load_policy(result.folder).act(np.zeros((32, 32, 3), np.uint8)).shape == (2,)

    with pytest.raises(RceVisionError, match="its dataset's actions span"):
        rce_vision.train(
            lambda: Toy(action_space=spaces.Box(-9, 9, (2,))),
            settings["examples"],
            tmp_path / "tuned",
            init_from=result.folder,
        )

    run = train_until_interrupted(tmp_path / "interrupted", 60, **settings)
    with pytest.raises(RceVisionError, match="give its dataset again"):
        resume_run(run)
    moved = shutil.copytree(logs["pixels"], tmp_path / "moved")
    assert have_equal_weights(resume_run(run, dataset=moved), result)


@pytest.mark.usefixtures("_skip_media")
@pytest.mark.parametrize("offline", [False, True])
def test_a_run_with_an_environment_evaluates_and_resumes_exactly(logs, tmp_path, offline):
    settings = STATE_SETTINGS | {"env": StateToy, "dataset": logs["random"], "offline": offline}
    result = train_briefly(tmp_path / "whole", **settings)
    assert result.score.episodes == 3
    assert any("train/cloning_loss" in row for row in read_metric_rows(result.folder)) == offline
    run = train_until_interrupted(tmp_path / "interrupted", **settings)
    with pytest.raises(RceVisionError, match="with this dataset"):
        resume_run(run, env=StateToy, dataset=logs["expert"])
    assert have_equal_weights(resume_run(run, env=StateToy, dataset=logs["random"]), result)


def test_a_run_with_no_environment_needs_examples(logs, tmp_path):
    with pytest.raises(RceVisionError, match="give success examples"):
        rce_vision.train(out=tmp_path / "run", dataset=logs["pixels"], quiet=True)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "clearing", "offline": True}, "offline needs a dataset"),
        ({"dataset": "logs", "offline": False}, "needs an environment"),
        ({"task": "clearing", "algo": "bc"}, "bc needs a dataset of demonstrations"),
        ({"task": "clearing", "dataset": "logs", "algo": "privileged-bc"}, "needs labels"),
    ],
)
def test_inconsistent_settings_are_rejected(settings, message):
    with pytest.raises(RceVisionError, match=message):
        resolve_config(**settings)
