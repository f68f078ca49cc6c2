"""The reader of Minari datasets, in HDF5, Arrow or Parquet storage.

Minari's own loader decodes every field of an episode at once, including rewards, and can import
the environment that a dataset names. So only its space deserializer is used here.
"""

import functools
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import h5py
import minari
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pydantic
from gymnasium import spaces
from minari.serialization import deserialize_space
from PIL import Image

from rce_vision.datasets.reader import DatasetReader, parse_metadata
from rce_vision.envs.interface import SensorSpec
from rce_vision.errors import RceVisionError, get_first_line

_READ_BATCH_SIZE = 64


class _Version(pydantic.BaseModel):
    minari_version: str


class _Metadata(pydantic.BaseModel):
    data_format: Literal["hdf5", "arrow", "parquet"]
    total_episodes: pydantic.NonNegativeInt
    observation_space: str
    action_space: str


class MinariReader(DatasetReader):
    """`path` is the parent of the directory `data`. An episode has one more frame than actions."""

    records_final_action = False

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._data_directory = path / "data"
        metadata_file = self._data_directory / "metadata.json"
        version = parse_metadata(metadata_file, _Version).minari_version
        if version not in minari.supported_dataset_versions:
            raise RceVisionError(
                f"{metadata_file} has minari_version {version!r}, and the installed Minari reads "
                f"{', '.join(sorted(minari.supported_dataset_versions))}"
            )
        metadata = parse_metadata(metadata_file, _Metadata)
        self._data_format = metadata.data_format
        self.episode_indices = range(metadata.total_episodes)
        try:
            self.observation_space = deserialize_space(metadata.observation_space)
            action_space = deserialize_space(metadata.action_space)
        except self.decoding_errors as error:
            raise RceVisionError(
                f"{metadata_file} has an invalid space: {get_first_line(error)}"
            ) from error
        self._has_dict_actions = isinstance(action_space, spaces.Dict)
        self.action_spaces = dict(
            action_space if self._has_dict_actions else {"action": action_space}
        )

    def list_files(self) -> list[Path]:
        return [path for path in self._data_directory.rglob("*") if path.is_file()]

    def read_actions(self, episode_index: int, name: str) -> np.ndarray:
        keys = ("actions", name) if self._has_dict_actions else ("actions",)
        actions = self._open_column(episode_index, keys, self.action_spaces[name].shape or ())[:]
        # Arrow's columns have equal lengths, so Minari pads the actions with one row.
        return np.asarray(actions if self._data_format == "hdf5" else actions[:-1])

    def read_vectors(self, episode_index: int, field: SensorSpec) -> np.ndarray:
        return np.asarray(self._open_observations(episode_index, field)[:])

    def count_frames(self, episode_index: int, field: SensorSpec) -> int:
        if self._data_format == "hdf5":
            return len(self._open_observations(episode_index, field))
        return int(self._open_arrow_episode(episode_index).count_rows())

    def iterate_frames(self, episode_index: int, field: SensorSpec) -> Iterator[np.ndarray]:
        column = self._open_observations(episode_index, field)
        for start in range(0, len(column), _READ_BATCH_SIZE):
            for frame in column[start : start + _READ_BATCH_SIZE]:
                is_jpeg = isinstance(frame, bytes) or frame.ndim == 1
                yield (
                    np.asarray(Image.open(io.BytesIO(frame), formats=["JPEG"]))
                    if is_jpeg
                    else frame
                )

    def close(self) -> None:
        if "_hdf5_file" in vars(self):
            self._hdf5_file.close()

    @functools.cached_property
    def _hdf5_file(self) -> h5py.File:
        return h5py.File(self._data_directory / "main_data.hdf5", "r")

    def _open_arrow_episode(self, episode_index: int) -> pyarrow.dataset.Dataset:
        directory = self._data_directory / str(episode_index)
        if not directory.is_dir():
            raise RceVisionError(f"{directory} is missing")
        return pyarrow.dataset.dataset(
            directory, format=self._data_format, ignore_prefixes=["_", ".", "metadata.json"]
        )

    def _open_observations(self, episode_index: int, field: SensorSpec) -> Any:
        return self._open_column(episode_index, ("observations", *field.keys), field.shape)

    def _open_column(
        self, episode_index: int, keys: tuple[str, ...], shape: tuple[int, ...]
    ) -> Any:
        """Return a sliceable sequence of arrays with `shape`, or of JPEG-encoded images."""
        if self._data_format == "hdf5":
            return self._hdf5_file["/".join((f"episode_{episode_index}", *keys))]
        projection = {"values": pyarrow.dataset.field(*keys)}
        table = self._open_arrow_episode(episode_index).to_table(projection, use_threads=False)
        if pa.types.is_binary(table["values"].type):
            return table["values"].to_pylist()
        values = table["values"].combine_chunks().flatten().to_numpy(zero_copy_only=False)
        return values.reshape(len(table), *shape)
