"""The jobs of a sweep and their directories. `sweep.json` records them before any job starts.

Jobs that are read from `sweep.json` are only compared and reported. A job that runs is always
built from the caller's arguments, because its settings can name code and files.
"""

import functools
import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pydantic

from rce_vision.errors import RceVisionError
from rce_vision.settings.loading import (
    PRESETS,
    read_preset_sections,
    read_user_settings,
    resolve_config,
)
from rce_vision.settings.migrations import ADDED_SETTINGS
from rce_vision.settings.schema import PIXEL_SETTINGS, Config
from rce_vision.sweeps.containment import validate_contained
from rce_vision.sweeps.earlier_defaults import EARLIER_DEFAULTS
from rce_vision.utils.filesystem import get_partial_path, write_atomically
from rce_vision.utils.serialization import read_versioned_json

FORMAT_VERSION = 1
PLAN_FILE_NAME = "sweep.json"
MAX_JOB_COUNT = 10_000

_IDENTITY_SETTINGS = ("task", "algo", "seed")
_MAX_NAME_LENGTH = 100


class Job(pydantic.BaseModel):
    """One run of a sweep. The field names, or their aliases, are the stored keys."""

    model_config = pydantic.ConfigDict(frozen=True, serialize_by_alias=True)

    task: str
    algo: str
    seed: int
    overrides: dict[str, Any]
    """The other settings that the caller gave as flags or keyword arguments."""
    config_name: str | None = None
    """The preset's name, or the config file's stem and a hash of its settings."""
    config: dict[str, Any] = {}
    """The settings of the config file or preset, so that no worker needs the file itself."""
    resolved_config: dict[str, Any] = pydantic.Field(alias="recipe")
    """Every setting but the seed, and hashes of the files that the run learns from."""

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that take precedence over `config`."""
        return self.overrides | {name: getattr(self, name) for name in _IDENTITY_SETTINGS}

    @property
    def variant(self) -> dict[str, str]:
        """What distinguishes this job from a default run of its task, algorithm and seed."""
        config = {"config": self.config_name} if self.config_name else {}
        overrides = sorted(self.overrides.items())
        return config | {name: _format_value(value) for name, value in overrides}

    @property
    def group(self) -> str:
        """The parent directory of all its seeds, relative to the sweep directory."""
        variant = ",".join(f"{name}={value}" for name, value in self.variant.items())
        return "/".join(map(_make_directory_name, (self.task, self.algo, variant or "default")))

    @property
    def name(self) -> str:
        """The run directory, relative to the sweep directory."""
        return f"{self.group}/seed{self.seed}"


class _Plan(pydantic.BaseModel):
    format_version: int
    jobs: list[Job]


def expand_grid(source: str | Path | None, choices: Mapping[str, Sequence[Any]]) -> list[Job]:
    """Return a validated job for each combination of `choices`.

    The seed varies slowest, so every variant runs once before any runs twice.

    Args:
        source: A preset's name or a config file, which applies to all jobs.
        choices: For each setting, the values to try.
    """
    if empty := [name for name, values in choices.items() if not values]:
        raise RceVisionError(f"{empty[0]} needs at least one value")
    if math.prod(map(len, choices.values())) > MAX_JOB_COUNT:
        raise RceVisionError(f"a sweep can start at most {MAX_JOB_COUNT:,} runs")
    names = sorted(choices, key=lambda name: name != "seed")
    source_settings = read_user_settings(source, {})
    hash_files = functools.cache(_hash_files)
    jobs = []
    for values in itertools.product(*(choices[name] for name in names)):
        overrides = dict(zip(names, values, strict=True))
        sections = read_preset_sections(source, read_user_settings(source_settings, overrides))
        config = resolve_config(source_settings | sections, **overrides)
        if config.observation_type == "state" and (unused := PIXEL_SETTINGS & choices.keys()):
            raise RceVisionError(
                f"{min(unused)} is for pixels, and {config.task} is learned from state"
            )
        source_names = {*source_settings, *sections} - {*_IDENTITY_SETTINGS}
        jobs.append(
            Job(
                **_dump_settings(config, _IDENTITY_SETTINGS),
                overrides=_dump_settings(config, choices.keys() - {*_IDENTITY_SETTINGS}),
                config_name=_make_config_name(
                    source, _dump_settings(config, source_names - choices.keys())
                ),
                config=_dump_settings(config, source_names),
                recipe=_dump_settings(config, Config.model_fields.keys() - {"seed"})
                | {key: hash_files(*paths) for key, paths in _list_input_paths(config).items()},
            )
        )
    return _deduplicate_jobs(jobs)


def read_plan(sweep_directory: Path) -> list[Job]:
    """Return the jobs in `sweep.json`. They must never be run."""
    if not (file := sweep_directory / PLAN_FILE_NAME).is_file():
        raise RceVisionError(
            f"{sweep_directory} is not a sweep directory: it has no {PLAN_FILE_NAME}"
        )
    validate_contained(sweep_directory, [file])
    jobs = read_versioned_json(file, _Plan, FORMAT_VERSION).jobs
    for job in jobs:
        if not isinstance(steps := job.resolved_config.get("steps"), int):
            raise RceVisionError(f"{file}: steps of {job.name} must be an integer, not {steps!r}")
    return _deduplicate_jobs(jobs)


def add_to_plan(sweep_directory: Path, jobs: Sequence[Job]) -> list[Job]:
    """Record `jobs` in `sweep.json`, and return them with the settings that they must run with.

    Raises:
        RceVisionError: If a job's settings differ from those of a seed of its group that has
            already started. All seeds of a group must be the same experiment.
    """
    file = sweep_directory / PLAN_FILE_NAME
    validate_contained(sweep_directory, [get_partial_path(file)])
    stored_jobs = read_plan(sweep_directory) if file.exists() else []
    started = {
        job.group: job.resolved_config
        for job in stored_jobs
        if (sweep_directory / job.name).exists()
    }
    jobs = [
        _pin_earlier_defaults(job, started[job.group]) if job.group in started else job
        for job in jobs
    ]
    for job in jobs:
        for name, stored in started.get(job.group, {}).items():
            if (current := job.resolved_config.get(name, stored)) != stored:
                raise RceVisionError(
                    f"{name} has changed from {stored} to {current} since the runs in "
                    f"{sweep_directory / job.group} began; delete them, or choose another directory"
                )
    plan = _Plan(format_version=FORMAT_VERSION, jobs=_deduplicate_jobs([*stored_jobs, *jobs]))
    with write_atomically(file) as partial:
        partial.write_text(plan.model_dump_json(indent=1) + "\n", encoding="utf-8")
    return jobs


def _pin_earlier_defaults(job: Job, stored_config: Mapping[str, Any]) -> Job:
    """Keep the values of a group that started before a default was added or changed.

    The values come from the package. `stored_config` only selects among them.
    """
    earlier = {}
    if job.config_name in PRESETS:
        config = resolve_config(read_user_settings(job.config_name, {}), **job.settings)
        earlier = _dump_settings(config, read_preset_sections(job.config_name, job.settings))
    stored = {**earlier, **ADDED_SETTINGS, **stored_config}
    pinned = {
        name: value
        for name, value in (*earlier.items(), *ADDED_SETTINGS.items(), *EARLIER_DEFAULTS)
        if name not in job.overrides
        and value == stored.get(name, job.resolved_config[name]) != job.resolved_config[name]
    }
    return job.model_copy(
        update={"config": job.config | pinned, "resolved_config": job.resolved_config | pinned}
    )


def _deduplicate_jobs(jobs: Iterable[Job]) -> list[Job]:
    return list({job.name: job for job in jobs}.values())


def _dump_settings(config: Config, names: Iterable[str]) -> dict[str, Any]:
    """Return parsed values as JSON data, so that "0.10" and 0.1 give the same job."""
    return config.model_dump(mode="json", include=set(names))


def _make_config_name(source: str | Path | None, settings: Mapping[str, Any]) -> str | None:
    """A file's name includes a hash of `settings`, so an edited file gives new run directories."""
    if source is None or source in PRESETS:
        return None if source is None else str(source)
    return f"{Path(source).stem}-{_hash_text(json.dumps(settings, sort_keys=True))}"


def _list_input_paths(config: Config) -> dict[str, tuple[Path, ...]]:
    """Return the paths that a run learns from, by their key in `Job.resolved_config`."""
    return {
        "example_files": config.get_paths("examples"),
        "failure_files": config.get_paths("failures"),
        "stage_files": (config.stages,) if config.stages else (),
        "dataset_files": (config.dataset,) if config.dataset else (),
    }


def _hash_files(*paths: Path) -> str | None:
    """Return a hash of the files at or below `paths`, or None if there are no paths."""
    if not paths:
        return None
    files = (
        file for path in paths for file in sorted([path, *path.rglob("[!.]*")]) if file.is_file()
    )
    return _hash_text(str([(file.name, _compute_fingerprint(file)) for file in files]))


def _compute_fingerprint(file: Path) -> int | str:
    """Return the size, which is cheap and survives a copy, or a hash for a NumPy file.

    All arrays of one shape have the same size.
    """
    if file.suffix.lower() not in (".npy", ".npz"):
        return file.stat().st_size
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _format_value(value: Any) -> str:
    if isinstance(value, list):
        return "+".join(map(str, value))
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True).removesuffix(".0")


def _make_directory_name(text: str) -> str:
    """Return a path component that is never empty, hidden, `..` or shared by two texts."""
    name = re.sub(r"[^\w=,.+-]+|^\.+|^$", "_", text, flags=re.ASCII)[:_MAX_NAME_LENGTH]
    return name if name == text else f"{name}-{_hash_text(text)}"


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
