"""RCE's loss against value iteration, and against the paper's Algorithm 1."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import binary_cross_entropy

from tests.helpers import make_objective
from tests.objectives.inputs import make_loss_inputs

STATE_COUNT = 5
ACTION_COUNT = 3
UPDATE_COUNT = 600


def make_rce(**settings):
    return make_objective("rce", **{"max_odds": None, "warm_up_steps": 0} | settings)


@pytest.mark.parametrize(
    ("seed", "gamma", "max_odds"), [(0, 0.5, None), (1, 0.8, 3), (2, 0.9, None)]
)
def test_trained_odds_match_value_iteration(seed, gamma, max_odds):
    rng, shape = np.random.default_rng(seed), (STATE_COUNT, ACTION_COUNT)
    visit_counts = rng.integers(4, 30, shape)
    state, action = np.repeat(np.argwhere(visit_counts), visit_counts.ravel(), axis=0).T
    dynamics = rng.dirichlet(np.ones(STATE_COUNT), shape)
    next_state = np.array([rng.choice(STATE_COUNT, p=row) for row in dynamics[state, action]])
    example_state = rng.choice(2, 20, p=(0.7, 0.3))
    example_action = rng.integers(ACTION_COUNT, size=20)

    # The empirical MDP, with the implied reward p_examples / p_replay.
    empirical_dynamics = np.zeros((*shape, STATE_COUNT))
    np.add.at(empirical_dynamics, (state, action, next_state), 1 / visit_counts[state, action])
    reward = np.zeros(shape)
    np.add.at(reward, (example_state, example_action), 1 / len(example_state))
    reward /= visit_counts / visit_counts.sum()
    expected_odds = np.zeros(shape)
    for _ in range(500):
        expected_odds = (1 - gamma) * reward + gamma * empirical_dynamics @ expected_odds.max(1)
        expected_odds /= 1 + (1 - gamma) * reward / (max_odds or np.inf)

    rce = make_rce(gamma=gamma, n_step=1, max_odds=max_odds)
    logits = torch.zeros(2, *shape, requires_grad=True)
    optimizer = torch.optim.Adam([logits], lr=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, UPDATE_COUNT)
    for _ in range(UPDATE_COUNT):
        next_logits = logits.detach().amax(-1)[:, None, next_state]
        target_odds, _ = rce.compute_target_odds(next_logits, torch.ones(1, len(state)))
        replay_logits = logits[:, state, action]
        example_logits = logits[:, example_state, example_action]
        optimizer.zero_grad()
        rce.compute_classifier_loss(replay_logits, example_logits, target_odds).backward()
        optimizer.step()
        schedule.step()

    assert np.ptp(expected_odds) > 0.1 * expected_odds.mean()
    for odds in logits.detach().exp().numpy():
        assert odds == pytest.approx(expected_odds, rel=0.01)


def compute_algorithm_1_loss(replay_logits, example_logits, next_odds, gamma):
    """One classifier's loss, per sample and in probabilities, as the paper writes it."""

    def compute_cross_entropy(logit, label):
        return binary_cross_entropy(logit.sigmoid(), torch.as_tensor(label, dtype=logit.dtype))

    example_loss = sum(compute_cross_entropy(logit, 1.0) for logit in example_logits)
    replay_loss = sum(
        (1 + gamma * w) * compute_cross_entropy(logit, gamma * w / (1 + gamma * w))
        for logit, w in zip(replay_logits, next_odds, strict=True)
    )
    return (1 - gamma) * example_loss / len(example_logits) + replay_loss / len(replay_logits)


@given(
    seed=st.integers(0, 10_000),
    gamma=st.floats(0.1, 0.99),
    n_step_mix=st.sampled_from(["sampled", "averaged"]),
    n_step=st.integers(1, 10),
    reduction=st.sampled_from([min, max]),
)
def test_loss_and_gradients_match_algorithm_1(seed, gamma, n_step_mix, n_step, reduction):
    rng = np.random.default_rng(seed)
    rce = make_rce(
        gamma=gamma,
        n_step=n_step,
        n_step_mix=n_step_mix,
        batch_size=6,
        critic_reduction=reduction.__name__,
    )
    n_steps = torch.tensor(rce.sample_horizons(rng, 0), dtype=torch.float64)
    replay_logits, example_logits, next_logits = (
        torch.tensor(rng.normal(0, 2, shape)) for shape in [(2, 6), (2, 4), (2, len(n_steps), 6)]
    )
    parameters = (replay_logits.requires_grad_(), example_logits.requires_grad_())

    next_odds = []
    for index in range(6):
        probabilities = next_logits[:, :, index].sigmoid()
        if n_step_mix == "averaged":
            c = reduction((c_1 + gamma**n_step * c_n) / 2 for c_1, c_n in probabilities)
            next_odds.append(c / (1 - c))
        else:
            c = reduction(probabilities[:, 0])
            next_odds.append(gamma ** (n_steps[0, index] - 1) * c / (1 - c))
    expected = sum(
        compute_algorithm_1_loss(replay_logits[critic], example_logits[critic], next_odds, gamma)
        for critic in (0, 1)
    )
    target_odds, _ = rce.compute_target_odds(next_logits, n_steps)
    actual = rce.compute_classifier_loss(replay_logits, example_logits, target_odds)

    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual, parameters), torch.autograd.grad(expected, parameters)
    )


@pytest.mark.parametrize("n_step_mix", ["sampled", "averaged"])
def test_horizons_are_1_and_n_step_and_targets_are_clipped_to_max_odds(n_step_mix):
    rce = make_rce(gamma=0.9, n_step=4, n_step_mix=n_step_mix, max_odds=2)
    n_steps = torch.tensor(rce.sample_horizons(np.random.default_rng(0), 0))
    assert n_steps.unique().tolist() == [1, 4]
    assert not rce.compute_target_odds(torch.zeros(2, *n_steps.shape), n_steps)[1].any()
    odds, is_clipped = rce.compute_target_odds(torch.full((2, *n_steps.shape), 50.0), n_steps)
    assert is_clipped.all()
    assert odds.max().item() == pytest.approx(0.9 * 2)


@pytest.mark.parametrize(
    ("actor_maximises", "reduction", "expected_value"),
    [("logit", "min", 0), ("probability", "min", 0.5), ("logit", "max", 4)],
)
def test_the_actor_maximizes_the_reduced_critic_output(actor_maximises, reduction, expected_value):
    rce = make_rce(actor_maximises=actor_maximises, critic_reduction=reduction, actor_penalty=0.1)
    logits, penalty = torch.tensor([[0.0, 3], [5, 0]]), torch.tensor([1.0, 3])
    loss = rce.compute_actor_loss(logits, penalty, make_loss_inputs())
    assert loss.item() == pytest.approx(0.2 - expected_value)


def test_n_step_is_doubled_during_warmup():
    rce = make_rce(n_step=3, warm_up_steps=100)
    horizons = [set(rce.sample_horizons(np.random.default_rng(0), step).flat) for step in (99, 100)]
    assert horizons == [{1, 6}, {1, 3}]


@pytest.mark.parametrize(
    ("logits", "most_doubted", "outlier_indices"),
    [
        ([0.3, 0.1, -0.5, 0.4, 0.2], 0.4, []),
        ([0.3, -1.9, 0.1, -1.2, 0.2], 0.4, [1, 3]),
        ([0.3, -1.9, 0.1, -1.2, 0.2], 0.2, [1]),
        ([0.3, -1.9, 0.1, -1.2, 0.2], 0, []),
        ([-3.0], 0.5, []),
    ],
)
def test_outlier_examples_get_no_gradient(logits, most_doubted, outlier_indices):
    example_logits = torch.tensor([logits, logits], requires_grad=True)
    inputs = make_loss_inputs(
        replay_outputs=torch.full((2, 3), -2.0),
        example_outputs=example_logits,
        next_target_outputs=torch.full((2, 1, 3), -2.0),
        n_steps=torch.ones(1, 3),
    )
    loss, metrics = make_rce(most_doubted=most_doubted).compute_loss(inputs)
    (gradients,) = torch.autograd.grad(loss, example_logits)
    assert (gradients[0] == 0).nonzero().flatten().tolist() == outlier_indices
    assert metrics["train/doubted_share"].item() == pytest.approx(
        len(outlier_indices) / len(logits)
    )
    inlier_inputs = inputs._replace(example_outputs=example_logits[:, gradients[0] != 0])
    torch.testing.assert_close(loss, make_rce(most_doubted=0).compute_loss(inlier_inputs)[0])
