"""The state vectors of an example set: full states, or the proprioception beside its images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rce_vision.envs.interface import STATES, VectorSpec
from rce_vision.errors import RceVisionError
from rce_vision.examples.discovery import get_file_stem, validate_count
from rce_vision.utils.serialization import open_archive, open_array

_DEFAULT_ARRAY_NAMES = (STATES, "observations")
_MAX_ARCHIVE_BYTES = 100_000_000


def get_state_file(vector_spec: VectorSpec, directory: Path) -> Path:
    return directory / f"{get_file_stem(vector_spec)}.npy"


def read_states(source: Path, vector_specs: Sequence[VectorSpec]) -> list[np.ndarray]:
    """Read float32 arrays that concatenate to shape (count, state_dim).

    Args:
        source: A directory with a `.npy` file for each sensor, a `.npz` file with an array for
            each, or a `.npy` or `.npz` file with one array for all of them.
        vector_specs: The sensors, in the order of the state vector.
    """
    if source.is_dir():
        files = [(get_state_file(spec, source), spec) for spec in vector_specs]
        return [rows for file, spec in files for rows in _read_state_file(file, [spec])]
    return _read_state_file(source, vector_specs)


def merge_vector_specs(vector_specs: Sequence[VectorSpec]) -> VectorSpec:
    """Return the spec of one array that has the values of all `vector_specs`."""
    if len(vector_specs) == 1:
        return vector_specs[0]
    return VectorSpec(name=STATES, shape=(sum(spec.size for spec in vector_specs),))


def validate_rows(values: Any, vector_spec: VectorSpec, source: object) -> np.ndarray:
    """Return `values` as float32 with shape (count, size). `source` names them in errors."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise RceVisionError(f"the rows of {source} are not all of one length") from error
    if array.shape[1:] == (1, *vector_spec.shape):  # Batched simulators add an axis of length one.
        array = array[:, 0]
    if array.ndim != 1 + len(vector_spec.shape):
        expected = ", ".join(map(str, ("examples", *vector_spec.shape)))
        is_trajectory = array.shape[2:] == vector_spec.shape
        hint = "; give single states, not trajectories" if is_trajectory else ""
        raise RceVisionError(f"{source} must have the shape ({expected}), not {array.shape}{hint}")
    validate_count(len(array), source)
    return vector_spec.to_rows(array, f"each example in {source}")


def _read_state_file(file: Path, vector_specs: Sequence[VectorSpec]) -> list[np.ndarray]:
    merged_spec = merge_vector_specs(vector_specs)
    if not file.is_file():
        raise RceVisionError(f"there are no examples of {merged_spec.name} at {file}")
    if file.suffix.lower() == ".npy":
        return [validate_rows(open_array(file), merged_spec, file)]
    if file.suffix.lower() != ".npz":
        raise RceVisionError(f"{file} is not a .npy or .npz file")
    with open_archive(file, _MAX_ARCHIVE_BYTES) as archive:
        specs_by_name = {spec.name: spec for spec in vector_specs}
        if not (vector_specs[0].keys and specs_by_name.keys() <= set(archive)):
            specs_by_name = {_select_array_name(archive, file): merged_spec}
        try:
            return [
                validate_rows(archive[name], spec, file) for name, spec in specs_by_name.items()
            ]
        except ValueError as error:  # The archive is intact, but contains pickled objects.
            raise RceVisionError(f"cannot read the array in {file}: {error}") from error


def _select_array_name(archive: Mapping[str, np.ndarray], file: Path) -> str:
    names = [name for name in _DEFAULT_ARRAY_NAMES if name in list(archive)] or list(archive)
    if len(names) != 1:
        raise RceVisionError(
            f"{file} must contain one array, one named {' or '.join(_DEFAULT_ARRAY_NAMES)}, or one "
            f"for each key of a dict observation; it has: {', '.join(archive) or 'none'}"
        )
    return names[0]
