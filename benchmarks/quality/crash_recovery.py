"""Kill runs at random moments, and resume them: `python -m benchmarks.quality.crash_recovery`

The runs save after every round. Every other kill waits for a save to be in progress.
"""

import multiprocessing
import os
import signal
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import rce_vision
from benchmarks.common.launch import OFFLINE
from benchmarks.common.record import ROOT, save_result
from rce_vision.runs.directory import RunFiles
from rce_vision.runs.metrics import Row, read_rows
from rce_vision.utils.filesystem import PARTIAL_PREFIX, create_unused_directory

KILLS = 50
SEED = 100
# Replay wraps around, and evaluations are frequent, so that kills interrupt every phase.
SETTINGS = {
    "task": "random_size",
    "seed": SEED,
    "device": "cpu",
    "steps": 1500,
    "random_steps": 120,
    "replay_size": 500,
    "example_count": 30,
    "eval_every": 300,
    "eval_episodes": 4,
    "final_eval_episodes": 10,
}
_MAX_LIFETIME_S = 3
_FILE_PREFIXES = ("state", "", "replay", "")


def read_untimed_rows(directory: Path) -> list[Row]:
    return [
        {key: value for key, value in row.items() if key != "wall_s" and "speed/" not in key}
        for row in read_rows(RunFiles(directory).metrics)
    ]


def _read_outcome(files: RunFiles) -> tuple[bytes, list[Row]]:
    return files.policy.read_bytes(), read_untimed_rows(files.path)


def _train(files: RunFiles, settings: Mapping[str, Any]) -> None:
    with mock.patch("rce_vision.training.snapshots.SAVE_INTERVAL_SECONDS", 0):
        rce_vision.train(out=files.path, resume=True, quiet=True, **settings)


def _run_attempt(
    files: RunFiles, settings: Mapping[str, Any], lifetime_s: float | None, file_prefix: str = ""
) -> str:
    """Train in a new process, for `lifetime_s` after it locks its directory, and return its status.

    The kill then waits until a file whose name starts with `file_prefix` is being written.
    """

    def list_partial_files(name: str = "") -> set[Path]:
        return set(files.resume_directory.glob(f"{PARTIAL_PREFIX}{name}*"))

    # Forks of a server that has done the imports start in a fraction of the time.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["rce_vision.training.launcher"])
    stale_files, launched = list_partial_files(), time.time()
    process = context.Process(target=_train, args=(files, settings))
    process.start()
    while process.is_alive() and not (
        files.resume_directory.exists() and files.path.stat().st_mtime > launched
    ):
        time.sleep(0.01)
    process.join(lifetime_s)
    while file_prefix and process.is_alive() and list_partial_files(file_prefix) <= stale_files:
        time.sleep(0.0005)
    process.kill()
    process.join()
    if process.exitcode not in (0, -signal.SIGKILL):
        raise RuntimeError(f"training in {files.path} failed with status {process.exitcode}")
    if process.exitcode == 0:
        return "finished"
    return "saving" if list_partial_files() - stale_files else "working"


def kill_and_resume(
    directory: Path, kills: int, seed: int, settings: Mapping[str, Any], max_lifetime_s: float = 0.3
) -> dict[str, int]:
    """Start runs until `kills` kills have occurred, and compare each with an uninterrupted run."""
    rng, reference = np.random.default_rng(seed), RunFiles(directory / "whole")
    _run_attempt(reference, settings, None)
    expected = _read_outcome(reference)
    statuses: list[str] = []
    matches: list[bool] = []
    while len(statuses) < kills:
        files = RunFiles(directory / f"killed-{len(matches)}")
        while len(statuses) < kills:
            lifetime_s = rng.uniform(0, max_lifetime_s)
            status = _run_attempt(
                files, settings, lifetime_s, _FILE_PREFIXES[len(statuses) % len(_FILE_PREFIXES)]
            )
            if status == "finished":
                break
            statuses.append(status)
        else:
            _run_attempt(files, settings, None)
        matches.append(_read_outcome(files) == expected)
    return {
        "kills": len(statuses),
        "kills_during_saves": statuses.count("saving"),
        "runs": len(matches),
        "identical_runs": sum(matches),
    }


if __name__ == "__main__":
    os.environ.update(OFFLINE)
    out = create_unused_directory(ROOT / "runs" / "benchmarks" / "kills")
    save_result("kills", kill_and_resume(out, KILLS, SEED, SETTINGS, _MAX_LIFETIME_S))
