"""Observations stored once on the learner's device, and read with their shift in one copy."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rce_vision.envs.observations import (
    Indices,
    Observations,
    ObservationSpec,
    concatenate_observations,
)
from rce_vision.errors import RceVisionError
from rce_vision.utils.observation_batch import ObservationBatch

_BACKBONE_BATCH_SIZE = 128


class FeatureCache(NamedTuple):
    """A frozen backbone whose output is stored, and read instead of the images."""

    compute_features: Callable[[Tensor], Tensor]
    """Maps images to (batch, cameras, feature_dim)."""
    feature_dim: int


class ImageStorage:
    """Images with replicate padding, so that a random shift is a crop.

    Each color channel is a contiguous plane, so an encoder reads its camera without a slow copy.
    """

    def __init__(
        self, capacity: int, spec: ObservationSpec, max_shift: int, device: torch.device
    ) -> None:
        self._image_shape = image_size, _, channels = spec.image_shape
        self._max_shift = max_shift
        size = image_size + 2 * max_shift
        self._padded = _allocate((capacity, channels, size, size), torch.uint8, device)
        # A crop lies within one span of memory, which starts at its first pixel.
        span_length = channels * size**2 - 2 * max_shift * (size + 1)
        self._spans = self._padded.flatten().unfold(0, span_length, 1)

    def write(self, indices: Tensor, images: np.ndarray) -> None:
        padding = (self._max_shift, self._max_shift)
        padded = np.pad(np.moveaxis(images, -1, 1), ((0, 0), (0, 0), padding, padding), mode="edge")
        self._padded.index_copy_(0, indices, torch.from_numpy(padded).to(self._padded.device))

    def sample_crop_offsets(
        self, indices: Indices, rng: np.random.Generator, frame_stack: int
    ) -> Indices:
        """Return the flat offset of the first pixel of a random crop of each indexed image.

        The images of a frame stack share a shift, which would otherwise look like motion.
        """
        shape = (2, *indices.shape[:-1], indices.shape[-1] // frame_stack)
        top, left = rng.integers(2 * self._max_shift + 1, size=shape).repeat(frame_stack, axis=-1)
        offsets: Indices = indices * self._padded.stride(0) + top * self._padded.stride(2) + left
        return offsets

    def read_crops(self, offsets: Tensor) -> Tensor:
        """Map offsets, (batch,), to (batch, height, width, 3 * cameras)."""
        spans = self._spans.index_select(0, offsets)
        _, plane_stride, row_stride, _ = self._padded.stride()
        strides = (spans.stride(0), row_stride, 1, plane_stride)
        return spans.as_strided((len(offsets), *self._image_shape), strides)

    def read_unshifted(self, indices: Indices) -> np.ndarray:
        center = slice(self._max_shift, self._max_shift + self._image_shape[0])
        return self._padded[indices, :, center, center].movedim(1, -1).contiguous().cpu().numpy()


class ObservationStorage:
    """A fixed number of observations: uint8 images, float32 state vectors, or both."""

    def __init__(
        self,
        capacity: int,
        spec: ObservationSpec,
        max_shift: int,
        device: torch.device,
        feature_cache: FeatureCache | None = None,
    ) -> None:
        self.capacity = capacity
        self._spec = spec
        self._device = device
        self.images = ImageStorage(capacity, spec, max_shift, device) if spec.camera_count else None
        self._states = _allocate((capacity, spec.state_dim), torch.float32, device)
        self._feature_cache = feature_cache
        cache_dim = feature_cache.feature_dim if feature_cache else 0
        self._features = _allocate((capacity, spec.camera_count, cache_dim), torch.float32, device)

    def write(self, indices: Indices, observations: Observations) -> None:
        rows = self._to_tensor(indices)
        if self._spec.state_dim:
            self._states[rows] = self._to_tensor(self._spec.get_state(observations).copy())
        if self.images:
            self.images.write(rows, self._spec.get_images(observations))
        if self._feature_cache:
            images = self._to_tensor(self._spec.get_images(observations).copy())
            batches = map(self._feature_cache.compute_features, images.split(_BACKBONE_BATCH_SIZE))
            self._features[rows] = torch.cat(list(batches))

    def read_batches(
        self, indices: Indices, rng: np.random.Generator, frame_stack: int = 1
    ) -> Iterator[ObservationBatch]:
        """Return a lazy sequence of randomly shifted batches, one for each row of `indices`.

        All random numbers are drawn now and sent to the device at once, so that reading a batch
        never waits for the host.
        """
        offsets = (
            self.images.sample_crop_offsets(indices, rng, frame_stack) if self.images else indices
        )
        return map(self._read, self._to_tensor(indices), self._to_tensor(offsets), strict=True)

    def read_unshifted(self, indices: Indices) -> Observations:
        images = [self.images.read_unshifted(indices)] if self.images else []
        states = [self._states[indices].cpu().numpy()] if self._spec.state_dim else []
        return concatenate_observations(images, states)

    def subsample_states(self, size: int, max_count: int) -> Tensor:
        """Return up to `max_count` evenly spaced state vectors from the first `size`."""
        return self._states[torch.linspace(0, size - 1, min(size, max_count)).round().long()]

    def _read(self, indices: Tensor, crop_offsets: Tensor) -> ObservationBatch:
        state = self._states[indices] if self._spec.state_dim else None
        if self._feature_cache:
            return ObservationBatch(state=state, cached_features=self._features[indices])
        return ObservationBatch(
            self.images.read_crops(crop_offsets) if self.images else None, state
        )

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)


def _allocate(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    try:
        return torch.empty(shape, dtype=dtype, device=device)
    except RuntimeError as error:
        if device.type == "cuda" and not isinstance(error, torch.OutOfMemoryError):
            raise
        gigabytes = np.prod(shape, dtype=float) * dtype.itemsize / 1e9
        raise RceVisionError(
            f"{shape[0]} observations need {gigabytes:.1f} GB, more than {device} has; "
            "lower replay_size"
        ) from error
