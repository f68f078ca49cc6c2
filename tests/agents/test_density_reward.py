import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rce_vision.agents.density_reward import DensityReward
from rce_vision.networks.state_normalizer import CLIP_LIMIT, StateNormalizer
from rce_vision.settings.algorithms import EXAMPLE_BASED_ALGORITHMS
from tests.helpers import make_agent_with_replay

RUN_START = 0
RUN_END = 1
NO_SUBGOALS = torch.empty(0, 3)


def sample_states(*mean, std=0.05):
    noise = torch.randn(200, len(mean), generator=torch.Generator().manual_seed(0))
    return torch.tensor(mean) + std * noise


def fit_reward(progress, later_replay=None, subgoals=NO_SUBGOALS):
    reward = DensityReward(3)
    reward.fit(sample_states(1, 1, 1), subgoals, sample_states(-1, -1, -1), progress)
    if later_replay is not None:
        reward.fit(sample_states(1, 1, 1), subgoals, later_replay, progress)
    return lambda *states: reward(torch.tensor(states, dtype=torch.float32)).tolist()


@pytest.mark.parametrize("progress", [RUN_START, 0.6, RUN_END])
def test_reward_increases_with_each_matching_dimension(progress):
    none, one, two, three = fit_reward(progress)((-1, -1, -1), (1, -1, -1), (1, 1, -1), (1, 1, 1))
    assert 0 < none < 0.1
    assert none < one < two < three == pytest.approx(1, abs=0.02)


def test_a_novel_value_is_rewarded_only_early_in_a_run():
    common, novel = (1, 1, -1), (1, 1, -2)
    assert fit_reward(RUN_START)(novel) > fit_reward(RUN_START)(common)
    assert fit_reward(RUN_END)(novel) < fit_reward(RUN_END)(common)


def test_the_final_reward_ignores_replay_and_subgoals():
    states = (1, 1, 1), (0, 1, 1), (1, 3, 0)
    refitted = fit_reward(RUN_END, sample_states(1, 1, 1), sample_states(0, 0, 0))
    assert refitted(*states) == fit_reward(RUN_END)(*states)


def test_a_subgoal_is_rewarded_early_in_a_run():
    reward = fit_reward(RUN_START, subgoals=sample_states(-1, -1, -1.5))
    at_subgoal, equally_novel = reward((-1, -1, -1.5), (-1, -1, -0.5))
    assert at_subgoal > equally_novel


@given(scale=st.sampled_from([1e-3, 1, 1e4]), offset=st.floats(-10, 10))
def test_normalized_states_do_not_depend_on_units(scale, offset):
    normalized = []
    for convert in (lambda states: states, lambda states: scale * (states + offset)):
        normalizer = StateNormalizer(2)
        normalizer.fit(convert(sample_states(1, 0)), convert(sample_states(0, 0, std=1)))
        normalized.append(normalizer(convert(sample_states(0.5, 2))))
    torch.testing.assert_close(*normalized, atol=1e-3, rtol=0)


@given(value=st.floats(width=32, allow_nan=False, allow_infinity=False))
def test_constant_dimensions_and_extreme_values_give_a_bounded_reward(value):
    normalizer, reward, constant = StateNormalizer(3), DensityReward(3), torch.ones(4, 3)
    normalizer.fit(constant, constant)
    reward.fit(normalizer(constant), NO_SUBGOALS, normalizer(constant), 0)
    normalized = normalizer(torch.full((1, 3), value))
    assert normalized.abs().max() <= CLIP_LIMIT
    assert 0 <= reward(normalized) <= 1


@pytest.mark.parametrize("algo", EXAMPLE_BASED_ALGORITHMS)
def test_the_reward_raises_the_values_of_every_algorithm(algo):
    values = []
    for weight in (0, 50):
        torch.manual_seed(0)
        agent = make_agent_with_replay(task="sawyer_push", algo=algo, nearness=weight)
        values.append(agent.run_updates(8, 0)["train/replay_logit"][-1])
    assert values[1] > values[0]


def test_a_frozen_reward_copies_the_fitted_normalizer():
    agent = make_agent_with_replay(task="sawyer_push", algo="vice-frozen")
    agent.run_updates(1, 0)
    assert agent.objective.frozen_policy.state_normalizer.is_fitted


@pytest.mark.parametrize("progress", [RUN_START, RUN_END])
def test_reweighting_favors_the_dimension_that_replay_never_matches(progress):
    replay = torch.cat([sample_states(1, -1), sample_states(-1, -1), sample_states(-1, -1)])
    rewards = []
    for reweighting in (0, 0.9):
        reward = DensityReward(2, reweighting)
        reward.fit(sample_states(1, 1), torch.empty(0, 2), replay, progress)
        rewards.append(reward(torch.tensor([(1.0, -1), (-1, 1), (1, 1)])))
    only_easy, only_hard, both = rewards[1] / rewards[0]
    assert only_easy < 1 < only_hard
    assert both == pytest.approx(1, abs=0.02)
