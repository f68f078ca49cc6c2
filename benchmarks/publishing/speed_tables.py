"""The tables of `benchmarks.speed`."""

import itertools
import statistics
from typing import Any

from benchmarks.common.record import load_result
from benchmarks.publishing.study_tables import NOT_MEASURED, format_scores, select_rows
from benchmarks.speed import peers
from benchmarks.speed.features import FEATURES
from rce_vision.sweeps.report import Table

_PEER_LABELS = {peers.OURS: "rce-vision", "drq-v2": "DrQ-v2", "sac": "Stable-Baselines3 SAC"}


def _format_seconds(seconds: float | None) -> str:
    return "never" if seconds is None else f"{seconds:.0f}"


def build_default_run_table() -> Table:
    yield "Version", "Cores", "Seconds", "Steps", "Updates", "Success"
    for run in load_result("default_run")["runs"]:
        counts = (f"{run[key]:,.0f}" for key in ("cores", "seconds", "steps", "updates"))
        yield run["version"], *counts, format_scores([run])


def build_peer_table() -> Table:
    all_runs = sorted(load_result("peers")["runs"].values(), key=lambda run: run["seed"])
    yield "Task", "Learner", "Seconds to 80%", "Steps", "Last success"
    for task, (learner, label) in itertools.product(peers.TIMEOUT_SECONDS, _PEER_LABELS.items()):
        runs = select_rows(all_runs, task=task, learner=learner)
        times = " / ".join(map(_format_time_to_target, runs)) or NOT_MEASURED
        steps = " / ".join(f"{run['steps'] / 1000:.0f}k" for run in runs) or NOT_MEASURED
        yield f"`{task}`", label, times, steps, format_scores(runs)


def _format_time_to_target(run: dict[str, Any]) -> str:
    seconds = run["seconds_to_target"]
    return f"{seconds:.0f}" if seconds else f"over {run['seconds']:.0f}"


def build_peer_tuning_table() -> Table:
    runs = load_result("peer_tuning")["runs"].values()
    yield "Learner", "Last success of each recipe"
    for learner in peers.RECIPES:
        scores = (
            f"`{run['recipe']}` {format_scores([run])}"
            for run in select_rows(runs, learner=learner)
        )
        yield _PEER_LABELS[learner], ", ".join(scores)


def build_gpu_table() -> Table:
    result = load_result("gpu")
    runs, update_ms = result["runs"], result["update_ms"]
    yield "Seconds", "Seconds to 95%", "Success", "Graphed update, ms", "Eager update, ms"
    yield (
        *(
            " / ".join(_format_seconds(run[key]) for run in runs)
            for key in ("seconds", "seconds_to_target")
        ),
        format_scores(runs),
        *(f"{update_ms[mode]:.1f}" for mode in ("graphed", "eager")),
    )


def build_feature_table() -> Table:
    runs = load_result("features")["runs"]
    yield "Feature", "Steps/s", "Overhead, s", "Peak GB"
    for name in filter(runs.__contains__, FEATURES):
        keys = ("steps_per_s", "overhead_seconds", "peak_memory_gb")
        yield name, *(f"{runs[name][key]:g}" for key in keys)


def build_system_table() -> Table:
    stage_ms = load_result("stages_cpu")["step_ms"]
    update = load_result("stages_cpu")["update"]
    matrix_rate_fraction = update["gflop_per_s"] / update["matrix_product_gflop_per_s"]
    rendering = load_result("rendering")["sizes"]["64px"]
    rates = load_result("state_speed")["steps_per_s"]
    kills = load_result("kills")
    yield "Benchmark", "Result"
    yield (
        "`speed.stages`",
        "Milliseconds per `clearing` step: "
        + ", ".join(f"{name} {duration:.2f}" for name, duration in stage_ms.items())
        + f". One update: {update['ms']:.1f}, or {update['compiled_ms']:.1f} with `torch.compile`; "
        f"it reaches {matrix_rate_fraction:.0%} of the core's float32 matrix rate",
    )
    yield (
        "`speed.rendering`",
        f"One 64 px step: {rendering['ours_ms']['clearing']:.1f} ms; "
        f"stock Meta-World {rendering['stock_ms']:.0f} ms",
    )
    yield (
        "`speed.state_speed`",
        "Median `sawyer_push` steps/s (noisy): "
        + "; ".join(f"{name} {statistics.median(runs)}" for name, runs in rates.items()),
    )
    yield (
        "`quality.crash_recovery`",
        f"{kills['identical_runs']} of {kills['runs']} runs bit-identical after {kills['kills']} "
        f"SIGKILLs, {kills['kills_during_saves']} during saves",
    )
