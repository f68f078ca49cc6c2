import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from rce_vision.envs.registry import SAWYER_TASKS, STATE_TASKS, get_env_id
from rce_vision.envs.state_env import StateEnv
from rce_vision.envs.tasks.state import SETTLING_TOLERANCE, SUBGOAL


@pytest.fixture(scope="module", params=STATE_TASKS)
def task_name(request):
    return request.param


@pytest.fixture(scope="module")
def env(task_name):
    with StateEnv(task_name) as env:
        yield env


def run_episode(env, seed, actions):
    return [env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)]


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_the_env_follows_the_gymnasium_api(task_name):
    with gymnasium.make(get_env_id(task_name)) as env:
        check_env(env.unwrapped, skip_render_check=True)


def test_an_episode_depends_on_its_seed_and_actions_alone(env, task_name):
    actions = np.random.default_rng(0).uniform(-1, 1, (8, env.task.action_size))
    env.sample_example(np.random.default_rng(0))
    with StateEnv(task_name) as fresh:
        np.testing.assert_array_equal(run_episode(env, 1, actions), run_episode(fresh, 1, actions))
    assert not np.array_equal(env.reset(seed=1)[0], env.reset(seed=2)[0])


def test_an_example_is_reachable_by_valid_actions_and_stable(env, monkeypatch):
    rng, step, reset = np.random.default_rng(3), env.task.step, env.task.reset
    attempt = {}

    def recorded_reset(rng):
        attempt.update(rng_state=rng.bit_generator.state, actions=[])
        reset(rng)

    monkeypatch.setattr(env.task, "reset", recorded_reset)
    monkeypatch.setattr(env.task, "step", lambda act: attempt["actions"].append(act) or step(act))
    example = env.sample_example(rng)
    monkeypatch.undo()

    rng.bit_generator.state = attempt["rng_state"]
    env.np_random = rng
    assert not env.reset()[1]["success"]
    for action in attempt["actions"]:
        state, *_, info = env.step(action)
    np.testing.assert_allclose(state, example, atol=1e-5)
    state, *_, info = env.step(action)
    assert info["success"]
    assert np.abs(state - example).max() < 2 * SETTLING_TOLERANCE


def test_the_expert_succeeds_and_random_actions_do_not(env, task_name):
    rng, expert_infos, random_infos = np.random.default_rng(0), [], []
    for seed in range(6):
        env.reset(seed=seed)
        actions = (
            action for action in env.task.generate_expert_actions(rng) if action is not SUBGOAL
        )
        action = None
        for _ in range(env.episode_steps):
            action = next(actions, action)
            *_, truncated, info = env.step(action)
        assert truncated
        expert_infos.append(info)
        env.reset(seed=seed)
        for action in rng.uniform(-1, 1, (env.episode_steps, env.task.action_size)):
            *_, info = env.step(action)
        random_infos.append(info)
    assert sum(info["success"] for info in expert_infos) >= 4
    assert not any(info["success"] for info in random_infos)
    metric = "progress" if task_name in SAWYER_TASKS else "task_return"
    solved_metrics = [info[metric] for info in expert_infos if info["success"]]
    assert min(solved_metrics) > max(info[metric] for info in random_infos)


@pytest.mark.parametrize(
    ("task", "low", "high"),
    [
        ("sawyer_lift", (-1, 0, 0.08), (1, 1, 0.12)),
        ("sawyer_push", (0.05, 0.8, 0), (0.15, 0.9, 0.04)),
        ("sawyer_bin_picking", (0.03, 0.61, 0), (0.21, 0.79, 0.06)),
    ],
)
def test_examples_have_the_object_at_its_goal_and_the_hand_at_the_object(task, low, high):
    rng = np.random.default_rng(0)
    with StateEnv(task) as env:
        states = np.stack([env.sample_example(rng) for _ in range(10)])
    assert ((low <= states[:, :3]) & (states[:, :3] <= high)).all()
    assert np.linalg.norm(states[:, 3:6], axis=1).max() < 0.04


def test_progress_is_the_reduction_in_goal_distance():
    with StateEnv("sawyer_push") as env:
        start, rng = env.reset(seed=0)[0], np.random.default_rng(0)
        *_, (end, *_, info) = (
            env.step(act) for act in env.task.generate_expert_actions(rng) if act is not SUBGOAL
        )
    before, after = (np.linalg.norm(state[:3] - (0.1, 0.85, 0.02)) for state in (start, end))
    assert info["progress"] == pytest.approx(before - after, abs=1e-5)


def test_the_subgoals_of_bin_picking_are_at_the_cube_and_above_the_rim():
    with StateEnv("sawyer_bin_picking") as env:
        reached, held = env.sample_stages(np.random.default_rng(0))
    assert np.linalg.norm(reached[3:6]) < 0.04 < 0.08 < reached[6]
    assert reached[2] < 0.04 < 0.08 < held[2]
    assert held[0] < 0
