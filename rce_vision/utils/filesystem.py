"""Output paths that never overwrite existing data, and atomic writes."""

import contextlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rce_vision.errors import RceVisionError

PARTIAL_PREFIX = ".partial-"
"""The prefix of a file's name while it is being written."""
_STAGING_PREFIX = f"{PARTIAL_PREFIX}staging-"


def validate_unused_directory(directory: Path) -> None:
    """Require `directory` to be absent or empty, ignoring what a killed process had staged."""
    is_empty = directory.is_dir() and all(
        path.name.startswith(_STAGING_PREFIX) for path in directory.iterdir()
    )
    if directory.exists() and not is_empty:
        raise RceVisionError(
            f"{directory} already exists and is not an empty directory; choose another"
        )


def validate_absent(file: Path) -> None:
    if file.exists():
        raise RceVisionError(f"{file} already exists; choose another")


def validate_no_external_symlinks(directory: Path) -> None:
    """Reject `directory` if it is a symlink out of its parent, or contains one out of itself."""
    boundaries = {directory: directory.parent.resolve()}
    if directory.resolve().is_relative_to(boundaries[directory]):
        boundaries = dict.fromkeys(directory.rglob("*"), directory.resolve())
    for path, boundary in boundaries.items():
        if not path.resolve().is_relative_to(boundary):
            raise RceVisionError(
                f"{path} is a symlink to {path.resolve()}, outside {boundary}; "
                "if you trust it, replace it with a copy of its target"
            )


@contextlib.contextmanager
def populate_directory(directory: Path, marker: str) -> Iterator[Path]:
    """Yield a staging directory, whose contents move into `directory` if the block succeeds.

    `directory` itself is not replaced, since it can be a mount point or the working directory.

    Args:
        directory: A new or empty directory.
        marker: The name of a file that the block writes. It is empty in `directory` until all
            other files have moved.
    """
    validate_unused_directory(directory)
    directory.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=directory) as name,
        contextlib.ExitStack() as rollback,
    ):
        staging_directory = Path(name)
        yield staging_directory
        validate_unused_directory(directory)
        (directory / marker).touch(exist_ok=False)  # Of two racing processes, only one continues.
        rollback.callback((directory / marker).unlink)
        for path in sorted(staging_directory.iterdir()):
            if path.name != marker:
                rollback.callback(_remove_path, directory / path.name)
                path.rename(directory / path.name)
        (staging_directory / marker).replace(directory / marker)
        rollback.pop_all()
    for stale_directory in directory.glob(f"{_STAGING_PREFIX}*"):
        shutil.rmtree(stale_directory, ignore_errors=True)


def create_unused_directory(preferred: Path) -> Path:
    """Create `preferred`, or else the first free one of `preferred-2`, `preferred-3` and so on."""
    preferred.parent.mkdir(parents=True, exist_ok=True)
    suffixes = itertools.count(2)
    directory = preferred
    while True:
        try:
            directory.mkdir()
        except FileExistsError:
            directory = preferred.with_name(f"{preferred.name}-{next(suffixes)}")
        else:
            return directory


def get_partial_path(path: Path) -> Path:
    """Return the temporary path that `path` has until it is complete."""
    return path.with_name(PARTIAL_PREFIX + path.name)


@contextlib.contextmanager
def write_atomically(file: Path) -> Iterator[Path]:
    """Yield a temporary path, which is flushed and renamed to `file` if the block succeeds."""
    partial = get_partial_path(file)
    partial.unlink(missing_ok=True)  # A symlink here would redirect the write.
    try:
        yield partial
        flush_to_disk(partial)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
