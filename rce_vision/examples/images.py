"""Conversion of image files, videos and arrays to one camera's images.

Every public function returns images as uint8 with shape (count, image_size, image_size, 3).
"""

import os
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rce_vision.envs.conversion import to_pixel_array
from rce_vision.envs.interface import CameraSpec, get_layout
from rce_vision.errors import RceVisionError
from rce_vision.examples.decoding import (
    infer_bit_depth,
    normalize_image,
    open_image,
    read_16_bit_samples,
)
from rce_vision.examples.discovery import (
    IMAGE_SUFFIXES,
    VIDEO_SUFFIXES,
    format_item_names,
    is_video,
    validate_count,
)
from rce_vision.examples.video import read_video_frames
from rce_vision.utils.progress import track_progress
from rce_vision.utils.serialization import open_array

InMemoryExamples = np.ndarray | Sequence[Any] | Mapping[str, Any]
"""A sequence of images or observations, or a dict with such a sequence for each sensor."""

_MAX_DECODER_THREADS = 4  # Each holds a full-resolution image.
_MAX_CROPPED_FRACTION = 0.35
"""Admits 3:2 images for a square camera, but not 3:4 images for a 4:3 camera."""
_MAX_WIDESCREEN_CROPPED_FRACTION = 0.45
"""Admits 16:9 video for a square camera: a wider format only adds field of view at the sides."""


def read_single_file(
    file: Path, camera_spec: CameraSpec, image_size: int, *, quiet: bool
) -> tuple[list[str], np.ndarray]:
    """Read one image, a video or a `.npy` file, and return each image's name and the images."""
    suffix = file.suffix.lower()
    if suffix in IMAGE_SUFFIXES:
        return [str(file)], read_image_files([file], camera_spec, image_size, quiet=quiet)
    if file.is_file() and is_video(file):
        frames = track_progress(read_video_frames(file), "Reading the video", None, quiet=quiet)
        images = {i: _resize_example(frame, camera_spec, image_size, file) for i, frame in frames}
        return format_item_names(file, images), np.stack(list(images.values()))
    if file.is_file() and suffix == ".npy":
        resized = resize_arrays(open_array(file), camera_spec, image_size, file)
        return format_item_names(file, range(len(resized))), resized
    raise RceVisionError(
        f"{file} is not a directory, an image, a video ({', '.join(VIDEO_SUFFIXES)}) or a .npy file"
    )


def read_image_files(
    files: Sequence[Path], camera_spec: CameraSpec, image_size: int, *, quiet: bool
) -> np.ndarray:
    """Decode `files` in parallel, keeping their order."""

    def read_samples(file: Path) -> np.ndarray | None:
        with open_image(file) as image:
            return read_16_bit_samples(image)

    def read_example(file: Path) -> np.ndarray:
        with open_image(file) as image:
            # A JPEG can be decoded at a half, a quarter or an eighth of its size.
            image.draft(None, (2 * max(*camera_spec.size, image_size),) * 2)
            return _resize_example(normalize_image(image, bit_depth), camera_spec, image_size, file)

    with (
        warnings.catch_warnings(action="ignore"),  # Pillow warns about size and damaged tags.
        ThreadPoolExecutor(min(_MAX_DECODER_THREADS, os.cpu_count() or 1)) as executor,
    ):
        # Of 8-bit files this reads only the headers, so a bad last file is reported at once.
        bit_depth = infer_bit_depth(map(read_samples, files))
        try:
            images = executor.map(read_example, files)
            return np.stack(
                list(track_progress(images, "Reading examples", len(files), quiet=quiet))
            )
        finally:
            executor.shutdown(cancel_futures=True)


def resize_arrays(
    images: Any, camera_spec: CameraSpec, image_size: int, source: object = "examples"
) -> np.ndarray:
    """Convert a sequence of arrays or Pillow images. `source` names it in error messages."""
    if not hasattr(images, "__len__") or getattr(images, "shape", None) in (camera_spec.shape, ()):
        raise RceVisionError(f"{source} must have images along a first axis, even for one image")
    validate_count(len(images), source)
    bit_depth = infer_bit_depth(
        read_16_bit_samples(image) for image in images if isinstance(image, Image.Image)
    )
    resized = []
    for image in images:
        if not isinstance(image, Image.Image):
            image = _convert_array(image, camera_spec, source)
        image = normalize_image(image, bit_depth)
        resized.append(_resize_example(image, camera_spec, image_size, source))
    return np.stack(resized)


def _convert_array(array: Any, camera_spec: CameraSpec, source: object) -> Image.Image:
    pixels = to_pixel_array(array)
    value_range = camera_spec.value_range if pixels.dtype.kind == "f" else None
    if not get_layout(pixels.shape) or not (value_range or pixels.dtype == np.uint8):
        raise RceVisionError(
            f"each image in {source} must be uint8 grayscale, RGB or RGBA, or have the format of "
            f"an observation; one is {pixels.dtype} with shape {pixels.shape}"
        )
    array_spec = CameraSpec(name=camera_spec.name, shape=pixels.shape, value_range=value_range)
    return array_spec.to_image(pixels)


def _resize_example(
    image: Image.Image, camera_spec: CameraSpec, image_size: int, source: object
) -> np.ndarray:
    """Center-crop and resize `image`, unless the crop is large enough to remove the goal.

    Padding or stretching would keep the goal, but would let the classifier recognize examples
    by their borders or proportions, so that no observation ever scores as a success.
    """
    width, height = camera_spec.size
    relative_aspect_ratio = (image.width / image.height) / (width / height)
    cropped_fraction = 1 - min(relative_aspect_ratio, 1 / relative_aspect_ratio)
    is_widescreen = relative_aspect_ratio > 1 and width >= height
    limit = _MAX_WIDESCREEN_CROPPED_FRACTION if is_widescreen else _MAX_CROPPED_FRACTION
    if cropped_fraction > limit and image.size != (image_size, image_size):
        raise RceVisionError(
            f"{source} has the aspect ratio {image.width / image.height:.2f}:1 but camera "
            f"{camera_spec.name!r} has {width / height:.2f}:1 ({width}x{height}), so a center crop "
            f"would discard {cropped_fraction:.0%} of the image, possibly with the goal. Retake "
            "the examples in the camera's orientation, or crop them to the camera's field of view"
        )
    return camera_spec.resize_image(image, image_size)
