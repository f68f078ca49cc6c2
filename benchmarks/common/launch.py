"""Runs commands in subprocesses, as users do, and times them from launch."""

import itertools
import json
import os
import queue
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.common.record import ROOT
from benchmarks.common.time_slicing import TimeSlicer
from rce_vision.runs.metrics import read_rows
from rce_vision.utils.filesystem import create_unused_directory

OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
_POLL_INTERVAL_SECONDS = 2


@dataclass(frozen=True)
class ProcessUsage:
    output: str
    launched_at: float
    seconds: float
    peak_memory_gb: float
    """Of the largest single process."""


@dataclass(frozen=True)
class Run:
    directory: Path
    rows: list[dict[str, Any]]
    """Its metrics so far."""

    @property
    def evaluations(self) -> list[dict[str, Any]]:
        return [row for row in self.rows if "eval/success" in row]

    @property
    def curve(self) -> list[str]:
        return [
            f"step {row['env_step']}, {row['wall_s']:.0f} s: {row['eval/success']:.0%}"
            for row in self.evaluations
        ]

    def exclude_evaluation_time(self) -> Run:
        """Return the run with evaluation time subtracted from `wall_s`."""
        evaluation_times = itertools.accumulate(
            row.get("speed/evaluation_s", 0) for row in self.rows
        )
        pairs = zip(self.rows, evaluation_times, strict=True)
        rows = [row | {"wall_s": round(row["wall_s"] - seconds, 1)} for row, seconds in pairs]
        return Run(self.directory, rows)

    def find_first_threshold_crossing(self, success: float, key: str) -> Any:
        """Return `key` at the first evaluation that reaches `success`, or None.

        The evaluations from there on must average that much too. Some of them may still dip.
        """
        scores = [row["eval/success"] for row in self.evaluations]
        for index, row in enumerate(self.evaluations):
            if min(scores[index], statistics.mean(scores[index:])) >= success:
                return row[key]
        return None

    def find_sustained_time(self, success: float) -> float | None:
        """Return the time of the first of three consecutive evaluations that reach `success`."""
        rows = self.evaluations
        for window in zip(rows, rows[1:], rows[2:], strict=False):
            if all(row["eval/success"] >= success for row in window):
                return float(window[0]["wall_s"])
        return None


@dataclass(frozen=True)
class TimedRun(Run):
    """A run whose `wall_s` counts from the launch of its process, so that imports are included."""

    usage: ProcessUsage


def run_python(
    *arguments: object,
    logs_to_wandb: bool = True,
    checkout: Path = ROOT,
    should_stop: Callable[[float], bool] = lambda _: False,
    time_slicer: TimeSlicer | None = None,
) -> ProcessUsage:
    """Run Python in `checkout`. It is killed once `should_stop(launched_at)` returns True.

    With a `time_slicer`, it runs only in its own slices, and only those count in `seconds`.

    Raises:
        subprocess.CalledProcessError: If it fails for any other reason.
    """
    command = [sys.executable, *map(str, arguments)]
    variables = OFFLINE | ({} if logs_to_wandb else {"WANDB_MODE": "disabled"})
    start, is_stopped, suspended_seconds = time.time(), False, 0.0
    with (
        tempfile.TemporaryFile("w+") as stdout,
        subprocess.Popen(
            command, cwd=checkout, env=os.environ | variables, stdout=stdout
        ) as process,
        ThreadPoolExecutor(1) as executor,
    ):
        exit_future = executor.submit(os.wait4, process.pid, 0)
        while not wait([exit_future], _POLL_INTERVAL_SECONDS).done:
            if is_stopped := should_stop(start):
                os.kill(process.pid, signal.SIGKILL)
                break
            if time_slicer:
                suspended_seconds += time_slicer.yield_slice(process.pid)
        _, status, resources = exit_future.result()
        seconds = time.time() - start - suspended_seconds
        stdout.seek(0)
        output = stdout.read()
    if status and not is_stopped:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    peak_gb = round(resources.ru_maxrss * 1024 / 1e9, 2)
    return ProcessUsage(output, start, round(seconds, 1), peak_gb)


def run_training(
    name: str,
    program: tuple[str, ...] = ("scripts/train_pixels.py",),
    logs_to_wandb: bool = True,
    checkout: Path = ROOT,
    should_stop: Callable[[Run], bool] | None = None,
    time_slicer: TimeSlicer | None = None,
    **settings: object,
) -> TimedRun:
    """Run a training script until it exits, or until its metrics so far satisfy `should_stop`."""
    directory = create_unused_directory(ROOT / "runs" / "benchmarks" / name)
    metrics = directory / "metrics.jsonl"

    def load_rows(launched_at: float) -> list[dict[str, Any]]:
        rows = read_rows(metrics)
        startup_s = metrics.stat().st_mtime - launched_at - rows[-1]["wall_s"]
        return [row | {"wall_s": round(row["wall_s"] + startup_s, 1)} for row in rows]

    def poll_metrics(launched_at: float) -> bool:
        if not (should_stop and metrics.exists() and metrics.stat().st_size):
            return False
        return should_stop(Run(directory, load_rows(launched_at)))

    flags = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
    usage = run_python(
        *program,
        "--out",
        directory,
        *flags,
        logs_to_wandb=logs_to_wandb,
        checkout=checkout,
        should_stop=poll_metrics,
        time_slicer=time_slicer,
    )
    return TimedRun(directory, load_rows(usage.launched_at), usage)


def evaluate_run(run: Run, *flags: object) -> float:
    usage = run_python("scripts/evaluate.py", run.directory, "--json", *flags)
    return float(json.loads(usage.output)["success"])


def map_over_cores[Job, JobResult](
    function: Callable[[Job], JobResult], jobs: Iterable[Job]
) -> list[JobResult]:
    """Each thread is pinned to a core of its own, and the processes that it starts inherit that."""
    cores: queue.SimpleQueue[int] = queue.SimpleQueue()
    for core in os.sched_getaffinity(0):
        cores.put(core)
    with ThreadPoolExecutor(
        cores.qsize(), initializer=lambda: os.sched_setaffinity(0, [cores.get()])
    ) as pool:
        return list(pool.map(function, jobs))
