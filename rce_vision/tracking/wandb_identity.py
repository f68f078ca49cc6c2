"""The values that identify a run in W&B. Snapshots store them, so they are untrusted input."""

import hashlib
import logging
import os
import re
import secrets
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

DEFAULT_PROJECT = "rce-vision"
MAX_NAME_LENGTH = 128
"""W&B's limit for the names of projects, groups and artifacts."""
_HASH_LENGTH = 12
_VALID_PATTERNS = {
    # W&B rejects these characters. A run id is also part of a directory name.
    "WANDB_RUN_ID": r"(?!\s)[^:;,#?/'\\\x00-\x1f]{1,128}(?<!\s)",
    "WANDB_ENTITY": r"\w[\w.-]{0,127}",
    "WANDB_PROJECT": r"[^/\\#?%:\x00-\x1f]{1,128}",
    "WANDB_RUN_GROUP": r"[^\x00-\x1f]+",
    "WANDB_NAME": r"[^\x00-\x1f]+",
}

_logger = logging.getLogger(__name__)


class RunIdentity(NamedTuple):
    """The identity with which one attempt logs to W&B. None selects the default."""

    run_id: str
    project: str
    group: str | None
    name: str | None
    stored_entity: str | None
    """An entity that only the snapshot names. The worker must check that it is the user's."""


def create_run_identity() -> dict[str, str]:
    """Return a new run's identity variables, which are stored for a resume in another shell."""
    variables = _read_identity_variables()
    if not is_run_id_available(variables.get("WANDB_RUN_ID")):
        variables["WANDB_RUN_ID"] = secrets.token_hex(6)
    return variables


def resolve_run_identity(stored_variables: Mapping[str, str]) -> RunIdentity:
    """Combine the valid `stored_variables` with the environment, which takes precedence.

    The stored run id is the exception: only the trial of a W&B sweep agent replaces it.
    """
    stored = {}
    for name, value in stored_variables.items():
        if name in _VALID_PATTERNS and re.fullmatch(_VALID_PATTERNS[name], value):
            stored[name] = value
        else:
            _logger.warning("Ignoring %r=%r, which is not a valid W&B identity value.", name, value)
    current = _read_identity_variables()
    # A replacement id is a hash, so that every attempt continues the same W&B run.
    stored_id = stored_variables.get("WANDB_RUN_ID", secrets.token_hex(6))
    run_id = stored.get("WANDB_RUN_ID") or _hash_text(stored_id)
    if os.environ.get("WANDB_SWEEP_ID") and is_run_id_available(current.get("WANDB_RUN_ID")):
        run_id = current["WANDB_RUN_ID"]
    elif get_caller_run(run_id):
        run_id = _hash_text(run_id)
    merged = stored | current
    return RunIdentity(
        run_id=run_id,
        project=merged.get("WANDB_PROJECT", DEFAULT_PROJECT),
        group=merged.get("WANDB_RUN_GROUP"),
        name=merged.get("WANDB_NAME"),
        stored_entity=None if "WANDB_ENTITY" in current else stored.get("WANDB_ENTITY"),
    )


def is_run_id_available(run_id: str | None) -> bool:
    """Whether `run_id` has no other writer. In shared mode, other processes log to it too."""
    return bool(run_id) and not get_caller_run(run_id) and os.environ.get("WANDB_MODE") != "shared"


def get_caller_run(run_id: str | None) -> Any:
    """Return the `wandb.Run` with `run_id` that the caller has open in this process, or None."""
    run = getattr(sys.modules.get("wandb"), "run", None)  # Importing wandb would take a second.
    return run if run and run.id == run_id else None


def shorten_name(name: str) -> str:
    """Fit `name` to W&B's length limit. A hash suffix keeps different names distinct."""
    return name if len(name) <= MAX_NAME_LENGTH else _append_hash(name, name)


def make_artifact_name(prefix: str, run_id: str) -> str:
    """Return a valid artifact name that is unique to `run_id`, whose character set is larger."""
    name = f"{prefix}-{run_id}"
    valid_name = re.sub(r"[^a-zA-Z0-9_.-]", "_", name)
    return shorten_name(name) if valid_name == name else _append_hash(valid_name, name)


def _read_identity_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in _VALID_PATTERNS if os.environ.get(name)}


def _append_hash(prefix: str, original: str) -> str:
    return f"{prefix[: MAX_NAME_LENGTH - _HASH_LENGTH - 1]}-{_hash_text(original)}"


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:_HASH_LENGTH]
