"""The status and score of each job, as its run directory records them."""

import dataclasses
import json
from pathlib import Path
from typing import Literal

from rce_vision.errors import RceVisionError
from rce_vision.runs.directory import RunFiles, validate_run_directory
from rce_vision.runs.metrics import Row, read_rows
from rce_vision.sweeps.containment import validate_contained
from rce_vision.sweeps.plan import Job, read_plan
from rce_vision.tracking.panels import is_evaluation
from rce_vision.utils.filesystem import get_partial_path
from rce_vision.utils.serialization import CorruptFileError, open_archive

SUCCESS_METRIC = "eval/success"
ESTIMATED_SUCCESS_METRIC = "eval/estimated_success"

Status = Literal["finished", "failed", "unfinished", "missing"]


@dataclasses.dataclass(frozen=True)
class JobResult:
    """The status and evaluations of one run."""

    job: Job
    folder: Path
    """The run directory."""
    state: Status
    evaluations: list[Row]
    """The evaluation rows of `metrics.jsonl`."""
    error: str | None = None
    is_estimated: bool = False
    """Whether the environment has no success flag, so that the score is an estimate."""

    @property
    def metric(self) -> str:
        """The key of the score in `evaluations`."""
        return ESTIMATED_SUCCESS_METRIC if self.is_estimated else SUCCESS_METRIC

    @property
    def metric_label(self) -> str:
        return "estimated success" if self.is_estimated else "success"

    @property
    def score(self) -> float | None:
        """The final policy's `metric`. None unless the run is finished."""
        return self.evaluations[-1].get(self.metric) if self.state == "finished" else None

    @property
    def success(self) -> float | None:
        """The final policy's success rate by the environment's flag. Never an estimate."""
        return None if self.is_estimated else self.score

    @property
    def estimated_success(self) -> float | None:
        """The final policy's estimated success rate, if the environment has no success flag."""
        return self.score if self.is_estimated else None

    def format_score(self) -> str:
        """Return the score in percent, or the reason that there is none."""
        if self.score is not None:
            return f"{100 * self.score:.0f}"
        return "no score" if self.state == "finished" else self.state


class SweepResults:
    """The results of all jobs in a sweep directory.

    Some environments set `info["success"]` only when it is true, so an evaluation with no success
    logs no flag. The metric is therefore chosen from all runs of an environment together.
    """

    def __init__(self, sweep_directory: Path) -> None:
        self._directory = sweep_directory
        self._results: dict[str, JobResult] = {}
        self._has_success_flag: dict[str, bool] = {}
        for job in read_plan(sweep_directory):
            self.read_job(job)

    def read_job(self, job: Job) -> None:
        """Read or refresh a job's result."""
        result = self._results[job.name] = _read_job_result(job, self._directory)
        key = _get_environment_key(job)
        if result.evaluations and not self._has_success_flag.get(key):
            self._has_success_flag[key] = any(SUCCESS_METRIC in row for row in result.evaluations)

    def get_result(self, job: Job) -> JobResult:
        result = self._results[job.name]
        if not self._has_success_flag.get(_get_environment_key(job), True):
            return dataclasses.replace(result, is_estimated=True)
        evaluations = [{SUCCESS_METRIC: 0.0} | row for row in result.evaluations]
        return dataclasses.replace(result, evaluations=evaluations)

    def list_results(self) -> list[JobResult]:
        return [self.get_result(result.job) for result in self._results.values()]


def get_log_file(run_directory: Path) -> Path:
    return run_directory.with_suffix(".log")


def get_failure_file(run_directory: Path) -> Path:
    return run_directory.with_suffix(".failed")


def _get_environment_key(job: Job) -> str:
    """`env_kwargs` can decide whether an environment has a success flag."""
    return json.dumps([job.task, job.resolved_config.get("env_kwargs", {})], sort_keys=True)


def _read_job_result(job: Job, sweep_directory: Path) -> JobResult:
    files, steps = RunFiles(sweep_directory / job.name), job.resolved_config["steps"]
    _validate_run_paths(files, sweep_directory)
    evaluations: list[Row] = []
    try:
        if files.metrics.exists():
            evaluations = list(filter(is_evaluation, read_rows(files.metrics)))
        last_step = evaluations[-1]["env_step"] if evaluations else 0
        if last_step > steps:
            raise RceVisionError(f"the run was extended past the sweep's {steps} steps")
        # Only the final evaluation is logged at the last step.
        if last_step == steps and not _is_finalization_pending(files, steps):
            return JobResult(job, files.path, "finished", evaluations)
    except RceVisionError as error:
        return JobResult(job, files.path, "failed", evaluations, str(error))
    if (failure_file := get_failure_file(files.path)).exists():
        message = failure_file.read_text(encoding="utf-8", errors="replace").strip()
        return JobResult(job, files.path, "failed", evaluations, message)
    status: Status = "unfinished" if files.path.exists() else "missing"
    return JobResult(job, files.path, status, evaluations)


def _validate_run_paths(files: RunFiles, sweep_directory: Path) -> None:
    path = files.path
    validate_contained(
        sweep_directory, [path, get_partial_path(path), get_log_file(path), get_failure_file(path)]
    )
    validate_run_directory(files)


def _is_finalization_pending(files: RunFiles, steps: int) -> bool:
    """Whether the run stopped after its final evaluation, but before it wrote its last files.

    Without a readable snapshot, which users delete to save space, the metrics alone decide.
    """
    if not (snapshots := files.list_snapshots()):
        return False
    try:
        with open_archive(snapshots[-1]) as arrays:
            description = json.loads(arrays["description"].item())
            is_finished = description["tally"]["is_finished"]
            return bool(description["settings"]["steps"] == steps and not is_finished)
    except CorruptFileError:
        return False
