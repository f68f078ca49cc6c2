"""The `sweep` function, which runs a grid's unfinished jobs in parallel."""

import contextlib
import functools
import importlib.util
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, Protocol

import filelock
from rich.console import Console

from rce_vision.errors import RceVisionError
from rce_vision.settings.schema import CODE_SETTINGS
from rce_vision.sweeps.containment import validate_contained
from rce_vision.sweeps.local_executor import LocalExecutor
from rce_vision.sweeps.plan import PLAN_FILE_NAME, Job, add_to_plan, expand_grid
from rce_vision.sweeps.results import JobResult, SweepResults, get_failure_file
from rce_vision.sweeps.worker import JobRequest, serialize_registrations
from rce_vision.utils.filesystem import validate_unused_directory
from rce_vision.utils.signals import DeferredSignals

_LOCK_FILE_NAME = ".lock"


class Executor(Protocol):
    """Runs jobs on this machine or on a cluster."""

    def get_capacity(self, jobs: Sequence[Job]) -> int:
        """Return how many of `jobs` to submit concurrently."""

    def run_job(
        self, request: JobRequest, run_directory: Path, should_stop: Callable[[], bool]
    ) -> None:
        """Run a job, and raise if it fails. If `should_stop()`, leave it resumable and return."""


def sweep(
    tasks: str | Iterable[str] | None,
    out: str | Path,
    algos: str | Iterable[str] | None = None,
    seeds: int | Iterable[int] | None = None,
    *,
    config: str | Path | None = None,
    jobs: int | None = None,
    ray_address: str | None = None,
    gpus_per_run: float | None = None,
    quiet: bool = False,
    **settings: Any,
) -> list[JobResult]:
    """Train every combination of tasks, algorithms, seeds and settings.

    Each takes one value or a list. Finished runs are skipped, and the others are resumed.
    A failed run stops no other.

    Args:
        tasks: Registered names, Gymnasium ids or `"module:function"`. None uses `config`'s task.
        out: A new or empty directory, or a sweep to resume or add to.
        algos: Registered names or `"module:Class"`.
        seeds: The seeds of each combination.
        config: A preset's name or a YAML file, which applies to all runs.
        jobs: The number of concurrent runs. By default, one for each core, as memory allows.
        ray_address: `HOST:PORT` of a Ray cluster, or `auto`. By default, runs are local.
        gpus_per_run: The fraction of a GPU that each run reserves on Ray. 0 hides all GPUs.
        quiet: Print no progress.
        **settings: Any settings. A mapping, such as `env_kwargs`, is one value.

    Returns:
        A result for each combination, including those that were skipped.

    Raises:
        RceVisionError: Before any run starts, for an invalid argument or an unusable `out`.
    """
    if singular := settings.keys() & {"task", "algo", "seed"}:
        raise RceVisionError(f"a sweep takes {min(singular)}s, not {min(singular)}")
    axes = {"task": tasks, "algo": algos, "seed": seeds}
    choices = {name: value for name, value in axes.items() if value is not None} | settings
    grid = expand_grid(config, {name: _list_values(name, choices[name]) for name in choices})
    if jobs is not None and jobs < 1:
        raise RceVisionError(f"jobs must be at least 1, not {jobs}")
    registrations = _serialize_job_registrations(grid)

    directory = Path(out).expanduser().absolute()
    console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, soft_wrap=True)
    with _create_executor(ray_address, gpus_per_run, grid) as executor, _lock_directory(directory):
        grid = add_to_plan(directory, grid)
        results = SweepResults(directory)
        requests = [
            JobRequest(job, registrations[job.name], Path.cwd(), {"WANDB_NAME": job.name})
            for job in grid
            if results.get_result(job).state != "finished"
        ]
        console.print(f"{len(requests)} of {len(grid)} runs are left to do.")
        for count, job in enumerate(_run_jobs(requests, directory, executor, jobs), 1):
            results.read_job(job)
            console.print(f"{count}/{len(requests)} {_format_result(results.get_result(job))}")
    return list(map(results.get_result, grid))


def _list_values(name: str, value: Any) -> Sequence[Any]:
    if isinstance(value, range):  # It can be too long to expand.
        return value
    is_single = isinstance(value, str | Mapping) or not isinstance(value, Iterable)
    values = [value] if is_single else list(value)
    if any(map(callable, values)):
        raise RceVisionError(
            f"a sweep takes {name} by name, not as a function or class: "
            "register it, or give module:function or module:Class"
        )
    return values


def _serialize_job_registrations(jobs: Iterable[Job]) -> dict[str, bytes]:
    serialize = functools.cache(serialize_registrations)
    return {
        job.name: serialize(**{name: job.resolved_config[name] for name in CODE_SETTINGS})
        for job in jobs
    }


def _format_result(result: JobResult) -> str:
    score = "" if result.score is None else f", {result.metric_label} {result.score:.0%}"
    error = f": {result.error}" if result.error else ""
    return f"{result.job.name} {result.state}{score}{error}"


def _create_executor(
    address: str | None, gpus_per_run: float | None, jobs: Iterable[Job]
) -> contextlib.AbstractContextManager[Executor]:
    if address is None:
        if gpus_per_run is not None:
            raise RceVisionError("gpus_per_run needs a Ray address; local runs share the first GPU")
        return contextlib.nullcontext(LocalExecutor())
    if gpus_per_run is not None and not 0 <= gpus_per_run <= 1:
        raise RceVisionError(f"gpus_per_run must be from 0 to 1, not {gpus_per_run}")
    if gpus_per_run == 0 and any(job.resolved_config["device"].startswith("cuda") for job in jobs):
        raise RceVisionError("gpus_per_run=0 hides all GPUs, so device cannot be cuda")
    if not importlib.util.find_spec("ray"):
        raise RceVisionError("a Ray address needs the `ray` extra: pip install '.[ray]'")

    from rce_vision.sweeps.ray_executor import RayExecutor

    return RayExecutor(address, gpus_per_run)


@contextlib.contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    lock_file = directory / _LOCK_FILE_NAME
    if not ((directory / PLAN_FILE_NAME).exists() or lock_file.exists()):
        validate_unused_directory(directory)
    directory.mkdir(parents=True, exist_ok=True)
    validate_contained(directory, [lock_file])
    try:
        with filelock.FileLock(lock_file, blocking=False):
            yield
    except filelock.Timeout as error:
        raise RceVisionError(f"another sweep is running in {directory}") from error


def _run_jobs(
    requests: Sequence[JobRequest], directory: Path, executor: Executor, concurrency: int | None
) -> Iterator[Job]:
    """Yield each job when it ends. A signal stops all jobs, and is delivered once they save."""
    if not requests:
        return
    signals, stop_event = DeferredSignals(), threading.Event()

    def should_stop() -> bool:
        return stop_event.is_set() or bool(signals.received)

    def run_request(request: JobRequest) -> Job:
        run_directory = directory / request.job.name
        failure_file = get_failure_file(run_directory)
        try:
            if not should_stop():
                failure_file.unlink(missing_ok=True)
                executor.run_job(request, run_directory, should_stop)
        except (RceVisionError, OSError) as error:
            if not should_stop():  # A scheduler signals the workers too, which is no failure.
                failure_file.write_text(f"{error}\n", encoding="utf-8", errors="replace")
        return request.job

    with signals:
        concurrency = concurrency or executor.get_capacity([request.job for request in requests])
        pool = ThreadPoolExecutor(concurrency, "sweep")
        try:
            pending = {pool.submit(run_request, request) for request in requests}
            while pending and not signals.received:
                done, pending = wait(pending, timeout=0.2, return_when="FIRST_COMPLETED")
                yield from (future.result() for future in done if not should_stop())
        finally:
            stop_event.set()
            pool.shutdown(cancel_futures=True)
        signals.release()
