"""The default `clearing` run, beside an earlier commit's: `python -m benchmarks.speed.default_run`

Each is timed from launch to exit, with evaluation and offline W&B included. The two versions run in
alternating time slices, so that a change in the machine's speed affects both.
"""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Set
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.common.launch import run_training
from benchmarks.common.record import ROOT, save_result
from benchmarks.common.time_slicing import TimeSlicer

SEED = 100
BASELINE_COMMIT = "bb0daf9"


def time_run(checkout: Path, cores: Set[int], time_slicer: TimeSlicer) -> dict[str, Any]:
    os.sched_setaffinity(0, cores)  # Of this thread, whose child processes inherit it.
    with time_slicer:
        run = run_training(
            "default",
            checkout=checkout,
            time_slicer=time_slicer,
            task="clearing",
            seed=SEED,
            device="cpu",
        )
    return {
        "cores": len(cores),
        "seconds": run.usage.seconds,
        "steps": run.evaluations[-1]["env_step"],
        "updates": max(row.get("train/updates", 0) for row in run.rows),
        "success": run.evaluations[-1]["eval/success"],
        "peak_memory_gb": run.usage.peak_memory_gb,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default=BASELINE_COMMIT)
    commit = parser.parse_args().commit
    all_cores, time_slicer = os.sched_getaffinity(0), TimeSlicer()
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(1) as executor:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "x", "-C", directory], input=archive, check=True)
        baseline = executor.submit(time_run, Path(directory), all_cores, time_slicer)
        runs = [
            {"version": "current"} | time_run(ROOT, cores, time_slicer)
            for cores in (all_cores, {min(all_cores)}, all_cores)
        ]
        runs.append({"version": commit} | baseline.result())
    save_result("default_run", {"runs": runs})


if __name__ == "__main__":
    main()
