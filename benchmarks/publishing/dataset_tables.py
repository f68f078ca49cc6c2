"""The tables of `benchmarks.speed.dataset_loading` and `benchmarks.quality.robustness`."""

from benchmarks.common.record import load_result
from benchmarks.publishing.study_tables import format_scores
from rce_vision.sweeps.report import Table


def build_dataset_loading_table() -> Table:
    yield "Format", "Frames", "First load, CPU s", "Cached, CPU s", "Peak memory, MB", "Cache, MB"
    keys = ("frames", "first_cpu_s", "cached_cpu_s", "peak_memory_mb", "cache_mb")
    for row in load_result("dataset_loading")["rows"]:
        yield row["format"], *(f"{row[key]:,}" for key in keys)


def build_robustness_table() -> Table:
    runs = load_result("robustness")["runs"]
    yield "Perturbation", "Default", "`--config robust`"
    for name in runs[0]["default"]:
        columns = ([{"success": run[key][name]} for run in runs] for key in ("default", "robust"))
        yield f"`{name}`", *map(format_scores, columns)
