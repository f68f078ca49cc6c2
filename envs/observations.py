"""The layout of observations: images, a state vector, or both."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Observations = NDArray[Any]
"""An array whose first axis indexes observations, in a layout of `ObservationSpec`."""
Actions = NDArray[np.float32]
Indices = NDArray[np.int64]


class ObservationSpec(NamedTuple):
    """Describes an observation, which has one of three layouts.

    - Images only: uint8 with shape `image_shape`, three channels for each camera.
    - State only: float32 with shape (state_dim,).
    - Both: a structured scalar, with those arrays as its fields `images` and `state`.
    """

    image_size: int
    camera_count: int = 1
    state_dim: int = 0

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.image_size, self.image_size, 3 * self.camera_count

    def get_images(self, observations: Observations) -> NDArray[np.uint8]:
        """Return a view with shape (..., *image_shape). Requires at least one camera."""
        return observations["images"] if self.state_dim else observations

    def get_state(self, observations: Observations) -> NDArray[np.float32]:
        """Return a view with shape (..., state_dim). Requires a nonzero `state_dim`."""
        return observations["state"] if self.camera_count else observations

    def map_images(
        self, observations: Observations, function: Callable[[np.ndarray], np.ndarray]
    ) -> Observations:
        """Apply `function` to the images. It may return consecutive copies of each image."""
        images = function(self.get_images(observations))
        if not self.state_dim:
            return images
        state = self.get_state(observations).repeat(len(images) // len(observations), axis=0)
        return concatenate_observations([images], [state])

    def from_bytes(self, rows: NDArray[np.uint8]) -> Observations:
        """Reinterpret (count, bytes) as observations, or as the result of `to_float_rows`."""
        if not self.camera_count:
            return rows.view(np.float32)
        if not self.state_dim:
            return rows.reshape(-1, *self.image_shape)
        dtype = _make_structured_dtype(self.image_shape, self.state_dim)
        if rows.shape[1] == dtype.itemsize:
            return rows.view(dtype)[:, 0]
        pixels, state = np.split(rows.view(np.float32), [-self.state_dim], axis=1)
        images = pixels.astype(np.uint8).reshape(-1, *self.image_shape)
        return concatenate_observations([images], [state])


def concatenate_observations(
    images: Sequence[np.ndarray], vectors: Sequence[np.ndarray]
) -> Observations:
    """Combine sensor outputs into one observation, or into a batch.

    Args:
        images: For each camera, uint8 with shape (..., size, size, 3).
        vectors: For each vector sensor, an array with shape (..., length).
    """
    if not vectors:
        return np.concatenate(images, axis=-1)
    state = np.concatenate(vectors, axis=-1, dtype=np.float32)
    if not images:
        return state
    channels = np.concatenate(images, axis=-1)
    dtype = _make_structured_dtype(channels.shape[-3:], state.shape[-1])
    observations = np.empty(state.shape[:-1], dtype)
    observations["images"], observations["state"] = channels, state
    return observations


def to_float_rows(observations: Observations) -> np.ndarray:
    """Flatten structured observations to float32 rows; return other layouts unchanged.

    Stored content hashes and version 1 snapshots are defined on these rows.
    """
    if not observations.dtype.names:
        return observations
    pixels = observations["images"].reshape(len(observations), -1)
    return np.concatenate([pixels, observations["state"]], axis=1, dtype=np.float32)


def _make_structured_dtype(image_shape: tuple[int, ...], state_dim: int) -> np.dtype[np.void]:
    return np.dtype([("images", np.uint8, image_shape), ("state", np.float32, (state_dim,))])
