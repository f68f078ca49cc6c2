"""A user's script: it registers a task, an objective and an encoder, and then runs a sweep."""

import os
import sys
import time

import gymnasium
import numpy as np
import torch

import rce_vision
from rce_vision.cli.commands import run_command
from rce_vision.objectives.rce import Rce
from rce_vision.training import snapshots

SETTINGS = {
    "image_size": 32,
    "feature_size": 4,
    "hidden_size": 8,
    "steps": 64,
    "random_steps": 16,
    "warm_up_steps": 0,
    "updates_per_step": 0.1,
    "batch_size": 4,
    "example_batch_size": 2,
    "eval_every": 9999,
    "final_eval_episodes": 2,
}


class SliderEnv(gymnasium.Env):
    """Actions move a bright column. With `succeeds`, every step reports success."""

    observation_space = gymnasium.spaces.Box(0, 255, (32, 32, 3), np.uint8)
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, succeeds=False, label="default"):
        self.info = {"success": True} if succeeds else {}
        devices = os.environ.get("CUDA_VISIBLE_DEVICES")
        print(f"label={label} CUDA_VISIBLE_DEVICES={devices!r}", flush=True)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.step_count = self.np_random.uniform(0, 28), 0
        return self.get_observation(), {}

    def step(self, action):
        self.position = np.clip(self.position + 4 * action[0], 0, 28)
        self.step_count += 1
        return self.get_observation(), 0.0, False, self.step_count == 8, self.info

    def get_observation(self):
        image = np.full((32, 32, 3), 60, np.uint8)
        image[:, int(self.position) : int(self.position) + 4] = 255
        return image


class PoolingEncoder(rce_vision.Encoder):
    def __init__(self, image_size, channels, feature_size, *, grid: int = 2):
        super().__init__()
        self.pool = torch.nn.AdaptiveAvgPool2d(grid)
        self.linear = torch.nn.Linear(3 * grid**2, feature_size)

    def forward(self, images):
        return self.linear(self.pool(images.permute(0, 3, 1, 2) / 255).flatten(1))


class DelayedRce(Rce):
    """With `delay`, a run saves after every round, and lasts long enough to be interrupted."""

    def __init__(self, config, policy, *, delay: float = 0):
        super().__init__(config, policy)
        self.delay = delay
        if delay:
            log_frequent_snapshots()

    def compute_loss(self, inputs):
        time.sleep(self.delay)
        loss, metrics = super().compute_loss(inputs)
        return loss, metrics | {"train/delay": loss.new_full((), self.delay)}


def log_frequent_snapshots():
    """Make this worker process save after every round, and print the step of each snapshot."""
    save = snapshots.SnapshotManager.save

    def save_and_log(self, state):
        save(self, state)
        print("saved at step", state.env_step, flush=True)

    snapshots.SAVE_INTERVAL_SECONDS, snapshots.SnapshotManager.save = 0, save_and_log


def write_examples(directory):
    env = SliderEnv()
    np.save(directory / "examples.npy", [env.reset(seed=seed)[0] for seed in range(10)])
    return directory / "examples.npy"


def register_components():
    # The lambda, and all classes when this file is `__main__`, cannot be imported by a worker.
    rce_vision.register_task(
        "slider", lambda **kwargs: SliderEnv(**kwargs), env_kwargs={"label": "a"}, **SETTINGS
    )
    rce_vision.register_objective("delayed", DelayedRce)
    rce_vision.register_encoder("pooling", PoolingEncoder)


if __name__ == "__main__":
    register_components()
    sys.exit(run_command("sweep", sys.argv[1:]))
