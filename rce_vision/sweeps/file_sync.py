"""Incremental copies of a run directory, between machines with no shared file system."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rce_vision.runs.directory import RunFiles
from rce_vision.sweeps.containment import validate_contained
from rce_vision.utils.filesystem import PARTIAL_PREFIX, get_partial_path, write_atomically

_FileVersions = dict[str, tuple[int, int]]
"""For each relative path, the modification time in nanoseconds and the size."""


class FileDelta(NamedTuple):
    """Changes to a run directory, by relative path."""

    changed: dict[str, bytes]
    """Snapshots come last, because they mark the run as resumable or finished."""
    removed: list[str]


class ChangeTracker:
    """Reads the changes to a run directory while the run is writing to it."""

    def __init__(self, run_directory: Path) -> None:
        self._files = RunFiles(run_directory)
        self._versions: _FileVersions = {}

    def read_delta(self) -> FileDelta:
        """Return the changes since the previous call."""
        snapshots = self._files.list_snapshots()
        if not snapshots:  # There is no progress to lose yet, and initialization may be incomplete.
            return FileDelta({}, [])
        previous, self._versions = self._versions, {}
        # Read first, so that every file that they refer to exists when the others are read.
        snapshot_contents = dict(self._read_changed_files(snapshots, previous))
        other_files = sorted(set(self._files.path.rglob("*")) - set(self._files.list_snapshots()))
        changed = dict(self._read_changed_files(other_files, previous)) | snapshot_contents
        return FileDelta(changed, sorted(previous.keys() - self._versions.keys()))

    def _read_changed_files(
        self, files: list[Path], previous: _FileVersions
    ) -> Iterator[tuple[str, bytes]]:
        for file in files:
            if file.is_symlink() or not file.is_file() or file.name.startswith(PARTIAL_PREFIX):
                continue
            name = file.relative_to(self._files.path).as_posix()
            with contextlib.suppress(FileNotFoundError):  # The run has deleted it since.
                stat = file.stat()
                if previous.get(name) != (version := (stat.st_mtime_ns, stat.st_size)):
                    yield name, file.read_bytes()
                self._versions[name] = version


def apply_delta(delta: FileDelta, run_directory: Path) -> None:
    """Update `run_directory`. An interruption at any point leaves it resumable.

    Raises:
        RceVisionError: If a path in `delta` is outside the directory. Nothing is changed.
    """
    if not delta.changed:
        return
    is_first = not RunFiles(run_directory).contains_run()
    target = get_partial_path(run_directory) if is_first else run_directory
    paths = [target / name for name in (*delta.changed, *delta.removed)]
    validate_contained(target, [*paths, *map(get_partial_path, paths)])
    if is_first:
        shutil.rmtree(target, ignore_errors=True)
    for name, content in delta.changed.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(target / name) as partial:
            partial.write_bytes(content)
    for name in delta.removed:
        (target / name).unlink(missing_ok=True)
    if is_first:
        target.rename(run_directory)
