"""Image encoders, which the critic and the actor share."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_LN_2 = math.log(2)
_PATCH_SIZE = 4
_REGIONS_PER_SIDE = 4
_INVERSE_TEMPERATURE = 3
# These scales give the three kinds of statistic a similar standard deviation.
_POSITION_SCALE = 2
_PRESENCE_SCALE = 0.25
_REGION_SCALE = 0.3
_COLOR_VARIANCE_FLOOR = 4
_COLOR_SAMPLE_COUNT = 200


class Encoder(nn.Module):
    """Base class of image encoders. Each camera gets its own instance.

    A subclass is constructed as `cls(image_size, channels, feature_size, **encoder_options)`.
    Its `forward` maps (batch, image_size, image_size, 3), uint8 or float in [0, 255], to float32
    features with shape (batch, feature_size).
    """

    cache_dim: int = 0
    """If nonzero, replay stores the output of `run_backbone`, and updates call only `run_head`."""

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the output of `forward`, and keypoints if the encoder has them.

        Keypoints have shape (batch, channels, 3): two coordinates and a presence.
        """
        return self(images.contiguous()), None

    def fit_examples(self, images: np.ndarray) -> None:
        """Adapt to the example images, (count, size, size, 3) uint8, before training."""

    def load_pretrained_weights(self) -> None:
        """Called when a new run starts. Resuming and loading restore the run's own weights."""

    def run_backbone(self, images: Tensor) -> Tensor:
        """Map images to (batch, cache_dim) without trainable weights."""
        raise NotImplementedError

    def run_head(self, cached_features: Tensor) -> Tensor:
        """Map the output of `run_backbone` to (batch, feature_size)."""
        raise NotImplementedError


def build_projection(input_dim: int, feature_size: int) -> nn.Module:
    """Build DrQ-v2's trunk, which bounds features to [-1, 1]."""
    return nn.Sequential(nn.Linear(input_dim, feature_size), nn.LayerNorm(feature_size), nn.Tanh())


class KeypointEncoder(Encoder):
    """Two convolutions compute `channels` feature maps, each reduced to three statistics.

    The spatial softmax gives a keypoint's position, and the log-mean-exp its presence. The means
    over a coarse grid of regions give the arm's pose, which is the main cue to depth.
    """

    color_mean: Tensor
    whitening: Tensor
    cell_basis: Tensor
    region_basis: Tensor

    def __init__(self, image_size: int, channels: int, feature_size: int) -> None:
        super().__init__()
        # Each filter starts as a detector of one random color, which finds objects immediately.
        colors = functional.normalize(torch.randn(channels, 1, 1, 3), dim=-1)
        texture = torch.empty(channels, _PATCH_SIZE, _PATCH_SIZE, 3).uniform_(-0.015, 0.015)
        self.patch_weight = nn.Parameter(2 * colors / _PATCH_SIZE**2 + texture)
        self.patch_bias = nn.Parameter(torch.zeros(channels))
        self.mix = nn.Linear(channels, channels, bias=False)
        self.project = build_projection(channels * (3 + _REGIONS_PER_SIDE**2), feature_size)

        self.register_buffer("color_mean", torch.full((3,), 128.0))
        self.register_buffer("whitening", torch.eye(3) / 64)
        map_size = image_size // _PATCH_SIZE
        axis = torch.linspace(-_POSITION_SCALE, _POSITION_SCALE, map_size)
        cells = functional.pad(torch.cartesian_prod(axis, axis), (0, 1), value=1)
        pooling = functional.adaptive_avg_pool1d(torch.eye(map_size), _REGIONS_PER_SIDE)
        self.register_buffer("cell_basis", cells.T.contiguous(), persistent=False)
        self.register_buffer(
            "region_basis", _REGION_SCALE * _LN_2 * torch.kron(pooling, pooling), persistent=False
        )

    def fit_examples(self, images: np.ndarray) -> None:
        """Whiten colors by their covariance in `images`, which amplifies rare colors."""
        stride = max(1, len(images) // _COLOR_SAMPLE_COUNT)
        pixels = torch.tensor(images[::stride].copy()).reshape(-1, 3).double()
        variances, axes = torch.linalg.eigh(pixels.T.cov())
        self.color_mean.copy_(pixels.mean(0))
        self.whitening.copy_(axes * (variances + _COLOR_VARIANCE_FLOOR).rsqrt() @ axes.T)

    def forward(self, images: Tensor) -> Tensor:
        return self.encode(images)[0]

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        # Whitening the filters is equivalent to whitening the images, at a thousandth of the cost.
        weight = self.patch_weight @ self.whitening
        bias = self.patch_bias - (weight @ self.color_mean).sum((1, 2))
        planes = images.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
        patches = functional.conv2d(
            planes, weight.permute(0, 3, 1, 2).contiguous(), bias, stride=_PATCH_SIZE
        )
        # The 1x1 convolution. Its output is in base 2, because `exp2` is twice as fast as `exp`.
        mix = (_INVERSE_TEMPERATURE / _LN_2 * self.mix.weight).expand(len(images), -1, -1)
        maps = mix.bmm(patches.relu_().flatten(2))

        regions, peak = maps @ self.region_basis, maps.detach().amax(2, keepdim=True)
        moments, mass = functional.linear(maps.sub_(peak).exp2_(), self.cell_basis).split(2, dim=2)
        presence = _PRESENCE_SCALE * _LN_2 * ((mass / maps.shape[2]).log2() + peak)
        statistics = torch.cat([moments / mass, presence, regions], dim=2)
        return self.project(statistics.flatten(1)), statistics.detach()[..., :3]


class PlainEncoder(Encoder):
    """DrQ-v2's encoder: four 3x3 convolutions, the first with stride 2."""

    def __init__(self, image_size: int, channels: int, feature_size: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, channels, 3, stride=2), nn.ReLU())
        for _ in range(3):
            self.layers.extend([nn.Conv2d(channels, channels, 3), nn.ReLU()])
        map_size = (image_size - 1) // 2 - 6
        self.layers.extend([nn.Flatten(), build_projection(channels * map_size**2, feature_size)])

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.layers(images.permute(0, 3, 1, 2) / 255 - 0.5)
        return features
