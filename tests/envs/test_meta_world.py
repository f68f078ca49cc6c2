import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from metaworld.env_dict import ALL_V3_ENVIRONMENTS

from rce_vision.envs.pixel_env import PixelEnv
from rce_vision.envs.registry import get_env_id, make_task
from rce_vision.envs.views import META_WORLD
from tests.helpers import read_metric_rows, train_briefly

pytestmark = pytest.mark.usefixtures("_skip_media")


def test_all_fifty_tasks_are_registered():
    assert sorted(META_WORLD) == sorted(ALL_V3_ENVIRONMENTS)


@pytest.mark.parametrize("name", META_WORLD)
def test_a_seed_determines_an_unsolved_state_that_differs_from_an_example(name):
    def run_step(seed):
        image, info = env.reset(seed=seed)
        assert not info["success"]
        env.step(np.ones(4))
        return image, env.task.data.qpos.tobytes() + env.task._env._target_pos.tobytes()

    with PixelEnv(name) as env:
        start, state = run_step(0)
        example = env.sample_example(np.random.default_rng(1))
        assert (np.abs(example.astype(int) - start).max(-1) > 40).sum() > 20
        assert not np.array_equal(run_step(1)[0], start)
        assert run_step(0)[1] == state


@pytest.mark.filterwarnings("ignore:Constant")
@pytest.mark.parametrize("name", ["drawer-close-v3", "push-v3", "window-open-v3"])
def test_physics_and_success_match_meta_world(name):
    task, stock = make_task(name), ALL_V3_ENVIRONMENTS[name]()
    task.reset(np.random.default_rng(0))
    stock._set_task_called, stock._last_rand_vec = True, task._env._last_rand_vec
    stock.reset()
    flags = []
    for _ in range(60):
        action = np.clip(task._expert.get_action(task._env._get_obs()), -1, 1)
        task._simulate(action, 2)
        *_, info = [stock.step(action) for _ in range(2)][-1]
        np.testing.assert_allclose(task.data.qpos[:12], stock.data.qpos[:12], atol=0.005)
        flags.append((task.is_success(), bool(info["success"])))
    assert set(flags) == {(False, False), (True, True)}


def test_the_goal_marker_is_visible_in_the_first_image():
    with gymnasium.make(get_env_id("reach-v3")) as env:
        check_env(env.unwrapped, skip_render_check=True)
        images = [env.reset(seed=seed)[0].astype(int) for seed in range(3)]
    markers = [np.argwhere(image[..., 1] - image[..., 2] > 100) for image in images]
    assert all(len(marker) >= 8 for marker in markers)
    assert np.ptp([marker.mean(0) for marker in markers], axis=0).max() > 3


def test_a_short_run_uses_the_shared_settings(tmp_path):
    result = train_briefly(tmp_path, "door-close-v3", example_count=3, eval_every=9999)
    assert read_metric_rows(tmp_path)[-1]["sim_step"] == 800
    assert result.score.success == 0
    assert (tmp_path / "examples/manifest.json").exists()


@pytest.mark.filterwarnings("ignore:Constant")
def test_any_step_success_is_checked_at_every_simulator_step():
    task, stock = make_task("handle-press-v3"), ALL_V3_ENVIRONMENTS["handle-press-v3"]()
    actual, expected, at_agent_steps = [], [], []
    for seed in range(6):
        task.reset(np.random.default_rng(seed))
        stock._set_task_called, stock._last_rand_vec = True, task._env._last_rand_vec
        stock.reset()
        checks, flags, final_flags = [], [], []
        for _ in range(task.episode_steps):
            action = np.clip(task._expert.get_action(task._env._get_obs()), -1, 1)
            checks.append(task.step_and_check_success(action))
            final_flags.append(task.is_success())
            flags += [stock.step(action)[4]["success"] for _ in range(task.action_repeat)]
        actual.append(any(checks))
        expected.append(any(flags))
        at_agent_steps.append(any(final_flags))
    assert actual == expected != at_agent_steps


@pytest.mark.parametrize("name", ["push-v3", "random_position", "sawyer_push", "door"])
def test_checking_success_does_not_change_the_trajectory(name):
    task, final_states = make_task(name), set()
    for step in (task.step, task.step_and_check_success):
        rng = np.random.default_rng(0)
        task.reset(rng)
        for action in rng.uniform(-1, 1, (10, task.action_size)):
            step(action)
        final_states.add(task.data.qpos.tobytes())
    assert len(final_states) == 1


@pytest.mark.parametrize("name", ["reach-v3", "pick-place-v3", "pick-out-of-hole-v3"])
def test_an_example_is_well_inside_the_goal_tolerance(name):
    task, rng = make_task(name), np.random.default_rng(0)
    for _ in range(3):
        task.set_example_state(rng)
        env = task._env
        position = env.tcp_center if name == "reach-v3" else env._get_pos_objects()
        assert np.linalg.norm(position - env._target_pos) < 0.03


@pytest.mark.parametrize("name", ["sweep-into-v3", "coffee-button-v3", "handle-press-v3"])
def test_an_example_stays_solved_while_the_hand_holds_still(name):
    with PixelEnv(name, goal_marker="ring") as env:
        rng = np.random.default_rng(0)
        for _ in range(3):
            env.sample_example(rng)
            for _ in range(5):
                env.task.step(np.array([0, 0, 0, env.task.data.ctrl[0]]))
            assert env.task.is_success()


def test_stages_show_the_object_in_the_hand_and_then_closer_to_the_goal():
    task, distances = make_task("pick-place-v3"), []
    for _ in task.iterate_stage_states(np.random.default_rng(0)):
        position = task._env._get_pos_objects()
        assert np.linalg.norm(position - task._env.tcp_center) < 0.03
        distances.append(np.linalg.norm(position - task._env._target_pos))
    first, second = distances
    assert first - 0.04 > second > 0.07
