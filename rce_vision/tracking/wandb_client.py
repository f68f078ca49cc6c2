"""The training process's handle on the worker process that uploads a run directory to W&B.

Training never waits for the worker, so no W&B failure can stop or slow a run.
"""

import json
import logging
import os
import subprocess
from collections.abc import Mapping
from typing import Self

from rce_vision.errors import make_choice_error
from rce_vision.runs.directory import RunFiles
from rce_vision.runs.metrics import read_rows
from rce_vision.tracking.wandb_identity import DEFAULT_PROJECT as DEFAULT_PROJECT
from rce_vision.tracking.wandb_identity import create_run_identity as create_run_identity
from rce_vision.tracking.wandb_identity import get_caller_run, resolve_run_identity
from rce_vision.utils.processes import start_module

TIMEOUT_SECONDS = 20
"""The time limit for W&B to start, and again for it to finish."""
_EXIT_MARGIN_SECONDS = 15
_MODES = ("online", "offline", "disabled", "shared", "dryrun", "run")

_logger = logging.getLogger(__name__)


def is_enabled() -> bool:
    """Return whether `WANDB_MODE` allows logging. Raise RceVisionError if it is invalid."""
    if (mode := os.environ.get("WANDB_MODE", "online")) not in _MODES:
        raise make_choice_error("WANDB_MODE", mode, _MODES)
    return mode != "disabled"


class WandbClient:
    """Starts the worker, and on exit waits a limited time for it to finish.

    Args:
        files: The run directory.
        identity: The stored result of `create_run_identity`. It is validated, and never becomes
            part of the worker's environment.
        is_resumed: Whether an earlier attempt may have uploaded part of the run.

    Attributes:
        location: After exit, the run's URL, or the command that uploads an offline run.
    """

    def __init__(self, files: RunFiles, identity: Mapping[str, str], *, is_resumed: bool) -> None:
        self.location: str | None = None
        self._files = files
        self._worker = None
        if not is_enabled():
            return
        encoded_identity = json.dumps(resolve_run_identity(identity))
        try:
            self._worker = start_module(
                "rce_vision.tracking.wandb_worker",
                [files.path.absolute(), encoded_identity, int(is_resumed), TIMEOUT_SECONDS],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        except (OSError, ValueError) as error:
            _logger.warning("W&B did not start, and training does not need it: %s", error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if not self._worker:
            return
        try:
            exit_code = b"1" if error_type else b"0"
            output = self._worker.communicate(exit_code, get_max_wait(TIMEOUT_SECONDS))[0]
        except subprocess.TimeoutExpired as error:
            output = error.output or b""
        finally:
            self._worker.kill()
            return_code = self._worker.wait()
        self.location = os.fsdecode(output).strip() or None
        if return_code:
            _logger.warning(
                "W&B did not finish. The run directory is complete; --resume uploads the rest."
            )
        if not error_type:
            self._update_caller_summary()
        elif self.location:
            _logger.warning("W&B: %s", self.location)

    def _update_caller_summary(self) -> None:
        """If the caller opened a sweep trial's run, give it the final metrics for the sweep."""
        if caller_run := get_caller_run(os.environ.get("WANDB_RUN_ID")):
            rows = read_rows(self._files.metrics)
            caller_run.summary.update({key: value for row in rows for key, value in row.items()})


def get_max_wait(timeout_seconds: float) -> float:
    """Return the seconds to wait for the worker, which may still be starting when a run ends."""
    return 2 * timeout_seconds + _EXIT_MARGIN_SECONDS
