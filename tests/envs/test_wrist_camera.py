"""The wrist camera and the ring marker, from the environment to a stored run."""

import gymnasium
import numpy as np
import pytest

import rce_vision
from rce_vision.envs.pixel_env import PixelEnv
from rce_vision.errors import RceVisionError
from rce_vision.evaluation.checkpoint_evaluation import evaluate_checkpoint
from rce_vision.examples.io import load_examples
from rce_vision.settings.loading import resolve_config
from tests.helpers import skip_media, train_briefly

SENSOR_KWARGS = {"wrist_camera": True, "proprioception": True, "goal_marker": "ring"}


def find_ring_pixels(image):
    red, green, blue = np.moveaxis(image.astype(int), -1, 0)
    return np.argwhere(green - np.maximum(red, blue) > 80)


def count_puck_pixels(image):
    red, green, _ = np.moveaxis(image.astype(int), -1, 0)
    return ((red > 50) & (red > 4 * green)).sum()


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("manipulation")
    settings = {"example_count": 3, "envs": 1, "steps": 60, "final_eval_episodes": 1}
    with skip_media():
        return train_briefly(
            directory, "push-v3", config="manipulation", eval_every=9999, **settings
        ).folder


def test_the_wrist_camera_shows_the_grasped_puck_and_no_marker():
    with PixelEnv("pick-place-v3", **SENSOR_KWARGS) as env:
        start, _ = env.reset(seed=0)
        example = env.sample_example(np.random.default_rng(0))
        assert start in env.observation_space
    assert count_puck_pixels(example["wrist"]) > 100 > 3 * count_puck_pixels(start["wrist"])
    assert len(find_ring_pixels(example["pixels"])) >= 8
    assert len(find_ring_pixels(example["wrist"])) == 0


def test_the_ring_is_centered_where_the_sphere_is_and_leaves_physics_unchanged():
    images, states = {}, set()
    for goal_marker in ("sphere", "ring"):
        with PixelEnv("push-v3", goal_marker=goal_marker) as env:
            images[goal_marker] = env.reset(seed=0)[0].astype(int)
            for action in np.random.default_rng(0).uniform(-1, 1, (5, 4)):
                env.step(action)
            states.add(env.task.data.qpos.tobytes())
    sphere = np.argwhere(images["sphere"][..., 1] - images["sphere"][..., 2] > 100)
    np.testing.assert_allclose(find_ring_pixels(images["ring"]).mean(0), sphere.mean(0), atol=1.5)
    assert len(states) == 1


def test_the_wrist_camera_follows_the_hand_in_a_puck_task():
    with PixelEnv("random_position", wrist_camera=True) as env:
        env.reset(seed=0)
        offsets = []
        for _ in range(2):
            env.step(np.array([1, 0, 0, 0]))
            offsets.append(
                env.task.data.camera("gripperPOV").xpos - env.task.data.body("hand").xpos
            )
    np.testing.assert_allclose(*offsets, atol=1e-6)


def test_a_stored_run_is_evaluated_with_its_own_sensors_and_marker(run_directory):
    spec = evaluate_checkpoint(run_directory, episodes=1).env_spec
    assert (spec.cameras, spec.goal_marker) == (("pixels", "wrist"), "ring")
    with gymnasium.make("rce_vision/push-v3", **SENSOR_KWARGS) as env:
        assert rce_vision.load_policy(run_directory).act(env.reset(seed=0)[0]) in env.action_space


def test_examples_load_only_with_their_own_marker(run_directory):
    spec = resolve_config("manipulation", task="push-v3").env_spec
    with spec.make() as env:
        sensors = env.interface.sensors
    assert len(load_examples(run_directory / "examples", spec, sensors)) == 3
    with pytest.raises(RceVisionError, match="goal_marker ring, not sphere"):
        load_examples(run_directory / "examples", spec._replace(goal_marker="sphere"), sensors)


def test_a_built_in_task_rejects_other_cameras():
    with pytest.raises(RceVisionError, match="pixels,wrist"):
        resolve_config(task="push-v3", cameras="corner2")
