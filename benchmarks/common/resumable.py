"""Runs in this process that later runs can start from, and results that accumulate row by row.

A finished run is not repeated. Delete its directory in runs/benchmarks/ to measure it again.
"""

import os
from typing import Any

import rce_vision
from benchmarks.common.launch import Run
from benchmarks.common.record import ROOT, update_result
from rce_vision.runs.metrics import read_rows

RUNS = ROOT / "runs" / "benchmarks"
SEEDS = (100, 101, 102)


def train_or_resume(name: str, task: str, **settings: Any) -> Run:
    """Return the finished run `name`."""
    os.environ["WANDB_MODE"] = "disabled"
    result = rce_vision.train(task, out=RUNS / name, resume=True, quiet=True, **settings)
    return Run(result.folder, read_rows(result.folder / "metrics.jsonl"))


def record_run(result_name: str, run: Run, threshold: float | None = None, **labels: Any) -> None:
    """Add `run` to a result file, with its steps to a success of `threshold` if that is given."""
    final = run.evaluations[-1]
    row = labels | {
        "steps": final["env_step"],
        "success": final["eval/success"],
        "any_step_success": final["eval/any_step_success"],
        "episodes": final["eval/episodes"],
        "curve": {row["env_step"]: row["eval/success"] for row in run.evaluations},
    }
    if threshold:
        row["steps_to_threshold"] = run.find_first_threshold_crossing(threshold, "env_step")
    update_result(result_name, run.directory.name, row)
