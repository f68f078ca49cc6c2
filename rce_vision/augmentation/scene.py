"""Augmentation that imitates other lighting and other surfaces, for robustness to both."""

import functools
import math

import torch
from torch import Tensor

from rce_vision.augmentation.layout import copy_to_planes, view_samples
from rce_vision.utils.observation_batch import ObservationBatch

_BANK_SIZE = 512
_BRIGHTNESS = 0.45
_SATURATION = 0.25
_ILLUMINANT_INDICES = list(range(2, 13))
"""Rows of kornia's black-body table: 4,000 K to 9,000 K."""
_PROBE_INTENSITY = 0.2
"""Low enough that no lighting transform clips it."""
_KEY_RADIUS_RANGE = (20, 70)
"""In RGB distance, out of 255."""
_MAX_TEXTURE_CHROMA = 50
_ROUGHNESS_RANGE = (0.4, 1.0)


class SceneAugmentation:
    """Retextures one surface, then changes the lighting, in a fraction of a batch's samples.

    The surface is chroma-keyed: it is all pixels that are close in color to one random pixel of
    the first camera, so large regions are selected often and small objects rarely. Kornia's
    transforms are slow, so they generate banks of textures and color matrices once, from seed 0.

    Args:
        fraction: The fraction of the samples to augment; 0 is off.
    """

    def __init__(self, fraction: float) -> None:
        self._fraction = fraction

    def __call__(self, observations: ObservationBatch, frame_stack: int = 1) -> ObservationBatch:
        """A sample's frames and cameras share one key color, texture and lighting."""
        images = observations.images
        if not self._fraction or images is None:
            return observations
        samples, device = view_samples(images, frame_stack), images.device
        count = math.ceil(self._fraction * len(samples))
        indices = torch.randperm(len(samples))[:count].to(device)
        planes = copy_to_planes(samples[indices])
        matrices, textures = _generate_banks(samples.shape[-1], device)
        matrix_indices, texture_indices = torch.randint(_BANK_SIZE, (2, count, 1)).to(device)
        key_indices = torch.randint(planes.shape[-1], (count, 1, 1, 1)).to(device)
        radii = torch.empty(count, 1, 1, 1).uniform_(*_KEY_RADIUS_RANGE).to(device)

        key_colors = planes[:, :1].take_along_dim(key_indices, dim=-1)
        is_surface = (planes - key_colors).square_().sum(2, keepdim=True) < radii**2
        planes.lerp_(textures[texture_indices], is_surface.float())
        planes = (matrices[matrix_indices] @ planes).clamp_(0, 255)
        augmented = images.to(torch.float32, copy=True)
        view_samples(augmented, frame_stack)[indices] = planes.view(count, *samples.shape[1:])
        return observations._replace(images=augmented)


@functools.cache
def _generate_banks(image_size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return color matrices, (bank, 3, 3), and textures in [0, 255], (bank, 3, image_size**2)."""
    from kornia import augmentation  # Slow to import, and off by default.
    from kornia.contrib import diamond_square

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        # Both transforms are linear in RGB, so the images of the primaries are their matrix.
        primaries = _PROBE_INTENSITY * torch.eye(3).expand(_BANK_SIZE, 3, 3)[..., None]
        primaries = augmentation.ColorJitter(_BRIGHTNESS, saturation=_SATURATION)(primaries)
        illuminant = augmentation.RandomPlanckianJitter(select_from=_ILLUMINANT_INDICES, p=0.75)
        matrices = illuminant(primaries)[..., 0] / _PROBE_INTENSITY

        roughness = torch.empty(_BANK_SIZE).uniform_(*_ROUGHNESS_RANGE)
        shape = (_BANK_SIZE, 1, image_size, image_size)
        plasma = diamond_square(shape, roughness, normalize_range=(0, 1)).flatten(2)
        # A random gain turns the plasma into anything from a plain color to sharp patches.
        weights = ((plasma - 0.5) * 10 * torch.rand(_BANK_SIZE, 1, 1) ** 2 + 0.5).clamp(0, 1)
        chroma = _MAX_TEXTURE_CHROMA * (2 * torch.rand(2, _BANK_SIZE, 3, 1) - 1)
        first, second = (255 * torch.rand(2, _BANK_SIZE, 1, 1) + chroma).clamp(0, 255)
    return matrices.to(device), first.lerp(second, weights).to(device)
