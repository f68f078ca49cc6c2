"""Extraction of an example set from a dataset: the last frames of chosen episodes."""

import collections
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from rce_vision.datasets.episodes import EpisodeConverter
from rce_vision.datasets.fields import select_fields
from rce_vision.datasets.formats import open_reader
from rce_vision.datasets.reader import DatasetReader
from rce_vision.envs.interface import CameraSpec, EnvInterface
from rce_vision.envs.spec import EnvSpec
from rce_vision.errors import RceVisionError
from rce_vision.examples.discovery import CONTACT_SHEET_FILENAME, validate_count
from rce_vision.examples.io import create_image_directory, write_contact_sheet
from rce_vision.examples.states import get_state_file
from rce_vision.utils.filesystem import populate_directory
from rce_vision.utils.progress import track_progress

_THUMBNAIL_SIZE = 96
_CONTACT_SHEET_COLUMNS = 12


def extract_examples(
    path: Path,
    episode_indices: Iterable[int],
    directory: Path,
    spec: EnvSpec,
    interface: EnvInterface | None = None,
    *,
    keys: Mapping[str, str] | None = None,
    last_frame_count: int = 1,
    quiet: bool = True,
) -> int:
    """Write the last frames of some episodes as an example set, and return the example count.

    Images keep the dataset's resolution, and are named `EPISODE-FRAME.png`.

    Args:
        path: The dataset's root directory.
        episode_indices: The episodes, by their indices in the dataset.
        directory: A new or empty directory.
        spec: Selects the fields if there is no `interface`, as in `load_dataset`.
        interface: The sensors after which the subdirectories and `.npy` files are named.
        keys: The field for a sensor of `interface` or for `action`, where the names differ.
        last_frame_count: The number of frames from each episode, or all of a shorter one's.
        quiet: Hide the progress bar.
    """
    indices = sorted(set(episode_indices))
    validate_count(len(indices) * last_frame_count, "episodes times last frames")
    with open_reader(path) as reader:
        if missing := set(indices).difference(reader.episode_indices):
            raise RceVisionError(
                f"{path} has no episode {min(missing)}; it has {len(reader.episode_indices)} "
                "episodes, and indices start at 0"
            )
        fields = select_fields(reader, spec, interface, keys or {})
        converter = EpisodeConverter(reader, fields)
        cameras = interface.camera_specs if interface else fields.cameras
        vectors = interface.vector_specs if interface else fields.vectors
        marker = CONTACT_SHEET_FILENAME if cameras else get_state_file(vectors[0], directory).name
        with populate_directory(directory, marker) as staging_directory:
            thumbnails: list[list[np.ndarray]] = [[] for _ in cameras]
            vector_rows, example_count = [], 0
            for index in track_progress(indices, "Extracting examples", len(indices), quiet=quiet):
                frame_count = len(converter.read_actions(index)) + 1
                converter.validate_observations(index, frame_count)
                all_rows = converter.read_vectors(index, frame_count)
                vector_rows.append([rows[-last_frame_count:].copy() for rows in all_rows])
                example_count += min(frame_count, last_frame_count)
                for field, camera, images in zip(fields.cameras, cameras, thumbnails, strict=True):
                    image_directory = create_image_directory(
                        staging_directory, camera, len(cameras)
                    )
                    images += _save_last_images(
                        reader, index, field, last_frame_count, image_directory
                    )
            for vector, rows in zip(vectors, zip(*vector_rows, strict=True), strict=True):
                values = np.concatenate(rows).reshape(-1, *vector.shape)
                np.save(get_state_file(vector, staging_directory), values)
            if cameras:
                column_count = _CONTACT_SHEET_COLUMNS // len(cameras)
                write_contact_sheet(np.concatenate(thumbnails, -1), staging_directory, column_count)
    return example_count


def _save_last_images(
    reader: DatasetReader, episode_index: int, field: CameraSpec, count: int, directory: Path
) -> list[np.ndarray]:
    """Save a camera's last `count` frames, and return their thumbnails."""
    with reader.locate_errors(episode_index, field.name):
        frames = collections.deque(enumerate(reader.iterate_frames(episode_index, field)), count)
        images = {frame_index: field.to_image(frame) for frame_index, frame in frames}
    for frame_index, image in images.items():
        image.save(directory / f"{episode_index:07d}-{frame_index:07d}.png")
    return [field.resize_image(image, _THUMBNAIL_SIZE) for image in images.values()]
