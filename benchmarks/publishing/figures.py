"""Plot the docs' learning curves: `python -m benchmarks.publishing.figures`"""

import re
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.common.record import ROOT
from benchmarks.publishing.study_tables import Runs, load_runs, load_state_runs
from rce_vision.examples.generation import generate_examples
from rce_vision.runs.directory import RunFiles
from rce_vision.settings.loading import resolve_config
from rce_vision.sweeps.plan import Job
from rce_vision.sweeps.plots import write_figure
from rce_vision.sweeps.results import JobResult
from rce_vision.sweeps.statistics import group_results
from rce_vision.tracking.scenes import SceneRenderer


def _build_job_result(run: dict[str, Any], temporary_directory: Path) -> JobResult:
    job = Job(task=run["task"], algo=run["algo"], seed=run["seed"], overrides={}, recipe={})
    evaluations: list[dict[str, Any]] = [
        {"env_step": int(step), "eval/success": int(percent) / 100}
        for step, percent in re.findall(r"(\d+): (\d+)%", run["curve"])
    ]
    return JobResult(job, temporary_directory / job.task, run["state"], evaluations)


def _write_task_overview(task: str, output_directory: Path) -> None:
    config = resolve_config(task=task, example_count=2)
    output_directory.mkdir()
    with config.env_spec.make() as env:
        examples = generate_examples(config.env_spec, config.example_count, config.seed)
        SceneRenderer(config, env, examples).write_overview(RunFiles(output_directory).overview)


def plot_learning_curves(name: str, runs: Runs) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        tasks = group_results([_build_job_result(run, Path(temporary_directory)) for run in runs])
        for task in tasks:
            _write_task_overview(task, Path(temporary_directory, task))
        write_figure(tasks, [ROOT / "docs" / f"{name}.png"])


def main() -> None:
    plot_learning_curves("methods", load_runs("methods"))
    plot_learning_curves("state", load_state_runs())


if __name__ == "__main__":
    main()
