"""Optional color and affine augmentation. The replay storage applies the random shift."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from rce_vision.augmentation.layout import copy_to_planes, view_samples
from rce_vision.utils.observation_batch import ObservationBatch

_LUMA_WEIGHTS = (0.299, 0.587, 0.114)


class JitterAugmentation:
    """Augments each sample of a batch independently.

    Kornia samples the parameters. Its transforms make many passes over the images, so each is
    applied here in one: as a color matrix, and as a sampling grid.

    Args:
        color: Strength of the brightness, contrast and saturation changes; 0 is off.
        affine: Maximum zoom, as a fraction, and rotation, in radians; 0 is off.
    """

    def __init__(self, color: float, affine: float) -> None:
        if color or affine:
            from kornia import augmentation  # Slow to import, and off by default.
        self.color_jitter = augmentation.ColorJitter(color, color, color) if color else None
        self.random_affine = None
        if affine:
            scale = (1 - affine, 1 + affine)
            self.random_affine = augmentation.RandomAffine(
                math.degrees(affine), scale=scale, padding_mode="border", p=1
            )

    def __call__(self, observations: ObservationBatch, frame_stack: int = 1) -> ObservationBatch:
        """A frame stack shares one transform, since a difference would look like motion."""
        if observations.images is None or not (self.color_jitter or self.random_affine):
            return observations
        samples = view_samples(observations.images, frame_stack)
        planes = copy_to_planes(samples)
        shape = torch.Size((len(samples), 3, *samples.shape[-2:]))
        if self.color_jitter:
            planes = _adjust_colors(planes, self.color_jitter.forward_parameters(shape))
        if self.random_affine:
            planes = _warp_planes(planes, self.random_affine.forward_parameters(shape), shape[-1])
        images = planes.view(samples.shape).flatten(0, 1).movedim(1, -1)
        return observations._replace(images=images)


def _adjust_colors(planes: Tensor, parameters: dict[str, Tensor]) -> Tensor:
    """Apply `ColorJitter` to (batch, views, 3, pixels), but clip only the final result."""
    brightness, contrast, saturation = (
        parameters[f"{name}_factor"].to(planes.device).view(-1, 1, 1, 1)
        for name in ("brightness", "contrast", "saturation")
    )
    luma, identity = planes.new_tensor([_LUMA_WEIGHTS]), torch.eye(3, device=planes.device)
    matrices = brightness * contrast * (saturation * identity + (1 - saturation) * luma)
    offsets = brightness * (1 - contrast) * (luma @ planes.mean(-1, keepdim=True))
    return (matrices @ planes).add_(offsets).clamp_(0, 255)


def _warp_planes(planes: Tensor, parameters: dict[str, Tensor], size: int) -> Tensor:
    """Apply `RandomAffine`'s rotation and zoom about the center, with border padding."""
    angle, scale = parameters["angle"].deg2rad(), parameters["scale"][:, 0]
    cosine, sine = angle.cos() / scale, angle.sin() / scale
    matrices = torch.stack([cosine, sine, -sine, cosine], dim=1).view(-1, 2).to(planes.device)
    axis = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=planes.device)
    coordinates = matrices @ torch.cartesian_prod(axis, axis).flip(1).T
    grid = coordinates.view(-1, 2, size, size).movedim(1, -1)
    channels = planes.view(len(planes), -1, size, size)
    warped = functional.grid_sample(channels, grid, padding_mode="border", align_corners=False)
    return warped.view(planes.shape)
