"""Random blur, noise and JPEG compression, so that file artifacts carry no information.

Without them, the critic separates examples from real successes by JPEG blocks or sharpness, and
learning collapses. With them, replay contains every such artifact too.
"""

import dataclasses
import io
import zlib

import numpy as np
from PIL import Image, ImageFilter

from rce_vision.envs.observations import Observations, ObservationSpec
from rce_vision.replay.buffer import Episode
from rce_vision.utils.visualization import split_cameras

_UNCHANGED_PROBABILITY = 0.25
_BLUR_NOISE_JPEG_PROBABILITIES = (0.4, 0.25, 0.75)
_BLUR_RADIUS_RANGE = (0.3, 0.9)
_NOISE_STD_RANGE = (1, 5)
_JPEG_QUALITY_RANGE = (40, 96)
_MAX_EXAMPLE_COPIES = 8
_MAX_DEGRADED_EXAMPLES = 2000


def degrade_episode(episode: Episode, spec: ObservationSpec, frame_stack: int = 1) -> Episode:
    """Seeded by the episode, so that snapshots can store clean images, which compress better."""
    rng = np.random.default_rng(zlib.crc32(episode.actions.tobytes()))
    # A change of degradation would look like motion, so each one lasts for several stacks.
    run_length = 1 + 5 * (frame_stack - 1)
    observations = spec.map_images(
        episode.observations, lambda images: degrade_images(images, rng, run_length)
    )
    return dataclasses.replace(episode, observations=observations)


def degrade_examples(
    examples: Observations, spec: ObservationSpec, rng: np.random.Generator
) -> Observations:
    """Return up to 8 differently degraded copies of each example."""
    copies = int(np.clip(_MAX_DEGRADED_EXAMPLES // len(examples), 1, _MAX_EXAMPLE_COPIES))
    return spec.map_images(examples, lambda images: degrade_images(images.repeat(copies, 0), rng))


def degrade_images(images: np.ndarray, rng: np.random.Generator, run_length: int = 1) -> np.ndarray:
    """Return a degraded copy of (count, size, size, 3 * cameras) uint8 images.

    Each run of `run_length` consecutive images gets the same degradation.
    """
    degraded = images.copy()
    seeds = rng.integers(2**32, size=len(degraded)).repeat(run_length)
    for image, seed in zip(degraded, seeds, strict=False):
        image_rng = np.random.default_rng(seed)
        if image_rng.random() >= _UNCHANGED_PROBABILITY:
            for view in split_cameras(image):
                _degrade_in_place(view, image_rng)
    return degraded


def _degrade_in_place(image: np.ndarray, rng: np.random.Generator) -> None:
    is_blurred, is_noisy, is_compressed = rng.random(3) < _BLUR_NOISE_JPEG_PROBABILITIES
    if is_blurred:
        image[:] = _blur_image(image, rng.uniform(*_BLUR_RADIUS_RANGE))
    if is_noisy:
        noise = rng.uniform(*_NOISE_STD_RANGE) * rng.standard_normal(image.shape, np.float32)
        image[:] = (image + noise).round().clip(0, 255)
    if is_compressed:
        image[:] = _compress_image(image, int(rng.integers(*_JPEG_QUALITY_RANGE)))


def _blur_image(image: np.ndarray, radius: float) -> np.ndarray:
    return np.asarray(Image.fromarray(image).filter(ImageFilter.GaussianBlur(radius)))


def _compress_image(image: np.ndarray, quality: int) -> np.ndarray:
    encoded = io.BytesIO()
    Image.fromarray(image).save(encoded, "JPEG", quality=quality)
    return np.asarray(Image.open(encoded))
