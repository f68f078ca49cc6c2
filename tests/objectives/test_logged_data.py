"""The losses on datasets and on failures, and C-learning, against their definitions."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rce_vision.agents.agent import Agent
from rce_vision.datasets.dataset import Dataset
from rce_vision.envs.observations import ObservationSpec
from rce_vision.objectives.behavior_constraint import compute_advantage_weights
from rce_vision.replay.buffer import Episode
from rce_vision.replay.dataset_stream import LoggedEpisodes
from rce_vision.settings.algorithms import BASELINES
from rce_vision.settings.loading import resolve_config
from tests.helpers import make_objective

LOGGED_ACTION = 0.5


def make_agent_with_dataset(**settings):
    """Logged states are positive and have `LOGGED_ACTION`. Collected ones are their negatives."""
    config = resolve_config(
        task="sawyer_push",
        dataset="logs",
        batch_size=8,
        hidden_size=16,
        nearness=0,
        stage_examples=0,
        nearest_share=0,
        nearness_focus=0,
        **settings,
    )
    states = np.arange(1, 13, dtype=np.float32)[:, None].repeat(3, 1) / 12
    actions = np.full((12, 2), LOGGED_ACTION, np.float32)
    dataset = Dataset(None, states, actions, np.array([0, 12]), "")
    torch.manual_seed(0)
    agent = Agent(
        config,
        states[-2:],
        ObservationSpec(0, 0, 3),
        2,
        torch.device("cpu"),
        failures=states[:2],
        logged_episodes=LoggedEpisodes(dataset, np.array([0])),
    )
    agent.sampler.seek_dataset(0)
    if not config.offline:
        agent.replay.add(Episode(-states, -actions[1:]))
    return agent


@pytest.mark.parametrize("n_step_mix", ["sampled", "averaged"])
def test_a_mixed_batch_has_logged_rows_first_with_their_own_successors(n_step_mix):
    agent = make_agent_with_dataset(dataset_share=0.25, n_step_mix=n_step_mix, frame_stack=2)
    batch = next(agent.sample_batches(1))
    signs = torch.tensor([1.0] * 2 + [-1.0] * 6)
    states = batch.observations.state[::2, 0]
    next_states = batch.next_observations.state[::2, 0].view_as(batch.n_steps)
    assert batch.actions[:, 0].equal(LOGGED_ACTION * signs)
    assert states.sign().equal(signs)
    torch.testing.assert_close(next_states, states + signs * batch.n_steps / 12)


def test_cloning_is_the_squared_error_on_the_logged_rows():
    agent = make_agent_with_dataset(algo="bc")
    batch = next(agent.sample_batches(1))
    _, actor_loss, _ = agent.compute_losses(batch)
    expected = (agent.policy(batch.observations)[:4] - LOGGED_ACTION).square().mean()
    torch.testing.assert_close(actor_loss, expected)


def test_the_behavior_constraint_adds_the_cloning_loss_to_the_actor_loss():
    actor_losses = []
    for weight in (0, 3):
        agent = make_agent_with_dataset(cloning_weight=weight, advantage_temperature=None)
        batch = next(agent.sample_batches(1))
        actor_losses.append(agent.compute_losses(batch)[1])
    error = (agent.policy(batch.observations)[:4] - LOGGED_ACTION).square().mean()
    torch.testing.assert_close(actor_losses[1] - actor_losses[0], 3 * error)


@given(seed=st.integers(0, 1000), scale=st.floats(0.01, 100), temperature=st.floats(1, 5))
def test_advantage_weights_are_exponential_and_scale_invariant(seed, scale, temperature):
    advantages = np.random.default_rng(seed).normal(size=8)
    expected = np.exp(advantages / advantages.std() / temperature)
    weights = compute_advantage_weights(torch.tensor(scale * advantages), temperature)
    assert weights.numpy() == pytest.approx(expected / expected.mean())


@pytest.mark.parametrize(("offline", "count", "alpha"), [(True, 8, 0), (False, 2, 0.1)])
def test_value_dice_matches_the_papers_objective(offline, count, alpha):
    settings = {"dataset": "logs", "dataset_share": 0.25, "batch_size": 8, "gamma": 0.9}
    objective = make_objective("valuedice", offline=offline, **settings)
    values, next_values, initial_values = np.random.default_rng(0).normal(size=(3, 8))
    residuals = values - 0.9 * next_values
    mixture = np.r_[[(1 - alpha) / count] * count, [alpha / 6] * (8 - count)]
    expected = (
        np.log(mixture @ np.exp(residuals))
        - (1 - alpha) * (1 - 0.9) * initial_values[:count].mean()
        - alpha * residuals[count:].sum() / 6
    )
    arguments = map(torch.tensor, (values, next_values, initial_values))
    assert float(objective.compute_objective(*arguments)) == pytest.approx(expected)


def test_the_value_dice_minimum_is_the_negative_kl_divergence_of_the_occupancies():
    """With one state, `nu(s', a')` and `nu(s0, a0)` are both the policy's mean of nu."""
    objective = make_objective("valuedice", dataset="logs", offline=True, batch_size=4)
    logged_actions, policy = [0, 0, 0, 1], torch.tensor([0.4, 0.6])
    nu = torch.zeros(2, requires_grad=True)
    optimizer = torch.optim.SGD([nu], lr=2)
    for _ in range(100):
        policy_value = (policy @ nu).expand(4)
        loss = objective.compute_objective(nu[logged_actions], policy_value, policy_value)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    divergence = policy @ (policy / torch.tensor([0.75, 0.25])).log()
    assert loss.item() == pytest.approx(-divergence.item(), abs=1e-4)


@pytest.mark.parametrize("algo", ["valuedice", "c-learning"])
def test_the_critic_loss_and_the_actor_loss_reach_disjoint_parameters(algo):
    agent = make_agent_with_dataset(algo=algo)
    critic_loss, actor_loss, _ = agent.compute_losses(next(agent.sample_batches(1)))
    parameters = [agent.critic.weights[0], agent.policy.actor.layers[0].weight]
    for loss, expected in ((critic_loss, [True, False]), (actor_loss, [False, True])):
        gradients = torch.autograd.grad(loss, parameters, allow_unused=True, retain_graph=True)
        assert [gradient is not None for gradient in gradients] == expected


def test_c_learning_odds_are_the_future_state_density_over_the_goal_density():
    gamma, state_count = 0.6, 3
    objective = make_objective("c-learning", gamma=gamma)
    counts = np.array([[1, 2, 1], [1, 1, 2], [2, 1, 1]])  # Of each transition; goals are uniform.
    triples = np.argwhere(np.ones((state_count,) * 3))
    state, next_state, goal = triples.repeat(counts[triples[:, 0], triples[:, 1]], 0).T
    dynamics = counts / 4
    future = (1 - gamma) * dynamics @ np.linalg.inv(np.eye(state_count) - gamma * dynamics)

    logits = torch.zeros(2, state_count, state_count, requires_grad=True)
    optimizer = torch.optim.SGD([logits], lr=10)
    for _ in range(200):
        optimizer.zero_grad()
        objective.compute_classifier_loss(
            logits[:, state, next_state],
            logits[:, state, goal],
            logits.detach()[:, next_state, goal],
        ).backward()
        optimizer.step()
    assert logits[0].detach().exp().numpy() == pytest.approx(state_count * future, rel=0.01)


@pytest.mark.parametrize("algo", ["rce", *BASELINES])
def test_the_failure_loss_lowers_the_score_of_failures(algo):
    objective = make_objective(algo)
    outputs = torch.full((2, 3), 0.5, requires_grad=True)
    objective.compute_failure_loss(outputs, torch.ones(3, 64)).backward()
    has_discriminator = hasattr(objective, "discriminator")
    score = list(objective.discriminator.parameters())[-1] if has_discriminator else outputs
    assert (score.grad > 0).all()


def test_a_fixed_horizon_is_always_n_step_and_discounts_its_target():
    rce = make_objective("rce", n_step_mix="fixed", n_step=5, gamma=0.9, warm_up_steps=0)
    n_steps = torch.tensor(rce.sample_horizons(np.random.default_rng(0), 0))
    odds, _ = rce.compute_target_odds(torch.zeros(2, *n_steps.shape), n_steps)
    assert odds.tolist() == pytest.approx([0.9**5] * rce.config.batch_size)
