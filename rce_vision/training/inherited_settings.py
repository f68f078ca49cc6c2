"""The settings that a run inherits from its `init_from` run. Importable without torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rce_vision.envs.registry import get_task_spec
from rce_vision.envs.tasks.corruption import CorruptionConfig
from rce_vision.errors import RceVisionError
from rce_vision.examples.discovery import is_gallery_set
from rce_vision.runs.directory import RunFiles, validate_run_directory
from rce_vision.settings.algorithms import ALGORITHMS, is_privileged
from rce_vision.settings.loading import (
    load_run_config,
    merge_layers,
    read_packaged_config,
    read_user_settings,
)
from rce_vision.settings.schema import Config, EnvironmentConfig, NetworkConfig, RuntimeConfig
from rce_vision.utils.seeding import SEEDS

_RUN_SPECIFIC_SETTINGS = {
    *RuntimeConfig.model_fields,
    *("steps", "examples", "failures", "stages", "init_from", "reuse_replay"),
    *("dataset", "dataset_keys", "offline"),
}
_SENSOR_SETTINGS = {"cameras", "proprioception"}
_RESTART_STEPS = 250
"""Steps before the first update, if replay starts empty. Fewer would be overfitted."""


def inherit_settings(user_settings: Mapping[str, Any], init_from: Path) -> dict[str, Any]:
    """Return `user_settings`, completed with those of the run in `init_from`.

    On another task, only the network and the sensors are inherited. With an unchanged
    environment, so are the run's examples, its failures and its replay.

    Raises:
        RceVisionError: If `init_from` is not a run with a policy, or if an inherited value would
            import code.
    """
    files = RunFiles(init_from)
    if not (files.config.is_file() and files.policy.is_file()):
        raise RceVisionError(
            f"init_from must be a run directory with {files.config.name} and "
            f"{files.policy.name}, and {init_from} is not"
        )
    validate_run_directory(files)
    stored = load_run_config(files.config)
    inherited = stored.model_dump(mode="json", include=_select_names(stored, user_settings))
    task_defaults = get_task_spec(stored.task).defaults  # The caller registered these.
    for name in (inherited.keys() & stored.get_untrusted_settings()) - user_settings.keys():
        if task_defaults.get(name) != inherited[name]:
            raise RceVisionError(
                f"to start from {init_from}, give its {'environment' if name == 'task' else name} "
                f"again; it was {inherited[name]!r}"
            )
    settings = read_user_settings(inherited, user_settings)
    config = merge_layers(settings)
    if config.offline != stored.offline:  # Each mode has its own defaults for these.
        for name in read_packaged_config("offline").keys() - user_settings.keys():
            settings.pop(name, None)
    is_same_env = all(
        getattr(config, name) == getattr(stored, name)
        for name in (*EnvironmentConfig.model_fields, "image_size")
    )
    if config.reuse_replay is None:
        has_replay = bool(files.list_snapshots()) and not (stored.offline or config.offline)
        settings["reuse_replay"] = is_same_env and has_replay and not is_privileged(config.algo)
    overrides: dict[str, Any] = {
        "seed": (stored.seed + 1) % len(SEEDS),  # Failures often come from its evaluation layouts.
        "random_steps": 0
        if config.dataset or merge_layers(settings).reuse_replay
        else _RESTART_STEPS,
        "warm_up_steps": 0,
    }
    if config.task == stored.task:
        overrides["noise_start"] = stored.noise_end
    paths = config.get_paths("examples")
    if paths and all(is_gallery_set(p) or p.resolve() == files.examples.resolve() for p in paths):
        overrides["roughen"] = stored.roughen  # These add no artifacts that the run did not have.
    if stored.examples and is_same_env:
        overrides["examples"] = files.examples
    if stored.failures and is_same_env:
        overrides["failures"] = files.failures
    return settings | {name: overrides[name] for name in overrides.keys() - user_settings.keys()}


def _select_names(stored: Config, user_settings: Mapping[str, Any]) -> set[str]:
    task = str(user_settings.get("task", stored.task))
    if task != stored.task:
        is_built_in = stored.env_spec.is_built_in and get_task_spec(task).generates_examples
        return {*NetworkConfig.model_fields, *(_SENSOR_SETTINGS if is_built_in else ())}
    names = Config.model_fields.keys() - _RUN_SPECIFIC_SETTINGS
    if "examples" in user_settings:
        names -= {"roughen", *CorruptionConfig.model_fields}
    if (algo := str(user_settings.get("algo", stored.algo))) != stored.algo:
        for spec in filter(None, map(ALGORITHMS.get, (algo, stored.algo))):
            names -= {*read_packaged_config("methods").get(spec.family or "", {}), *spec.defaults}
    return names
