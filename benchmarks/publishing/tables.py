"""Regenerate the docs' tables and reference: `python -m benchmarks.publishing.tables`

A generated block is between `<!--generated:NAME-->` and `<!--end-->`.
"""

import collections
import re
import statistics
from collections.abc import Callable, Iterable

from benchmarks.common.record import RESULTS, ROOT, load_result
from benchmarks.publishing import (
    dataset_tables,
    estimate_tables,
    meta_world_tables,
    reference,
    speed_tables,
    study_tables,
    training_tables,
)
from benchmarks.publishing.study_tables import (
    format_percent,
    format_scores,
    load_runs,
    select_rows,
)
from benchmarks.quality.ablation import MODIFICATIONS
from benchmarks.quality.external_envs import CASES
from rce_vision.envs.registry import PUCK_TASKS
from rce_vision.sweeps.report import Table, format_markdown_table

PAGES = (ROOT / "README.md", ROOT / "docs" / "results.md", ROOT / "docs" / "reference.md")

_BLOCK_PATTERN = re.compile(r"(<!--generated:(\w+)-->\n).*?(?=<!--end-->)", re.DOTALL)
_ABLATION_LABELS = {"Nothing": "None", "All of these": "All"}


def _format_range(values: Iterable[float | None], format_spec: str) -> str:
    """Return the minimum and maximum. None is a run that never reached the threshold."""
    values = list(values)
    reached = [value for value in values if value is not None]
    text = f"{min(reached):{format_spec}}-{max(reached):{format_spec}}" if reached else "-"
    return f"{text}; never in {values.count(None)}" if None in values else text


def build_headline_table() -> Table:
    yield "Task", "Mean success", "Worst seed"
    for task in PUCK_TASKS:
        runs = load_runs(f"learning_{task}")
        scores = [run["success"] for run in runs]
        percents = (f"{format_percent(score)}%" for score in (statistics.mean(scores), min(scores)))
        yield f"`{task}`", *percents


def build_machine_table() -> Table:
    names_by_machine = collections.defaultdict(list)
    for file in sorted(RESULTS.glob("*.json")):
        machine = load_result(file.stem)["machine"]
        hardware = f"{machine['processor']}, {machine['cores']} cores"
        if machine.get("gpu"):
            hardware += f", {machine['gpu']}"
        versions = (machine[name] for name in ("python", "torch", "mujoco"))
        names_by_machine[hardware, *versions].append(f"`{file.stem}`")
    *groups, (most_common, _) = sorted(names_by_machine.items(), key=lambda item: len(item[1]))
    yield "Result files", "Hardware", "Python", "torch", "MuJoCo"
    for description, names in groups:
        yield ", ".join(names), *description
    yield "All others" if groups else "All", *most_common


def build_learning_table() -> Table:
    yield "Task", "Success", "`--frozen-frame`", "Steps to 90%", "Peak GB"
    for task in PUCK_TASKS:
        runs = load_runs(f"learning_{task}")
        open_loop = format_percent(statistics.mean(run["frozen_frame_success"] for run in runs))
        steps = _format_range((run["steps_to_90"] for run in runs), ",")
        memory = max(run["peak_memory_gb"] for run in runs)
        yield f"`{task}`", format_scores(runs), open_loop, steps, f"{memory:.1f}"


def build_ablation_table() -> Table:
    results = load_result("ablation")["undone"]
    tasks = list(results["Nothing"])
    yield "Reverted settings", *(f"`{task}`" for task in tasks)
    for name, runs in results.items():
        label = _ABLATION_LABELS.get(name) or ", ".join(f"`{key}`" for key in MODIFICATIONS[name])
        yield label, *(format_percent(runs.get(task, {}).get("success")) for task in tasks)


def build_external_env_table() -> Table:
    all_runs = load_result("external_envs")["runs"].values()
    yield "Case", "Settings", "Success", "Random policy"
    for case in CASES:
        if runs := select_rows(all_runs, case=case):
            settings = ", ".join(f"`{key}={value!r}`" for key, value in runs[0]["settings"].items())
            random_success = statistics.mean(run["random_success"] for run in runs)
            yield f"`{case}`", settings, format_scores(runs), format_percent(random_success)


def build_jpeg_table() -> Table:
    yield "JPEG examples", "Success"
    for run in load_runs("photos"):
        label = f"{run['side']} px, quality {run['quality']}"
        yield label + ("" if run["roughen"] else ", `--roughen false`"), format_scores([run])


def build_task_validity_table() -> Table:
    yield "Task", "Expert", "Random policy", "Open loop"
    for task in PUCK_TASKS:
        scores = load_result(f"soundness_{task}")
        keys = ("expert", "random", "fixed_sequence")
        yield f"`{task}`", *(format_percent(scores[key]) for key in keys)


_TABLE_BUILDERS: dict[str, Callable[[], Table]] = {
    "headline": build_headline_table,
    "machines": build_machine_table,
    "learning": build_learning_table,
    "peers": speed_tables.build_peer_table,
    "peer_tuning": speed_tables.build_peer_tuning_table,
    "ablation": build_ablation_table,
    "meta_world": meta_world_tables.build_single_camera_table,
    "manipulation": meta_world_tables.build_manipulation_table,
    "manipulation_ablation": meta_world_tables.build_ablation_table,
    "manipulation_exploration": meta_world_tables.build_exploration_table,
    "published": meta_world_tables.build_published_table,
    "external_envs": build_external_env_table,
    "jpeg": build_jpeg_table,
    "estimator": estimate_tables.build_success_model_table,
    "estimate_outliers": estimate_tables.build_outlier_table,
    "task_validity": build_task_validity_table,
    "system": speed_tables.build_system_table,
    "gpu": speed_tables.build_gpu_table,
    "features": speed_tables.build_feature_table,
    "default_run": speed_tables.build_default_run_table,
    "dataset_loading": dataset_tables.build_dataset_loading_table,
    "robustness": dataset_tables.build_robustness_table,
    "offline": training_tables.build_offline_table,
    "head_start": training_tables.build_head_start_table,
    "correction": training_tables.build_correction_table,
    "camera_move": training_tables.build_camera_move_table,
    "algorithms": study_tables.build_algorithm_table,
    "default_steps": study_tables.build_default_steps_table,
    "variants": study_tables.build_variant_table,
    "corruption": study_tables.build_corruption_table,
    "state": study_tables.build_state_table,
    "state_variants": study_tables.build_state_variant_table,
    "state_screening": study_tables.build_state_screening_table,
}
_TEXT_FORMATTERS = {"settings": reference.format_settings, "api": reference.format_api}


def _format_block(name: str) -> str:
    if name in _TEXT_FORMATTERS:
        return _TEXT_FORMATTERS[name]()
    return format_markdown_table(_TABLE_BUILDERS[name]())


def regenerate_blocks(text: str) -> str:
    """Return the Markdown `text` with the current contents of each generated block."""
    return _BLOCK_PATTERN.sub(lambda match: match[1] + _format_block(match[2]), text)


def main() -> None:
    for page in PAGES:
        page.write_text(regenerate_blocks(page.read_text()))


if __name__ == "__main__":
    main()
