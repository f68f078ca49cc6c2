import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch

import rce_vision
from rce_vision.agents.agent import Agent
from rce_vision.envs.observations import ObservationSpec, concatenate_observations
from rce_vision.envs.registry import STATE_TASKS
from rce_vision.networks.policy import PolicyNetwork
from rce_vision.objectives.base import Objective
from rce_vision.replay.buffer import Episode
from rce_vision.runs.metrics import read_rows
from rce_vision.settings.algorithms import ALGORITHMS
from rce_vision.settings.components import load_class
from rce_vision.settings.loading import resolve_config
from rce_vision.utils.filesystem import write_atomically

ROOT = Path(__file__).parents[1]
SPECIAL_CHARACTER_NAME = "a [bold] <img src=x onerror=\"document.title='hacked'\"> {{ 7*7 }} é"
SHORT_RUN_SETTINGS = {
    "steps": 100,
    "envs": 4,
    "random_steps": 24,
    "warm_up_steps": 60,
    "example_count": 10,
    "batch_size": 8,
    "example_batch_size": 4,
    "eval_every": 48,
    "eval_episodes": 2,
    "final_eval_episodes": 3,
    "device": "cpu",
    "workers": 0,
}


def train_briefly(out, env="clearing", **settings):
    return rce_vision.train(env, out=out, quiet=True, **SHORT_RUN_SETTINGS | settings)


@contextlib.contextmanager
def skip_media():
    """Skip the videos and the example check of all runs, which are half of a short run's cost."""

    def write_placeholder(path, frames):
        with write_atomically(path) as partial_path:
            partial_path.write_bytes(b"video placeholder")

    with (
        mock.patch("rce_vision.training.launcher.validate_examples", return_value=None),
        mock.patch("rce_vision.training.evaluator.record_video", return_value=[]),
        mock.patch("rce_vision.training.evaluator.write_video", write_placeholder),
        mock.patch("rce_vision.training.evaluator.Evaluator._save_media", return_value=None),
    ):
        yield


def make_random_observations(observation_spec, count, rng):
    images = rng.integers(
        256,
        size=(observation_spec.camera_count, count, *observation_spec.image_shape[:2], 3),
        dtype=np.uint8,
    )
    return concatenate_observations(
        list(images),
        [rng.normal(size=(count, observation_spec.state_dim))]
        if observation_spec.state_dim
        else [],
    )


def make_agent_with_replay(preset=None, task="clearing", device="cpu", **settings):
    config = resolve_config(preset, task=task, batch_size=6, example_batch_size=3, **settings)
    rng, size = np.random.default_rng(0), config.image_size
    observation_spec = ObservationSpec(
        size, len(config.cameras) if config.cameras else 1, 4 * bool(config.proprioception)
    )
    if task in STATE_TASKS:
        observation_spec = ObservationSpec(size, 0, 7)
    observations = make_random_observations(observation_spec, 9, rng)
    agent = Agent(config, observations[:3], observation_spec, 4, torch.device(device))
    agent.replay.add(Episode(observations[3:], rng.uniform(-1, 1, (5, 4)).astype(np.float32)))
    return agent


def make_objective(algo, **settings):
    config = resolve_config(task="clearing", algo=algo, **settings)
    return load_class(ALGORITHMS[algo].objective, Objective)(config, PolicyNetwork(config, 4))


def load_weights(result):
    return safetensors.torch.load_file(result.folder / "policy.safetensors")


def have_equal_weights(first, second):
    first, second = load_weights(first), load_weights(second)
    return all(first[name].equal(second[name]) for name in first)


def read_metric_rows(directory):
    return read_rows(directory / "metrics.jsonl")


def read_directory(directory):
    """Return the contents of every nonempty file, for comparison."""
    files = (file for file in directory.rglob("*") if file.is_file() and file.stat().st_size)
    return {file: file.read_bytes() for file in files}


class StoppedError(Exception):
    pass


class StopAtStep(rce_vision.Callback):
    def __init__(self, step):
        self.step = step

    def on_step(self, trainer):
        if trainer.step >= self.step:
            raise StoppedError


def train_until_interrupted(out, at_step=96, **settings):
    """Save after every round, and fail at `at_step`, after logging but before the snapshot."""
    with (
        mock.patch("rce_vision.training.snapshots.SAVE_INTERVAL_SECONDS", 0),
        pytest.raises(StoppedError),
    ):
        train_briefly(out, callbacks=[StopAtStep(at_step)], **settings)
    return out


def resume_run(out, **settings):
    return rce_vision.train(out=out, resume=True, quiet=True, **settings)


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def format_flags(**settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def run_python(*arguments, cwd=ROOT, **variables):
    """Run a new interpreter with no terminal or GL variables. A variable of None is unset."""
    unset = dict.fromkeys(("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY", "LP_NUM_THREADS"))
    environment = os.environ | unset | variables
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={name: value for name, value in environment.items() if value is not None},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=240,
    )
