"""The tables of `benchmarks.quality.comparison` and `benchmarks.quality.state`."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from benchmarks.common.record import load_result
from rce_vision.envs.registry import PUCK_TASKS, SAWYER_TASKS, STATE_TASKS, get_task_spec
from rce_vision.settings.algorithms import BASELINES, FROZEN
from rce_vision.sweeps.report import Table
from rce_vision.sweeps.statistics import compute_iqm_interval

Runs = Sequence[dict[str, Any]]

NOT_MEASURED = "-"
REFERENCES = ("privileged-reward", "privileged-bc")
"""On `clearing`, the dense reward is the success flag, so it needs no row."""

_EXAMPLE_SETTINGS: dict[str, dict[str, Any]] = {
    "200, correct": {},
    "20": {"example_count": 20},
    "10": {"example_count": 10},
    "10% mislabeled": {"wrong_share": 0.1},
    "20% mislabeled": {"wrong_share": 0.2},
    "Skewed 90/10": {"left_share": 0.9},
    "Unreachable": {"unreachable_share": 1},
}
_OBJECTIVE_SETTINGS: dict[str, dict[str, Any]] = {
    "`rce`": {"algo": "rce"},
    "`most_doubted: 0`": {"algo": "rce", "most_doubted": 0},
    "`rce-robust`": {"algo": "rce-robust"},
}
_STATE_VARIANTS = {
    "state_plain": "nearness",
    "state_longer": "steps",
}
"""Each study, and the setting that it changes."""
_RESULT_KEYS = {"state", "success", "curve", "measure", "seconds"}
_IGNORED_KEYS = {"task", "seed", "steps", "eval_every", *_RESULT_KEYS}


def load_runs(*result_names: str) -> Runs:
    return [run for name in result_names for run in load_result(name)["runs"]]


def load_state_runs() -> Runs:
    return load_runs("state", "state_hard")


def select_rows(rows: Iterable[dict[str, Any]], **values: object) -> Runs:
    """Return the rows that have all of `values`."""
    return [row for row in rows if values.items() <= row.items()]


def select_runs(runs: Runs, task: str, **settings: Any) -> Runs:
    """Return the runs of `task` whose overrides are exactly `settings`."""
    return [
        run
        for run in runs
        if run["task"] == task and {key: run[key] for key in run.keys() - _IGNORED_KEYS} == settings
    ]


def format_percent(fraction: float | None) -> str:
    return NOT_MEASURED if fraction is None else f"{round(100 * fraction, 1):g}"


def format_scores(runs: Runs) -> str:
    """Return the mean success in percent, followed by each seed's if there are several."""
    if not runs:
        return NOT_MEASURED
    mean = f"{100 * statistics.mean(_get_scores(runs)):.0f}"
    seeds = (
        run["state"] if run["success"] is None else f"{100 * run['success']:.0f}" for run in runs
    )
    return f"**{mean}** ({'/'.join(seeds)})" if len(runs) > 1 else mean


def build_algorithm_table() -> Table:
    runs = load_runs("methods")
    yield "Algorithm", *(f"`{task}`" for task in PUCK_TASKS), "IQM (95% interval)"
    for algo in ("rce", *BASELINES):
        runs_by_task = [select_runs(runs, task, algo=algo) for task in PUCK_TASKS]
        iqm = compute_iqm_interval(*map(_get_scores, runs_by_task))
        yield f"`{algo}`", *map(format_scores, runs_by_task), iqm


def build_default_steps_table() -> Table:
    """RCE's runs are those of `quality.learning` with the baselines' seeds."""
    runs = load_runs("methods_defaults")
    seeds = {run["seed"] for run in runs}
    rce_runs = [run for run in load_runs("learning_clearing") if run["seed"] in seeds]
    yield "Algorithm", "`clearing`, default steps"
    yield "`rce`", format_scores(rce_runs)
    for algo in BASELINES:
        yield f"`{algo}`", format_scores(select_runs(runs, "clearing", algo=algo))


def build_variant_table() -> Table:
    runs = load_runs("methods")
    yield "Algorithm", "`clearing`"
    for algo in (*FROZEN, *REFERENCES):
        yield f"`{algo}`", format_scores(select_runs(runs, "clearing", algo=algo))


def build_corruption_table() -> Table:
    short_runs = load_runs("methods", "imperfect")
    full_runs = load_runs("imperfect_defaults")
    yield "Examples", *_OBJECTIVE_SETTINGS, "`rce`, default steps"
    for name, corruption in _EXAMPLE_SETTINGS.items():
        cells = [
            select_runs(short_runs, "clearing", **corruption, **objective)
            for objective in _OBJECTIVE_SETTINGS.values()
        ]
        cells.append(select_runs(full_runs, "clearing", **corruption, algo="rce"))
        yield name, *map(format_scores, cells)


def build_state_table() -> Table:
    runs = load_state_runs()
    algos = list(dict.fromkeys(run["algo"] for run in runs))
    metric_heading = f"Paper's metric, {'/'.join(algos)}"
    yield "Task", "Simulator steps", *(f"`{algo}`" for algo in algos), metric_heading
    for task in STATE_TASKS:
        runs_by_algo = [select_runs(runs, task, algo=algo) for algo in algos]
        agent_steps = int(runs_by_algo[0][0]["curve"].split()[-2].rstrip(":"))
        task_class: Any = get_task_spec(task).load_entry_point()
        simulator_steps = f"{agent_steps * task_class.action_repeat / 1000:.0f}k"
        means = [statistics.mean(run["measure"] for run in algo_runs) for algo_runs in runs_by_algo]
        if task in SAWYER_TASKS:
            metrics = "/".join(f"{100 * mean:.1f}" for mean in means) + " cm"
        else:
            metrics = "/".join(f"{mean:,.0f}" for mean in means)
        yield f"`{task}`", simulator_steps, *map(format_scores, runs_by_algo), metrics


def build_state_variant_table() -> Table:
    yield "Variant", "`rce`"
    for study, setting in _STATE_VARIANTS.items():
        runs = load_runs(study)
        flag = f"--{setting.replace('_', '-')} {runs[0][setting]:g}"
        yield f"`{runs[0]['task']} {flag}`", format_scores(runs)


def build_state_screening_table() -> Table:
    runs = load_runs("state_screen")
    yield "Task", *(f"`{algo}`" for algo in BASELINES)
    for task in dict.fromkeys(run["task"] for run in runs):
        cells = (select_rows(runs, task=task, algo=algo) for algo in BASELINES)
        yield f"`{task}`", *map(format_scores, cells)


def _get_scores(runs: Runs) -> list[float]:
    """An unfinished run scores 0."""
    return [run["success"] or 0 for run in runs]
