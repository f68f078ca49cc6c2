"""Other camera poses and time scales for the built-in tasks, from the preset to a stored run."""

import gymnasium
import numpy as np
import pytest

import rce_vision
from rce_vision.envs.views import VIEWPOINTS
from rce_vision.errors import RceVisionError
from rce_vision.evaluation.checkpoint_evaluation import evaluate_checkpoint
from rce_vision.examples.io import load_examples
from rce_vision.settings.loading import resolve_config
from tests.helpers import read_metric_rows, skip_media, train_briefly

TIMING = {"action_repeat": 2, "episode_steps": 30}


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("published")
    settings = {"config": "published", "env_kwargs": TIMING, "example_count": 3, "image_size": 32}
    with skip_media():
        return train_briefly(directory, "reach-v3", steps=60, **settings).folder


def test_a_stored_run_keeps_its_viewpoint_and_time_scale(run_directory):
    assert read_metric_rows(run_directory)[-1]["sim_step"] == 120
    with evaluate_checkpoint(run_directory, episodes=1).env_spec.make() as env:
        assert (env.task.camera, env.episode_steps) == (VIEWPOINTS["corner"], 30)
    with gymnasium.make("rce_vision/reach-v3", image_size=32, viewpoint="corner", **TIMING) as env:
        assert rce_vision.load_policy(run_directory).act(env.reset(seed=0)[0]) in env.action_space


def test_examples_load_only_with_their_own_viewpoint(run_directory):
    spec = resolve_config(task="reach-v3", image_size=32).env_spec
    with spec.make() as env, pytest.raises(RceVisionError, match="the same viewpoint"):
        load_examples(run_directory / "examples", spec, env.interface.sensors)


def test_the_front_camera_shows_the_whole_range_of_airborne_goals():
    with resolve_config("manipulation", task="pick-place-v3").env_spec.make() as env:
        assert env.task.camera == VIEWPOINTS["front"]
        for seed in range(12):
            image = env.observation_spec.get_images(env.reset(seed=seed)[0][None])[0].astype(int)
            ring = np.argwhere(image[..., 1] - np.maximum(image[..., 0], image[..., 2]) > 80)
            assert len(ring) >= 20
            assert 0 < ring.min() < ring.max() < 63


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "sawyer_push", "viewpoint": "front"}, "viewpoint needs a built-in pixel task"),
        ({"task": "sawyer_push", "env_kwargs": TIMING}, "cannot set action_repeat"),
        ({"task": "clearing", "env_kwargs": {"width": 64}}, "cannot set width"),
        ({"task": "clearing", "env_kwargs": {"action_repeat": 0}}, "from 1 to 100, not 0"),
    ],
)
def test_settings_that_do_not_apply_are_rejected(settings, message):
    with pytest.raises(RceVisionError, match=message):
        resolve_config(**settings)
