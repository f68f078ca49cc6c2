"""Learning from scripted play: `python -m benchmarks.quality.logged_data STUDY [TASK ...]`

`offline` compares RCE with cloning the same logs. `head_start` trains online with them, for a
third of the steps of `quality.manipulation`. A fifth of the logged episodes end solved, and all
seeds share a task's logs.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.common.resumable import RUNS, SEEDS, record_run, train_or_resume
from rce_vision.datasets.scripted_play import record_scripted_play
from rce_vision.settings.loading import resolve_config

TASKS = {
    "offline": ("clearing", "drawer-open-v3", "window-open-v3"),
    "head_start": ("pick-place-v3",),
}

_SOLVED_FRACTION = 0.2
_EXPERT_NOISE_STD = 0.3
_EPISODE_COUNTS = {"clearing": 1000}
_DEFAULT_EPISODE_COUNT = 200
_OFFLINE_SETTINGS: dict[str, Any] = {"offline": True, "steps": 2000, "eval_every": 2000}
_OFFLINE_TASK_SETTINGS = {"clearing": {"n_step_mix": "fixed"}}  # The arm can occlude the puck.
_HEAD_START_SETTINGS: dict[str, Any] = {"config": "manipulation", "steps": 8000}


def record_logs(task: str, preset: str | None = None) -> Path:
    """Return the directory of the task's logs, which are recorded on first use."""
    directory = RUNS / "logs" / f"{task}-{preset or 'default'}"
    if not directory.exists():
        record_scripted_play(
            resolve_config(preset, task=task).env_spec,
            directory,
            episode_count=_EPISODE_COUNTS.get(task, _DEFAULT_EPISODE_COUNT),
            solved_fraction=_SOLVED_FRACTION,
            noise_std=_EXPERT_NOISE_STD,
            seed=0,
        )
    return directory


def measure_offline(task: str, seed: int, algos: Sequence[str]) -> None:
    for algo in algos:
        name = f"offline-{task}-{algo}-{seed}"
        settings = _OFFLINE_SETTINGS | _OFFLINE_TASK_SETTINGS.get(task, {})
        run = train_or_resume(
            name, task, dataset=record_logs(task), algo=algo, seed=seed, **settings
        )
        record_run("offline", run, task=task, algo=algo, seed=seed)


def measure_head_start(task: str, seed: int, algos: Sequence[str]) -> None:
    logs = record_logs(task, _HEAD_START_SETTINGS["config"])
    for algo in algos:
        name = f"head_start-{task}-{algo}-{seed}"
        run = train_or_resume(
            name, task, dataset=logs, algo=algo, seed=seed, **_HEAD_START_SETTINGS
        )
        record_run("head_start", run, task=task, algo=algo, seed=seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=TASKS)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--algos", nargs="+")
    options = parser.parse_args()
    for task in options.tasks or TASKS[options.study]:
        for seed in options.seeds:
            if options.study == "offline":
                measure_offline(task, seed, options.algos or ("rce", "bc"))
            else:
                measure_head_start(task, seed, options.algos or ("rce",))


if __name__ == "__main__":
    main()
