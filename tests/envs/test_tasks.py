"""The contract that every puck task meets."""

import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from rce_vision import RceVisionError
from rce_vision.envs.pixel_env import PixelEnv
from rce_vision.envs.registry import PUCK_TASKS, get_env_id, make_task
from rce_vision.envs.tasks.reaching import RandomSize
from tests.helpers import run_python


@pytest.fixture(params=PUCK_TASKS)
def name(request):
    return request.param


@pytest.fixture
def env(name):
    with gymnasium.make(get_env_id(name), render_mode="rgb_array") as wrapped:
        yield wrapped.unwrapped


def run_rollout(env, seed):
    actions = np.random.default_rng(seed).uniform(-1, 1, (4, 4))
    return np.stack([env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)])


def project_point(camera, point, size):
    """Return the (row, column) of a point in an upright, unmirrored pinhole image."""
    azimuth, elevation = np.radians([camera.azimuth, camera.elevation])
    horizontal = np.cos(elevation)
    forward = np.array(
        [np.cos(azimuth) * horizontal, np.sin(azimuth) * horizontal, np.sin(elevation)]
    )
    right = np.cross(forward, (0, 0, 1)) / horizontal
    offset = point - (camera.lookat - camera.distance * forward)
    scale = size / 2 / np.tan(np.radians(camera.fovy) / 2) / (offset @ forward)
    return (size - 1) / 2 + scale * np.array([offset @ np.cross(forward, right), offset @ right])


def test_passes_gymnasiums_checker(env):
    check_env(env)
    assert env.observation_space.shape == (64, 64, 3)


def test_a_seed_determines_the_episode(env):
    first = run_rollout(env, 1)
    env.sample_example(np.random.default_rng(0))
    assert not np.array_equal(first, run_rollout(env, 2))
    assert np.array_equal(first, run_rollout(env, 1))


def test_every_reset_samples_a_new_unsolved_state_over_the_required_area(env, name):
    env.reset(seed=0)
    pucks = []
    for _ in range(150):
        assert not env.reset()[1]["success"]
        pucks.append(env.task.sim.puck_center[:2])
    assert len(np.unique(pucks, axis=0)) == 150
    required = np.array((0.20, 0.16) if name == "clearing" else (0.36, 0.26))
    assert (np.ptp(pucks, axis=0) > 0.95 * required).all()


def test_the_puck_appears_where_an_upright_unmirrored_camera_puts_it(env):
    sim = env.task.sim
    env.reset(seed=0)
    sim.reset(hand=(0, 0.4, 0.2))
    for corner in [(-0.14, 0.55), (0.14, 0.55), (-0.14, 0.77), (0.14, 0.77)]:
        sim.place_puck((3, 3))
        empty = env.render().astype(int)
        sim.place_puck(corner)
        changed = np.abs(env.render() - empty).sum(-1) > 60
        expected = project_point(env.task.camera, sim.puck_center, 64)
        assert np.argwhere(changed).mean(0) == pytest.approx(expected, abs=1.5)


def test_no_marker_is_rendered(env):
    before = env.reset(seed=0)[0]
    model = env.task.sim.model
    assert model.nsite > 0
    model.site_size, model.site_rgba = 0.3, (0, 1, 0, 1)
    assert np.array_equal(before, env.render())


def test_environments_render_independently(env):
    expected = run_rollout(env, 3)
    for other_name in PUCK_TASKS:
        with PixelEnv(other_name, image_size=96) as other:
            run_rollout(other, 4)
            assert np.array_equal(expected[-1], env.render())
        assert np.array_equal(expected, run_rollout(env, 3))


def test_the_expert_succeeds_and_episodes_still_run_to_their_limit(env):
    env.reset(seed=0)
    successes = 0
    for _ in range(20):
        env.reset()
        steps = [env.step(env.task.get_expert_action()) for _ in range(env.task.episode_steps)]
        assert [step[2] or step[3] for step in steps] == [False] * (len(steps) - 1) + [True]
        successes += steps[-1][4]["success"]
    assert successes >= 19


def test_examples_are_solved_varied_and_rendered_like_observations(env):
    rng, hands = np.random.default_rng(0), []
    for _ in range(20):
        example = env.sample_example(rng)
        assert env.task.is_success()
        assert np.array_equal(example, env.render())
        hands.append(env.task.sim.fingertip_center[:2])
    assert (np.ptp(hands, axis=0) > 0.15).all()


@pytest.mark.parametrize("action", [[0, np.nan, 0, 0], [0, 0, 0]])
def test_an_invalid_action_is_rejected(env, action):
    env.reset(seed=0)
    with pytest.raises(RceVisionError, match="4 finite numbers"):
        env.step(np.array(action))


def test_example_sizes_never_occur_in_episodes():
    task, rng = RandomSize(), np.random.default_rng(0)

    def sample_sizes(set_state, count):
        return np.array(
            [set_state(rng) or task.sim.model.geom("objGeom").size.copy() for _ in range(count)]
        )

    episodes, examples = (
        sample_sizes(task.place_puck, 2000),
        sample_sizes(task.set_example_state, 60),
    )
    assert np.abs(episodes[:, :1] - examples[:, 0]).min() > 0.001
    assert (episodes[:, 0].min(), episodes[:, 0].max()) == pytest.approx((0.015, 0.05), abs=2e-4)
    assert np.ptp(episodes[:, 1]) > 0.01


def test_an_environment_made_before_torch_needs_no_set_up_and_exits_quietly():
    process = run_python(
        "-c",
        "import gymnasium, rce_vision\n"
        "env = gymnasium.make('rce_vision/clearing-v0')\n"
        "frame, _ = env.reset()\n"
        "import torch\n"
        "torch.optim.Adam(torch.nn.Linear(1, 1).parameters())\n"
        "print(frame.std() > 10)",
    )
    assert (process.returncode, process.stdout, process.stderr) == (0, "True\n", "")


@pytest.mark.skipif(sys.platform != "linux", reason="EGL is for Linux")
def test_a_missing_gl_driver_gets_the_install_command(tmp_path):
    process = run_python(
        *("scripts/make_examples.py", "--task", "clearing", "--out", tmp_path / "set"),
        __EGL_VENDOR_LIBRARY_FILENAMES=str(tmp_path / "absent.json"),
    )
    assert process.returncode == 2
    (line,) = process.stderr.splitlines()
    assert "apt-get install libegl1" in line
    assert not (tmp_path / "set").exists()


def test_an_episode_is_independent_of_the_previous_one(name):
    """A resumed run has new environments, and must be bit-exact."""
    task, states = make_task(name), set()
    for earlier_seed in range(6):
        task.reset(np.random.default_rng(earlier_seed))
        task.step(np.ones(4))
        task.reset(np.random.default_rng(99))
        for _ in range(task.episode_steps):
            task.step(task.get_expert_action())
        states.add(task.sim.data.qpos.tobytes())
    assert len(states) == 1
