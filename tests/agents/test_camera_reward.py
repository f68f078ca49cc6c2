import pytest
import torch

from rce_vision.agents.camera_reward import CameraReward
from rce_vision.errors import RceVisionError
from rce_vision.settings.algorithms import EXAMPLE_BASED_ALGORITHMS
from rce_vision.settings.loading import resolve_config
from tests.helpers import make_agent_with_replay


def sample_features(first_camera, second_camera, count=64):
    """Return two features for each camera, around the given values, and a state vector."""
    means = torch.tensor([first_camera] * 2 + [second_camera] * 2 + [0.0])
    return means + 0.05 * torch.randn(count, 5)


def test_reward_rises_with_each_camera_and_with_progress_within_one():
    torch.manual_seed(0)
    reward = CameraReward(camera_count=2, feature_size=2)
    reward.set_progress(1)
    optimizer = torch.optim.Adam(reward.parameters(), 0.01)
    for _ in range(150):
        optimizer.zero_grad()
        reward.compute_loss(sample_features(-1, -1), sample_features(1, 1, count=24)).backward()
        optimizer.step()
    path = [(-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1)]
    values = torch.stack([reward(sample_features(*point)).mean() for point in path])
    assert (values[1:] > 1.2 * values[:-1]).all()
    assert values[0] < 0.15
    assert 0.85 < values[-1] < 1


@pytest.mark.parametrize(("progress", "is_early"), [(0.2, True), (0.6, False)])
def test_the_phase_selects_the_mean_and_whether_the_encoders_are_trained(progress, is_early):
    reward = CameraReward(camera_count=2, feature_size=2)
    reward.set_progress(progress)
    features = sample_features(-3, 3).requires_grad_()
    reward.compute_loss(features, 2 * features).backward()
    assert features.grad.any() == is_early
    first, second = reward.compute_logits(features).sigmoid().T
    expected = (first + second) / 2 if is_early else (first * second).sqrt()
    torch.testing.assert_close(reward(features), expected)


def test_the_agent_advances_the_schedule():
    agent = make_agent_with_replay("manipulation", camera_reward=1)
    agent.run_updates(1, step=agent.config.steps)
    assert agent.reward_shaping.networks["camera_reward"].late_weight == 1


@pytest.mark.parametrize("algo", EXAMPLE_BASED_ALGORITHMS)
def test_every_algorithm_adds_the_reward_to_its_targets(algo):
    losses = []
    for weight in (0.5, 1):
        torch.manual_seed(0)
        agent = make_agent_with_replay(algo=algo, camera_reward=weight)
        losses.append(agent.compute_losses(next(agent.sample_batches(1)))[0])
    assert losses[0] != losses[1]


def test_the_agent_trains_and_saves_a_discriminator_for_each_camera():
    agent = make_agent_with_replay("manipulation", camera_reward=1)
    state = {key: value for key, value in agent.state_dict().items() if "networks/camera" in key}
    initial_state = {key: value.clone() for key, value in state.items()}
    metrics = agent.run_updates(1, step=0)
    assert metrics["train/camera_reward_loss"] > 0
    assert {key.split(".")[2] for key in state} == {"0", "1"}
    assert not any(state[key].equal(initial_state[key]) for key in state)


def test_a_state_task_rejects_the_camera_reward():
    with pytest.raises(RceVisionError, match="camera_reward is for pixels"):
        resolve_config(task="sawyer_push", camera_reward=1)
