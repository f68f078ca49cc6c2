"""The tables of `benchmarks.quality.meta_world` and `benchmarks.quality.manipulation`."""

import statistics
from collections.abc import Sequence

from benchmarks.common.record import load_result
from benchmarks.publishing.study_tables import Runs, format_percent, format_scores, select_rows
from benchmarks.quality.manipulation import FIRST_SEED, TUNING_TASKS
from rce_vision.settings.loading import read_packaged_config
from rce_vision.sweeps.report import Table

_KEYS = ("success", "any_step_success", "random_success")
_SOLVED_THRESHOLD = 0.8
_ABLATION_LABELS = {
    "preset": "RCE with the preset",
    "no-wrist": "No wrist camera",
    "no-hand": "No proprioception",
    "no-shaping": "No keypoint reward",
    **{algo: f"`{algo}` with the preset" for algo in ("sqil", "vice", "vpace")},
}
_EXPLORATION_LABELS = {"stages": "Stage examples", "max-critic": "`--critic-reduction max`"}


def load_preset_runs(task: str) -> Runs:
    """Return each seed's run of the unmodified manipulation preset."""
    steps = int(read_packaged_config("manipulation")["steps"])
    return _load_runs(task=task, variant="preset", steps=steps)


def build_single_camera_table() -> Table:
    runs = load_result("meta_world")["tasks"]
    yield "Task", "Success", "Any step", "Random policy"
    for task in sorted(runs, key=lambda task: -runs[task]["success"]):
        yield f"`{task}`", *(format_percent(runs[task].get(key)) for key in _KEYS)


def build_manipulation_table() -> Table:
    """Yield the means over each side of the split and over all tasks, and then each task's row."""
    tasks = sorted({run["task"] for run in _load_runs()})
    groups = {
        "Held-out tasks": [task for task in tasks if task not in TUNING_TASKS],
        "Tuning tasks": [task for task in tasks if task in TUNING_TASKS],
        "All tasks": tasks,
    }
    runs_by_task = {task: load_preset_runs(task) for task in tasks}
    means = {task: _compute_means(runs) for task, runs in runs_by_task.items()}
    yield "Task", "Success", "Any step", "Random policy"
    for label, group in groups.items():
        columns = list(zip(*map(means.__getitem__, group), strict=True))
        solved_count = sum(success >= _SOLVED_THRESHOLD for success in columns[0])
        summary = f"**{label}**: {solved_count} of {len(group)} reach {_SOLVED_THRESHOLD:.0%}"
        yield summary, *map(format_percent, map(statistics.mean, columns))
    for task, runs in runs_by_task.items():
        label = f"`{task}`" + " (tuning)" * (task in TUNING_TASKS)
        yield label, format_scores(runs), *map(format_percent, means[task][1:])


def build_ablation_table() -> Table:
    """Yield a row for each variant, and a column for each task and step count."""
    columns = dict.fromkeys((run["task"], run["steps"]) for run in _load_runs(variant="no-shaping"))
    yield "Variant", *(f"`{task}`, {steps:,} steps" for task, steps in columns)
    for variant, label in _ABLATION_LABELS.items():
        runs = _load_runs(variant=variant, seed=FIRST_SEED)
        cells = (select_rows(runs, task=task, steps=steps) for task, steps in columns)
        yield label, *map(format_scores, cells)


def build_exploration_table() -> Table:
    yield "Task", "Preset", *_EXPLORATION_LABELS.values()
    for task in dict.fromkeys(run["task"] for run in _load_runs(variant="stages")):
        groups = (_load_runs(task=task, variant=variant) for variant in _EXPLORATION_LABELS)
        yield f"`{task}`", *map(format_scores, (load_preset_runs(task), *groups))


def build_published_table() -> Table:
    yield "Task", "Steps", "Any step", "Last step"
    for run in _load_runs(variant="published"):
        scores = (format_percent(run[key]) for key in ("any_step_success", "success"))
        yield f"`{run['task']}`", f"{run['steps']:,}", *scores


def _load_runs(**values: object) -> Runs:
    return select_rows(load_result("manipulation")["runs"].values(), **values)


def _compute_means(runs: Runs) -> Sequence[float]:
    """Return the mean of each of `_KEYS`. Only the first seed's run has `random_success`."""
    return [statistics.mean(run[key] for run in runs if key in run) for key in _KEYS]
