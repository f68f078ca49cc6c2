"""The tables of `benchmarks.quality.estimate`."""

import statistics
from collections.abc import Sequence
from typing import Any

from benchmarks.common.record import load_result
from benchmarks.publishing.study_tables import NOT_MEASURED, format_percent
from rce_vision.sweeps.report import Table

_TUNING_META_WORLD_TASKS = (
    *("assembly", "basketball", "door-unlock", "lever-pull", "sweep-into", "window-close"),
    *("button-press-topdown", "coffee-button", "door-open", "drawer-close", "drawer-open"),
    *("pick-place", "plate-slide", "push", "reach", "window-open"),
)
TUNING_TASKS = {f"{name}-v3" for name in _TUNING_META_WORLD_TASKS}
"""Runs of these tasks, with seeds below 10, informed the success model's constants."""
_MAX_ERROR = 0.15

Measurements = Sequence[dict[str, Any]]


def build_success_model_table() -> Table:
    """Yield the errors in points, along each trained case and over groups of finished runs."""
    cases = load_result("success_model")["runs"].values()
    finished = [case for case in cases if "corrected_measurements" in case]
    groups = {f"`{case['task']}`": case["measurements"] for case in cases if case not in finished}
    for key, suffix in (("measurements", ""), ("corrected_measurements", ", with 20 labels")):
        for label, is_tuning in (("tuning", True), ("other", False)):
            groups[f"Meta-World, {label} tasks{suffix}"] = [
                case[key][0] for case in finished if (case["task"] in TUNING_TASKS) == is_tuning
            ]
    yield "Task", "Policies", "Cannot tell", "Mean absolute error", "Worst", "Within the interval"
    for label, measurements in groups.items():
        yield label, *_summarize_errors(measurements)


def build_outlier_table() -> Table:
    """Yield each finished run that has no estimate, or a large error, with or without labels."""
    yield "Run", "True success", "Estimate", "With 20 labels"
    for name, case in sorted(load_result("success_model")["runs"].items()):
        pair = [*case["measurements"], *case.get("corrected_measurements", ())]
        if "corrected_measurements" in case and not all(map(_is_accurate, pair)):
            yield f"`{name}`", format_percent(pair[0]["success"]), *map(_format_estimate, pair)


def _is_accurate(measurement: dict[str, Any]) -> bool:
    estimate = measurement["estimated_success"]
    return estimate is not None and abs(estimate - measurement["success"]) <= _MAX_ERROR


def _format_estimate(measurement: dict[str, Any]) -> str:
    rate, low, high = (measurement[f"estimated_success{end}"] for end in ("", "_low", "_high"))
    return "cannot tell" if rate is None else f"{100 * rate:.0f} ({100 * low:.0f}-{100 * high:.0f})"


def _summarize_errors(measurements: Measurements) -> tuple[str, ...]:
    estimated = [row for row in measurements if row["estimated_success"] is not None]
    counts = str(len(measurements)), str(len(measurements) - len(estimated))
    if not estimated:
        return *counts, *[NOT_MEASURED] * 3
    errors = [100 * (row["estimated_success"] - row["success"]) for row in estimated]
    covered_count = sum(
        row["estimated_success_low"] <= row["success"] <= row["estimated_success_high"]
        for row in estimated
    )
    mean_error, worst_error = statistics.mean(map(abs, errors)), max(errors, key=abs)
    return *counts, f"{mean_error:.1f}", f"{worst_error:+z.0f}", str(covered_count)
