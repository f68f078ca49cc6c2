"""Default runs on unseen seeds: `python -m benchmarks.quality.learning [TASK ...]`"""

import argparse
import itertools
import statistics
from typing import Any

from benchmarks.common.launch import TimedRun, evaluate_run, map_over_cores, run_training
from benchmarks.common.record import save_result
from rce_vision.envs.registry import PUCK_TASKS

SEEDS = range(100, 105)
EPISODES = 50  # Along the run. The default is too few to tell when it passes 90%.


def summarize_run(run: TimedRun) -> dict[str, Any]:
    final = run.evaluations[-1]
    return {
        "steps": final["env_step"],
        **{key.removeprefix("eval/"): round(final[key], 3) for key in final if "eval/" in key},
        "steps_to_90": run.find_first_threshold_crossing(0.9, "env_step"),
        "seconds_to_90": run.find_first_threshold_crossing(0.9, "wall_s"),
        "seconds": run.usage.seconds,
        "peak_memory_gb": run.usage.peak_memory_gb,
        "curve": run.curve,
    }


def measure_run(task: str, seed: int) -> dict[str, Any]:
    run = run_training(f"{task}-{seed}", task=task, seed=seed, eval_episodes=EPISODES)
    return {
        "seed": seed,
        "frozen_frame_success": evaluate_run(run, "--frozen-frame"),
        **summarize_run(run),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(PUCK_TASKS))
    tasks = parser.parse_args().tasks
    if not set(tasks) <= set(PUCK_TASKS):
        parser.error(f"choose from: {', '.join(PUCK_TASKS)}")
    jobs = list(itertools.product(tasks, SEEDS))
    results = dict(zip(jobs, map_over_cores(lambda job: measure_run(*job), jobs), strict=True))
    for task in tasks:
        runs = [results[task, seed] for seed in SEEDS]
        mean = round(statistics.mean(run["success"] for run in runs), 3)
        save_result(f"learning_{task}", {"mean_success": mean, "runs": runs})


if __name__ == "__main__":
    main()
