"""Time to hold 80%, for us and two peers with the true reward: `python -m benchmarks.speed.peers`

Each run has one core, and is timed from launch with evaluation time subtracted. It stops once it
has held the target, or at its timeout. `--tune` tries each peer's recipes on a tuning seed of
`clearing`, and the comparison uses the best one.
"""

import argparse
import itertools
import json
import math
import statistics
from typing import Any

from benchmarks.common.launch import Run, map_over_cores, run_training
from benchmarks.common.record import load_result, update_result
from benchmarks.common.resumable import SEEDS

TARGET_SUCCESS = 0.8
TIMEOUT_SECONDS = {"clearing": 900, "drawer-open-v3": 600}
OURS = "rce-vision"

_TUNING_SEED = 0
_TUNING_SECONDS = 240
_EVALUATION = {"eval_every": 2000, "eval_episodes": 30}
_PEER_STEPS = 200_000

_STATE_DEPENDENT_NOISE = {
    "use_sde": True,
    "ent_coef": 0.001,
    "train_freq": 12,
    "policy_kwargs": {"log_std_init": -1},
}
# DrQ-v2 is this project's actor-critic with the paper's encoder, Adam and no policy averaging.
_DRQ_V2 = {
    "algo": "privileged-dense-reward",
    "encoder": "plain",
    "feature_size": 50,
    "envs": 4,
    "optimiser": "adam",
    "learning_rate": 0.001,
    "final_learning_rate_scale": 1,
    "policy_average_rate": 1,
    "gamma": 0.9,
    "n_step": 3,
    "n_step_mix": "fixed",
    "tau": 0.05,
    "shift": 4,
    "keypoint_reward": 0,
    "example_count": 2,
    "example_batch_size": 1,
    "noise_start": 0.6,
    "noise_end": 0.1,
    "device": "cpu",
}
RECIPES: dict[str, dict[str, dict[str, Any]]] = {
    "sac": {
        "gsde": _STATE_DEPENDENT_NOISE | {"gradient_steps": 3},
        "gsde-few-updates": _STATE_DEPENDENT_NOISE | {"gradient_steps": 1, "learning_rate": 0.001},
        "gsde-small-batch": _STATE_DEPENDENT_NOISE | {"gradient_steps": 3, "batch_size": 32},
        "gaussian": {"ent_coef": "auto_0.01", "learning_starts": 10_000, "train_freq": 4},
    },
    "drq-v2": {
        f"{channels}-channels-{rate}": _DRQ_V2 | {"channels": channels, "updates_per_step": rate}
        for channels, rate in ((4, 0.125), (8, 0.125), (8, 0.25), (16, 0.125))
    },
}


def measure_run(
    learner: str, recipe: str | None, task: str, seed: int, timeout_s: float
) -> dict[str, Any]:
    settings: dict[str, Any] = {"device": "cpu"}
    if recipe:
        settings = RECIPES[learner][recipe]
        if learner == "sac":
            program = ("-m", "benchmarks.speed.sb3_sac")
            settings = {"program": program, "recipe": json.dumps(settings)}
        settings = settings | {"steps": _PEER_STEPS}
    settings |= _EVALUATION

    def should_stop(run: Run) -> bool:
        run = run.exclude_evaluation_time()
        return bool(run.find_sustained_time(TARGET_SUCCESS)) or run.rows[-1]["wall_s"] > timeout_s

    run = run_training(
        learner,
        logs_to_wandb=False,
        should_stop=should_stop,
        task=task,
        seed=seed,
        **settings,
    ).exclude_evaluation_time()
    return {"learner": learner, "recipe": recipe, "task": task, "seed": seed} | {
        "seconds_to_target": run.find_sustained_time(TARGET_SUCCESS),
        "seconds": run.evaluations[-1]["wall_s"],
        "steps": run.evaluations[-1]["env_step"],
        "success": round(statistics.mean(row["eval/success"] for row in run.evaluations[-3:]), 3),
        "curve": "; ".join(run.curve),
    }


def tune_recipe(learner: str, recipe: str) -> None:
    row = measure_run(learner, recipe, "clearing", _TUNING_SEED, _TUNING_SECONDS)
    update_result("peer_tuning", f"{learner}-{recipe}", row)


def select_recipe(learner: str) -> str:
    """Return the recipe that held the target soonest, or else that ended highest."""
    runs = [run for run in load_result("peer_tuning")["runs"].values() if run["learner"] == learner]
    best_run = min(runs, key=lambda run: (run["seconds_to_target"] or math.inf, -run["success"]))
    return str(best_run["recipe"])


def compare_learner(learner: str, task: str, seed: int) -> None:
    recipe = None if learner == OURS else select_recipe(learner)
    row = measure_run(learner, recipe, task, seed, TIMEOUT_SECONDS[task])
    update_result("peers", f"{learner}-{task}-{seed}", row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", nargs="*", metavar="RECIPE", help="By default, all recipes.")
    parser.add_argument("--learners", nargs="+", choices=[OURS, *RECIPES], default=[OURS, *RECIPES])
    parser.add_argument("--tasks", nargs="+", choices=TIMEOUT_SECONDS, default=TIMEOUT_SECONDS)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    options = parser.parse_args()
    if options.tune is None:
        runs = itertools.product(options.learners, options.tasks, options.seeds)
        map_over_cores(lambda run: compare_learner(*run), runs)
        return
    recipes = [(learner, recipe) for learner in RECIPES for recipe in RECIPES[learner]]
    selected = [pair for pair in recipes if not options.tune or pair[1] in options.tune]
    map_over_cores(lambda pair: tune_recipe(*pair), selected)


if __name__ == "__main__":
    main()
