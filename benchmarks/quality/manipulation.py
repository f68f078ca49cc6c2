"""Meta-World with the manipulation preset: `python -m benchmarks.quality.manipulation [TASK...]`

Each run is added to the result file when it finishes, and replaces one of the same task, variant,
seed and `--steps`.
"""

import argparse
import itertools
import random
from typing import Any

from benchmarks.common.launch import map_over_cores, run_training
from benchmarks.common.record import update_result
from benchmarks.quality.learning import summarize_run
from benchmarks.quality.meta_world import measure_random_success
from rce_vision.envs.views import META_WORLD

MAIN_TASKS = ("push-v3", "pick-place-v3", "door-open-v3")
TUNING_TASKS = (
    *MAIN_TASKS,
    *("assembly-v3", "basketball-v3", "coffee-button-v3", "door-unlock-v3", "handle-press-v3"),
    *("lever-pull-v3", "peg-insert-side-v3", "reach-v3", "sweep-into-v3", "window-close-v3"),
)
FIRST_SEED = 101  # Runs of seed 100 informed the keypoint reward's design.
VARIANTS: dict[str, dict[str, Any]] = {
    "preset": {},
    "no-wrist": {"cameras": "none"},
    "no-hand": {"proprioception": "none"},
    "no-shaping": {"keypoint_reward": 0},
    "camera-reward": {"keypoint_reward": 0, "camera_reward": 1},
    "stages": {"stage_examples": 50},
    "max-critic": {"critic_reduction": "max"},
    "published": {"config": "published"},
    **{algo: {"algo": algo} for algo in ("sqil", "vice", "vpace")},
}
_NAME = "manipulation"


def shuffle_held_out_tasks() -> list[str]:
    """Return the other tasks in a fixed random order, so that any prefix is an unbiased sample."""
    shuffled = random.Random(0).sample(list(META_WORLD), len(META_WORLD))
    return [task for task in shuffled if task not in TUNING_TASKS]


def record_run(seed: int, variant: str, task: str, *, steps: int | None = None) -> None:
    name = f"{task}-{variant}-{seed}"
    settings: dict[str, Any] = {"config": _NAME} | VARIANTS[variant]
    if steps:
        name, settings = f"{name}-{steps}", settings | {"steps": steps}
    run = run_training(name, logs_to_wandb=False, task=task, seed=seed, **settings)
    row = {"task": task, "variant": variant, "seed": seed, **summarize_run(run)}
    if (variant, seed, steps) == ("preset", FIRST_SEED, None):  # It depends on the task alone.
        row["random_success"] = measure_random_success(task)
    update_result(_NAME, name, row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=MAIN_TASKS)
    parser.add_argument("--held-out", type=int, metavar="COUNT", help="Sample untuned tasks.")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(FIRST_SEED, FIRST_SEED + 3))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=["preset"])
    parser.add_argument("--steps", type=int, help="Replace the preset's number of steps.")
    options = parser.parse_args()
    tasks = shuffle_held_out_tasks()[: options.held_out] if options.held_out else options.tasks
    jobs = itertools.product(options.seeds, options.variants, tasks)
    map_over_cores(lambda job: record_run(*job, steps=options.steps), jobs)


if __name__ == "__main__":
    main()
