"""The reader of LeRobotDataset v3 directories, in which episodes share Parquet and MP4 files.

The `lerobot` package requires an older torch, so the files are read with PyArrow and PyAV.
"""

import contextlib
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pydantic
from gymnasium import spaces
from PIL import Image

from rce_vision.datasets.reader import DatasetReader, parse_metadata
from rce_vision.datasets.video import VideoFile
from rce_vision.envs.interface import SensorSpec, get_layout
from rce_vision.errors import RceVisionError, get_first_line

_NUMERIC_DTYPE = re.compile(r"float(16|32|64)|u?int(8|16|32|64)|bool")
_METADATA_FILE = "meta/info.json"
_EPISODE_FILES = "meta/episodes/*/*.parquet"
_IMAGE_FORMATS = ("PNG", "JPEG")


class _Version(pydantic.BaseModel):
    codebase_version: str


class _Feature(pydantic.BaseModel):
    dtype: str
    shape: tuple[pydantic.NonNegativeInt, ...]
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None

    def make_space(self) -> spaces.Box | None:
        """Return the space of the decoded values, or None for text and depth maps."""
        if _NUMERIC_DTYPE.fullmatch(self.dtype):
            dtype = np.float64 if self.dtype == "float64" else np.float32
            return spaces.Box(-np.inf, np.inf, self.shape, dtype)
        info = (self.video_info or {}) | (self.info or {})
        is_depth_map = info.get("is_depth_map") or info.get("video.is_depth_map")
        layout = get_layout(self.shape)
        if self.dtype not in ("image", "video") or is_depth_map or not layout:
            return None
        height, width = (self.shape[layout.index(axis)] for axis in "HW")
        return spaces.Box(0, 255, (height, width, 3), np.uint8)


class _Metadata(pydantic.BaseModel, allow_inf_nan=False):
    fps: pydantic.PositiveFloat
    features: dict[str, _Feature]
    total_episodes: pydantic.NonNegativeInt
    data_path: str
    video_path: str | None = None
    storage_format: Literal["lerobot"] | None = None


class _DataFile:
    """One Parquet file of frames. Each column is read once, on its first use."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._columns: dict[str, pa.ChunkedArray] = {}
        episode_indices = self._read_column("episode_index").to_numpy()
        self._row_order = np.lexsort((self._read_column("frame_index").to_numpy(), episode_indices))
        self._sorted_episode_indices = episode_indices[self._row_order].astype(np.int64)

    def read_values(self, episode_index: int, name: str) -> pa.ChunkedArray:
        """Return an episode's values in the column `name`, in the order of `frame_index`."""
        start, stop = self._sorted_episode_indices.searchsorted([episode_index, episode_index + 1])
        rows = self._row_order[start:stop]
        if not len(rows):
            raise RceVisionError(f"{self.path} has no rows with this episode_index")
        # `take` concatenates all chunks, so restrict it to the episode's range of rows.
        return self._read_column(name)[rows.min() : rows.max() + 1].take(rows - rows.min())

    def _read_column(self, name: str) -> pa.ChunkedArray:
        if name not in self._columns:
            with pyarrow.parquet.ParquetFile(self.path) as file:
                if name not in file.schema_arrow.names:
                    raise RceVisionError(f"{self.path} has no column {name}")
                self._columns[name] = file.read([name], use_threads=False)[name]
        return self._columns[name]


class LeRobotReader(DatasetReader):
    """Observations are the features `observation.*`, and actions are the features `action*`."""

    records_final_action = True
    decoding_errors: tuple[type[Exception], ...] = (
        *DatasetReader.decoding_errors,
        av.FFmpegError,
        pa.ArrowException,
    )

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        metadata_file = path / _METADATA_FILE
        version = parse_metadata(metadata_file, _Version).codebase_version
        if not re.fullmatch(r"v3\.\d+", version):
            raise RceVisionError(
                f"{metadata_file} has codebase_version {version!r}, and this release reads v3; "
                "LeRobot's convert_dataset_v21_to_v30 script converts v2.1"
            )
        self._metadata = parse_metadata(metadata_file, _Metadata)
        feature_spaces = {
            name: space
            for name, feature in self._metadata.features.items()
            if (space := feature.make_space()) is not None
        }
        self.observation_space = spaces.Dict(
            [item for item in feature_spaces.items() if item[0].startswith("observation")]
        )
        self.action_spaces = {
            name: space for name, space in feature_spaces.items() if name.startswith("action")
        }
        self._episodes = self._read_episode_table()
        self.episode_indices = sorted(self._episodes)
        self._data_file: _DataFile | None = None
        self._videos: dict[str, VideoFile] = {}

    def list_files(self) -> list[Path]:
        files = {self.path / _METADATA_FILE, *self.path.glob(_EPISODE_FILES)}
        features = self._metadata.features
        video_keys = [name for name in features if features[name].dtype == "video"]
        for episode_index, video_key in itertools.product(self._episodes, ["", *video_keys]):
            # A missing file is an error only if its field is read.
            with contextlib.suppress(*self.decoding_errors):
                files.add(self._locate_file(episode_index, video_key))
        return list(files)

    def read_actions(self, episode_index: int, name: str) -> np.ndarray:
        return self._read_array(episode_index, name)

    def read_vectors(self, episode_index: int, field: SensorSpec) -> np.ndarray:
        return self._read_array(episode_index, field.keys[0])

    def count_frames(self, episode_index: int, field: SensorSpec) -> int:
        name = field.keys[0]
        if self._metadata.features[name].dtype == "image":
            return len(self._read_values(episode_index, name))
        _, start_time, stop_time = self._locate_video(episode_index, name)
        return round((stop_time - start_time) * self._metadata.fps)

    def iterate_frames(self, episode_index: int, field: SensorSpec) -> Iterator[np.ndarray]:
        name = field.keys[0]
        if self._metadata.features[name].dtype == "image":
            for value in self._read_values(episode_index, name):
                stream = io.BytesIO(value["bytes"].as_py())
                yield np.asarray(Image.open(stream, formats=_IMAGE_FORMATS).convert("RGB"))
            return
        path, start_time, _ = self._locate_video(episode_index, name)
        if name in self._videos and self._videos[name].path != path:
            self._videos.pop(name).close()
        if name not in self._videos:
            self._videos[name] = VideoFile(path)
        frame_count = self.count_frames(episode_index, field)
        yield from self._videos[name].decode_frames(start_time, frame_count, self._metadata.fps)

    def close(self) -> None:
        while self._videos:
            self._videos.popitem()[1].close()

    def _read_episode_table(self) -> dict[int, dict[str, Any]]:
        """Return each episode's length and file locations, without its statistics."""
        episodes: dict[int, dict[str, Any]] = {}
        for path in sorted(self.path.glob(_EPISODE_FILES)):
            try:
                with pyarrow.parquet.ParquetFile(path) as file:
                    names = [name for name in file.schema_arrow.names if "stats/" not in name]
                    rows = file.read(names, use_threads=False).to_pylist()
                episodes |= {int(row["episode_index"]): row for row in rows}
            except self.decoding_errors as error:
                raise RceVisionError(f"cannot read {path}: {get_first_line(error)}") from error
        if len(episodes) != self._metadata.total_episodes:
            raise RceVisionError(
                f"{self.path / _EPISODE_FILES} lists {len(episodes)} episodes, but total_episodes "
                f"is {self._metadata.total_episodes}; the download or the recording is incomplete"
            )
        return episodes

    def _read_array(self, episode_index: int, name: str) -> np.ndarray:
        values = self._read_values(episode_index, name).combine_chunks()
        row_count, shape = len(values), self._metadata.features[name].shape
        # A feature with shape (1,) is stored as a scalar, and others as nested lists.
        while pa.types.is_nested(values.type):
            lengths = values.value_lengths().to_numpy(zero_copy_only=False)
            if (lengths != lengths[0]).any():
                raise RceVisionError(f"the rows do not all have the declared shape {shape}")
            values = values.flatten()
        return np.asarray(values.to_numpy(zero_copy_only=False)).reshape(row_count, *shape)

    def _read_values(self, episode_index: int, name: str) -> pa.ChunkedArray:
        path = self._locate_file(episode_index)
        if not self._data_file or self._data_file.path != path:
            self._data_file = _DataFile(path)
        values = self._data_file.read_values(episode_index, name)
        if len(values) != (length := self._episodes[episode_index]["length"]):
            raise RceVisionError(
                f"{path} has {len(values)} rows, but the episode's length is {length}"
            )
        return values

    def _locate_video(self, episode_index: int, name: str) -> tuple[Path, float, float]:
        """Return the file, and the times in seconds at which the episode starts and stops."""
        episode, prefix = self._episodes[episode_index], f"videos/{name}"
        path = self._locate_file(episode_index, name)
        return path, episode[f"{prefix}/from_timestamp"], episode[f"{prefix}/to_timestamp"]

    def _locate_file(self, episode_index: int, video_key: str = "") -> Path:
        """Return the episode's MP4 file of `video_key`, or by default its Parquet file."""
        episode, metadata = self._episodes[episode_index], self._metadata
        prefix = f"videos/{video_key}" if video_key else "data"
        template = (metadata.video_path or "") if video_key else metadata.data_path
        if f"{prefix}/file_index" not in episode:
            raise RceVisionError(f"meta/episodes has no column {prefix}/file_index")
        relative_path = Path(
            template.format(
                video_key=video_key,
                chunk_index=episode[f"{prefix}/chunk_index"],
                file_index=episode[f"{prefix}/file_index"],
            )
        )
        # Symlinks are followed, since the Hugging Face cache consists of them.
        if relative_path.is_absolute() or ".." in relative_path.parts:
            raise RceVisionError(f"the path {relative_path} in info.json leaves the dataset")
        if not (self.path / relative_path).is_file():
            raise RceVisionError(f"{relative_path} is missing")
        return self.path / relative_path
