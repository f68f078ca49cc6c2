"""The tables of `benchmarks.quality.logged_data` and `benchmarks.quality.fine_tuning`."""

from collections.abc import Callable, Mapping

from benchmarks.common.record import RESULTS, load_result
from benchmarks.publishing.meta_world_tables import load_preset_runs
from benchmarks.publishing.study_tables import NOT_MEASURED, Runs, format_scores, select_rows
from benchmarks.quality import fine_tuning, logged_data
from rce_vision.settings.algorithms import format_algorithm_name
from rce_vision.sweeps.report import Table


def build_offline_table() -> Table:
    algos = dict.fromkeys(["rce", "bc", *(run["algo"] for run in _load_runs("offline"))])
    columns = {algo: format_algorithm_name(algo).replace(algo, f"`{algo}`", 1) for algo in algos}
    return _build_table("offline", "algo", columns, format_scores)


def build_head_start_table() -> Table:
    runs = _load_runs("head_start")
    yield "Task", "With logs", "Without, for three times the steps"
    for task in dict.fromkeys(run["task"] for run in runs):
        with_logs = select_rows(runs, task=task, algo="rce")
        yield f"`{task}`", format_scores(with_logs), format_scores(load_preset_runs(task))


def build_correction_table() -> Table:
    columns = {"source": "Before", "corrected": "With 20 frames", "baseline": "Without"}
    return _build_table("correction", "variant", columns, format_scores)


def build_camera_move_table() -> Table:
    columns = {"init_from": "`--init-from`", "baseline": "New run"}
    return _build_table("camera_move", "variant", columns, _format_steps_to_threshold)


def _build_table(
    study: str, key: str, columns: Mapping[str, str], format_cell: Callable[[Runs], str]
) -> Table:
    """Yield a row for each task, and a column for each value of the runs' `key`."""
    runs = _load_runs(study)
    yield "Task", *columns.values()
    default_tasks = (logged_data.TASKS | fine_tuning.TASKS)[study]
    for task in dict.fromkeys([*default_tasks, *(run["task"] for run in runs)]):
        cells = (select_rows(runs, task=task, **{key: value}) for value in columns)
        yield f"`{task}`", *map(format_cell, cells)


def _load_runs(study: str) -> Runs:
    return list(load_result(study)["runs"].values()) if (RESULTS / f"{study}.json").exists() else []


def _format_steps_to_threshold(runs: Runs) -> str:
    """Return each seed's steps to the threshold, followed by the final success."""
    steps = (
        f"{run['steps_to_threshold']:,}" if run["steps_to_threshold"] else f"over {run['steps']:,}"
        for run in runs
    )
    return f"{' / '.join(steps)}; ends at {format_scores(runs)}" if runs else NOT_MEASURED
