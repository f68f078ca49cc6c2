"""Runs one job in a separate process, so that a crash affects no other job."""

import contextlib
import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Generator, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import cloudpickle
import gymnasium

from rce_vision.envs.registry import get_task_spec
from rce_vision.errors import RceVisionError, needs_traceback
from rce_vision.sweeps.plan import Job
from rce_vision.sweeps.results import get_log_file
from rce_vision.training.run_spec import resolve_run_spec
from rce_vision.utils.processes import start_module
from rce_vision.utils.registry import load_user_entries, serialize_user_entries

_POLL_INTERVAL_SECONDS = 0.2
_SAVE_TIMEOUT_SECONDS = 90
# The sweep already uses every core, so more threads in a run would only contend.
_SINGLE_THREAD_VARIABLES = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# A resumed run never takes these from its directory, even if they are a registered default.
_REPEATED_SETTINGS = ("encoder", "encoder_options", "env_kwargs")


class JobFailedError(RceVisionError):
    """The job's process ended with an error."""


class JobTerminatedError(JobFailedError):
    """The job's process received SIGTERM, as when a scheduler preempts its node."""


class JobRequest(NamedTuple):
    """A job, and the state of the caller's process that it depends on."""

    job: Job
    registrations: bytes
    """The result of `serialize_registrations`. It is a pickle, so it is never stored."""
    working_directory: Path
    """The base of relative paths in code references and options."""
    environment_variables: Mapping[str, str]


def serialize_registrations(task: str, algo: str, encoder: str) -> bytes:
    """Pickle what the caller registered under these names, with this package or Gymnasium."""
    user_entries = serialize_user_entries(task=task, algo=algo, encoder=encoder)
    try:
        return bytes(cloudpickle.dumps((user_entries, gymnasium.registry.get(task))))
    except (TypeError, pickle.PicklingError) as error:
        raise RceVisionError(f"cannot send task {task!r} to a worker process: {error}") from error


def run_job(request: JobRequest, run_directory: Path) -> Generator[None]:
    """Start or resume a job, and yield at intervals until its process exits.

    Closing the generator makes the run save a snapshot and stop.

    Raises:
        JobFailedError: With the last line of the job's log, or the signal that ended it.
    """
    run_directory.parent.mkdir(parents=True, exist_ok=True)
    log_file = get_log_file(run_directory)
    connection, child_connection = multiprocessing.Pipe()
    with child_connection, log_file.open("ab") as log:
        log_offset = log.tell()
        process = start_module(
            __name__,
            [child_connection.fileno(), run_directory],
            _SINGLE_THREAD_VARIABLES,
            overrides=request.environment_variables,
            # A Ray node need not have the caller's directory.
            cwd=request.working_directory if request.working_directory.is_dir() else None,
            pass_fds=[child_connection.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    with process, connection:  # On exit, closes the pipe, which stops the child, and then waits.
        with contextlib.suppress(ConnectionError):  # The exit status and log give the cause.
            connection.send((request.job, request.registrations))
        while process.poll() is None:
            try:
                process.wait(_POLL_INTERVAL_SECONDS)
            except subprocess.TimeoutExpired:
                yield
    if process.returncode in (-signal.SIGTERM, 128 + signal.SIGTERM):
        raise JobTerminatedError("stopped by SIGTERM")
    if process.returncode < 0:
        raise JobFailedError(f"killed by {signal.Signals(-process.returncode).name}")
    if process.returncode:
        output = log_file.read_bytes()[log_offset:].decode(errors="replace").strip()
        raise JobFailedError(output.rpartition("\n")[2] or f"exit status {process.returncode}")


def _terminate_on_disconnect(parent: Connection) -> None:
    """The pipe also closes when the parent is killed, so no run is orphaned."""
    parent.poll(None)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_SAVE_TIMEOUT_SECONDS)
    os.kill(os.getpid(), signal.SIGKILL)  # The environment is unresponsive.


def _load_registrations(task: str, registrations: bytes) -> None:
    user_entries, gymnasium_spec = pickle.loads(registrations)
    load_user_entries(user_entries)
    get_task_spec(task).register_with_gymnasium()
    if gymnasium_spec:
        gymnasium.registry[task] = gymnasium_spec


def _train_job(job: Job, run_directory: Path) -> None:
    settings = job.config | {name: job.resolved_config[name] for name in _REPEATED_SETTINGS}
    if job.resolved_config["workers"] == "auto":  # Otherwise each run would use every core.
        settings["workers"] = 0
    run_spec = resolve_run_spec(settings, job.settings, run_directory, resume=True)

    from rce_vision.training.launcher import run_training

    gc.freeze()  # Scanning torch's objects would add most of a second to the exit.
    run_training(run_spec)


def _run_worker(parent: Connection, run_directory: Path) -> None:
    os.environ.pop("WANDB_RUN_ID", None)  # Every job would log to the same W&B run.
    job, registrations = parent.recv()
    threading.Thread(target=_terminate_on_disconnect, args=[parent], daemon=True).start()
    try:
        _load_registrations(job.task, registrations)
        _train_job(job, run_directory)
    except Exception as error:
        if needs_traceback(error):
            raise
        sys.exit(str(error))


if __name__ == "__main__":
    _run_worker(Connection(int(sys.argv[1])), Path(sys.argv[2]))
