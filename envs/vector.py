"""Several environments that step together, in this process or in worker processes.

Only observations and episode ends are returned, so rewards and success flags stop here.
"""

import contextlib
import multiprocessing
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, Self

import cloudpickle
import gymnasium

from rce_vision.envs.base import BaseEnv
from rce_vision.envs.observations import Actions, Observations
from rce_vision.envs.probing import has_shared_state
from rce_vision.envs.spec import EnvSpec
from rce_vision.errors import RceVisionError
from rce_vision.utils.processes import start_module
from rce_vision.utils.registry import load_user_entries, serialize_user_entries

RESPONSE_TIMEOUT_SECONDS = 120
CLOSE_TIMEOUT_SECONDS = 5

Command = Actions | int | Callable[[Any], Observations]
"""An action, the seed of a new episode, or a picklable function of the environment."""
Commands = Mapping[int, Command]
"""By environment index."""


class TimeStep(NamedTuple):
    observation: Observations
    terminated: bool = False
    truncated: bool = False

    @property
    def is_last(self) -> bool:
        return self.terminated or self.truncated


TimeSteps = dict[int, TimeStep]


class LocalWorker:
    """Steps environments in the calling process."""

    def __init__(self, envs: Mapping[int, BaseEnv]) -> None:
        self.envs = envs

    def send(self, commands: Commands) -> None:
        self._commands = commands

    def receive(self) -> TimeSteps:
        return {
            index: _execute_command(self.envs[index], command)
            for index, command in self._commands.items()
        }


class ProcessWorker:
    """Runs a `LocalWorker` in a child process."""

    def __init__(self, spec: EnvSpec, indices: range) -> None:
        registration = gymnasium.registry.get(spec.task)
        try:
            # Unlike pickle, cloudpickle serializes lambdas and the functions of a user's script.
            setup = cloudpickle.dumps(
                (spec, indices, registration, serialize_user_entries(task=spec.task))
            )
        except (TypeError, pickle.PicklingError) as error:
            raise RceVisionError(
                f"{spec.task} cannot be sent to a worker ({error}); set workers to 0"
            ) from error
        self._is_built_in = spec.is_built_in
        self._connection, child_connection = multiprocessing.Pipe()
        with child_connection:
            descriptors = [child_connection.fileno()]
            self.process = start_module(
                __name__, descriptors, pass_fds=descriptors, stdin=subprocess.DEVNULL
            )
        self._name = f"environment worker {indices.start} (process {self.process.pid})"
        with self._report_process_exit():
            self._connection.send_bytes(setup)

    def send(self, commands: Commands) -> None:
        with self._report_process_exit():
            self._connection.send(commands)

    def receive(self) -> TimeSteps:
        with self._report_process_exit():
            if not self._connection.poll(RESPONSE_TIMEOUT_SECONDS):
                raise RceVisionError(
                    f"{self._name} stalled: no response in {RESPONSE_TIMEOUT_SECONDS} s"
                )
            response: dict[int, Any] | tuple[bytes, str] = self._connection.recv()
        if isinstance(response, dict):
            return {index: TimeStep(*fields) for index, fields in response.items()}
        raise self._deserialize_error(*response)

    def close(self) -> None:
        self._connection.close()
        if not self._is_built_in:  # A user's `close` may release hardware or stop a simulator.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(CLOSE_TIMEOUT_SECONDS)
        self.process.kill()
        self.process.wait()

    def _deserialize_error(self, serialized: bytes, formatted_traceback: str) -> Exception:
        try:
            error: Exception = pickle.loads(serialized)
        except Exception:  # It holds a handle, or its constructor has required arguments.
            error = RuntimeError(formatted_traceback.splitlines()[-1])
        if isinstance(error, RceVisionError):
            return RceVisionError(f"{self._name} failed: {error}")
        error.add_note(f"Raised in {self._name}:\n{formatted_traceback}")
        return error

    @contextlib.contextmanager
    def _report_process_exit(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError) as error:
            status = self.process.wait(RESPONSE_TIMEOUT_SECONDS)
            raise RceVisionError(f"{self._name} died with exit status {status}") from error


class VectorEnv:
    """Steps any subset of its environments.

    An episode depends only on its seed and actions, so `workers` changes no observation.

    Args:
        spec: The environment.
        size: The number of instances.
        workers: The number of child processes. With 0, all instances are in this process.
        eval_env: An open instance of `spec`, which the caller uses only between this object's
            episodes, and closes. If one external instance is needed in this process, it is this
            one, so that a robot or a global simulator is never opened twice.
    """

    def __init__(
        self, spec: EnvSpec, size: int, worker_count: int, eval_env: BaseEnv | None = None
    ) -> None:
        self.size = size
        self.workers: list[LocalWorker | ProcessWorker] = []
        with contextlib.ExitStack() as stack:
            if process_count := min(worker_count, size):
                for start in range(process_count):
                    worker = ProcessWorker(spec, range(start, size, process_count))
                    self.workers.append(stack.enter_context(contextlib.closing(worker)))
            elif eval_env and size == 1 and not spec.is_built_in:
                self.workers.append(LocalWorker({0: eval_env}))
            else:
                self.workers.append(LocalWorker(_make_envs(spec, range(size), stack)))
            self._exit_stack = stack.pop_all()

    def step(self, commands: Commands) -> TimeSteps:
        """Execute each command, and return the results under the same indices."""
        count = len(self.workers)
        for start, worker in enumerate(self.workers):
            worker.send({index: commands[index] for index in commands if index % count == start})
        return {index: step for worker in self.workers for index, step in worker.receive().items()}

    def get_local_envs(self) -> list[BaseEnv]:
        """Return the environments in this process, in index order."""
        workers = (worker for worker in self.workers if isinstance(worker, LocalWorker))
        return [env for worker in workers for env in worker.envs.values()]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()


def _make_envs(spec: EnvSpec, indices: range, stack: contextlib.ExitStack) -> dict[int, BaseEnv]:
    envs = [stack.enter_context(spec.make()) for _ in indices]
    for env in envs:
        env.is_evaluating = False
    if len(envs) > 1 and not spec.is_built_in and has_shared_state(*envs[:2]):
        raise RceVisionError(
            f"instances of {spec.task} in one process share state, such as a global simulator; "
            "set envs to 1, or set workers equal to envs"
        )
    return dict(zip(indices, envs, strict=True))


def _execute_command(env: BaseEnv, command: Command) -> TimeStep:
    if callable(command):
        return TimeStep(command(env))
    if isinstance(command, int):
        return TimeStep(env.reset(seed=command)[0])
    observation, _, terminated, truncated, _ = env.step(command)
    return TimeStep(observation, terminated, truncated)


def _serialize_error(error: Exception) -> tuple[bytes, str]:
    serialized = b""
    with contextlib.suppress(Exception):  # The parent then uses the traceback alone.
        serialized = cloudpickle.dumps(error)
    return serialized, "".join(traceback.format_exception(error)).rstrip()


def _start_local_worker(setup: bytes, stack: contextlib.ExitStack) -> LocalWorker:
    spec, indices, registration, user_entries = pickle.loads(setup)
    load_user_entries(user_entries)
    if registration:  # The user's script, which does not run here, may have registered the id.
        gymnasium.registry[spec.task] = registration
    return LocalWorker(_make_envs(spec, indices, stack))


def _serve_commands(parent: Connection) -> None:
    # A scheduler signals every process of a job, and the parent needs this one until it has saved.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # These two errors mean that the parent has closed the connection.
    with contextlib.ExitStack() as stack, contextlib.suppress(EOFError, ConnectionError):
        setup = parent.recv_bytes()
        try:
            worker = _start_local_worker(setup, stack)
        except Exception as error:
            parent.recv()  # The error is the response to the first commands.
            parent.send(_serialize_error(error))
            return
        while True:
            response: object
            worker.send(parent.recv())
            try:
                # Here `TimeStep` belongs to `__main__`, where the parent could not unpickle it.
                response = {index: tuple(step) for index, step in worker.receive().items()}
            except Exception as error:
                response = _serialize_error(error)
            parent.send(response)


if __name__ == "__main__":
    _serve_commands(Connection(int(sys.argv[1])))
