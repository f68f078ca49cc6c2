"""A study is a sweep in runs/benchmarks/, and a result file.

An interrupted study resumes. Delete its directory to measure it again.
"""

import argparse
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import rce_vision
from benchmarks.common.record import ROOT, load_result, save_result
from rce_vision.evaluation.rollout import TASK_METRICS
from rce_vision.sweeps.results import JobResult

Study = Sequence[dict[str, Any]]
"""The arguments of each of its sweeps."""

_SEEDS = range(100, 103)


def _summarize_job(run: JobResult) -> dict[str, Any]:
    curve = (f"{row['env_step']}: {row['eval/success']:.0%}" for row in run.evaluations)
    summary = {"state": run.state, "success": run.success, "curve": ", ".join(curve)}
    last = run.evaluations[-1] if run.state == "finished" else {}
    for name in TASK_METRICS:
        if f"eval/{name}" in last:
            summary |= {"measure": round(last[f"eval/{name}"], 3), "seconds": round(last["wall_s"])}
    return run.job.settings | summary


def _run_study(name: str, study: Study, task: str | None) -> Path:
    """With `task`, run only that task, and keep the earlier results of the others."""
    directory = ROOT / "runs" / "benchmarks" / name
    parts: Study = [{"seeds": _SEEDS} | part for part in study]
    kept_runs = []
    if task:
        parts = [part | {"tasks": task} for part in parts if np.isin(task, part["tasks"])]
        if not parts:
            raise SystemExit(f"the study {name} has no task {task}")
        kept_runs = [run for run in load_result(name)["runs"] if run["task"] != task]
    runs = [run for part in parts for run in rce_vision.sweep(out=directory, **part)]
    save_result(name, {"runs": [*kept_runs, *map(_summarize_job, runs)]})
    return rce_vision.compare(directory)


def run_selected_studies(studies: Mapping[str, Study], description: str | None) -> None:
    """Run the study that the command line names, or all of them."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("study", nargs="?", choices=studies)
    parser.add_argument("--task", help="Measure only this task of the study again.")
    options = parser.parse_args()
    if options.task and not options.study:
        parser.error("--task needs a study")
    os.environ["WANDB_MODE"] = "disabled"
    for name in [options.study] if options.study else studies:
        print("Report:", _run_study(name, studies[name], options.task))
