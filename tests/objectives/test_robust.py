"""The robust objective against its closed form, on a small MDP."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

from rce_vision.objectives.robust import compute_worst_case_weights
from tests.helpers import make_objective
from tests.objectives.inputs import make_loss_inputs

STATE_COUNT = 4
GAMMA = 0.7


@settings(max_examples=15)
@given(st.integers(0, 10_000))
def test_weights_match_the_worst_case_whose_value_is_the_squared_hellinger_affinity(seed):
    rng = np.random.default_rng(seed)
    example_counts, rho = rng.integers(1, 9, STATE_COUNT), rng.dirichlet(np.full(STATE_COUNT, 3))
    p_examples = example_counts / example_counts.sum()

    def compute_success_probability(user_logits):  # The paper's equation 12.
        return (rho * p_examples / special.softmax(user_logits)).sum()

    worst_case = optimize.minimize(compute_success_probability, np.zeros(STATE_COUNT), tol=1e-10)
    squared_hellinger = ((p_examples**0.5 - rho**0.5) ** 2).sum()
    assert worst_case.fun == pytest.approx((1 - squared_hellinger / 2) ** 2)

    states = np.repeat(range(STATE_COUNT), example_counts)
    weights = compute_worst_case_weights(torch.tensor(np.log(p_examples / rho)[states])).numpy()
    weighted_distribution = np.bincount(states, weights) / len(states)
    assert weighted_distribution == pytest.approx(special.softmax(worst_case.x), abs=1e-4)


def test_trained_odds_match_value_iteration_on_the_worst_case_reward():
    visit_counts, example_counts = np.array([20, 10, 6, 2]), np.array([1, 2, 3, 10])
    state, example_state = (
        np.repeat(range(STATE_COUNT), counts) for counts in (visit_counts, example_counts)
    )
    next_state = np.random.default_rng(0).integers(STATE_COUNT, size=len(state))

    dynamics = np.zeros((STATE_COUNT, STATE_COUNT))
    np.add.at(dynamics, (state, next_state), 1 / visit_counts[state])
    rho, p_examples = visit_counts / visit_counts.sum(), example_counts / example_counts.sum()
    worst_case_reward = np.sqrt(p_examples / rho) / np.sqrt(p_examples * rho).sum()
    expected_odds, rce_odds = (
        np.linalg.solve(np.eye(STATE_COUNT) - GAMMA * dynamics, (1 - GAMMA) * reward)
        for reward in (worst_case_reward, p_examples / rho)
    )

    torch.manual_seed(0)
    robust = make_objective(
        "rce-robust",
        gamma=GAMMA,
        max_odds=None,
        most_doubted=0,
        feature_size=STATE_COUNT,
        hidden_size=16,
    )
    logits, features = torch.zeros(2, STATE_COUNT, requires_grad=True), torch.eye(STATE_COUNT)
    optimizer = torch.optim.Adam([logits, *robust.parameters()], lr=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 600)
    for _ in range(600):
        inputs = make_loss_inputs(
            replay_outputs=logits[:, state],
            example_outputs=logits[:, example_state],
            next_target_outputs=logits.detach()[:, None, next_state],
            n_steps=torch.ones(1, len(state)),
            replay_features=features[state],
            example_features=features[example_state],
        )
        optimizer.zero_grad()
        robust.compute_loss(inputs)[0].backward()
        optimizer.step()
        schedule.step()

    assert expected_odds != pytest.approx(rce_odds, rel=0.2)
    assert logits.detach().exp()[0].numpy() == pytest.approx(expected_odds, rel=0.01)
