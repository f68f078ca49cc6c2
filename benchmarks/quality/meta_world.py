"""Meta-World from pixels: `python -m benchmarks.quality.meta_world`

With `--sheet`, it instead draws all 50 tasks.
"""

import argparse
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.common.launch import map_over_cores, run_training
from benchmarks.common.record import ROOT, load_result, save_result
from benchmarks.quality.learning import summarize_run
from rce_vision.envs.observations import Actions, Observations
from rce_vision.envs.pixel_env import PixelEnv
from rce_vision.envs.tasks.base import Task
from rce_vision.envs.views import META_WORLD
from rce_vision.evaluation.rollout import evaluate
from rce_vision.utils.visualization import add_caption, make_grid, resize_for_display

SEED = 100
EPISODES = 100
# Fifteen that need no grasp, and two that move a free object to a goal.
TASK_NAMES = [
    "button-press",
    "button-press-topdown",
    "coffee-button",
    "door-close",
    "door-open",
    "door-unlock",
    "drawer-close",
    "drawer-open",
    "faucet-close",
    "faucet-open",
    "handle-press-side",
    "plate-slide",
    "reach",
    "window-close",
    "window-open",
    "push",
    "pick-place",
]


class RandomPolicy:
    def __init__(self, action_size: int, seed: int) -> None:
        self._action_size = action_size
        self._rng = np.random.default_rng(seed)

    def reset(self) -> None:
        """The policy has no state."""

    def act(self, observation: Observations) -> Actions:
        return self._rng.uniform(-1, 1, self._action_size).astype(np.float32)


def measure_random_success(task: str) -> float | None:
    with PixelEnv(task, image_size=32) as env:
        return evaluate(env, RandomPolicy(Task.action_size, SEED), EPISODES, SEED).success


def measure_task(task: str) -> dict[str, Any]:
    run = run_training(task, task=task, seed=SEED, eval_every=4000)
    return {"random_success": measure_random_success(task), **summarize_run(run)}


def render_task_preview(task: str) -> Observations:
    with PixelEnv(task) as env:
        images = env.reset(seed=SEED)[0], env.sample_example(np.random.default_rng(SEED))
    return add_caption(
        np.hstack([resize_for_display(image, 80) for image in images]), task.removesuffix("-v3")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sheet", action="store_true")
    parser.add_argument("--task", choices=META_WORLD, help="Measure only this task's row again.")
    options = parser.parse_args()
    if options.sheet:
        sheet = make_grid(list(map(render_task_preview, META_WORLD)), 7)
        Image.fromarray(sheet).save(ROOT / "docs" / "meta_world.jpg", quality=88)
    else:
        tasks = [options.task] if options.task else [f"{name}-v3" for name in TASK_NAMES]
        previous = load_result("meta_world")["tasks"] if options.task else {}
        runs = dict(zip(tasks, map_over_cores(measure_task, tasks), strict=True))
        save_result("meta_world", {"seed": SEED, "tasks": previous | runs})


if __name__ == "__main__":
    main()
