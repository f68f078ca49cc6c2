"""Runs with `init_from`: `python -m benchmarks.quality.fine_tuning STUDY [TASK ...]`

`correction` continues a run of the manipulation preset with and without 20 frames of its gallery,
which the success flag sorts into examples and failures. `camera_move` compares fine-tuning with a
new run after a camera move.
"""

import argparse
import shutil
from pathlib import Path
from typing import Any

from benchmarks.common.gallery import LABELED_FRAME_COUNT, list_labeled_frames
from benchmarks.common.resumable import RUNS, SEEDS, record_run, train_or_resume
from rce_vision.runs.directory import RunFiles

TASKS = {"correction": ("stick-pull-v3", "dial-turn-v3"), "camera_move": ("clearing",)}
CAMERA_MOVE_THRESHOLD = 0.9

_CAMERA_MOVE_SOURCE_STEPS = 20_000
_CORRECTION_STEPS = 6000
_TUNING_SEED_OFFSET = 1000
"""The labeled frames come from layouts on which the continued runs are never evaluated."""
_CAMERA_MOVE_SETTINGS: dict[str, Any] = {"perturbations": "camera_relocation", "eval_episodes": 30}
_CAMERA_MOVE_STEPS = {"init_from": 8000, "baseline": 20_000}


def sort_gallery_frames(files: RunFiles) -> dict[str, list[Path]]:
    """Copy frames into two directories, and return the `examples` and `failures` arguments."""
    directory = RUNS / f"sorted-{files.path.name}"
    for frame, is_solved in list_labeled_frames(files)[:LABELED_FRAME_COUNT]:
        destination = directory / ("more" if is_solved else "failures") / frame.name
        shutil.copytree(frame, destination, dirs_exist_ok=True)
    return {
        "examples": [files.examples, *directory.glob("more")],
        "failures": [directory / "failures"],
    }


def measure_correction(task: str, seed: int) -> None:
    """The source is the run of `quality.manipulation`, if there is one."""
    source = train_or_resume(f"{task}-preset-{seed}", task, config="manipulation", seed=seed)
    record_run("correction", source, task=task, seed=seed, variant="source")
    variants = {"corrected": sort_gallery_frames(RunFiles(source.directory)), "baseline": {}}
    for variant, arguments in variants.items():
        run = train_or_resume(
            f"correction-{task}-{variant}-{seed}",
            task,
            init_from=source.directory,
            seed=seed + _TUNING_SEED_OFFSET,
            steps=_CORRECTION_STEPS,
            **arguments,
        )
        record_run("correction", run, task=task, seed=seed, variant=variant)


def measure_camera_move(task: str, seed: int) -> None:
    steps = _CAMERA_MOVE_SOURCE_STEPS
    source = train_or_resume(
        f"source-{task}-{seed}", task, seed=seed, steps=steps, eval_every=steps
    )
    for variant, steps in _CAMERA_MOVE_STEPS.items():
        run = train_or_resume(
            f"camera_move-{task}-{variant}-{seed}",
            task,
            init_from=source.directory if variant == "init_from" else None,
            seed=seed + _TUNING_SEED_OFFSET,
            steps=steps,
            eval_every=steps // 8,
            **_CAMERA_MOVE_SETTINGS,
        )
        record_run("camera_move", run, CAMERA_MOVE_THRESHOLD, task=task, seed=seed, variant=variant)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=TASKS)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    options = parser.parse_args()
    measure = measure_correction if options.study == "correction" else measure_camera_move
    for task in options.tasks or TASKS[options.study]:
        for seed in options.seeds:
            measure(task, seed)


if __name__ == "__main__":
    main()
