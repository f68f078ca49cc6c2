"""Resolution of a caller's arguments to a new or a resumed run. Importable without torch."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from rce_vision import __version__
from rce_vision.envs.registry import Factory, get_task_spec
from rce_vision.envs.spec import EnvSpec
from rce_vision.envs.tasks.corruption import CorruptionConfig
from rce_vision.errors import RceVisionError
from rce_vision.examples.images import InMemoryExamples
from rce_vision.examples.manifest import is_generated_set
from rce_vision.runs.directory import (
    RunFiles,
    get_default_directory,
    read_versions,
    validate_run_directory,
)
from rce_vision.settings.loading import (
    Source,
    merge_layers,
    parse_run_config,
    read_preset_sections,
    read_user_settings,
    resolve_config,
    validate_component_names,
)
from rce_vision.settings.parsing import parse_none
from rce_vision.settings.schema import CODE_SETTINGS, Config, ExampleSetName
from rce_vision.training.env_defaults import infer_env_defaults, scale_offline_horizon
from rce_vision.training.inherited_settings import inherit_settings
from rce_vision.training.run_dataset import get_median_episode_steps, load_run_dataset
from rce_vision.utils.filesystem import validate_unused_directory
from rce_vision.utils.imports import is_code_reference

_INFERRED_SETTINGS = ("cameras", "episode_steps", "roughen", "reuse_replay")
"""A None in one of these is replaced when a run starts."""
_CONTENT_SETTINGS = ("examples", "failures", "dataset")
"""Paths that can change when a run resumes, because their contents are compared instead."""
_HARDWARE_SETTINGS = ("device", "workers")

ExampleSource = Path | tuple[Path, ...] | InMemoryExamples


@dataclasses.dataclass(frozen=True)
class RunSpec:
    config: Config
    output_directory: Path | None
    """None selects a new directory under `runs/`."""
    examples: ExampleSource | None
    """The examples that this call gives, as opposed to those that a stored config names."""
    is_resumed: bool = False
    """Whether `output_directory` already contains this run."""
    factory: Factory | None = None
    code_references: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """For a resumed run, the caller's references. They can spell the stored ones differently."""
    failures: ExampleSource | None = None
    """The failures that this call gives."""
    stages: Path | None = None
    """The directory of stage examples that this call gives."""

    @property
    def effective_config(self) -> Config:
        """`config`, with only those code references that the caller gave."""
        return self.config.model_copy(update=self.code_references)

    @property
    def env_spec(self) -> EnvSpec:
        return self.effective_config.env_spec._replace(factory=self.factory)

    @property
    def has_snapshot(self) -> bool:
        return bool(self.output_directory and RunFiles(self.output_directory).list_snapshots())

    def get_recorded_config(self, files: RunFiles) -> Config:
        """Return the contents of `config.yaml`. A set in memory is named by the run's copy."""
        paths = {
            name: source if get_source_paths(source) else getattr(files, name).absolute()
            for name, source in (("examples", self.examples), ("failures", self.failures))
            if source is not None
        }
        return self.config.model_copy(update=paths)


def get_source_paths(source: object) -> tuple[Path, ...]:
    """Return the paths that `source` consists of, which are none if it is in memory."""
    items: Sequence[Any] = (
        source if isinstance(source, Sequence) and not isinstance(source, str) else [source]
    )
    is_paths = all(isinstance(item, str | os.PathLike) for item in items)
    return tuple(map(Path, items)) if is_paths else ()


def resolve_run_spec(
    source: Source,
    overrides: Mapping[str, Any],
    output_directory: Path | None,
    *,
    resume: bool,
    array: InMemoryExamples | None = None,
    failure_array: InMemoryExamples | None = None,
    factory: Factory | None = None,
    quiet: bool = False,
) -> RunSpec:
    """Decide which run the arguments mean, and check that it can start or continue.

    Args:
        source: A preset, a config file or its settings.
        overrides: Settings that take precedence over `source`.
        output_directory: The run directory, or None for a default one.
        resume: Continue the run, or start it if it does not exist, so that one command serves
            every attempt.
        array: Examples in memory, which replace any `examples` setting.
        failure_array: Failures in memory, which replace any `failures` setting.
        factory: The function that the `task` setting names.
        quiet: Hide the progress bar of converting a dataset.
    """
    file_settings = read_user_settings(source, {})
    if "examples" in file_settings and (array is not None or "examples" in overrides):
        file_settings.pop(
            "roughen", None
        )  # A run's config.yaml has the value for its own examples.
    settings = read_user_settings(file_settings, overrides)
    arrays = {"examples": array, "failures": failure_array}
    arrays = {name: value for name, value in arrays.items() if value is not None}
    settings = {name: value for name, value in settings.items() if name not in arrays}
    if resume and output_directory is None:
        output_directory = _find_default_directory(resolve_config(_add_inherited(settings, arrays)))

    files = output_directory and RunFiles(output_directory)
    if resume and files:
        validate_run_directory(files)
    if resume and files and files.policy.exists() and not files.list_snapshots():
        raise RceVisionError(
            f"{files.path} has a policy but no snapshot in {files.resume_directory.name}/, "
            "so it cannot be resumed"
        )
    if files and files.contains_run():
        if not resume:
            raise RceVisionError(
                f"{files.path} already exists and holds a run; add --resume, or choose another "
                "directory"
            )
        # The stored values apply where a preset has a section for the task or the algorithm.
        stored_settings = read_user_settings(files.config, {})
        sections = read_preset_sections(source, stored_settings)
        given = {
            name: settings[name] for name in settings if name in overrides or name not in sections
        }
        return _resolve_resumed_run(files, stored_settings, given, arrays, factory)
    sections = read_preset_sections(source, settings)
    settings |= {name: value for name, value in sections.items() if name not in overrides}
    settings = _add_inherited(settings, arrays)
    config = resolve_config(settings)
    is_resumed = bool(resume and files and files.is_uninitialized())
    if output_directory and not is_resumed:
        validate_unused_directory(output_directory)
    examples = config.examples if array is None else array
    inferred = _infer_settings(config, examples, factory, infer_env_count="envs" not in settings)
    if not config.has_env:
        dataset = load_run_dataset(config, None, quiet=quiet)
        settings = scale_offline_horizon(get_median_episode_steps(dataset)) | settings
        inferred["cameras"] = dataset.interface.cameras or None
    config = merge_layers(settings | {"task": config.task}, inferred)
    failures = arrays.get("failures", config.failures)
    return RunSpec(
        config,
        output_directory,
        examples,
        is_resumed,
        factory,
        failures=failures,
        stages=config.stages,
    )


def validate_resume_settings(
    run_directory: Path, stored_settings: Mapping[str, Any], config: Config
) -> None:
    """Reject any change to the stored JSON settings, other than more steps or other hardware.

    Examples, failures and the dataset are compared elsewhere, by their content.
    """
    current = config.model_dump(mode="json")
    changes = [
        f"{name}={current[name]} (the run has {stored})"
        for name, stored in stored_settings.items()
        if name not in (*_CONTENT_SETTINGS, *_HARDWARE_SETTINGS)
        and (current[name] < stored if name == "steps" else current[name] != stored)
    ]
    if changes:
        raise RceVisionError(
            f"cannot resume {run_directory} with {', '.join(changes)}; "
            "only a larger steps is allowed, or another device or workers"
        )


def _add_inherited(settings: dict[str, Any], arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Add the settings of any `init_from` run, but none for a set that is given in `arrays`."""
    if not parse_none(settings.get("init_from")):
        return settings
    init_from = Path(str(settings["init_from"])).expanduser()
    settings = inherit_settings(settings | dict.fromkeys(arrays), init_from)
    return {name: value for name, value in settings.items() if name not in arrays}


def _infer_settings(
    config: Config,
    examples: ExampleSource | None,
    factory: Factory | None,
    *,
    infer_env_count: bool,
) -> dict[str, Any]:
    """Return the defaults that depend on the environment and on the source of the examples."""
    if examples is not None and config.corruption != CorruptionConfig():
        raise RceVisionError(
            f"{', '.join(CorruptionConfig.model_fields)} are for a run that generates its own "
            "examples; leave them at their defaults when you give some"
        )
    env_spec = config.env_spec._replace(factory=factory)
    inferred = (
        {}
        if env_spec.is_built_in or not config.has_env
        else infer_env_defaults(env_spec, infer_env_count=infer_env_count)
    )
    paths = get_source_paths(examples)
    is_generated = examples is None or bool(paths and all(map(is_generated_set, paths)))
    is_artifact_free = config.observation_type == "state" or (is_generated and env_spec.is_built_in)
    return inferred | {"roughen": not is_artifact_free}


def _find_default_directory(config: Config) -> Path:
    directory = get_default_directory(config)
    if numbered := sorted(directory.parent.glob(f"{directory.name}-[0-9]*")):
        raise RceVisionError(f"say which run to resume, such as --out {numbered[-1]}")
    return directory


def _resolve_resumed_run(
    files: RunFiles,
    stored_settings: Mapping[str, Any],
    settings: Mapping[str, Any],
    arrays: Mapping[str, Any],
    factory: Factory | None,
) -> RunSpec:
    stored = parse_run_config(files.config, stored_settings)
    requested = parse_run_config(files.config, read_user_settings(stored_settings, settings))
    untrusted = stored.get_untrusted_settings()
    if not files.list_snapshots():  # The run would load the weights that these name.
        untrusted += [name for name in ("encoder_options", "init_from") if getattr(stored, name)]
    task_defaults = get_task_spec(stored.task).defaults  # The caller registered these.
    for name in untrusted:
        if name not in settings and task_defaults.get(name) != getattr(stored, name):
            raise RceVisionError(
                f"to resume {files.path}, give its {'environment' if name == 'task' else name} "
                f"again; it was {getattr(stored, name)!r}"
            )
    code_references = {
        name: getattr(requested, name)
        for name in CODE_SETTINGS
        if name in untrusted and is_code_reference(getattr(requested, name))
    }
    unset = [name for name in _INFERRED_SETTINGS if getattr(requested, name) is None]
    unchanged = {name: getattr(stored, name) for name in (*code_references, *unset)}
    validate_resume_settings(
        files.path, stored.model_dump(mode="json"), requested.model_copy(update=unchanged)
    )
    validate_component_names(requested)
    examples, failures = (
        arrays.get(name, _select_resumed_paths(name, files, stored, requested, settings))
        for name in get_args(ExampleSetName)
    )
    changeable = ("steps", "dataset", *_HARDWARE_SETTINGS)
    config = stored.model_copy(update={name: getattr(requested, name) for name in changeable})
    stages = requested.stages if "stages" in settings else None
    if stages and stages == stored.stages and _is_copy_preferred(files, files.stages, [stages]):
        stages = None
    return RunSpec(config, files.path, examples, True, factory, code_references, failures, stages)


def _select_resumed_paths(
    name: ExampleSetName,
    files: RunFiles,
    stored: Config,
    requested: Config,
    settings: Mapping[str, Any],
) -> Path | tuple[Path, ...] | None:
    """Return the paths to load the set `name` from, or None to use the run's own copy."""
    stored_paths, paths = stored.get_paths(name), requested.get_paths(name)
    if stored_paths and not paths:
        raise RceVisionError(f"cannot resume {files.path} with {name}=None: it was given some")
    copy = getattr(files, name)
    if name not in settings or (paths == stored_paths and _is_copy_preferred(files, copy, paths)):
        return None
    return requested.examples if name == "examples" else requested.failures


def _is_copy_preferred(files: RunFiles, copy: Path, paths: Sequence[Path]) -> bool:
    """Return whether the run has its own `copy` of `paths`, and cannot compare it with them."""
    # Another release may have decoded the same files differently.
    is_other_release = read_versions(files).get("rce-vision", __version__) != __version__
    return copy.exists() and (is_other_release or not all(path.exists() for path in paths))
