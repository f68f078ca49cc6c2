"""Deviations from Gymnasium's contract, modeled on robosuite, PyBullet and ManiSkill."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers import TransformObservation
from hypothesis import given
from hypothesis import strategies as st

from rce_vision import RceVisionError
from rce_vision.envs.interface import CameraSpec
from rce_vision.envs.probing import infer_time_limit
from rce_vision.envs.spec import EnvSpec
from tests.toy import RGB, STATE, StateToy, Toy

ZERO_ACTION = np.zeros(2, np.float32)
CAMERA_AND_JOINTS = spaces.Dict(rgb=RGB, joints=STATE)


def run_episodes(factory, count=1, **fields):
    """Return the observations of 8-step episodes."""
    observations = []
    with EnvSpec("toy", factory=factory, **fields).make() as env:
        for seed in range(count):
            observations.append(env.reset(seed=seed)[0])
            observations += [env.step(ZERO_ACTION)[0] for _ in range(8)]
    return np.stack(observations)


def to_batch(value, size=1):
    if isinstance(value, dict):
        return {key: to_batch(entry, size) for key, entry in value.items()}
    return torch.tensor(np.array([value] * size))


class BatchedTensors(gymnasium.Wrapper):
    """Like ManiSkill, returns tensors with a batch axis."""

    def __init__(self, env, size=1):
        super().__init__(env)
        self.observation_space, self.size = batch_space(env.observation_space, size), size

    def reset(self, **kwargs):
        return to_batch(self.env.reset(**kwargs)[0], self.size), {}

    def step(self, action):
        observation, _, *flags, _ = self.env.step(action)
        values = (observation, 0, *flags, {"success": True})
        return tuple(to_batch(value, self.size) for value in values)

    def render(self):
        return to_batch(self.env.render(), self.size)


@pytest.mark.parametrize(
    ("space", "fields"),
    [
        (RGB, {}),
        (STATE, {}),
        (STATE, {"observation_type": "state"}),
        (CAMERA_AND_JOINTS, {"proprioception": ("joints",)}),
    ],
)
def test_tensors_with_a_batch_axis_of_one_give_the_same_observations(space, fields):
    observations = run_episodes(lambda: BatchedTensors(StateToy(space)), **fields)
    assert np.array_equal(observations, run_episodes(lambda: StateToy(space), **fields))


def test_larger_batch_is_rejected():
    with pytest.raises(RceVisionError, match=r"terminated must be one flag.*\(2,\)"):
        run_episodes(lambda: BatchedTensors(StateToy(), 2), observation_type="state")
    with pytest.raises(RceVisionError, match=r"render\(\) gives uint8 with shape \(2, 30, 40, 3"):
        run_episodes(lambda: BatchedTensors(StateToy(), 2))


def test_int64_images_give_the_same_observations():
    class Int64Toy(Toy):
        def observe(self, space):
            return super().observe(space).astype(np.int64)

    expected = run_episodes(Toy)
    assert np.array_equal(run_episodes(lambda: Int64Toy(STATE)), expected)
    int64_space = spaces.Box(0, 255, RGB.shape, np.int64)
    assert np.array_equal(run_episodes(lambda: Int64Toy(int64_space)), expected)


class RobosuiteCore:
    horizon, ignore_done = 5, False

    def __init__(self):
        self.rng = self.sampler_rng = np.random.default_rng()

    def reset(self):
        self.step_count, self.position = 0, self.sampler_rng.random(2)

    def close(self):
        self.rng = None


class RobosuiteWrapper(gymnasium.Env):
    metadata = None
    observation_space = action_space = spaces.Box(-1, 1, (2,))
    unwrapped = property(lambda self: self.core)

    def __init__(self):
        self.core = RobosuiteCore()

    def reset(self, seed=None, options=None):
        self.core.reset()
        return self.core.position, {}

    def step(self, action):
        self.core.step_count += 1
        return self.core.position, 0, self.core.step_count >= self.core.horizon, False, {}


def test_robosuite_is_seeded_and_its_horizon_is_a_truncation():
    with EnvSpec("toy", factory=RobosuiteWrapper, observation_type="state").make() as env:
        assert infer_time_limit(env) == 5
        first, other, repeated = (env.reset(seed=seed)[0].tolist() for seed in (0, 1, 0))
        assert first == repeated != other
        assert [env.step(ZERO_ACTION)[2:4] for _ in range(5)][-1] == (False, True)


@pytest.mark.parametrize(
    ("declared", "actual"),
    [((0, 1), (0, 255)), ((0, 255), (0, 1)), ((0, 1), (-1, 1)), ((0, 255), (-1, 1))],
)
def test_floats_that_contradict_the_declared_range_are_rejected(declared, actual):
    def make_env():
        env = Toy(spaces.Box(*actual, RGB.shape))
        return TransformObservation(env, np.asarray, spaces.Box(*declared, RGB.shape))

    with pytest.raises(RceVisionError, match=f"declared range is {declared[0]} to {declared[1]}"):
        run_episodes(make_env)


@given(st.sampled_from([(0, 1), (0, 255), (-1, 1), (-0.5, 0.5)]), st.integers(0, 2**16))
def test_noise_beyond_the_declared_range_is_clipped(value_range, seed):
    rng, (low, high) = np.random.default_rng(seed), value_range
    fractions = rng.integers(2, size=RGB.shape) + rng.normal(0, 0.05, RGB.shape)
    camera_spec = CameraSpec(name="camera", shape=RGB.shape, value_range=value_range)
    image = camera_spec.to_image(low + (high - low) * fractions)
    np.testing.assert_allclose(image, 255 * fractions.clip(0, 1), atol=0.51)


def make_blanking_toy(is_blank, level=0):
    class BlankingToy(Toy):
        episode = -1

        def observe(self, space):
            self.episode += self.steps == 0
            image = super().observe(space)
            return np.full_like(image, level) if is_blank(self.episode, self.steps) else image

    return BlankingToy


@pytest.mark.parametrize("level", [0, 255])
def test_camera_that_stays_blank_is_an_error(level):
    with pytest.raises(RceVisionError, match=rf"camera observation .* blank .*{level}\]"):
        run_episodes(make_blanking_toy(lambda episode, _: episode >= 2, level), count=6)


@pytest.mark.parametrize(
    "is_blank",
    [lambda episode, _: episode % 2, lambda _, step: step == 0, lambda _, step: step > 0],
)
def test_camera_that_recovers_is_accepted(is_blank):
    assert len(run_episodes(make_blanking_toy(is_blank), count=8)) == 72


def test_exception_in_step_propagates_unchanged():
    error = OSError()

    class FailingToy(Toy):
        def step(self, action):
            raise error

    with pytest.raises(OSError, match=r"^$") as raised:
        run_episodes(FailingToy)
    assert raised.value is error
