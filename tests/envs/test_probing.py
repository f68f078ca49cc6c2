import functools
from typing import ClassVar

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit, TransformObservation

from rce_vision import RceVisionError
from rce_vision.envs.spec import EnvSpec
from rce_vision.envs.vector import VectorEnv
from rce_vision.training.env_defaults import infer_env_defaults
from tests.helpers import SHORT_RUN_SETTINGS, have_equal_weights, train_briefly
from tests.toy import RGB, Toy, sample_observations

pytestmark = pytest.mark.usefixtures("_skip_media")


class EndlessToy(Toy):
    def step(self, action):
        return *super().step(action)[:3], False, None


class ArenaToy(Toy):
    """Truncates at the border, and after `max_steps`."""

    def __init__(self, max_steps=None):
        super().__init__()
        self.max_steps = max_steps

    def step(self, action):
        result = super().step(action)
        return *result[:3], not (self.position % 0.8).all() or self.steps == self.max_steps, {}


class RepeatTwice(gymnasium.Wrapper):
    def step(self, action):
        result = self.env.step(action)
        return result if result[3] else self.env.step(action)


class SharedToy(Toy):
    simulator: ClassVar = {}
    position = property(
        lambda self: self.simulator["position"],
        lambda self, position: self.simulator.update(position=position),
    )


class ExclusiveToy(Toy):
    is_open = False

    def __init__(self):
        if ExclusiveToy.is_open:
            raise OSError("the camera is busy")
        ExclusiveToy.is_open = True
        super().__init__()

    def close(self):
        ExclusiveToy.is_open = False


def make_noisy(env_class, rng=np.random.default_rng(0)):  # noqa: B008
    def add_noise(image):
        return (image + rng.normal(0, 5, image.shape)).clip(0, 255).astype(np.uint8)

    return TransformObservation(env_class(), add_noise, RGB)


def infer_defaults(factory, **fields):
    return infer_env_defaults(EnvSpec("toy", factory=factory, **fields))


@pytest.mark.parametrize(
    ("factory", "action_repeat", "expected"),
    [
        (Toy, 1, 8),
        (Toy, 3, 3),
        (lambda: TimeLimit(Toy(terminal_step=2), 2000), 1, 2000),
        (lambda: TimeLimit(Toy(), 50), 1, 8),
        (lambda: EndlessToy(terminal_step=300), 1, 300),
        (lambda: TimeLimit(ArenaToy(), 200), 1, 200),
        (lambda: TimeLimit(ArenaToy(), 200), 4, 50),
        (lambda: RepeatTwice(TimeLimit(ArenaToy(), 200)), 1, 100),
        (lambda: ArenaToy(60), 1, 60),
        (lambda: ArenaToy(200), 1, 200),
    ],
)
def test_episode_steps_is_the_time_limit(factory, action_repeat, expected, caplog):
    assert infer_defaults(factory, action_repeat=action_repeat)["episode_steps"] == expected
    assert not caplog.text


@pytest.mark.parametrize("factory", [EndlessToy, ArenaToy])
def test_episode_steps_has_a_default_without_a_time_limit(factory, caplog):
    assert infer_defaults(factory)["episode_steps"] == 100
    assert "no time limit" in caplog.text


def test_gamma_follows_the_time_limit():
    assert infer_defaults(Toy)["gamma"] == 0.85
    assert infer_env_defaults(EnvSpec("Pendulum-v1"))["gamma"] == 0.98


@pytest.mark.parametrize(
    ("factory", "expected"),
    [
        (Toy, 4),
        (functools.partial(make_noisy, Toy), 4),
        (SharedToy, 1),
        (functools.partial(make_noisy, SharedToy), 1),
        (ExclusiveToy, 1),
        (functools.cache(Toy), 1),
    ],
)
def test_only_independent_instances_run_in_parallel(factory, expected):
    assert infer_defaults(factory)["envs"] == expected


def test_explicit_parallel_instances_with_shared_state_are_rejected():
    with pytest.raises(RceVisionError, match=r"share state.*set envs to 1"):
        VectorEnv(EnvSpec("toy", factory=SharedToy), 2, 0)


def test_single_instance_serves_evaluation_and_collection():
    spec = EnvSpec("toy", factory=ExclusiveToy)
    with spec.make() as eval_env:
        expected = eval_env.reset(seed=3)[0]
        with VectorEnv(spec, 1, 0, eval_env) as envs:
            assert np.array_equal(envs.step({0: 3})[0].observation, expected)
        assert ExclusiveToy.is_open
    assert not ExclusiveToy.is_open


def test_single_instance_trains_like_separate_instances(tmp_path, monkeypatch):
    monkeypatch.delitem(SHORT_RUN_SETTINGS, "envs")  # The run must infer it.
    settings = {"examples": sample_observations(Toy()), "steps": 56, "image_size": 32}
    single = train_briefly(tmp_path / "single", ExclusiveToy, **settings)
    separate = train_briefly(tmp_path / "separate", Toy, envs=1, workers=1, **settings)
    assert have_equal_weights(single, separate)
