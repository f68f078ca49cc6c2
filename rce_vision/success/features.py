"""The success model's features: random convolutions, which are independent of the policy."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rce_vision.envs.observations import ObservationSpec
from rce_vision.utils.observation_batch import ObservationBatch

_REFERENCE_IMAGE_SIZE = 64
_PATCH_SIZE = 4
_PATCH_CHANNELS = 24
_CONTEXT_CHANNELS = 128
_REGIONS_PER_SIDE = 4
_COLOR_VARIANCE_FLOOR = 16
_TEXTURE_STD = 0.04
_MAX_PATCH_THRESHOLD = 1.5
_CONTEXT_STD = 0.07
# Ridge regression prefers features with a large scale. Global means are translation invariant.
_REGION_SCALE = 2
_MEAN_SCALE = 30
_MAXIMUM_SCALE = 0.5
CAMERA_FEATURE_DIM = _PATCH_CHANNELS * (_REGIONS_PER_SIDE**2 + 1) + 2 * _CONTEXT_CHANNELS


class FeatureExtractor(nn.Module):
    """Maps observations to (batch, feature_dim): each camera's features, then the state vector."""

    patch_weight: Tensor
    patch_bias: Tensor
    context_weight: Tensor

    def __init__(self, spec: ObservationSpec) -> None:
        super().__init__()
        self.feature_dim = spec.camera_count * CAMERA_FEATURE_DIM + spec.state_dim
        self._downsampling = max(1, spec.image_size // _REFERENCE_IMAGE_SIZE)
        patch_shape = (spec.camera_count, _PATCH_CHANNELS, 3, _PATCH_SIZE, _PATCH_SIZE)
        self.register_buffer("patch_weight", torch.zeros(patch_shape))
        self.register_buffer("patch_bias", torch.zeros(patch_shape[:2]))
        context_shape = (_CONTEXT_CHANNELS if spec.camera_count else 0, _PATCH_CHANNELS, 3, 3)
        self.register_buffer("context_weight", torch.zeros(context_shape))

    def initialize_filters(self, images: Tensor) -> None:
        """Draw filters in a whitened color space, which amplifies the rare colors of `images`."""
        generator = torch.Generator().manual_seed(0)
        for camera, view in enumerate(images.split(3, dim=-1)):
            pixels = view.reshape(-1, 3).double()
            variances, axes = torch.linalg.eigh(pixels.T.cov())
            whitening = (axes * (variances + _COLOR_VARIANCE_FLOOR).rsqrt() @ axes.T).float()
            colors = torch.randn(_PATCH_CHANNELS, 1, 1, 3, generator=generator)
            texture = torch.randn(_PATCH_CHANNELS, _PATCH_SIZE, _PATCH_SIZE, 3, generator=generator)
            weight = functional.normalize(colors, dim=-1) / _PATCH_SIZE**2 + _TEXTURE_STD * texture
            weight = weight @ whitening
            thresholds = _MAX_PATCH_THRESHOLD * torch.rand(_PATCH_CHANNELS, generator=generator)
            self.patch_weight[camera] = weight.permute(0, 3, 1, 2)
            self.patch_bias[camera] = -(weight @ pixels.mean(0).float()).sum((1, 2)) - thresholds
        self.context_weight.normal_(std=_CONTEXT_STD, generator=generator)

    def forward(self, observations: ObservationBatch) -> Tensor:
        parts = []
        if observations.images is not None:
            images = observations.images.float().permute(0, 3, 1, 2)
            if self._downsampling > 1:
                images = functional.avg_pool2d(images, self._downsampling)
            for camera, view in enumerate(images.split(3, dim=1)):
                weight, bias = self.patch_weight[camera], self.patch_bias[camera]
                patches = functional.conv2d(view, weight, bias, stride=_PATCH_SIZE).relu()
                contexts = functional.conv2d(patches, self.context_weight, padding=1).relu()
                regions = functional.adaptive_avg_pool2d(patches, _REGIONS_PER_SIDE)
                parts += [
                    _REGION_SCALE * regions.flatten(1),
                    _MEAN_SCALE * patches.mean((2, 3)),
                    _MEAN_SCALE * contexts.mean((2, 3)),
                    _MAXIMUM_SCALE * contexts.amax((2, 3)),
                ]
        if observations.state is not None:
            parts.append(observations.state)
        return torch.cat(parts, dim=1)
