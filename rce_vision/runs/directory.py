"""The layout of a run directory, its validation, and the lock that allows a single writer."""

import contextlib
import errno
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import filelock
import yaml

from rce_vision.errors import RceVisionError
from rce_vision.settings.schema import Config
from rce_vision.utils.filesystem import (
    create_unused_directory,
    get_partial_path,
    validate_unused_directory,
    write_atomically,
)

_WANDB_SYMLINKS = ("latest-run", "debug.log", "debug-internal.log")
"""W&B replaces these in every attempt, and never follows them."""
_WORKING_DIRECTORY_SETTINGS = ("wandb/settings", ".wandb/settings", "config-defaults.yaml")
"""W&B reads these from the working directory. They can select the server that gets the API key."""


class RunFiles:
    """The paths of the files in the run directory `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.versions = path / "versions.json"
        self.metrics = path / "metrics.jsonl"
        self.policy = path / "policy.safetensors"
        self.success_model = path / "success_model.safetensors"
        self.examples = path / "examples"
        self.failures = path / "failures"
        self.stages = path / "stages"
        self.resume_directory = path / "resume"
        self.report = path / "report.html"
        self.video = path / "final.mp4"
        self.example_check = path / "check.png"
        self.overview = path / "scenes.png"
        self.final_frames = path / "endings.png"
        self.held_out_values = path / "values.png"
        self.gallery = path / "gallery"
        self.media_root = path / "media"
        self.wandb = path / "wandb"

    def get_media_directory(self, env_step: int) -> Path:
        """Return the directory of the images and the video of the evaluation at `env_step`."""
        return self.media_root / f"{env_step:09d}"

    def list_snapshots(self) -> list[Path]:
        """Return the snapshot files, oldest first."""
        return sorted(self.resume_directory.glob(f"state-{'[0-9]' * 9}.npz"))

    def contains_run(self) -> bool:
        """Whether this is a run directory. Unrelated directories can have a `config.yaml` too."""
        return self.config.is_file() and self.resume_directory.is_dir()

    def is_uninitialized(self) -> bool:
        """Whether a run created this directory, and was killed before it wrote its config."""
        names = {self.resume_directory.name, self.metrics.name, get_partial_path(self.config).name}
        return (
            self.resume_directory.is_dir()
            and {entry.name for entry in self.path.iterdir()} <= names
        )

    def write_config(self, config: Config) -> None:
        with write_atomically(self.config) as partial_file:
            settings = yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False)
            partial_file.write_text(settings, encoding="utf-8")


def read_versions(files: RunFiles) -> dict[str, object]:
    """Return `versions.json`, which is empty if the file is missing or damaged."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        if isinstance(stored := json.loads(files.versions.read_bytes()), dict):
            return stored
    return {}


def get_default_directory(config: Config) -> Path:
    """Return `runs/TASK-seedSEED`."""
    return Path("runs", re.sub(r"[^\w-]+", "_", config.task).strip("_") + f"-seed{config.seed}")


def validate_run_directory(files: RunFiles) -> None:
    """Check that using a run directory, which may come from anyone, accesses nothing outside it.

    Raises:
        RceVisionError: If a path that a run reads or writes is a symbolic link or a special file,
            or if W&B would load its settings from the directory.
    """
    for path in _iterate_accessed_paths(files):
        if path.is_symlink() or (path.exists() and not (path.is_file() or path.is_dir())):
            raise RceVisionError(
                f"{path} is a symbolic link or a special file, which could access data outside "
                "the run directory; delete it, or replace it with a copy of its target"
            )
    if (working_directory := Path.cwd()).is_relative_to(files.path.resolve()):
        for name in _WORKING_DIRECTORY_SETTINGS:
            if (working_directory / name).exists():
                raise RceVisionError(
                    f"W&B would load {working_directory / name}, which is part of the run; "
                    "delete it, or use a working directory outside the run directory"
                )


def _iterate_accessed_paths(files: RunFiles) -> Iterator[Path]:
    """Yield each existing path that a run can access, a directory before its contents."""
    run_paths = {path for path in vars(files).values() if path != files.path}
    for path in sorted(run_paths | set(map(get_partial_path, run_paths))):
        if not os.path.lexists(path):
            continue
        yield path
        if path == files.wandb:  # Each attempt writes to a new subdirectory.
            yield from (entry for entry in path.glob("*") if entry.name not in _WANDB_SYMLINKS)
        else:
            yield from path.rglob("*")


@contextlib.contextmanager
def lock_run_directory(
    config: Config, output_directory: Path | None, *, is_resumed: bool
) -> Iterator[RunFiles]:
    """Create or reopen a run directory, and hold its exclusive write lock.

    Args:
        config: The settings from which the default directory is named.
        output_directory: The run directory, or None for a new one under `runs/`.
        is_resumed: Whether the directory contains this run already, in which case the caller has
            validated it with `validate_run_directory`. Otherwise it must be unused.

    Raises:
        RceVisionError: If the directory is invalid or locked, or if its disk becomes full.
    """
    files = RunFiles(output_directory or create_unused_directory(get_default_directory(config)))
    if not is_resumed:
        validate_unused_directory(files.path)
    locked_error = RceVisionError(f"another process is training in {files.path}")
    lock = filelock.FileLock(files.resume_directory / "lock", blocking=False)
    try:
        try:
            files.resume_directory.mkdir(parents=True, exist_ok=is_resumed)
            lock.acquire()
        except (FileExistsError, filelock.Timeout) as error:
            raise locked_error from error
        yield files
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise RceVisionError(
            f"the disk that holds {files.path} is full; what was saved is intact, "
            "so free some space and add --resume"
        ) from error
    finally:
        lock.release()
