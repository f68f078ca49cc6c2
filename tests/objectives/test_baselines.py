"""Each baseline's loss against a reference implementation, per sample and in probabilities."""

import statistics

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rce_vision import RceVisionError
from rce_vision.networks.policy import PolicyNetwork
from rce_vision.objectives.base import Objective
from rce_vision.settings.algorithms import ALGORITHMS, EXAMPLE_BASED_ALGORITHMS, FROZEN
from rce_vision.settings.components import load_class
from rce_vision.settings.loading import resolve_config
from tests.helpers import make_agent_with_replay, train_briefly
from tests.objectives.inputs import make_loss_inputs
from tests.toy import make_toy, sample_observations

BATCH_SIZE = 6
EXAMPLE_BATCH_SIZE = 3
FEATURE_DIM = 5
GAMMA = 0.8
DISCRIMINATOR_WEIGHT = 0.7
SEEDS = st.integers(0, 10_000)
REDUCTIONS = {"min": min, "max": max}
SMALL_NETWORK = {"image_size": 32, "shift": 2, "channels": 8, "feature_size": 8, "hidden_size": 8}

with_few_examples = settings(max_examples=15)
for_each_reduction = pytest.mark.parametrize("reduction", REDUCTIONS)


def make_objective_and_policy(algo, seed=0, **overrides):
    torch.manual_seed(seed)
    config = resolve_config(
        task="clearing",
        algo=algo,
        gamma=GAMMA,
        discriminator_weight=DISCRIMINATOR_WEIGHT,
        **SMALL_NETWORK | {"feature_size": FEATURE_DIM} | overrides,
    )
    policy = PolicyNetwork(config, 2).double()
    objective_class = load_class(ALGORITHMS[algo].objective, Objective)
    return objective_class(config, policy, **config.algo_options).double(), policy


def make_baseline(algo, seed=0, **overrides):
    return make_objective_and_policy(algo, seed, **overrides)[0]


def make_random_inputs(seed):
    rng = np.random.default_rng(seed)

    def sample_normal(*shape):
        return torch.tensor(rng.normal(size=shape))

    example_target_outputs = sample_normal(2, EXAMPLE_BATCH_SIZE)
    return make_loss_inputs(
        replay_outputs=sample_normal(2, BATCH_SIZE),
        example_outputs=sample_normal(2, EXAMPLE_BATCH_SIZE),
        next_target_outputs=sample_normal(2, 1, BATCH_SIZE),
        n_steps=torch.tensor(rng.choice([1.0, 3], (1, BATCH_SIZE))),
        compute_example_target_outputs=lambda: example_target_outputs,
        replay_features=sample_normal(BATCH_SIZE, FEATURE_DIM),
        example_features=sample_normal(EXAMPLE_BATCH_SIZE, FEATURE_DIM),
        next_features=sample_normal(BATCH_SIZE, FEATURE_DIM),
    )


def compute_mean(values):
    values = list(values)
    return sum(values) / len(values)


def compute_cross_entropy(probability, label):
    return -label * probability.log() - (1 - label) * (1 - probability).log()


def compute_targets(next_q, n_steps, rewards, reduction="min"):
    """Apply the one-step Bellman backup `n_steps` times to each sample."""
    targets = []
    for index, reward in enumerate(rewards):
        target = REDUCTIONS[reduction](next_q[:, 0, index])
        for _ in range(int(n_steps[0, index])):
            target = reward + GAMMA * target
        targets.append(target)
    return torch.stack(targets)


def compute_td_loss(inputs, rewards, reduction="min"):
    targets = compute_targets(inputs.next_target_outputs, inputs.n_steps, rewards, reduction)
    return sum(compute_mean((q - targets) ** 2) for q in inputs.replay_outputs)


def test_each_algorithm_has_a_distinct_objective_class():
    classes = {
        load_class(ALGORITHMS[algo].objective, Objective) for algo in EXAMPLE_BASED_ALGORITHMS
    }
    assert len(classes) == len(EXAMPLE_BASED_ALGORITHMS)


@for_each_reduction
@with_few_examples
@given(SEEDS)
def test_sqil_targets_are_1_on_examples_and_discounted_next_q_on_replay(reduction, seed):
    sqil, inputs = make_baseline("sqil", critic_reduction=reduction), make_random_inputs(seed)
    expected = compute_td_loss(inputs, [0] * BATCH_SIZE, reduction)
    expected += sum(compute_mean((q - 1) ** 2) for q in inputs.example_outputs)
    torch.testing.assert_close(sqil.compute_loss(inputs)[0], expected)


@for_each_reduction
@with_few_examples
@given(SEEDS, st.sampled_from([0, 0.2, 5, -5]))
def test_cross_entropy_sqil_fits_a_sigmoid_critic_to_targets_in_0_to_1(reduction, seed, shaping):
    options = {"critic_loss": "cross_entropy"}
    sqil = make_baseline("sqil", critic_reduction=reduction, algo_options=options)
    inputs = make_random_inputs(seed)._replace(shaping_reward=shaping)
    next_q = inputs.next_target_outputs.sigmoid()
    targets = compute_targets(next_q, inputs.n_steps, [0] * BATCH_SIZE, reduction) + shaping
    expected = sum(
        compute_mean(compute_cross_entropy(logits.sigmoid(), labels))
        for outputs, labels in [
            (inputs.replay_outputs, targets.clamp(0, 1)),
            (inputs.example_outputs, 1),
        ]
        for logits in outputs
    )
    torch.testing.assert_close(sqil.compute_loss(inputs)[0], expected)


@pytest.mark.parametrize("cap_example_q", [False, True])
@for_each_reduction
def test_vpace_penalizes_q_outside_its_bounds(reduction, cap_example_q):
    options = {"cap_example_q": True} if cap_example_q else {}
    vpace = make_baseline("vpace", critic_reduction=reduction, algo_options=options)
    min_q = -0.1 / (1 - GAMMA)
    max_example_q = 0.1 / (1 - GAMMA) if cap_example_q else np.inf
    example_means = [0.0] * 50

    def compute_penalty(values, max_q):
        return 10 * compute_mean(max(min_q - q, 0) ** 2 + max(q - max_q, 0) ** 2 for q in values)

    for seed in range(70):
        inputs = make_random_inputs(seed)
        inputs.example_outputs.add_(seed / 70)
        example_means.append(inputs.example_outputs.mean().item())
        max_replay_q = statistics.median_high(example_means[-50:])
        next_example_q = map(REDUCTIONS[reduction], inputs.compute_example_target_outputs().T)
        example_targets = 0.1 + GAMMA * torch.stack(list(next_example_q))
        expected = compute_td_loss(inputs, [-0.1] * BATCH_SIZE, reduction)
        for replay_q, example_q in zip(inputs.replay_outputs, inputs.example_outputs, strict=True):
            expected += compute_mean((example_q - example_targets) ** 2)
            expected += compute_penalty(example_q.tolist(), max_example_q)
            expected += compute_penalty(replay_q.tolist(), max_replay_q)
        torch.testing.assert_close(vpace.compute_loss(inputs)[0], expected)


def test_vpace_example_noise_is_proportional_to_each_features_std():
    vpace = make_baseline("vpace", algo_options={"example_noise": 0.1})
    stds = torch.tensor([0.0, 0.01, 1, 30])
    features = 7 + stds * torch.randn(20_000, 4)
    noise = vpace.augment_examples(features) - features
    torch.testing.assert_close(noise.std(0), 0.1 * stds, rtol=0.03, atol=0)
    assert (noise.mean(0).abs() <= 0.005 * stds).all()
    assert make_baseline("vpace").augment_examples(features).equal(features)


def test_the_agent_passes_augmented_examples_to_the_objective(monkeypatch):
    options = {"example_noise": 0.1}
    agent = make_agent_with_replay(task="sawyer_push", algo="vpace", algo_options=options)
    batch, recorded_inputs = next(agent.sample_batches(1)), []
    batch.examples.state.normal_()
    monkeypatch.setattr(
        agent.objective, "compute_loss", lambda inputs: (recorded_inputs.append(inputs), {})
    )
    agent.compute_losses(batch)
    assert (recorded_inputs[0].example_features != agent.policy.encode(batch.examples)).all()


def sample_mixup(examples, replay):
    features, labels = [*examples, *examples, *replay], [1] * BATCH_SIZE + [0] * BATCH_SIZE
    sort_keys, weights = torch.rand(2, 2 * BATCH_SIZE, dtype=torch.float64)
    return [
        [(1 - weight) * values[index] + weight * values[other] for values in (features, labels)]
        for index, (other, weight) in enumerate(zip(sort_keys.argsort(), weights, strict=True))
    ]


def compute_vice_loss(predict, examples, replay):
    samples = sample_mixup(examples, replay)
    return sum(compute_cross_entropy(predict(s), label) for s, label in samples) / BATCH_SIZE


def compute_dac_loss(predict, examples, replay):
    def estimate_gradient_norm(point, epsilon=1e-7):
        steps = epsilon * torch.eye(FEATURE_DIM, dtype=torch.float64)
        differences = [predict(point + h).logit() - predict(point - h).logit() for h in steps]
        return torch.stack(differences).norm() / (2 * epsilon)

    weights = torch.rand(BATCH_SIZE, dtype=torch.float64)
    gradient_penalty = compute_mean(
        (estimate_gradient_norm(weight * example + (1 - weight) * state) - 1) ** 2
        for weight, example, state in zip(weights, [*examples] * 2, replay, strict=True)
    )
    return (
        compute_risk(predict, examples, 1)
        + compute_risk(predict, replay, 0)
        + 10 * gradient_penalty
    )


def compute_risk(predict, states, label):
    return compute_mean(compute_cross_entropy(predict(state), label) for state in states)


def compute_oril_loss(predict, examples, replay, min_negative_risk=-np.inf):
    negative_risk = compute_risk(predict, replay, 0) - 0.5 * compute_risk(predict, examples, 0)
    return 0.5 * compute_risk(predict, examples, 1) + max(min_negative_risk, negative_risk)


def compute_purl_loss(predict, examples, replay):
    return compute_oril_loss(predict, examples, replay, min_negative_risk=0)


def compute_log_odds(probability):
    return probability.log() - (1 - probability).log()


@pytest.mark.parametrize(
    ("algo", "compute_discriminator_loss", "compute_reward"),
    [
        ("vice", compute_vice_loss, compute_log_odds),
        ("dac", compute_dac_loss, compute_log_odds),
        ("oril", compute_oril_loss, lambda probability: probability),
        ("purl", compute_purl_loss, lambda probability: probability),
    ],
    ids=["vice", "dac", "oril", "purl"],
)
@with_few_examples
@given(SEEDS)
def test_a_learned_reward_matches_its_definition(
    algo, compute_discriminator_loss, compute_reward, seed
):
    objective, inputs = make_baseline(algo, seed), make_random_inputs(seed)

    def predict(features):
        return objective.discriminator(features[None])[0].sigmoid()

    torch.manual_seed(seed)
    loss = compute_discriminator_loss(predict, inputs.example_features, inputs.replay_features)
    rewards = [(1 - GAMMA) * compute_reward(predict(s)) for s in inputs.next_features]
    expected = compute_td_loss(inputs, rewards) + DISCRIMINATOR_WEIGHT * loss
    torch.manual_seed(seed)
    torch.testing.assert_close(objective.compute_loss(inputs)[0], expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("algo", ["vice", "vice-frozen"])
@with_few_examples
@given(SEEDS, st.integers(1, 2))
def test_vice_with_log_policy_classifies_exp_f_against_the_action_density(algo, seed, frame_stack):
    vice, policy = make_objective_and_policy(
        algo, seed, actor="gaussian", frame_stack=frame_stack, algo_options={"log_policy": True}
    )
    inputs = make_random_inputs(seed)

    torch.manual_seed(seed)
    samples = sample_mixup(inputs.example_features, inputs.replay_features)
    features, labels = map(torch.stack, zip(*samples, strict=True))
    mean, log_std = policy.actor.layers(policy.pad_features(features)).chunk(2, dim=1)
    pre_tanh = mean + log_std.exp() * torch.randn_like(mean)
    normal_density = torch.distributions.Normal(mean, log_std.exp()).log_prob(pre_tanh).exp()
    density = (normal_density / (1 - pre_tanh.tanh() ** 2)).prod(1)
    exp_f = vice.discriminator(features).exp()
    expected = compute_cross_entropy(exp_f / (exp_f + density), labels).sum() / BATCH_SIZE

    torch.manual_seed(seed)
    loss = vice.compute_discriminator_loss(inputs.example_features, inputs.replay_features)
    torch.testing.assert_close(loss, expected)
    loss.backward()
    assert all(parameter.grad is None for parameter in policy.actor.parameters())


def test_a_frozen_reward_accepts_the_options_of_its_base_algorithm():
    options = {"log_policy": True}
    agent = make_agent_with_replay(
        algo="vice-frozen", actor="gaussian", algo_options=options, **SMALL_NETWORK
    )
    assert agent.run_updates(1, 0)["train/discriminator_loss"].isfinite().all()


@pytest.mark.parametrize(
    ("algo", "options", "message"),
    [
        ("vice", {"log_policy": True}, "log_policy needs actor=gaussian"),
        ("sqil", {"critic_loss": "huber"}, "critic_loss.*'mse' or 'cross_entropy'"),
        ("vpace", {"example_noise": -1}, "example_noise"),
    ],
)
def test_invalid_options_are_rejected_before_any_file_is_written(tmp_path, algo, options, message):
    examples = sample_observations(make_toy())
    with pytest.raises(RceVisionError, match=message):
        train_briefly(
            tmp_path / "run", make_toy, examples=examples, algo=algo, algo_options=options
        )
    assert not (tmp_path / "run").exists()


def test_only_purl_clips_the_negative_risk_of_an_overfitted_discriminator():
    confident_logits = torch.full((3,), 20.0)
    losses = {}
    for algo in ("oril", "purl"):
        objective = make_baseline(algo)
        objective.discriminator = torch.nn.Identity()
        loss = objective.compute_discriminator_loss(confident_logits, -confident_logits)
        losses[algo] = loss.item()
    assert losses == pytest.approx({"oril": -10, "purl": 0}, abs=1e-5)


@pytest.mark.parametrize("scale", [0.01, 100])
def test_the_actor_loss_is_invariant_to_the_scale_of_q(scale):
    sqil, inputs, penalty = make_baseline("sqil"), make_random_inputs(0), torch.ones(BATCH_SIZE)
    torch.testing.assert_close(
        sqil.compute_actor_loss(scale * inputs.replay_outputs, penalty, inputs),
        sqil.compute_actor_loss(inputs.replay_outputs, penalty, inputs),
    )


@pytest.mark.parametrize("algo", FROZEN)
def test_a_frozen_reward_is_constant_after_freeze_after_while_the_encoder_trains(algo):
    agent = make_agent_with_replay(algo=algo, random_steps=10, freeze_after=20, **SMALL_NETWORK)
    observations = next(agent.sample_batches(1)).next_observations
    inputs = make_random_inputs(0)._replace(next_observations=observations)
    rewards, features = [], []
    for step in (10, 20, 30, 40, 50):
        agent.run_updates(2, step)
        rewards.append(agent.objective.compute_next_logits(inputs))
        features.append(agent.policy.encode(observations))
    is_unchanged = [rewards[index].equal(rewards[index + 1]) for index in range(4)]
    assert is_unchanged == [False, False, True, True]
    assert not features[-1].equal(features[-2])
