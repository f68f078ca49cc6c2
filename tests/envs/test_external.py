import functools
import json

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation, TransformObservation

import rce_vision
from rce_vision import RceVisionError
from rce_vision.agents.collector import Collector
from rce_vision.cli.commands import run_command
from rce_vision.envs.spec import ABSORBING_STEPS, EnvSpec
from rce_vision.envs.vector import VectorEnv
from rce_vision.inference.policy import RolloutPolicy
from rce_vision.networks.policy import PolicyNetwork
from rce_vision.settings.loading import resolve_config
from tests.helpers import (
    have_equal_weights,
    read_metric_rows,
    resume_run,
    train_briefly,
    train_until_interrupted,
)
from tests.toy import RGB, STATE, TWO_CAMERAS, StateToy, Toy, make_toy, sample_observations
from tests.toy_runs import TINY_NETWORK

ASYMMETRIC_ACTIONS = spaces.Box(
    np.float64([[0, -5, 2]]), np.float64([[1, 50, 2.5]]), dtype=np.float64
)
ENV_VARIANTS = {
    "channels last, with alpha": (
        {"observation_space": spaces.Box(0, 255, (30, 40, 4), np.uint8)},
        {},
    ),
    "channels first, asymmetric actions": (
        {
            "observation_space": spaces.Box(0, 255, (3, 100, 75), np.uint8),
            "action_space": ASYMMETRIC_ACTIONS,
        },
        {},
    ),
    "grayscale floats, one action": (
        {"observation_space": spaces.Box(-1, 1, (36, 90)), "action_space": spaces.Box(0, 9, (1,))},
        {},
    ),
    "two cameras, stacked, terminating": (
        {"observation_space": TWO_CAMERAS, "terminal_step": 3},
        {"frame_stack": 3, "colour_jitter": 0.1},
    ),
    "rendered": ({"observation_space": spaces.Box(-1, 1, (10, 8)), "render_mode": "rgb_array"}, {}),
}


def to_tensors(history):
    """Stack the observations' images, oldest first. A single observation gets no time axis."""
    if isinstance(history[0], dict):
        keys = [key for key in history[0] if key != "joints"]
        return {key: to_tensors([observation[key] for observation in history]) for key in keys}
    return torch.tensor(np.stack(history) if len(history) > 1 else history[0])


@pytest.mark.parametrize("variant", ENV_VARIANTS)
def test_each_env_variant_trains_acts_and_exports(variant, tmp_path):
    env_kwargs, settings = ENV_VARIANTS[variant]
    make, env = functools.partial(Toy, **env_kwargs), Toy(**env_kwargs)
    settings = settings | TINY_NETWORK | {"steps": 64, "eval_every": 9999}
    result = train_briefly(tmp_path / "run", make, examples=sample_observations(env), **settings)
    assert result.score.success is None
    assert "eval/success" not in read_metric_rows(result.folder)[-1]

    policy = rce_vision.load_policy(result.folder)
    exported = torch.export.load(
        rce_vision.export_policy(result.folder, tmp_path / "a.pt2")
    ).module()
    frame_stack, action_range = (
        settings.get("frame_stack", 1),
        np.max(env.action_space.high - env.action_space.low),
    )
    observations = sample_observations(env, 4)
    for _ in range(2):  # The second pass holds only if `reset` clears the frame stack.
        policy.reset()
        actions = [policy.act(observation) for observation in observations]
        assert all(map(env.action_space.contains, actions))
        assert np.ptp(actions, axis=0).max() > 0.005 * action_range
        for step, action in enumerate(actions):
            history = [observations[max(0, step - age)] for age in reversed(range(frame_stack))]
            np.testing.assert_allclose(
                exported(to_tensors(history)), action, atol=2e-4 * action_range
            )


def test_actions_reach_both_ends_of_an_asymmetric_range():
    with EnvSpec("toy", factory=lambda: Toy(action_space=ASYMMETRIC_ACTIONS)).make() as env:
        assert env.interface.scale_action(np.float32([-1, 1, 0])).tolist() == [[0, 50, 2.25]]


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (lambda: Toy(action_space=spaces.MultiDiscrete([2, 3])), {}, "action space MultiDiscrete"),
        (lambda: Toy(action_space=spaces.Box(0, 5, (2,), int)), {}, "a Box of floats"),
        (lambda: Toy(action_space=STATE), {}, "finite bounds"),
        (lambda: Toy(STATE, render_mode="human"), {}, "render_mode='rgb_array'"),
        (Toy, {"observation_type": "state"}, "state needs a Box"),
        (make_toy, {"env_kwargs": {"size": 3}}, "callable with env_kwargs.*'size'"),
        ("Pendulum-v1", {"env_kwargs": {"size": 3}}, "does not accept 'size'"),
        (lambda: Toy(spaces.Box(0, 255, (9, 40, 40), np.uint8)), {}, r"9, 40, 40.*frame_stack"),
        (lambda: Toy(spaces.Box(0, 255, (4, 40, 40), np.uint8)), {}, r"4, 40, 40.*frame_stack"),
        (lambda: FrameStackObservation(Toy(), 3), {}, "take FrameStackObservation off"),
        (lambda size: Toy(), {}, "callable with no arguments"),
        (type("Old", (Toy,), {"reset": lambda self: None}), {}, "reset must take a `seed`"),
        (lambda: Toy(spaces.Box(0, np.inf, (40, 40, 3))), {}, "not supported as a camera"),
        (lambda: Toy(spaces.Tuple([RGB, STATE])), {}, "Tuple.* not supported as a camera"),
        (lambda: Toy(TWO_CAMERAS), {"cameras": "top"}, "'top'; choose from: .*arm.wrist"),
        (lambda: Toy(TWO_CAMERAS), {"cameras": "joints"}, "the space of joints"),
        (lambda: Toy(spaces.Dict(dict.fromkeys("abcde", RGB))), {}, "5 cameras are more than 4"),
        (make_toy, {"episode_steps": 200, "replay_size": 100}, "replay_size must be at least"),
        (lambda: None, {}, "must return one gymnasium.Env, not a NoneType"),
        (Toy(), {}, "a function that makes a new environment, not a Toy"),
        (functools.cache(make_toy), {"envs": 2}, "the same environment twice"),
    ],
)
def test_unsupported_env_is_rejected_with_the_cause(make, settings, message, tmp_path):
    with pytest.raises(RceVisionError, match=message):
        train_briefly(tmp_path / "run", make, examples=sample_observations(Toy()), **settings)
    assert not (tmp_path / "run").exists()


def test_uint8_is_accepted_from_a_float_box():
    float_space = spaces.Box(0, 255, RGB.shape)
    factories = (Toy, lambda: TransformObservation(Toy(), lambda image: image, float_space))
    assert np.array_equal(
        *(EnvSpec("toy", factory=make).make().reset(seed=0)[0] for make in factories)
    )


@pytest.mark.parametrize(("terminal_step", "length"), [(None, 9), (2, 3 + ABSORBING_STEPS)])
def test_only_termination_adds_absorbing_steps(terminal_step, length):
    config = resolve_config(task="tests.toy:make_toy")
    with VectorEnv(EnvSpec("toy", factory=lambda: Toy(terminal_step=terminal_step)), 1, 0) as envs:
        collector = Collector(envs, config)
        (episode,) = collector.collect_round(RolloutPolicy(PolicyNetwork(config, 2)))
    assert (len(episode.observations), len(episode.actions)) == (length, length - 1)
    assert collector.steps == (terminal_step or 8)
    assert (episode.observations[2:] == episode.observations[-1]).all() == bool(terminal_step)


@pytest.mark.usefixtures("_skip_media")
def test_a_run_resumes_exactly_even_with_a_worker_and_a_success_flag(tmp_path):
    def make(info=None, action_space=None):
        return Toy(TWO_CAMERAS, action_space, terminal_step=6, info=info)

    settings = TINY_NETWORK | {"examples": sample_observations(make()), "frame_stack": 2}
    make_with_success = functools.partial(make, {"is_success": True})
    uninterrupted = train_briefly(
        tmp_path / "uninterrupted", make_with_success, workers=1, **settings
    )
    assert uninterrupted.score.success == 1
    stopped = train_until_interrupted(tmp_path / "stopped", env=make, **settings)
    with pytest.raises(RceVisionError, match="give its environment again"):
        resume_run(stopped)
    with pytest.raises(RceVisionError, match="other observations or actions"):
        resume_run(stopped, env=lambda: make(action_space=spaces.Box(0, 50, (2,))))
    assert have_equal_weights(resume_run(stopped, env=lambda: make(), roughen=None), uninterrupted)


@pytest.mark.usefixtures("_skip_media")
def test_code_that_a_checkpoint_names_runs_only_if_the_caller_names_it(tmp_path, capsys):
    train_briefly(tmp_path, "tests.toy:make_toy", examples=sample_observations(Toy()), steps=32)
    assert run_command("evaluate", [str(tmp_path)]) == 2
    assert "give the environment with --env" in capsys.readouterr().err
    assert run_command("evaluate", [str(tmp_path), "--env", "clearing"]) == 2
    assert "other observations or actions" in capsys.readouterr().err
    flags = ["--env", "tests.toy:make_toy", "--episodes", "3", "--json"]
    assert run_command("evaluate", [str(tmp_path), *flags]) == 0
    score = json.loads(capsys.readouterr().out)
    assert score["success"] is None
    (tmp_path / "examples/0000.png").write_text("damaged")
    assert run_command("evaluate", [str(tmp_path), *flags]) == 0
    assert json.loads(capsys.readouterr().out) == score


def test_an_id_that_the_user_registered_is_observed_through_render_in_a_worker():
    gymnasium.register("StateToy-v0", "tests.toy:Toy", kwargs={"observation_space": STATE})
    images = []
    for workers in (0, 1):
        with VectorEnv(EnvSpec("StateToy-v0"), 1, workers) as envs:
            images.append(envs.step({0: 3})[0].observation)
    assert np.array_equal(*images)
    assert images[0].max() == 255


def test_action_repeat_counts_agent_steps_and_keeps_transient_success():
    class TransientSuccessToy(Toy):
        def step(self, action):
            return *super().step(action)[:4], {"success": self.steps == 2}

    action = np.float32([0.3, -0.2])
    spec = EnvSpec("toy", factory=TransientSuccessToy)
    with spec._replace(action_repeat=3).make() as env, spec.make() as reference:
        env.reset(seed=0), reference.reset(seed=0)
        observations, _, _, truncations, infos = zip(
            *(env.step(action) for _ in range(3)), strict=True
        )
        expected = [reference.step(action)[0] for _ in range(8)]
    assert np.array_equal(observations, [expected[2], expected[5], expected[7]])
    assert truncations == (False, False, True)
    assert [(info["success"], info["any_success"]) for info in infos[:2]] == [
        (False, True),
        (False, False),
    ]


def test_env_kwargs_reach_a_gymnasium_id():
    spec = EnvSpec("Pendulum-v1", env_kwargs={"g": 0, "max_episode_steps": 1})
    with spec._replace(observation_type="state").make() as env:
        start = env.reset(seed=0)[0]
        observation, _, _, truncated, _ = env.step(np.zeros(1))
    assert truncated
    assert observation[2] == start[2]  # Without gravity, the angular velocity is constant.


STATE_DICT = spaces.Dict(arm=spaces.Dict(joints=STATE), camera=RGB, height=spaces.Box(0, 1, ()))


@pytest.mark.parametrize(
    ("names", "expected"), [(None, ["arm.joints", "height"]), (("height",), ["height"])]
)
def test_state_is_all_vectors_or_the_named_ones(names, expected):
    spec = EnvSpec("toy", factory=lambda: StateToy(STATE_DICT), proprioception=names)
    with spec._replace(observation_type="state").make() as env:
        assert [sensor.name for sensor in env.interface.sensors] == expected
        assert env.reset(seed=0)[0].shape == (env.observation_spec.state_dim,)
        assert env.render_image(20).max() == 255


@pytest.mark.parametrize("space", [None, STATE_DICT], ids=["box", "dict"])
def test_state_run_resumes_acts_and_exports_without_a_renderer(space, tmp_path, caplog):
    make = functools.partial(StateToy, space, has_renderer=False)
    examples = sample_observations(make())
    settings = {"env": make, "examples": examples, "observation_type": "state", "workers": 0}
    settings |= {"hidden_size": 16, "eval_every": 9999}
    uninterrupted = train_briefly(tmp_path / "uninterrupted", **settings)
    assert caplog.text.count("OSError: no display") == 1
    stopped = train_until_interrupted(tmp_path / "stopped", **settings)
    assert have_equal_weights(resume_run(stopped, env=make), uninterrupted)

    observation = examples[0]
    tensors = (
        {
            "arm": {"joints": torch.tensor(observation["arm"]["joints"]).float()},
            "height": torch.tensor(observation["height"]).float(),
        }
        if space
        else torch.tensor(observation).float()
    )
    exported = torch.export.load(rce_vision.export_policy(stopped, tmp_path / "a.pt2")).module()
    action = rce_vision.load_policy(stopped).act(observation)
    np.testing.assert_allclose(exported(tensors), action, atol=1e-5)
