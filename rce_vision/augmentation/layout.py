"""Conversion of image batches to channels-first, where operations over pixels are vectorized."""

import torch
from torch import Tensor


def view_samples(images: Tensor, frame_stack: int) -> Tensor:
    """View (batch * stack, size, size, 3 * cameras) as (batch, stack, 3 * cameras, size, size)."""
    return torch.unflatten(images, 0, (-1, frame_stack)).movedim(-1, 2)


def copy_to_planes(samples: Tensor) -> Tensor:
    """Copy the result of `view_samples` to contiguous float32, (batch, views, 3, size * size)."""
    planes = samples.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    return planes.view(len(samples), -1, 3, samples.shape[-1] ** 2)
