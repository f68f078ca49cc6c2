"""The manifest of a generated example set: how it was generated, and which examples it has."""

import collections
import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic

from rce_vision.envs.observations import Observations, to_float_rows
from rce_vision.envs.registry import ADROIT_TASKS, get_camera, has_goal_marker
from rce_vision.envs.spec import IMAGE_SIZES, EnvSpec
from rce_vision.envs.tasks.corruption import CorruptionConfig
from rce_vision.envs.views import GoalMarker, Rendering
from rce_vision.errors import RceVisionError
from rce_vision.examples.discovery import MAX_EXAMPLES
from rce_vision.utils.serialization import read_versioned_json

FORMAT_VERSION = 1
MANIFEST_FILENAME = "manifest.json"
_GENERATION_LIBRARIES = ("mujoco", "metaworld", "fast-simplification", "numpy")
_EXAMPLE_HASH_LENGTH = 16
_IDENTIFYING_KEYS = ("format_version", "task", "versions", "sha256")
_MIN_IDENTIFYING_KEYS = 3


class _ManifestHeader(pydantic.BaseModel):
    format_version: int
    task: str


class Manifest(_ManifestHeader):
    count: Annotated[int, pydantic.Field(ge=1, le=MAX_EXAMPLES)]
    seed: int
    flaws: CorruptionConfig = CorruptionConfig()
    versions: dict[str, str]
    sha256: str
    """Hash of the decoded pixels or states, which renaming or recompressing does not change."""
    example_hashes: dict[str, list[str]] = {}
    """For each camera, or for the states, a hash of every example. Older sets have none."""

    @pydantic.model_validator(mode="after")
    def _validate_hash_counts(self) -> Self:
        if any(len(hashes) != self.count for hashes in self.example_hashes.values()):
            raise ValueError(f"example_hashes must have count={self.count} hashes for each sensor")
        return self


class StateManifest(Manifest):
    made_by: Literal["a script, in simulation"] = "a script, in simulation"

    def validate_states(self, states: np.ndarray, directory: Path) -> None:
        """Require every row of `states` to be a generated one. Rows can have been deleted."""
        known_hashes = {value for hashes in self.example_hashes.values() for value in hashes}
        is_subset = known_hashes.issuperset(map(_compute_example_hash, states))
        if not is_subset and compute_content_hash(states) != self.sha256:
            raise RceVisionError(
                f"the {len(states)} states in {directory} are not among the {self.count} that its "
                f"manifest describes; if you changed them on purpose, delete {MANIFEST_FILENAME}"
            )


class ImageManifest(Manifest):
    camera: dict[str, float | tuple[float, ...]]
    rendering: Rendering
    goal_marker: GoalMarker = "sphere"
    perturbations: tuple[str, ...] = ()
    image_size: Annotated[int, pydantic.Field(ge=IMAGE_SIZES[0], le=IMAGE_SIZES[-1])]

    def identify_images(
        self, camera: str, files: Sequence[Path], images: np.ndarray
    ) -> dict[int, int]:
        """Match the remaining images of a camera to the examples that were generated.

        Args:
            camera: The camera's name. It is ignored if the set has only one.
            files: The camera's image files.
            images: Their pixels, with shape (len(files), image_size, image_size, 3).

        Returns:
            A map from example index to index in `files`. A second copy of an image is omitted.

        Raises:
            RceVisionError: If an image was added or edited.
        """
        if not self.example_hashes:
            return self._identify_by_name(files, images)
        if len(self.example_hashes) == 1:
            (camera,) = self.example_hashes
        indices_by_hash = collections.defaultdict(list)
        for index, example_hash in enumerate(self.example_hashes[camera]):
            indices_by_hash[example_hash].append(index)
        file_indices: dict[int, int] = {}
        for file_index, (file, image) in enumerate(zip(files, images, strict=True)):
            if not (indices := indices_by_hash.get(_compute_example_hash(image))):
                raise _make_foreign_image_error(str(file))
            if unused := [index for index in indices if index not in file_indices]:
                # Only its name distinguishes an image from an identical one.
                named_index = _parse_index(file)
                file_indices[named_index if named_index in unused else unused[0]] = file_index
        return file_indices

    def _identify_by_name(self, files: Sequence[Path], images: np.ndarray) -> dict[int, int]:
        if compute_content_hash(images) == self.sha256:
            return {index: index for index in range(len(files))}
        for file in files:
            if not 0 <= _parse_index(file) < self.count:
                raise _make_foreign_image_error(str(file))
        if len(files) >= self.count:
            raise _make_foreign_image_error(f"an image in {files[0].parent}")
        return {_parse_index(file): file_index for file_index, file in enumerate(files)}


def build_manifest(
    arrays: Mapping[str, np.ndarray], spec: EnvSpec, seed: int, corruption: CorruptionConfig
) -> Manifest:
    """Describe a generated set.

    Args:
        arrays: Each camera's images by name, or for a state task, its states.
        spec: The environment that generated the set.
        seed: The seed of the generation.
        corruption: The corruption settings of the set.
    """
    libraries = _GENERATION_LIBRARIES + ("gymnasium-robotics",) * (spec.task in ADROIT_TASKS)
    examples = np.concatenate(list(arrays.values()), axis=-1)
    fields: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "task": spec.task,
        "count": len(examples),
        "seed": seed,
        "flaws": corruption,
        "versions": {library: version(library) for library in libraries},
        "sha256": compute_content_hash(examples),
        "example_hashes": {
            name: list(map(_compute_example_hash, array)) for name, array in arrays.items()
        },
    }
    if examples.dtype != np.uint8:
        return StateManifest(**fields)
    return ImageManifest(
        camera=_get_camera_fields(spec),
        rendering=spec.rendering,
        goal_marker=spec.goal_marker,
        perturbations=spec.perturbations or (),
        image_size=examples.shape[1],
        **fields,
    )


def is_generated_set(source: Path) -> bool:
    """Return whether `source` is a directory that a built-in task generated.

    It is, even after examples were deleted. A `manifest.json` of another program does not count.
    A damaged one of this package does, so that loading reports it.
    """
    file = source / MANIFEST_FILENAME
    if not file.is_file():
        return False
    content = file.read_bytes()
    if not content:  # The manifest is written last.
        return any(source.glob("**/0000.png")) or (source / "states.npy").exists()
    try:
        fields = json.loads(content)
    except ValueError, RecursionError:
        return b'"format_version"' in content and b'"task"' in content
    keys = fields.keys() if isinstance(fields, dict) else ()
    return sum(key in keys for key in _IDENTIFYING_KEYS) >= _MIN_IDENTIFYING_KEYS


def read_state_manifest(directory: Path, spec: EnvSpec) -> StateManifest:
    """Read the manifest, and require it to be of `spec.task`."""
    _validate_task(directory, spec.task)
    return read_versioned_json(directory / MANIFEST_FILENAME, StateManifest, FORMAT_VERSION)


def read_image_manifest(directory: Path, spec: EnvSpec, cameras: Sequence[str]) -> ImageManifest:
    """Read the manifest, and require it to have `cameras` and to match a built-in `spec`."""
    if spec.is_built_in:
        _validate_task(directory, spec.task)
    manifest = read_versioned_json(directory / MANIFEST_FILENAME, ImageManifest, FORMAT_VERSION)
    stored_cameras = list(manifest.example_hashes)
    if max(len(cameras), len(stored_cameras)) > 1 and not set(cameras) <= set(stored_cameras):
        raise RceVisionError(
            f"{directory} was generated with the cameras {', '.join(stored_cameras) or 'default'}, "
            f"not {', '.join(cameras)}; give the same cameras to both commands"
        )
    if spec.is_built_in:
        if manifest.camera != (camera := _get_camera_fields(spec)):
            raise RceVisionError(
                f"{directory} was generated with another camera than {spec.task!r} uses: "
                f"{manifest.camera}, not {camera}; give the same viewpoint to both commands"
            )
        if manifest.image_size != spec.image_size:
            raise RceVisionError(
                f"{directory} was generated with image_size {manifest.image_size}, "
                f"not {spec.image_size}"
            )
        if manifest.rendering != spec.rendering:
            raise RceVisionError(
                f"{directory} has {manifest.rendering} rendering, not {spec.rendering}"
            )
        stored_names, names = (
            ",".join(each.perturbations or ["none"]) for each in (manifest, spec)
        )
        if stored_names != names:
            raise RceVisionError(
                f"{directory} was generated with perturbations {stored_names}, not {names}"
            )
        if has_goal_marker(spec.task) and manifest.goal_marker != spec.goal_marker:
            raise RceVisionError(
                f"{directory} was generated with goal_marker {manifest.goal_marker}, "
                f"not {spec.goal_marker}"
            )
    return manifest


def compute_content_hash(observations: Observations) -> str:
    """Return the SHA-256 hex digest that manifests and snapshots store."""
    return hashlib.sha256(to_float_rows(observations).tobytes()).hexdigest()


def _compute_example_hash(example: np.ndarray) -> str:
    return compute_content_hash(example)[:_EXAMPLE_HASH_LENGTH]


def _parse_index(file: Path) -> int:
    """Return the example index in a generated file's name, or -1 for any other name."""
    return int(file.stem) if file.stem.isdecimal() else -1


def _make_foreign_image_error(description: str) -> RceVisionError:
    return RceVisionError(
        f"{description} was added to a generated set, or edited; delete it. To mix in other "
        f"images, copy all of them to a directory with no {MANIFEST_FILENAME}. "
        "There, roughen is on by "
        "default, and a proprioception file needs exactly one row for each image"
    )


def _validate_task(directory: Path, task: str) -> None:
    stored_task = read_versioned_json(
        directory / MANIFEST_FILENAME, _ManifestHeader, FORMAT_VERSION
    ).task
    if stored_task != task:
        raise RceVisionError(f"{directory} contains examples of {stored_task!r}, not of {task!r}")


def _get_camera_fields(spec: EnvSpec) -> dict[str, Any]:
    return dataclasses.asdict(get_camera(spec.task, spec.viewpoint))
