"""Writing of episodes as a Minari dataset."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rce_vision.datasets.formats import MINARI
from rce_vision.envs.interface import EnvInterface, SensorSpec
from rce_vision.envs.observations import Actions, Observations
from rce_vision.errors import RceVisionError
from rce_vision.examples.io import split_sensors
from rce_vision.utils.filesystem import populate_directory

_README_FILENAME = "README.md"
_README = """A Minari dataset written by rce-vision. Open it with `minari.MinariDataset("data")`.
It has no rewards or terminations: all rewards are 0, and every episode is truncated.
"""


def write_minari_dataset(
    directory: Path,
    episodes: Iterable[tuple[Observations, Actions]],
    interface: EnvInterface,
    image_size: int,
    metadata: Mapping[str, Any] | None = None,
) -> int:
    """Write episodes losslessly, one at a time, and return their count.

    Args:
        directory: A new or empty directory. After an error, it can be used again.
        episodes: Observations in the layout of `ObservationSpec`, and one fewer actions in [-1, 1].
        interface: Names the fields, and gives the range to which the actions are scaled.
        image_size: The height and width of the images.
        metadata: More keys for the dataset's `metadata.json`.
    """
    MINARI.validate_installed()

    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    def make_buffer(observations: Observations, actions: Actions) -> EpisodeBuffer:
        step_count = len(actions)
        arrays = split_sensors(observations, interface, image_size)
        return EpisodeBuffer(
            observations=_nest_values(interface.sensors, arrays),
            actions=np.stack([interface.scale_action(action) for action in actions]),
            rewards=[0.0] * step_count,
            terminations=[False] * step_count,
            truncations=[False] * (step_count - 1) + [True],
        )

    image_space = spaces.Box(0, 255, (image_size, image_size, 3), np.uint8)
    sensor_spaces: list[Any] = [image_space] * len(interface.camera_specs)
    sensor_spaces += [spaces.Box(-np.inf, np.inf, spec.shape) for spec in interface.vector_specs]
    low, high = (interface.scale_action(np.array(bound)) for bound in (-1, 1))
    with populate_directory(directory, _README_FILENAME) as staging_directory:
        (staging_directory / _README_FILENAME).write_text(_README, encoding="utf-8")
        storage = MinariStorage.new(
            staging_directory / "data",
            _to_space(_nest_values(interface.sensors, sensor_spaces)),
            spaces.Box(low, high, dtype=low.dtype.type),
            jpeg_encoding=False,
        )
        storage.update_episodes(make_buffer(*episode) for episode in episodes)
        if not (episode_count := int(storage.total_episodes)):
            raise RceVisionError("there are no episodes to write")
        name = re.sub(r"[^\w-]", "_", directory.resolve().name)
        dataset_id = name if re.fullmatch(r".+-v\d+", name) else f"{name}-v0"
        storage.update_metadata(
            {"dataset_id": dataset_id, "minari_version": minari.__version__, **(metadata or {})}
        )
    return episode_count


def _nest_values(sensors: Sequence[SensorSpec], values: Sequence[Any]) -> Any:
    """Return nested dicts with each sensor's value at its `keys`, or the only sensor's value."""
    if not sensors[0].keys:
        return values[0]
    root: dict[str, Any] = {}
    for sensor, value in zip(sensors, values, strict=True):
        parent = root
        for key in sensor.keys[:-1]:
            parent = parent.setdefault(key, {})
        parent[sensor.keys[-1]] = value
    return root


def _to_space(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    return spaces.Dict([(key, _to_space(child)) for key, child in tree.items()])
