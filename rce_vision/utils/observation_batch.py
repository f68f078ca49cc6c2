"""Observations as tensors."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class ObservationBatch(NamedTuple):
    """A batch of observations. A field is None where the environment has no such sensor."""

    images: Tensor | None = None
    """(batch, height, width, 3 * cameras) in [0, 255]; uint8 unless augmented. Any strides."""
    state: Tensor | None = None
    """(batch, state_dim), float32."""
    cached_features: Tensor | None = None
    """(batch, cameras, cache_dim): a frozen backbone's output, which replaces `images`."""

    @classmethod
    def from_numpy(
        cls, observations: np.ndarray, device: torch.device | None = None
    ) -> ObservationBatch:
        """Copy an array in one of the layouts of `ObservationSpec`."""
        fields = observations.dtype.names
        if fields:
            arrays = {field: observations[field] for field in fields}
        else:
            arrays = {"images" if observations.dtype == np.uint8 else "state": observations}
        return cls(**{name: torch.from_numpy(a.copy()).to(device) for name, a in arrays.items()})

    @classmethod
    def concatenate(cls, batches: Sequence[ObservationBatch]) -> ObservationBatch:
        fields = zip(*batches, strict=True)
        return cls(*(None if parts[0] is None else concatenate_rows(parts) for parts in fields))

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> ObservationBatch:
        return ObservationBatch(*(None if field is None else function(field) for field in self))


def concatenate_rows(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Like `torch.cat`, but keep the color planes of uint8 or float images contiguous."""
    if tensors[0].ndim - dim < 4:
        return torch.cat(list(tensors), dim)
    return torch.cat([tensor.movedim(-1, -3) for tensor in tensors], dim).movedim(-3, -1)
