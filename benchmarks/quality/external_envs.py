"""Environments through the public API: `python -m benchmarks.quality.external_envs [CASE ...]`

Each run is added to the result file when it finishes, and replaces one of the same case and seed.
"""

import argparse
import itertools
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import rce_vision
from benchmarks.common.record import update_result
from benchmarks.common.resumable import RUNS, SEEDS
from benchmarks.quality import unflagged_envs as envs
from rce_vision.utils.filesystem import create_unused_directory

EPISODES = 100
_EXAMPLE_COUNT = 200
_EVALUATION_INTERVAL = 10_000


class Case(NamedTuple):
    make_env: Callable[[], envs.Env]
    render_example: Callable[[Any, np.random.Generator], np.ndarray]
    """Puts the unwrapped environment in a solved state, and returns its image."""
    settings: dict[str, Any]


CASES = {
    "tutorial": Case(envs.make_dot, envs.render_dot_example, {"steps": 5000}),
    "tutorial-unshaped": Case(
        envs.make_dot, envs.render_dot_example, {"steps": 5000, "keypoint_reward": 0}
    ),
    "MountainCarContinuous-v0": Case(
        envs.make_car, envs.render_car_example, {"steps": 10_000, "frame_stack": 2}
    ),
    "Pendulum-v1": Case(
        envs.make_pendulum,
        envs.render_pendulum_example,
        {"steps": 16_000, "frame_stack": 2, "action_repeat": 2},
    ),
    "Pusher-v5": Case(envs.make_pusher, envs.render_pusher_example, {"action_repeat": 4}),
}


def measure_random_success(case: Case, seed: int) -> float:
    success_count = 0
    with case.make_env() as env:
        env.action_space.seed(seed)
        for episode in range(EPISODES):
            env.reset(seed=episode)
            for step in itertools.count():
                if step % case.settings.get("action_repeat", 1) == 0:
                    action = env.action_space.sample()
                _, _, terminated, truncated, info = env.step(action)
                if terminated or truncated:
                    break
            success_count += info["success"]
    return success_count / EPISODES


def record_run(name: str, seed: int) -> None:
    case, rng = CASES[name], np.random.default_rng(seed)
    with case.make_env() as env:
        env.reset(seed=seed)
        images = [case.render_example(env.unwrapped, rng) for _ in range(_EXAMPLE_COUNT)]
    directory = create_unused_directory(RUNS / f"{name}-{seed}")
    start_time = time.monotonic()
    score = rce_vision.train(
        case.make_env,
        images,
        directory,
        seed=seed,
        eval_every=_EVALUATION_INTERVAL,
        final_eval_episodes=EPISODES,
        quiet=True,
        **case.settings,
    ).score
    row = {
        "case": name,
        "seed": seed,
        "settings": case.settings,
        "seconds": round(time.monotonic() - start_time),
        "success": score.success,
        "any_step_success": score.any_step_success,
        "random_success": measure_random_success(case, seed),
    }
    update_result("external_envs", f"{name}-{seed}", row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    options = parser.parse_args()
    os.environ["WANDB_MODE"] = "disabled"
    os.environ.setdefault("MUJOCO_GL", "egl")
    for name, seed in itertools.product(options.cases or CASES, options.seeds):
        record_run(name, seed)


if __name__ == "__main__":
    main()
