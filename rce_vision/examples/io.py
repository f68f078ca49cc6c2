"""Loading and saving of example sets."""

import logging
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from rce_vision.envs.interface import CameraSpec, EnvInterface, SensorSpec, VectorSpec
from rce_vision.envs.observations import Observations, concatenate_observations
from rce_vision.envs.spec import EnvSpec
from rce_vision.errors import RceVisionError
from rce_vision.examples import discovery, states
from rce_vision.examples.images import (
    InMemoryExamples,
    read_image_files,
    read_single_file,
    resize_arrays,
)
from rce_vision.examples.manifest import (
    MANIFEST_FILENAME,
    is_generated_set,
    read_image_manifest,
    read_state_manifest,
)
from rce_vision.utils.filesystem import validate_no_external_symlinks
from rce_vision.utils.seeding import RandomStream
from rce_vision.utils.visualization import (
    concatenate_cameras,
    make_grid,
    split_cameras,
    subsample_evenly,
)

_CONTACT_SHEET_COLUMNS = 20
_MAX_CONTACT_SHEET_IMAGES = 400
_MAX_LISTED_FILES = 10

_logger = logging.getLogger(__name__)


class _SensorData(NamedTuple):
    images: list[np.ndarray]
    """For each camera, uint8 with shape (count, image_size, image_size, 3)."""
    vectors: list[np.ndarray]
    """float32 arrays that concatenate to shape (count, state_dim)."""
    paths: Sequence[Path] = ()
    """The files that `images` came from."""
    names: Sequence[str] = ()
    """The name of each example, if it has one apart from its index."""


class _ExampleSet(NamedTuple):
    names: list[str]
    observations: Observations
    used_paths: set[Path]


def load_examples(
    source: Path | InMemoryExamples,
    spec: EnvSpec,
    sensors: Sequence[SensorSpec] = (),
    *,
    noun: str = "example",
    quiet: bool = True,
) -> Observations:
    """Return the observations of `load_named_examples`."""
    return load_named_examples(source, spec, sensors, noun=noun, quiet=quiet)[1]


def load_named_examples(
    source: Path | InMemoryExamples,
    spec: EnvSpec,
    sensors: Sequence[SensorSpec] = (),
    *,
    noun: str = "example",
    quiet: bool = True,
) -> tuple[list[str], Observations]:
    """Load the examples that the caller names, in the format of the environment's observations.

    Args:
        source: A directory, a directory of such directories, an image, a video, a `.npy` or `.npz`
            file, or examples in memory.
        spec: The environment.
        sensors: Its cameras and vector sensors. By default, the camera of a built-in task.
        noun: What messages call one observation, such as `failure`.
        quiet: Hide the progress bar and the example count. Skipped files are always logged.

    Returns:
        Each example's name, and the observations. A name is the first camera's image file, a nested
        directory with one example, or `PATH#INDEX` for a video's frame or an array's row.

    Raises:
        RceVisionError: If the examples cannot be read or do not suit the environment.
    """
    sensors = sensors or [CameraSpec.make_square(spec.image_size)]
    directories = []
    if isinstance(source, Path):
        if not source.exists():
            raise RceVisionError(f"there is no {noun} directory or file at {source}")
        directories = discovery.find_nested_sets(source, sensors)
    names, arrays, used_paths = [], [], set[Path]()
    sources: Sequence[Path | InMemoryExamples] = [*directories] or [source]
    for each_source in sources:
        loaded = _load_set(each_source, spec, sensors, noun, quiet or bool(directories))
        names += [str(each_source)] if directories and len(loaded.names) == 1 else loaded.names
        arrays.append(loaded.observations)
        used_paths |= loaded.used_paths
        discovery.validate_count(len(names), source if directories else noun)
    summary = f"Using {len(names)} {noun}{'s' * (len(names) > 1)}"
    skipped = []
    if isinstance(source, Path):
        summary += f" from {source}"
        paths = discovery.walk_directory(source) if source.is_dir() else ()
        skipped = [repr(str(path.relative_to(source))) for path in paths if path not in used_paths]
    if skipped:
        listing = ", ".join(
            skipped[:_MAX_LISTED_FILES] + ["..."] * (len(skipped) > _MAX_LISTED_FILES)
        )
        _logger.warning("%s; skipped %d of its files: %s", summary, len(skipped), listing)
    elif not quiet:
        print(summary, file=sys.stderr)
    return names, np.concatenate(arrays)


def load_stored_examples(
    directory: Path, spec: EnvSpec, sensors: Sequence[SensorSpec] = ()
) -> Observations:
    """Load a run's copy of its examples, as `load_examples` does.

    A run is saved without symlinks and can come from someone else, so a symlink that leaves
    `directory` is an error.
    """
    validate_no_external_symlinks(directory)
    return load_examples(directory, spec, sensors)


def save_observations(
    observations: Observations, directory: Path, interface: EnvInterface, image_size: int
) -> None:
    """Write PNG files, `.npy` files and a contact sheet, which `load_examples` restores exactly."""
    directory.mkdir(parents=True, exist_ok=True)
    arrays = split_sensors(observations, interface, image_size)
    for sensor, array in zip(interface.sensors, arrays, strict=True):
        if isinstance(sensor, VectorSpec):
            np.save(states.get_state_file(sensor, directory), array)
            continue
        image_directory = create_image_directory(directory, sensor, len(interface.camera_specs))
        for index, image in enumerate(array):
            Image.fromarray(image).save(image_directory / f"{index:04d}.png")
    if camera_count := len(interface.camera_specs):
        images = interface.get_observation_spec(image_size).get_images(observations)
        write_contact_sheet(images, directory, _CONTACT_SHEET_COLUMNS // camera_count)


def split_sensors(
    observations: Observations, interface: EnvInterface, image_size: int
) -> list[np.ndarray]:
    """Return an array for each of `interface.sensors`: RGB images, or (count, *shape) vectors."""
    observation_spec = interface.get_observation_spec(image_size)
    arrays, start = [], 0
    if interface.camera_specs:
        arrays += split_cameras(observation_spec.get_images(observations))
    for vector_spec in interface.vector_specs:
        rows = observation_spec.get_state(observations)[:, start : start + vector_spec.size]
        arrays.append(rows.reshape(-1, *vector_spec.shape))
        start += vector_spec.size
    return arrays


def create_image_directory(directory: Path, camera: SensorSpec, camera_count: int) -> Path:
    """Return the directory of a camera's images. Each of several cameras gets a subdirectory."""
    image_directory = directory / discovery.get_file_stem(camera) if camera_count > 1 else directory
    image_directory.mkdir(exist_ok=True)
    return image_directory


def write_contact_sheet(images: np.ndarray, directory: Path, column_count: int) -> None:
    """Write a grid of the first `images`, with shape (count, height, width, 3 * cameras)."""
    grid = make_grid(concatenate_cameras(images[:_MAX_CONTACT_SHEET_IMAGES]), column_count)
    Image.fromarray(grid).save(
        directory / discovery.CONTACT_SHEET_FILENAME, quality=95, subsampling=0
    )


def split_validation(
    examples: Observations, validation_fraction: float, seed: int
) -> tuple[Observations, Observations]:
    """Split at random into training and validation examples, rounding the latter's count down."""
    order = RandomStream.VALIDATION_SPLIT.make_generator(seed).permutation(len(examples))
    validation, training = np.split(order, [int(validation_fraction * len(examples))])
    return examples[training], examples[validation]


def _load_set(
    source: Path | InMemoryExamples,
    spec: EnvSpec,
    sensors: Sequence[SensorSpec],
    noun: str,
    quiet: bool,
) -> _ExampleSet:
    camera_specs = [sensor for sensor in sensors if isinstance(sensor, CameraSpec)]
    vector_specs = [sensor for sensor in sensors if isinstance(sensor, VectorSpec)]
    if not isinstance(source, Path):
        data = _convert_in_memory(source, spec, camera_specs, vector_specs)
    elif not camera_specs:
        data = _read_state_set(source, spec, vector_specs)
    elif is_generated_set(source):
        data = _read_generated_set(source, spec, camera_specs, vector_specs, quiet)
    else:
        data = _read_plain_set(source, spec, camera_specs, vector_specs, quiet)
    origin = source if isinstance(source, Path) else f"{noun}s"
    counts = list(map(len, data.images + data.vectors))
    if len(set(counts)) > 1:
        raise RceVisionError(
            f"{discovery.format_names(sensors)} have unequal numbers of {noun}s: {counts}; "
            f"add or delete each {noun} for all of them together, in {origin}"
        )
    return _ExampleSet(
        list(data.names) or discovery.format_item_names(origin, range(counts[0])),
        concatenate_observations(data.images, data.vectors),
        _get_used_paths(source, data.paths, vector_specs) if isinstance(source, Path) else set(),
    )


def _convert_in_memory(
    source: InMemoryExamples,
    spec: EnvSpec,
    camera_specs: Sequence[CameraSpec],
    vector_specs: Sequence[VectorSpec],
) -> _SensorData:
    """Accept a dict of arrays, a list of dict observations, or one camera's or state's array."""
    has_dict_items = isinstance(source, Sequence) and source and isinstance(source[0], Mapping)
    if not (isinstance(source, Mapping) or has_dict_items):
        if not camera_specs:
            merged_spec = states.merge_vector_specs(vector_specs)
            return _SensorData([], [states.validate_rows(source, merged_spec, "examples")])
        if len(camera_specs) == 1 and not vector_specs:
            return _SensorData([resize_arrays(source, camera_specs[0], spec.image_size)], [])

    def extract_values(sensor: SensorSpec) -> Any:
        if isinstance(source, Mapping):
            return sensor.extract_value(source)
        return [sensor.extract_value(observation) for observation in source]

    return _SensorData(
        [resize_arrays(extract_values(camera), camera, spec.image_size) for camera in camera_specs],
        [states.validate_rows(extract_values(v), v, v.name) for v in vector_specs],
    )


def _read_state_set(source: Path, spec: EnvSpec, vector_specs: Sequence[VectorSpec]) -> _SensorData:
    manifest = read_state_manifest(source, spec) if is_generated_set(source) else None
    vectors = states.read_states(source, vector_specs)
    if manifest:
        manifest.validate_states(vectors[0], source)
    return _SensorData([], vectors)


def _read_generated_set(
    directory: Path,
    spec: EnvSpec,
    camera_specs: Sequence[CameraSpec],
    vector_specs: Sequence[VectorSpec],
    quiet: bool,
) -> _SensorData:
    """Read the examples that still have an image for every camera, each with its original row."""
    manifest = read_image_manifest(directory, spec, [camera.name for camera in camera_specs])
    stored_spec, cameras = CameraSpec.make_square(manifest.image_size), []
    camera_paths = discovery.find_camera_paths(directory, camera_specs)
    for camera_spec, path in zip(camera_specs, camera_paths, strict=True):
        # Moving an image to a subdirectory such as rejected/ removes it from the set.
        files = discovery.list_image_files(path, recursive=False)
        images = read_image_files(files, stored_spec, manifest.image_size, quiet=quiet)
        file_indices = manifest.identify_images(camera_spec.name, files, images)
        cameras.append({index: (files[i], images[i]) for index, i in file_indices.items()})
    indices = [index for index in cameras[0] if all(index in camera for camera in cameras)]
    discovery.validate_count(len(indices), f"with an image for every camera in {directory}")
    return _SensorData(
        [
            resize_arrays([camera[i][1] for i in indices], camera_spec, spec.image_size, directory)
            for camera, camera_spec in zip(cameras, camera_specs, strict=True)
        ],
        [
            # With any other length, the user has deleted rows as well.
            rows[indices] if len(rows) == manifest.count else rows
            for rows in states.read_states(directory, vector_specs)
        ],
        [camera[index][0] for camera in cameras for index in indices],
        [str(cameras[0][index][0]) for index in indices],
    )


def _read_plain_set(
    source: Path,
    spec: EnvSpec,
    camera_specs: Sequence[CameraSpec],
    vector_specs: Sequence[VectorSpec],
    quiet: bool,
) -> _SensorData:
    camera_paths = discovery.find_camera_paths(source, camera_specs)
    files = {
        path: discovery.list_image_files(path, recursive=path == source or not path.is_symlink())
        for path in camera_paths
        if path.is_dir()
    }
    discovery.validate_pairing(files)
    vectors = []
    if vector_specs:
        for path in camera_paths:
            if path not in files:
                listing = " and ".join(states.get_state_file(v, source).name for v in vector_specs)
                raise RceVisionError(
                    f"with proprioception, examples must be a directory of images with {listing}, "
                    f"not {path}"
                )
            discovery.validate_file_order(files[path])
        vectors = states.read_states(source, vector_specs)
    names, images = list[str](), []
    for path, camera_spec in zip(camera_paths, camera_specs, strict=True):
        if path in files:
            camera_names = list(map(str, files[path]))
            frames = read_image_files(files[path], camera_spec, spec.image_size, quiet=quiet)
        else:
            camera_names, frames = read_single_file(path, camera_spec, spec.image_size, quiet=quiet)
        names = names or camera_names
        images.append(frames)
    if all(map(discovery.is_video, camera_paths)):  # Simultaneous recordings differ in length.
        count = min(map(len, images))
        images = [subsample_evenly(frames, count) for frames in images]
        names = subsample_evenly(np.array(names), count).tolist()
    used_paths = [file for path in camera_paths for file in files.get(path, [path])]
    return _SensorData(images, vectors, used_paths, names)


def _get_used_paths(
    source: Path, image_paths: Sequence[Path], vector_specs: Sequence[VectorSpec]
) -> set[Path]:
    used = {*image_paths, *(states.get_state_file(spec, source) for spec in vector_specs)}
    used |= {path.parent for path in image_paths}  # A camera's directory can be a symlink.
    return used | {source / MANIFEST_FILENAME} if is_generated_set(source) else used
