"""Stable-Baselines3's SAC on a fast pixel task, with its dense reward and a run's metrics file."""

import argparse
import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env

from rce_vision.envs.observations import Actions, Observations
from rce_vision.envs.pixel_env import PixelEnv
from rce_vision.evaluation.rollout import evaluate
from rce_vision.runs.metrics import append_row

_ENV_COUNT = 2
# Our own batch and head size, and a time scale that suits short episodes.
_SETTINGS: dict[str, Any] = {
    "gamma": 0.9,
    "n_steps": 3,
    "batch_size": 64,
    "tau": 0.05,
    "learning_starts": 1000,
    "buffer_size": 100_000,
}
_NETWORK: dict[str, Any] = {
    "net_arch": [128, 128],
    "features_extractor_kwargs": {"features_dim": 128},
    "optimizer_kwargs": {"fused": True},
}


@dataclass
class _SacPolicy:
    model: SAC

    def reset(self) -> None:
        """The policy has no state."""

    def act(self, observation: Observations) -> Actions:
        return self.model.predict(observation, deterministic=True)[0]


def _make_training_env(task: str) -> Any:
    env = PixelEnv(task)
    env.is_evaluating = False
    return gymnasium.wrappers.TransformReward(env, lambda _: env.task.compute_dense_reward())


def main() -> None:
    start_time = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--task", required=True)
    parser.add_argument("--recipe", type=json.loads, required=True, help="Arguments of SAC.")
    for flag in ("--seed", "--steps", "--eval-every", "--eval-episodes"):
        parser.add_argument(flag, type=int, required=True)
    options = parser.parse_args()

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    envs = make_vec_env(lambda: _make_training_env(options.task), _ENV_COUNT)
    settings = _SETTINGS | options.recipe
    settings["policy_kwargs"] = _NETWORK | settings.get("policy_kwargs", {})
    model = SAC("CnnPolicy", envs, seed=options.seed, device="cpu", **settings)
    eval_env, metrics = PixelEnv(options.task), options.out / "metrics.jsonl"
    metrics.touch()
    while model.num_timesteps < options.steps:
        model.learn(options.eval_every, reset_num_timesteps=False)
        evaluation_start_time = time.monotonic()
        result = evaluate(eval_env, _SacPolicy(model), options.eval_episodes, options.seed)
        row = {
            "env_step": model.num_timesteps,
            "wall_s": time.monotonic() - start_time,
            "speed/evaluation_s": time.monotonic() - evaluation_start_time,
            "eval/success": result.success or 0,
        }
        append_row(metrics, row)


if __name__ == "__main__":
    main()
