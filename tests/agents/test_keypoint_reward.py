import pytest
import torch

from rce_vision.agents.keypoint_reward import KeypointReward
from rce_vision.errors import RceVisionError
from rce_vision.settings.algorithms import EXAMPLE_BASED_ALGORITHMS
from rce_vision.settings.loading import resolve_config
from tests.helpers import make_agent_with_replay

COUNT = 500
NO_FEATURES = torch.zeros(COUNT, 1)


def sample_keypoints(offset, presence):
    """Return a marker at a random position, and a gripper at `offset` from it with `presence`."""
    marker = torch.rand(COUNT, 2) * 4 - 2
    positions = torch.stack([marker, marker + offset], dim=1)
    presences = torch.stack([torch.randn(COUNT), torch.full((COUNT,), presence)], dim=1)
    keypoints = torch.cat([positions, presences[..., None]], dim=-1)[:, None]
    return keypoints + 0.02 * torch.randn_like(keypoints)


def fit_reward(progress):
    torch.manual_seed(0)
    reward = KeypointReward(camera_count=1, keypoint_count=2, feature_size=1, state_dim=0)
    batch = torch.cat([sample_keypoints(torch.randn(COUNT, 2), 0), sample_keypoints(0, 1)])
    reward.accumulate(batch, NO_FEATURES.repeat(2, 1), [COUNT, COUNT])
    reward.fit(progress)
    return lambda offset, presence: reward(sample_keypoints(offset, presence), NO_FEATURES).mean()


def test_the_early_reward_rises_with_presence_wherever_the_keypoints_are():
    reward = fit_reward(progress=0.2)
    values = torch.stack([reward(1, presence) for presence in (0, 0.25, 0.5, 0.75, 1)])
    assert (values[1:] > 1.3 * values[:-1]).all()
    assert values[-1] == pytest.approx(1, abs=0.05)
    assert reward(0, 0.5) == pytest.approx(values[2].item(), abs=0.01)


def test_the_late_reward_rises_toward_the_relation_that_the_examples_show():
    reward = fit_reward(progress=0.5)
    values = torch.stack([reward(offset, 1) for offset in (2, 1, 0.5, 0.25, 0)])
    assert (values[1:] > 1.3 * values[:-1]).all()
    assert values[0] < 0.1
    assert 0.85 < values[-1] <= 1


@pytest.mark.parametrize("cue", ["presence", "features"])
def test_late_in_a_run_a_moved_object_is_worth_more_than_an_exact_pose_without_it(cue):
    torch.manual_seed(0)

    def sample_inputs(offset, is_moved):
        keypoints = sample_keypoints(offset, float(is_moved and cue == "presence"))
        return keypoints, (is_moved and cue == "features") + 0.02 * torch.randn(COUNT, 1)

    reward = KeypointReward(camera_count=1, keypoint_count=2, feature_size=1, state_dim=0)
    batch = zip(sample_inputs(torch.randn(COUNT, 2), False), sample_inputs(0, True), strict=True)
    reward.accumulate(*map(torch.cat, batch), [COUNT, COUNT])
    reward.fit(1)
    assert reward(*sample_inputs(0.4, True)).mean() > 1.5 * reward(*sample_inputs(0, False)).mean()


@pytest.mark.parametrize(("progress", "best_offset"), [(0.1, 2), (0.37, 1), (0.58, 0), (0.9, 0)])
def test_stages_take_turns_as_the_maximum_of_the_reward(progress, best_offset):
    torch.manual_seed(0)
    reward = KeypointReward(
        camera_count=1, keypoint_count=2, feature_size=1, state_dim=0, stage_count=2
    )
    offsets = (2 * torch.randn(COUNT, 2), 0, 2, 1)  # Replay, success, and the two stages.
    batch = torch.cat([sample_keypoints(offset, 1) for offset in offsets])
    reward.accumulate(batch, NO_FEATURES.repeat(4, 1), [COUNT] * 4)
    reward.fit(progress)
    values = torch.stack([reward(sample_keypoints(x, 1), NO_FEATURES).mean() for x in range(4)])
    assert values.argmax() == best_offset
    assert values.max() <= 1


@pytest.mark.parametrize("value", [0, 1.7])
def test_constant_keypoints_give_a_finite_reward(value):
    reward = KeypointReward(camera_count=2, keypoint_count=3, feature_size=2, state_dim=1)
    keypoints, features = torch.full((8, 2, 3, 3), float(value)), torch.ones(8, 5)
    reward.accumulate(keypoints, features, [4, 4])
    reward.fit(0.4)
    values = reward(keypoints, features)
    assert ((values > 0) & (values <= 1)).all()


@pytest.mark.parametrize("algo", EXAMPLE_BASED_ALGORITHMS)
def test_every_algorithm_adds_the_reward_to_its_targets(algo):
    losses = []
    for weight in (0.5, 1):
        torch.manual_seed(0)
        agent = make_agent_with_replay(algo=algo, keypoint_reward=weight, frame_stack=2)
        losses.append(agent.compute_losses(next(agent.sample_batches(1)))[0])
    assert losses[0] != losses[1]


def test_a_restored_agent_continues_with_the_same_losses():
    agent, restored = (make_agent_with_replay("manipulation") for _ in range(2))
    agent.run_updates(2, step=0)
    state = {key: value.clone() for key, value in agent.state_dict().items()}
    restored.sampler.rng.bit_generator.state = agent.sampler.rng.bit_generator.state
    step = int(0.4 * agent.config.steps)
    expected = agent.run_updates(1, step)
    restored.load_state_dict(state)
    torch.testing.assert_close(restored.run_updates(1, step), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "settings", [{"task": "sawyer_push"}, {"task": "clearing", "encoder": "plain"}], ids=str
)
def test_the_reward_is_rejected_without_keypoints(settings):
    with pytest.raises(RceVisionError, match="keypoint_reward needs images and the keypoints"):
        resolve_config(keypoint_reward=1, **settings)


@pytest.mark.parametrize(
    ("settings", "expected_weight"),
    [
        ({}, 1),
        ({"stages": "stages"}, 1),
        ({"dataset": "logs"}, 1),
        ({"keypoint_reward": 0}, 0),
        ({"observation_type": "state"}, 0),
        ({"encoder": "plain"}, 0),
        ({"dataset": "logs", "offline": True}, 0),
        ({"task": "clearing"}, 0),
    ],
    ids=str,
)
def test_an_external_environment_has_the_reward_wherever_it_applies(settings, expected_weight):
    assert resolve_config(**{"task": "Pendulum-v1"} | settings).keypoint_reward == expected_weight


def test_the_paper_preset_and_another_encoder_turn_the_default_reward_off():
    stored = resolve_config(task="Pendulum-v1").model_dump(mode="json")
    assert resolve_config(stored, encoder="plain").keypoint_reward == 0
    assert resolve_config("paper", task="Pendulum-v1").keypoint_reward == 0
