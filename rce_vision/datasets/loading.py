"""Loading of a dataset: validation of all episodes, then conversion into the disk cache."""

import hashlib
import logging
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from rce_vision.datasets.cache import CacheEntry
from rce_vision.datasets.dataset import Dataset
from rce_vision.datasets.episodes import EpisodeConverter
from rce_vision.datasets.fields import select_fields
from rce_vision.datasets.formats import open_reader
from rce_vision.envs.interface import EnvInterface
from rce_vision.envs.spec import EnvSpec
from rce_vision.errors import RceVisionError
from rce_vision.utils.progress import track_progress

_logger = logging.getLogger(__name__)


def load_dataset(
    path: Path,
    spec: EnvSpec,
    interface: EnvInterface | None = None,
    *,
    keys: Mapping[str, str] | None = None,
    quiet: bool = True,
) -> Dataset:
    """Load a Minari dataset or a LeRobotDataset v3, converting it on its first use.

    Args:
        path: The dataset's root directory.
        spec: Supplies `image_size`. Without `interface`, its `observation_type`, `cameras` and
            `proprioception` also select the fields.
        interface: The sensors and the action range to convert to. By default, the sensors are the
            selected fields, and the range is each action dimension's minimum and maximum.
        keys: The field for a sensor of `interface` or for `action`, where the names differ.
        quiet: Hide the progress bars and the summary.

    Raises:
        RceVisionError: If the dataset is invalid or does not fit `interface`.
    """
    with open_reader(path) as reader:
        converter = EpisodeConverter(reader, select_fields(reader, spec, interface, keys or {}))
        interface = interface or _infer_interface(converter, quiet)
        options = repr((spec.image_size, converter.fields))
        entry = CacheEntry(path, reader.list_files(), interface, options)
        dataset = entry.load(
            lambda: _populate_cache(entry, converter, interface, spec.image_size, quiet)
        )
        if skipped_count := len(reader.episode_indices) - dataset.episode_count:
            _logger.warning("Skipped %d single-frame episodes of %s.", skipped_count, path)
    if not quiet:
        counts = f"{dataset.episode_count} episodes ({dataset.transition_count} transitions)"
        print(f"Using {counts} from {path}", file=sys.stderr)
    return dataset


def _infer_interface(converter: EpisodeConverter, quiet: bool) -> EnvInterface:
    action_space = converter.action_space
    low, high = np.full(action_space.low.size, np.inf), np.full(action_space.low.size, -np.inf)
    for index in _track_episodes(converter, "Reading the action range", quiet):
        actions = converter.read_actions(index)
        low = np.minimum(low, actions.min(axis=0, initial=np.inf))
        high = np.maximum(high, actions.max(axis=0, initial=-np.inf))
    return EnvInterface.model_validate(
        {
            "camera_specs": converter.fields.cameras,
            "vector_specs": converter.fields.vectors,
            "action_shape": action_space.shape,
            "action_dtype": action_space.low.dtype.name,
            "action_low": low.tolist(),
            "action_high": high.tolist(),
        }
    )


def _populate_cache(
    entry: CacheEntry,
    converter: EpisodeConverter,
    interface: EnvInterface,
    image_size: int,
    quiet: bool,
) -> str:
    """Validate every episode before the slow decoding of images, and return the fingerprint."""
    frame_counts = {}
    for index in _track_episodes(converter, "Validating the dataset", quiet):
        if transition_count := len(converter.read_normalized_actions(index, interface)):
            frame_counts[index] = transition_count + 1
            converter.validate_observations(index, frame_counts[index])
    if not frame_counts:
        raise RceVisionError(f"{converter.reader.path} has no episode with at least 2 frames")
    offsets = np.cumsum([0, *frame_counts.values()], dtype=np.int64)
    row_count = int(offsets[-1])
    actions = (
        np.pad(converter.read_normalized_actions(index, interface), ((0, 1), (0, 0)))
        for index in frame_counts
    )
    observations = (
        batch
        for index in track_progress(
            frame_counts, "Caching the dataset", len(frame_counts), quiet=quiet
        )
        for batch in converter.iterate_observations(
            index, frame_counts[index], interface, image_size
        )
    )
    return hashlib.sha256(
        entry.write_array("episode_offsets", len(offsets), [offsets])
        + entry.write_array("actions", row_count, actions)
        + entry.write_array("observations", row_count, observations)
    ).hexdigest()


def _track_episodes(converter: EpisodeConverter, title: str, quiet: bool) -> Iterable[int]:
    indices = converter.reader.episode_indices
    return track_progress(indices, title, len(indices), quiet=quiet)
