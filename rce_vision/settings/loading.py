"""Resolution of settings from defaults, presets, files and overrides."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pydantic
import yaml

from rce_vision.envs.registry import get_task_spec
from rce_vision.envs.resolution import CHOICES, get_env_name, validate_env_name
from rce_vision.errors import RceVisionError, format_validation_error, make_choice_error
from rce_vision.settings.algorithms import ALGORITHMS, get_algorithm_spec
from rce_vision.settings.encoders import get_encoder_entry_point
from rce_vision.settings.migrations import ADDED_SETTINGS
from rce_vision.settings.parsing import KeywordLoader, parse_none
from rce_vision.settings.schema import NO_ENV_TASK, Config
from rce_vision.utils.imports import is_code_reference

CONFIG_DIRECTORY = Path(__file__).parents[1] / "configs"
PRESETS = ("paper", "usual", "manipulation", "published", "robust")
_PRESET_SECTIONS = {"tasks": "task", "algos": "algo"}
"""The keys of a preset's conditional sections, and the setting that selects from each."""
_DEPENDENT_SETTINGS = {
    "task": ["observation_type"],
    "algo": ["algo_options"],
    "encoder": ["encoder_options", "keypoint_reward"],
}

Source = str | Path | Mapping[str, Any] | None
"""A preset's name, a YAML file, or the settings that were read from one."""


def read_user_settings(source: Source, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of `source` updated with `overrides`, without any defaults."""
    settings: dict[str, Any] = {}
    if isinstance(source, Mapping):
        settings = dict(source)
    elif source in PRESETS:
        preset = read_packaged_config(str(source))
        settings = {name: preset[name] for name in preset if name not in _PRESET_SECTIONS}
    elif source is not None:
        settings = _read_yaml(Path(source).expanduser())
    for name, dependents in _DEPENDENT_SETTINGS.items():
        # A run's config.yaml holds values that belong to its own task, algorithm and encoder.
        replacement = overrides.get(name)
        is_replaced = name in settings and replacement not in (None, settings[name])
        if is_replaced and not is_code_reference(str(replacement)):
            settings = {key: settings[key] for key in settings if key not in dependents}
    settings |= overrides
    for key in settings:
        if key not in Config.model_fields:
            raise make_choice_error("setting", key, sorted(Config.model_fields))
    if isinstance(settings.get("task"), str):
        settings["task"] = get_env_name(settings["task"])
    return settings


def read_preset_sections(source: Source, user_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that a preset has only for the task or algorithm of a new run."""
    if isinstance(source, Mapping) or source not in PRESETS:
        return {}
    preset, selected = read_packaged_config(str(source)), dict[str, Any]()
    settings = {**read_packaged_config("default"), **user_settings}
    for section, setting in _PRESET_SECTIONS.items():
        selected |= preset.get(section, {}).get(str(settings.get(setting)), {})
    return selected


def resolve_config(source: Source = None, /, **overrides: Any) -> Config:
    """Resolve the settings of a new run. No code reference is imported."""
    user_settings = read_user_settings(source, overrides)
    user_settings = read_user_settings(
        user_settings | read_preset_sections(source, user_settings), overrides
    )
    if parse_none(user_settings.get("dataset")):
        user_settings.setdefault("task", NO_ENV_TASK)
    if "task" not in user_settings:
        raise RceVisionError(f"give a task with --task or --env; choose from: {CHOICES}")
    _validate_task_name(user_settings["task"])
    config = merge_layers(user_settings)
    validate_component_names(config)
    return config


def load_run_config(file: Path, /, **overrides: Any) -> Config:
    """Read a run's `config.yaml`. Its task, encoder and algorithm need not be registered."""
    return parse_run_config(file, read_user_settings(file, overrides))


def parse_run_config(file: Path, settings: Mapping[str, Any]) -> Config:
    """Validate `settings`, which were read from the run's `config.yaml` at `file`."""
    if not isinstance(settings.get("task"), str):
        raise RceVisionError(f"{file} names no task")
    return merge_layers({**ADDED_SETTINGS, **settings})


def validate_component_names(config: Config) -> None:
    """Check that the task, algorithm and encoder are registered, or are code references."""
    _validate_task_name(config.task)
    get_task_spec(config.task).validate_installed()
    get_algorithm_spec(config.algo)
    get_encoder_entry_point(config.encoder)


def _validate_task_name(task: object) -> None:
    if task != NO_ENV_TASK:
        validate_env_name(task)


def merge_layers(
    user_settings: Mapping[str, Any], inferred_settings: Mapping[str, Any] | None = None
) -> Config:
    """Merge all layers of settings. Later layers take precedence.

    Args:
        user_settings: The result of `read_user_settings`, which includes `task`.
        inferred_settings: Defaults that depend on the environment and the examples. They also
            replace a user's None, which means "infer".
    """
    base = read_packaged_config("default")
    task = get_task_spec(user_settings["task"])
    algorithm = ALGORITHMS.get(str({**base, **task.defaults, **user_settings}["algo"]))
    observation_type = user_settings.get("observation_type", task.observation_type)
    layers: list[Mapping[str, Any]] = [
        base,
        {"observation_type": observation_type, "offline": task.name == NO_ENV_TASK},
        read_packaged_config("state") if observation_type == "state" else {},
        read_packaged_config("methods").get(algorithm.family or "", {}) if algorithm else {},
        algorithm.defaults if algorithm else {},
        read_packaged_config(task.config_name) if task.config_name else {},
        inferred_settings or {},
    ]
    defaults = {name: value for layer in layers for name, value in layer.items()}
    overrides = {**task.defaults, **user_settings}
    if observation_type == "state" or (defaults | overrides)["encoder"] != "keypoints":
        defaults["keypoint_reward"] = 0
    try:
        config = Config.model_validate(merged := defaults | overrides)
        if config.dataset:
            defaults |= read_packaged_config("dataset")
            if config.offline:  # The keypoint reward guides exploration, and there is none.
                defaults |= {**read_packaged_config("offline"), "keypoint_reward": 0}
            config = Config.model_validate(merged := defaults | overrides)
        unset = {
            name: value
            for name, value in (inferred_settings or {}).items()
            if getattr(config, name) is None
        }
        return Config.model_validate(merged | unset) if unset else config
    except pydantic.ValidationError as error:
        raise RceVisionError(format_validation_error(error)) from error


@functools.cache
def read_packaged_config(name: str) -> Mapping[str, Any]:
    return _read_yaml(CONFIG_DIRECTORY / f"{name}.yaml")


class _StringLoader(yaml.BaseLoader):
    """Leaves values as strings, like flags. YAML's own rules read `010` as 8 and `on` as 1."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for key in keys:
            if keys.count(key) > 1:
                raise yaml.YAMLError(f"{key} is set twice")
        return super().construct_mapping(node, deep)


def _read_yaml(file: Path) -> dict[str, Any]:
    if not file.is_file():
        raise RceVisionError(f"there is no config file at {file}; presets: {', '.join(PRESETS)}")
    try:
        with file.open("rb") as stream:
            settings = yaml.load(stream, _StringLoader) or {}
        if not isinstance(settings, dict):
            raise RceVisionError(f"{file} must hold `setting: value` lines")
        # Keyword arguments have no schema to convert them, so they take YAML's own types.
        for name, value in settings.items():
            if value and isinstance(value, dict) and name in Config.model_fields:
                settings[name] = yaml.load(file.read_bytes(), KeywordLoader)[name]
    except yaml.YAMLError as error:
        raise RceVisionError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from error
    return settings
