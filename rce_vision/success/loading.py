"""Loading of a run's success model. A run that stored none gets one from its stored data."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from rce_vision.envs.interface import EnvInterface
from rce_vision.envs.observations import Observations, ObservationSpec
from rce_vision.envs.simulation import gl
from rce_vision.errors import RceVisionError
from rce_vision.examples.io import load_stored_examples
from rce_vision.inference.checkpoint import read_interface
from rce_vision.replay.archive import ReplayArchive
from rce_vision.replay.buffer import ReplayBuffer
from rce_vision.runs.directory import RunFiles, validate_run_directory
from rce_vision.settings.loading import load_run_config
from rce_vision.settings.schema import Config
from rce_vision.success.fitting import (
    EpisodeSample,
    degrade_observations,
    fit_success_model,
    select_episodes,
    subsample_episode,
)
from rce_vision.success.model import SuccessModel, read_model_file

_logger = logging.getLogger(__name__)


class RunData(NamedTuple):
    """The arguments of `fit_success_model`."""

    interface: EnvInterface
    config: Config
    examples: Observations
    failures: Observations | None
    episodes: EpisodeSample


def load_success_model(run: str | Path) -> SuccessModel:
    """Load the model that scores observations of a run's task.

    Args:
        run: A run directory, or its `success_model.safetensors`.

    Raises:
        RceVisionError: If the model is damaged, or if the run has neither a model nor the examples
            and the replay from which to fit one.
    """
    gl.configure_headless_rendering()  # `SuccessReward` can call `env.render()`.
    path = Path(run).expanduser()
    model = read_model_file(path) if path.is_file() else read_run_model(RunFiles(path))
    if model.abstention:
        _logger.warning("The scores of %s are unreliable: %s.", path, model.abstention.reason)
    return model


def read_run_model(files: RunFiles, fallback_episodes: Sequence[Observations] = ()) -> SuccessModel:
    """Return the run's stored model, or else fit one without writing to the run directory.

    Args:
        files: The run directory.
        fallback_episodes: Results of `subsample_episode`, used if the run has no stored replay.
    """
    validate_run_directory(files)
    if files.success_model.is_file():
        return read_model_file(files.success_model)
    return fit_success_model(*load_run_data(files, fallback_episodes))


def load_run_data(files: RunFiles, fallback_episodes: Sequence[Observations] = ()) -> RunData:
    """Load what a run's model is fitted to. The arguments are those of `read_run_model`."""
    missing_error = RceVisionError(
        f"there is no success model at {files.success_model}, and fitting one needs the run's "
        "config.yaml, examples/ and resume/"
    )
    if not (files.config.is_file() and files.examples.is_dir()):
        raise missing_error
    config, interface = load_run_config(files.config), read_interface(files.path)
    spec = interface.get_observation_spec(config.image_size)
    episodes, random_count = _sample_stored_replay(files, config, spec, interface.action_size)
    if not (episodes := episodes or list(fallback_episodes)):
        raise missing_error
    observations = np.concatenate(episodes)
    if config.roughen:
        observations = degrade_observations(observations, spec)
    sample = EpisodeSample(np.stack(np.split(observations, len(episodes))), random_count)

    def load_observations(directory: Path) -> Observations:
        return load_stored_examples(directory, config.env_spec, interface.sensors)

    failures = load_observations(files.failures) if files.failures.is_dir() else None
    return RunData(interface, config, load_observations(files.examples), failures, sample)


def _sample_stored_replay(
    files: RunFiles, config: Config, spec: ObservationSpec, action_size: int
) -> tuple[list[Observations], int]:
    """Return subsampled episodes, and how many of them have random actions."""
    chunk_files = sorted(files.resume_directory.glob(f"replay-{'[0-9]' * 9}-{'[0-9]' * 9}.npz"))
    chunks = [(int(file.stem[-19:-10]), int(file.stem[-9:])) for file in chunk_files]
    # The archive reads only the layout of this buffer.
    replay = ReplayBuffer(1, spec, action_size, 0, torch.device("cpu"))
    episodes, lengths = [], []
    for episode in ReplayArchive(files.resume_directory, replay).read_episodes(chunks):
        episodes.append(subsample_episode(episode.observations))
        lengths.append(len(episode.observations))
    includes_start = bool(chunks) and chunks[0][0] == 0
    selected, random_count = select_episodes(lengths, config, includes_start=includes_start)
    return [episodes[index] for index in selected], random_count
