import numpy as np
import pytest
import torch

from rce_vision import RceVisionError
from rce_vision.envs.spec import EnvSpec
from rce_vision.inference.policy import Policy
from rce_vision.networks.policy import PolicyNetwork
from rce_vision.settings.loading import resolve_config
from tests.toy import make_two_camera_toy, sample_observations

OBSERVATIONS = sample_observations(make_two_camera_toy(), 6)


def make_policy(action_repeat=1):
    with EnvSpec("toy", factory=make_two_camera_toy).make() as env:
        interface = env.interface
    torch.manual_seed(0)
    network = PolicyNetwork(resolve_config(task="clearing", frame_stack=2), 2, camera_count=2)
    return Policy(network, interface, action_repeat)


def stack_observations(observations):
    if isinstance(observations[0], dict):
        keys = observations[0]
        return {
            key: stack_observations([observation[key] for observation in observations])
            for key in keys
        }
    return np.stack(observations)


@pytest.mark.parametrize("make_batch", [list, stack_observations])
def test_a_batch_acts_like_independent_policies(make_batch):
    batched, singles = make_policy(), [make_policy(), make_policy()]
    for step in range(3):
        if step == 2:
            batched.reset([1])
            singles[1].reset()
        observations = OBSERVATIONS[2 * step : 2 * step + 2]
        expected = [
            policy.act(observation)
            for policy, observation in zip(singles, observations, strict=True)
        ]
        np.testing.assert_allclose(batched.act_batch(make_batch(observations)), expected, atol=1e-5)


def test_an_action_is_repeated_as_in_training():
    repeating, reference = make_policy(action_repeat=3), make_policy()
    expected = np.repeat(
        [reference.act(observation) for observation in OBSERVATIONS[::3]], 3, axis=0
    )
    np.testing.assert_array_equal(
        [repeating.act(observation) for observation in OBSERVATIONS], expected
    )


def test_an_empty_or_ragged_batch_is_rejected():
    with pytest.raises(RceVisionError, match="at least one"):
        make_policy().act_batch([])
    with pytest.raises(RceVisionError, match="unequal batch sizes"):
        make_policy().act_batch({"front": np.zeros(2), "joints": np.zeros(3)})
