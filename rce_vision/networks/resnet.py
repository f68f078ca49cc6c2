"""torchvision's ResNet-18 as an encoder, with optional pretrained weights."""

import functools
import math
import re
from pathlib import Path

import huggingface_hub
import safetensors.torch
import torch
import torchvision
from torch import Tensor, nn

from rce_vision.errors import RceVisionError, get_first_line
from rce_vision.networks.encoders import Encoder, build_projection

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)
_OUTPUT_CHANNELS = 512
_OUTPUT_STRIDE = 32
_GROUP_COUNT = 16
_HUB_FILE = "model.safetensors"


class ResNet18Encoder(Encoder):
    """Projects the flattened last feature map; global pooling would discard object positions.

    Args:
        weights: A Hugging Face repository, such as `timm/resnet18.a1_in1k`, or a `.safetensors`
            file with torchvision's key names. None gives random weights.
        frozen: Train only the projection, and run the backbone once for each observation in
            replay. Image augmentation then has no effect. By default, true if there are `weights`.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        image_size: int,
        channels: int,
        feature_size: int,
        *,
        weights: str | None = None,
        frozen: bool | None = None,
    ) -> None:
        super().__init__()
        self._weights = weights
        # Batch statistics would differ between acting, targets and updates.
        norm_layer = (
            torchvision.ops.FrozenBatchNorm2d
            if weights
            else functools.partial(nn.GroupNorm, _GROUP_COUNT)
        )
        self.backbone = torchvision.models.resnet18(norm_layer=norm_layer)
        self.backbone.avgpool = self.backbone.fc = nn.Identity()
        backbone_dim = _OUTPUT_CHANNELS * math.ceil(image_size / _OUTPUT_STRIDE) ** 2
        self.project = build_projection(backbone_dim, feature_size)
        self.register_buffer("mean", 255 * torch.tensor(_IMAGENET_MEAN), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(_IMAGENET_STD), persistent=False)
        if bool(weights) if frozen is None else frozen:
            self.backbone.requires_grad_(False)
            self.cache_dim = backbone_dim

    def load_pretrained_weights(self) -> None:
        if not self._weights:
            return
        file = _find_weights_file(self._weights)
        try:
            stored = safetensors.torch.load_file(file)
            self.backbone.load_state_dict({key: stored[key] for key in self.backbone.state_dict()})
        except (safetensors.SafetensorError, KeyError, RuntimeError) as error:
            raise RceVisionError(
                f"{self._weights} must be a safetensors file of ResNet-18 with torchvision's key "
                f"names ({type(error).__name__}: {get_first_line(error)})"
            ) from error

    def run_backbone(self, images: Tensor) -> Tensor:
        features: Tensor = self.backbone(((images - self.mean) / self.std).permute(0, 3, 1, 2))
        return features

    def run_head(self, cached_features: Tensor) -> Tensor:
        features: Tensor = self.project(cached_features)
        return features

    def forward(self, images: Tensor) -> Tensor:
        return self.run_head(self.run_backbone(images))


def _find_weights_file(weights: str) -> Path:
    file = Path(weights).expanduser()
    if file.is_file():
        return file
    is_file_name = file.suffix in (".safetensors", ".pt", ".pth", ".bin")
    if is_file_name or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", weights):
        raise RceVisionError(f"there is no weights file at {file}")
    try:
        return Path(huggingface_hub.hf_hub_download(weights, _HUB_FILE))
    except (OSError, ValueError) as error:
        raise RceVisionError(
            f"cannot download {_HUB_FILE} from {weights}: {get_first_line(error)}"
        ) from error
