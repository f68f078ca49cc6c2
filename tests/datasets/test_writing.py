"""Scripted play and a run's replay, written as Minari datasets."""

import minari
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rce_vision.cli.commands import run_command
from rce_vision.datasets.experts import iterate_expert_actions
from rce_vision.datasets.loading import load_dataset
from rce_vision.datasets.minari_writer import write_minari_dataset
from rce_vision.datasets.scripted_play import record_scripted_play
from rce_vision.envs.interface import STATES, EnvInterface, VectorSpec
from rce_vision.envs.registry import make_task
from rce_vision.envs.spec import EnvSpec
from rce_vision.errors import RceVisionError
from rce_vision.settings.loading import load_run_config, resolve_config
from tests.helpers import make_random_observations
from tests.toy import TWO_CAMERAS, Toy


def test_written_episodes_load_unchanged(tmp_path):
    spec = EnvSpec("toy", 32, factory=lambda: Toy(TWO_CAMERAS), proprioception=("joints",))
    with spec.make() as env:
        interface = env.interface.model_copy(update={"action_low": (0, -3), "action_high": (2, 5)})
    rng = np.random.default_rng(0)
    observations = make_random_observations(interface.get_observation_spec(32), 4, rng)
    observations["images"][..., 3:] = observations["images"][..., :1]  # The wrist is grayscale.
    actions = rng.uniform(-1, 1, (3, 2))
    with pytest.raises(RceVisionError, match="no episodes"):
        write_minari_dataset(tmp_path / "logs", [], interface, 32)
    assert (
        write_minari_dataset(tmp_path / "logs", [(observations, actions)] * 2, interface, 32) == 2
    )
    loaded = load_dataset(tmp_path / "logs", spec, interface).get_episode(1)
    assert np.array_equal(loaded[0], observations)
    np.testing.assert_allclose(loaded[1], actions, atol=1e-6)
    assert minari.MinariDataset(tmp_path / "logs/data").spec.total_steps == 6


@settings(max_examples=15)
@given(
    step_counts=st.lists(st.integers(1, 5), min_size=1, max_size=4),
    low=st.integers(-100, 100),
    width=st.integers(0, 100),
)
def test_inferred_action_range_restores_the_logged_actions(
    tmp_path_factory, step_counts, low, width
):
    interface = EnvInterface.make_normalized(1, VectorSpec(name=STATES, shape=(2,)))
    interface = interface.model_copy(update={"action_low": (low,), "action_high": (low + width,)})
    rng, directory = np.random.default_rng(0), tmp_path_factory.mktemp("logs")
    episodes = [
        (rng.random((count + 1, 2), np.float32), rng.uniform(-1, 1, (count, 1)))
        for count in step_counts
    ]
    write_minari_dataset(directory, episodes, interface, 32)
    dataset = load_dataset(directory, EnvSpec("offline", observation_type="state"))
    assert np.abs(dataset.actions).max() <= 1
    for index, (observations, actions) in enumerate(episodes):
        assert np.array_equal(dataset.get_episode(index)[0], observations)
        restored = list(map(dataset.interface.scale_action, dataset.get_episode(index)[1]))
        np.testing.assert_allclose(restored, list(map(interface.scale_action, actions)), atol=1e-4)


def test_scripted_play_has_the_requested_outcomes_and_is_deterministic(tmp_path, monkeypatch):
    spec = EnvSpec("clearing", 32)
    options = {"episode_count": 5, "solved_fraction": 0.5, "noise_std": 0.3, "seed": 1}
    record_scripted_play(spec, tmp_path / "first", **options)
    # Each observation becomes the true success flag.
    monkeypatch.setattr(
        "rce_vision.envs.pixel_env.PackedPixelEnv.observe",
        lambda env: np.full((32, 32, 3), env.task.is_success(), np.uint8),
    )
    solved_indices = record_scripted_play(spec, tmp_path / "second", **options)
    first, second = (load_dataset(tmp_path / name, spec) for name in ("first", "second"))
    assert np.array_equal(first.actions, second.actions)
    is_solved = second.observations[second.episode_offsets[1:] - 1, 0, 0, 0]
    assert np.flatnonzero(is_solved).tolist() == solved_indices
    assert len(solved_indices) == 2


@pytest.mark.parametrize("name", ["pick-place-v3", "sawyer_push"])
def test_expert_actions_solve_the_task(name):
    task, rng = make_task(name), np.random.default_rng(0)
    task.reset(rng)
    actions = iterate_expert_actions(task, rng)
    for _ in range(task.episode_steps):
        task.step(next(actions).clip(-1, 1))
    assert task.is_success()


def test_command_applies_the_sensor_settings(tmp_path):
    arguments = ["--task=reach-v3", "--config=manipulation", "--image-size=32", "--episodes=1"]
    assert run_command("make-dataset", [*arguments, "--out", str(tmp_path / "logs")]) == 0
    spec = resolve_config("manipulation", task="reach-v3", image_size=32).env_spec
    dataset = load_dataset(tmp_path / "logs", spec)
    assert [sensor.name for sensor in dataset.interface.sensors] == ["pixels", "wrist", "hand"]
    assert dataset.observations["images"].shape == (21, 32, 32, 6)


def test_command_writes_the_whole_replay_of_a_run(toy_run, tmp_path):
    run = toy_run.folder
    assert run_command("make-dataset", ["--run", str(run), "--out", str(tmp_path / "logs")]) == 0
    config = load_run_config(run / "config.yaml")
    assert load_dataset(tmp_path / "logs", config.env_spec).transition_count == config.steps


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give a task"),
        ("--task Pendulum-v1", "only built-in tasks"),
        ("--task clearing --solved-fraction 2", "fraction from 0 to 1"),
        ("--task clearing --noise nan", "finite noise"),
        ("--task clearing --episodes 0", "at least 1 episode"),
        ("--run missing", "there is no replay"),
        ("--run missing --episodes 5", "--episodes does not apply to --run"),
    ],
)
def test_command_rejects_invalid_arguments(tmp_path, capsys, arguments, message):
    assert run_command("make-dataset", [*arguments.split(), "--out", str(tmp_path / "logs")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "logs").exists()
