"""End-to-end learning: the algorithms on a toy task, and RCE on two built-in tasks."""

import numpy as np
import pytest

import rce_vision
from rce_vision.settings.algorithms import EXAMPLE_BASED_ALGORITHMS, FROZEN
from tests.toy import RGB, Toy

pytestmark = pytest.mark.usefixtures("_skip_media")

GOAL = np.array([0.55, 0.25])
GOAL_RADIUS = 0.15
"""A random policy ends within it in about one episode in ten."""
TOY_SETTINGS = {
    "steps": 1400,
    "random_steps": 400,
    "freeze_after": 500,
    "eval_every": 9999,
    "final_eval_episodes": 1,
    "image_size": 32,
    "channels": 8,
    "feature_size": 16,
    "hidden_size": 32,
    "shift": 2,
    "batch_size": 32,
    "example_batch_size": 16,
    "policy_average_rate": 0.05,
    "gamma": 0.7,
    "learning_rate": 0.002,
    "actor_penalty": 0.5,
    "roughen": False,
}
# The frozen variants differ from their base algorithms in the same way, so one represents them.
ALGORITHMS = [*(algo for algo in EXAMPLE_BASED_ALGORITHMS if algo not in FROZEN), "dac-frozen"]


def reaches_goal(policy, seed):
    env, is_truncated = Toy(), False
    observation, _ = env.reset(seed=seed)
    policy.reset()
    while not is_truncated:
        observation, _, _, is_truncated, _ = env.step(policy.act(observation))
    return np.linalg.norm(env.position - GOAL) < GOAL_RADIUS


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_each_algorithm_reaches_a_goal_that_only_the_examples_show(tmp_path, algo):
    env, examples = Toy(), []
    for position in GOAL + np.random.default_rng(0).uniform(-0.06, 0.06, (40, 2)):
        env.position = position
        examples.append(env.observe(RGB))
    rce_vision.train(Toy, examples, tmp_path, algo=algo, quiet=True, **TOY_SETTINGS)
    policy = rce_vision.load_policy(tmp_path)
    assert np.mean([reaches_goal(policy, seed) for seed in range(30)]) >= 0.7


@pytest.mark.slow
def test_a_pixel_task_is_learned(tmp_path):
    # `clearing` needs more steps. The tutorial's test covers the default update settings.
    settings = {
        "steps": 4000,
        "random_steps": 600,
        "updates_per_step": 0.3,
        "policy_average_rate": 0.02,
        "example_count": 100,
        "workers": 0,
        "eval_every": 9999,
        "final_eval_episodes": 40,
    }
    result = rce_vision.train("random_position", out=tmp_path, quiet=True, **settings)
    # Random actions score at most 10% on the task, and open-loop action sequences at most 25%.
    assert result.score.success > 0.5


@pytest.mark.slow
def test_a_state_task_is_learned(tmp_path):
    settings = {
        "steps": 8000,
        "random_steps": 600,
        "updates_per_step": 0.2,
        "batch_size": 128,
        "policy_average_rate": 0.02,
        "example_count": 20,
        "workers": 0,
        "eval_every": 9999,
    }
    score = rce_vision.train(
        "sawyer_drawer_open", out=tmp_path, final_eval_episodes=20, quiet=True, **settings
    ).score
    assert score.success > 0.5
    assert score.progress > 0.1
