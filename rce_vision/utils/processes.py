"""Child processes. Unlike those of `multiprocessing`, they never re-run the user's script."""

import os
import subprocess
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import psutil


def start_module(
    name: str,
    arguments: Iterable[object],
    defaults: Mapping[str, str] | None = None,
    *,
    overrides: Mapping[str, str] | None = None,
    **options: Any,
) -> subprocess.Popen[bytes]:
    """Start `python -m name` with this process's import path, in a new session.

    Args:
        name: The module to run.
        arguments: Its command-line arguments.
        defaults: Environment variables that apply unless this process sets them.
        overrides: Environment variables that replace this process's.
        **options: Keyword arguments for `subprocess.Popen`.
    """
    variables = {**(defaults or {}), **os.environ, **(overrides or {})}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", name, *map(str, arguments)],
        env=variables | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        start_new_session=True,  # Only the parent handles Ctrl-C.
        **options,
    )


def get_usable_core_count() -> int:
    """Return the number of cores in this process's CPU affinity, which schedulers restrict."""
    return len(psutil.Process().cpu_affinity()) if psutil.LINUX else os.cpu_count() or 1
