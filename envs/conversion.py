"""Conversion of the array types that environments return to NumPy."""

from typing import Any

import numpy as np


def to_numpy(value: Any) -> np.ndarray:
    """Convert an array-like value, including a torch tensor on any device."""
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def to_pixel_array(value: Any) -> np.ndarray:
    """Convert an image, drop a batch axis of one, and cast integers in [0, 255] to uint8.

    ManiSkill returns batched tensors, and PyBullet int64. Nothing is validated here.
    """
    pixels = to_numpy(value)
    if pixels.ndim == 4 and len(pixels) == 1:
        pixels = pixels[0]
    is_wide_integer = pixels.dtype.kind in "iu" and pixels.itemsize > 1
    if is_wide_integer and pixels.size and 0 <= pixels.min() <= pixels.max() <= 255:
        return pixels.astype(np.uint8)
    return pixels
