import shutil
import time

import gymnasium
import imageio.v3 as imageio
import numpy as np
import pytest
import torch

import rce_vision
from rce_vision import RceVisionError
from rce_vision.agents.agent import Agent
from rce_vision.agents.collector import Collector
from rce_vision.envs.pixel_env import PixelEnv
from rce_vision.envs.spec import EnvSpec
from rce_vision.examples.io import load_examples
from rce_vision.training import worker_selection
from rce_vision.utils.seeding import RandomStream
from tests.helpers import (
    StopAtStep,
    StoppedError,
    have_equal_weights,
    read_metric_rows,
    train_briefly,
)
from tests.toy_runs import TOY_EXAMPLES, train_toy

pytestmark = pytest.mark.usefixtures("_skip_media")


def test_random_rewards_and_success_flags_change_no_weight(finished_run, tmp_path, monkeypatch):
    step, rng = PixelEnv.step, np.random.default_rng(0)

    def step_with_random_labels(env, action):
        observation, _, terminated, truncated, _ = step(env, action)
        info = {"success": bool(rng.random() < 0.9)}
        return observation, rng.normal(), terminated, truncated, info

    monkeypatch.setattr(PixelEnv, "step", step_with_random_labels)
    result = train_briefly(tmp_path, eval_every=9999)
    assert result.score.success > finished_run.score.success
    assert have_equal_weights(result, finished_run)


def test_thread_timing_and_evaluation_change_no_weight(toy_run, tmp_path, monkeypatch):
    run_updates = Agent.run_updates

    def run_delayed_updates(*arguments):
        time.sleep(0.2)
        return run_updates(*arguments)

    monkeypatch.setattr(Agent, "run_updates", run_delayed_updates)
    result = train_toy(tmp_path, eval_every=12, eval_episodes=1)
    assert any("eval/episodes" in row for row in read_metric_rows(tmp_path))
    assert have_equal_weights(result, toy_run)


def test_one_core_finishes_updates_before_collection_with_the_same_weights(
    finished_run, tmp_path, monkeypatch
):
    events, run_updates, collect_round = [], Agent.run_updates, Collector.collect_round

    def run_logged_updates(*arguments):
        events.append("update start")
        metrics = run_updates(*arguments)
        events.append("update end")
        return metrics

    def collect_logged_round(*arguments):
        events.append("collection start")
        episodes = collect_round(*arguments)
        events.append("collection end")
        return episodes

    monkeypatch.setattr(worker_selection, "get_usable_core_count", lambda: 1)
    monkeypatch.setattr(Agent, "run_updates", run_logged_updates)
    monkeypatch.setattr(Collector, "collect_round", collect_logged_round)
    assert have_equal_weights(train_briefly(tmp_path, eval_every=9999), finished_run)
    assert events[-4:] == ["update start", "update end", "collection start", "collection end"]


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"examples": TOY_EXAMPLES[::-1]}], ids=["seed", "examples"]
)
def test_the_seed_and_the_examples_change_the_weights(toy_run, tmp_path, change):
    assert not have_equal_weights(train_toy(tmp_path, **change), toy_run)


def test_a_run_is_reproduced_from_its_config_and_examples(finished_run, tmp_path):
    reproduced = rce_vision.train(
        out=tmp_path,
        quiet=True,
        env="rce_vision/clearing-v0",
        examples=finished_run.folder / "examples",
        config=finished_run.folder / "config.yaml",
    )
    assert have_equal_weights(reproduced, finished_run)


def test_a_run_on_an_example_array_is_reproduced_from_its_config(toy_run, tmp_path):
    reproduced = rce_vision.train(out=tmp_path, config=toy_run.folder / "config.yaml", quiet=True)
    assert have_equal_weights(toy_run, reproduced)


def test_a_run_with_no_updates_logs_a_warning(tmp_path, caplog):
    train_toy(tmp_path, steps=24)
    assert "The policy is untrained" in caplog.text


def test_random_streams_differ_by_purpose_and_by_seed():
    values = [stream.make_seed(seed) for stream in RandomStream for seed in range(9)]
    assert len(set(values)) == len(values)


def test_the_run_directory_contains_metrics_and_a_video(finished_run):
    rows = read_metric_rows(finished_run.folder)
    assert [row["wall_s"] for row in rows] == sorted(row["wall_s"] for row in rows)
    assert [row["env_step"] for row in rows if "eval/success" in row] == [48, 96, 100]
    assert rows[-1]["sim_step"] == 800
    assert rows[-1]["eval/success"] == finished_run.score.success
    assert rows[-2]["train/updates"] == int(0.15 * ((60 - 24) / 2 + (96 - 60)))
    video = imageio.imread(finished_run.folder / "final.mp4").astype(int)
    assert np.abs(video[0] - video[-1]).max() > 100


def test_the_paper_preset_with_jitter_augmentation_is_deterministic(tmp_path):
    settings = {"config": "paper", "colour_jitter": 0.1, "affine_jitter": 0.1, "example_count": 3}
    settings |= {"envs": 1, "steps": 30, "random_steps": 8, "final_eval_episodes": 1}
    first, second = (train_briefly(tmp_path / name, "random_size", **settings) for name in "ab")
    assert any("train/updates" in row for row in read_metric_rows(first.folder))
    assert have_equal_weights(first, second)
    action = rce_vision.load_policy(first.folder).act(np.zeros((84, 84, 3), np.uint8))
    assert action.shape == (4,)


def test_the_usual_preset_trains_with_stock_rendering(finished_run, tmp_path):
    settings = {"envs": 1, "steps": 14, "random_steps": 8, "final_eval_episodes": 1}
    train_briefly(tmp_path, config="usual", image_size=64, threads=1, example_count=2, **settings)
    stock = load_examples(tmp_path / "examples", EnvSpec("clearing", rendering="stock"))
    fast = load_examples(finished_run.folder / "examples", EnvSpec("clearing"))[:2]
    table_region = np.s_[:, 32:48, 16:48]  # The same states, rendered with and without effects.
    assert 0 < np.abs(stock[table_region].astype(int) - fast[table_region]).mean() < 30
    assert rce_vision.load_policy(tmp_path).act(stock[0]).shape == (4,)


def test_training_preserves_the_callers_torch_rng_and_thread_count(tmp_path):
    rng_state, thread_count = torch.get_rng_state(), torch.get_num_threads()
    result = train_toy(tmp_path, steps=64, threads=thread_count + 1)
    rce_vision.load_policy(result.folder)
    assert torch.get_rng_state().equal(rng_state)
    assert torch.get_num_threads() == thread_count


def test_runs_never_overwrite_each_other(finished_run, tmp_path, monkeypatch):
    original_rows = read_metric_rows(finished_run.folder)
    with pytest.raises(RceVisionError, match="already exists"):
        train_briefly(finished_run.folder)
    assert read_metric_rows(finished_run.folder) == original_rows
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        with pytest.raises(StoppedError):
            train_briefly(None, steps=1, envs=1, example_count=2, callbacks=[StopAtStep(1)])
    names = sorted(file.parent.name for file in tmp_path.rglob("config.yaml"))
    assert names == ["clearing-seed0", "clearing-seed0-2"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"examples": "absent"}, "no example directory"),
        ({"examples": np.zeros((3, 64, 64, 3))}, "must be uint8"),
        ({"device": "cuda:99"}, "not available"),
        ({"env": "Pendulum-v9"}, "choose from: clearing.*did you mean Pendulum-v1"),
    ],
)
def test_a_rejected_run_creates_no_directory(tmp_path, settings, message):
    with pytest.raises(RceVisionError, match=message):
        train_briefly(tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_a_diverging_run_raises_an_error_that_names_the_cause(tmp_path):
    with pytest.raises(RceVisionError, match="stopped being finite"):
        train_toy(tmp_path, learning_rate=1e30, eval_every=9999)


def test_a_copied_checkpoint_acts_in_the_gymnasium_environment(finished_run, tmp_path):
    shutil.copy(finished_run.folder / "policy.safetensors", tmp_path)
    policy = rce_vision.load_policy(str(tmp_path))
    with gymnasium.make("rce_vision/clearing-v0") as env:
        observation, _ = env.reset(seed=0)
        policy.reset()
        assert env.action_space.contains(policy.act(observation))
        assert not np.array_equal(policy.act(observation), policy.act(observation[::-1]))
    with pytest.raises(RceVisionError, match=r"uint8 with shape \(64, 64, 3\)"):
        policy.act(observation / 255)
