"""Checks that links and file names cannot redirect a sweep's I/O out of its directory."""

import os
from collections.abc import Iterable
from pathlib import Path

from rce_vision.errors import RceVisionError


def validate_contained(directory: Path, paths: Iterable[Path]) -> None:
    """Raise `RceVisionError` if any of `paths` resolves to a location outside `directory`."""
    root = os.path.realpath(directory)
    for path in paths:
        if not (target := Path(os.path.realpath(path))).is_relative_to(root):
            raise RceVisionError(
                f"{path} resolves to {target}, which is outside {directory}; "
                "a sweep uses only files inside its directory, so replace any link with a copy"
            )
