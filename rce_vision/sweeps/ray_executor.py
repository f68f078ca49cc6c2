"""Runs jobs on a Ray cluster. Each trains on its node's local disk, and streams its files back.

Only the driver writes to the sweep directory, so no shared file system is needed.
"""

import contextlib
import functools
import hashlib
import logging
import os
import platform
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import ray

import rce_vision
from rce_vision.errors import RceVisionError, get_first_line
from rce_vision.sweeps import worker
from rce_vision.sweeps.file_sync import ChangeTracker, FileDelta, apply_delta
from rce_vision.sweeps.plan import Job
from rce_vision.sweeps.results import get_log_file
from rce_vision.sweeps.worker import JobFailedError, JobRequest, JobTerminatedError

_SYNC_INTERVAL_SECONDS = 5
_RESOURCE_CHECK_INTERVAL_SECONDS = 60
_MAX_ATTEMPTS = 4
_DEFAULT_GPUS_PER_RUN = 0.25
_MIN_SUBMITTED_JOBS = 256
# Excludes WANDB_API_KEY: each node uses its own login.
_FORWARDED_ENVIRONMENT_VARIABLES = (
    "WANDB_MODE",
    "WANDB_ENTITY",
    "WANDB_PROJECT",
    "WANDB_RUN_GROUP",
    "WANDB_BASE_URL",
    "WANDB_ERROR_REPORTING",
)

_logger = logging.getLogger(__name__)


class JobUpdate(NamedTuple):
    """What a node has written since its previous update."""

    delta: FileDelta
    log: bytes
    failure: JobFailedError | None = None


@functools.cache
def _hash_package_source() -> str:
    package = Path(rce_vision.__file__).parent
    files = sorted(
        file
        for directory, _, _ in package.walk(follow_symlinks=True)
        for pattern in ("*.py", "*.yaml")
        for file in directory.glob(pattern)
    )
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


def _run_on_node(
    request: JobRequest, initial_files: FileDelta, source_hash: str
) -> Iterator[JobUpdate]:
    if source_hash != _hash_package_source():
        raise JobFailedError(f"the rce-vision code on {platform.node()} differs from the driver's")
    with tempfile.TemporaryDirectory(prefix="rce-vision-") as temporary_directory:
        run_directory = Path(temporary_directory, f"seed{request.job.seed}")
        apply_delta(initial_files, run_directory)
        tracker, sync_time, failure = ChangeTracker(run_directory), time.monotonic(), None
        tracker.read_delta()  # The driver already has these files.
        get_log_file(run_directory).touch()
        with get_log_file(run_directory).open("rb") as log:
            try:
                with contextlib.closing(worker.run_job(request, run_directory)) as heartbeats:
                    for _ in heartbeats:
                        if time.monotonic() - sync_time >= _SYNC_INTERVAL_SECONDS:
                            yield JobUpdate(tracker.read_delta(), log.read())
                            sync_time = time.monotonic()
            except JobFailedError as error:
                failure = error
            yield JobUpdate(tracker.read_delta(), log.read(), failure)


class RayExecutor:
    """A context manager that connects to an existing cluster."""

    def __init__(self, address: str, gpus_per_run: float | None) -> None:
        if address == "local" or "://" in address:
            raise RceVisionError(
                f"the Ray address must be HOST:PORT or auto, not {address!r}; "
                "run the sweep on a node of a cluster that `ray start` made"
            )
        self._address = address
        self._gpus_per_run = gpus_per_run
        self._next_resource_check_time = 0.0

    def __enter__(self) -> Self:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        self._owns_connection = not ray.is_initialized()
        try:
            ray.init(self._address, ignore_reinit_error=True, logging_level=logging.WARNING)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise RceVisionError(
                f"cannot join the Ray cluster at {self._address}: {get_first_line(error)}"
            ) from error
        self._remote_function: Any = ray.remote(max_retries=0)(_run_on_node)
        return self

    def __exit__(self, *_: object) -> None:
        if self._owns_connection:
            ray.shutdown()

    def get_capacity(self, jobs: Sequence[Job]) -> int:
        """Ray schedules the jobs. The excess waits in its queue, for nodes that join later."""
        return max(_MIN_SUBMITTED_JOBS, int(ray.cluster_resources().get("CPU", 0)))

    def run_job(
        self, request: JobRequest, run_directory: Path, should_stop: Callable[[], bool]
    ) -> None:
        """Run a job. If its worker is lost, resume it from the last snapshot that was received."""
        run_directory.parent.mkdir(parents=True, exist_ok=True)
        for _ in range(_MAX_ATTEMPTS):
            try:
                return self._run_attempt(request, run_directory, should_stop)
            except ray.exceptions.RayTaskError as error:
                raise JobFailedError(get_first_line(error.cause) or repr(error.cause)) from error
            except (ray.exceptions.RayError, JobTerminatedError) as error:
                cause = get_first_line(error)
                _logger.warning("%s lost its worker: %s", request.job.name, cause)
        raise JobFailedError(f"the job lost its worker {_MAX_ATTEMPTS} times: {cause}")

    def _get_required_resources(self, job: Job) -> dict[str, float]:
        gpus = self._gpus_per_run
        if gpus is None:
            gpus = _DEFAULT_GPUS_PER_RUN if "GPU" in ray.cluster_resources() else 0
        return {
            "CPU": job.resolved_config["threads"],
            "GPU": 0 if job.resolved_config["device"] == "cpu" else gpus,
        }

    def _warn_if_unschedulable(self, required_resources: Mapping[str, float]) -> None:
        """This is no error, because a node with enough resources can still join."""
        if time.monotonic() < self._next_resource_check_time:
            return
        self._next_resource_check_time = time.monotonic() + _RESOURCE_CHECK_INTERVAL_SECONDS
        nodes = (node["Resources"] for node in ray.nodes() if node["Alive"])
        if not any(
            all(node.get(name, 0) >= required_resources[name] for name in required_resources)
            for node in nodes
        ):
            _logger.warning(
                "Waiting for a Ray node with %(CPU)g CPUs and %(GPU)g GPUs.", required_resources
            )

    def _run_attempt(
        self, request: JobRequest, run_directory: Path, should_stop: Callable[[], bool]
    ) -> None:
        required_resources = self._get_required_resources(request.job)
        variables = {
            name: os.environ[name]
            for name in _FORWARDED_ENVIRONMENT_VARIABLES
            if name in os.environ
        }
        variables |= request.environment_variables
        if not required_resources[
            "GPU"
        ]:  # Ray leaves all GPUs visible to a task that reserves none.
            variables["CUDA_VISIBLE_DEVICES"] = ""
        function = self._remote_function.options(
            num_cpus=required_resources["CPU"], num_gpus=required_resources["GPU"]
        )
        stream = function.remote(
            request._replace(environment_variables=variables),
            ChangeTracker(run_directory).read_delta(),
            _hash_package_source(),
        )
        try:
            while not should_stop():
                if not ray.wait([stream], timeout=1)[0]:
                    self._warn_if_unschedulable(required_resources)
                    continue
                if (object_ref := next(stream, None)) is None:
                    return
                update: JobUpdate = ray.get(object_ref)
                apply_delta(update.delta, run_directory)
                with get_log_file(run_directory).open("ab") as log:
                    log.write(update.log)
                if update.failure:
                    raise update.failure
        finally:
            ray.cancel(stream)
