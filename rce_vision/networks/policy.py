"""The policy network: encoders and an actor."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rce_vision.envs.observations import Observations, ObservationSpec
from rce_vision.networks.actors import ACTORS
from rce_vision.networks.encoders import Encoder
from rce_vision.networks.state_normalizer import StateNormalizer
from rce_vision.settings.components import load_class, validate_options
from rce_vision.settings.encoders import get_encoder_entry_point
from rce_vision.settings.schema import NetworkConfig
from rce_vision.utils.observation_batch import ObservationBatch
from rce_vision.utils.visualization import split_cameras

_FEATURE_DIFFERENCE_GAIN = 5  # Features change little in one step.


class Encoding(NamedTuple):
    features: Tensor
    """(batch, feature_dim)"""
    keypoints: list[Tensor]
    """(batch, channels, 3) for each camera, with no gradient. Empty if the encoder has none."""


class PolicyNetwork(nn.Module):
    """Maps observations to actions in [-1, 1]. Checkpoints store this part of an agent.

    A batch holds `frame_stack` consecutive observations for each sample, newest first.

    Attributes:
        feature_dim: Length of one observation's features: `feature_size` for each camera,
            followed by the normalized state vector.
        stacked_feature_dim: Length of the actor's and the critic's input.
    """

    def __init__(
        self, config: NetworkConfig, action_size: int, camera_count: int = 1, state_dim: int = 0
    ) -> None:
        super().__init__()
        self.config = config
        self.action_size = action_size
        self.observation_spec = ObservationSpec(config.image_size, camera_count, state_dim)
        self.state_normalizer = StateNormalizer(state_dim) if state_dim else None
        self.feature_dim = config.feature_size * camera_count + state_dim
        self.stacked_feature_dim = self.feature_dim * config.frame_stack
        self.encoders = [_build_encoder(config) for _ in range(camera_count)]
        if camera_count:  # Checkpoints store the first camera's weights under `encoder`.
            self.encoder = self.encoders[0]
            self.other_encoders = nn.ModuleList(self.encoders[1:])
        self.cache_dim = self.encoder.cache_dim if camera_count else 0
        self.actor = ACTORS[config.actor](self.stacked_feature_dim, config.hidden_size, action_size)

    def fit_encoders(self, examples: Observations) -> None:
        """Pass each camera's example images to its encoder's `fit_examples`."""
        if self.encoders:
            views = split_cameras(self.observation_spec.get_images(examples))
            for encoder, view in zip(self.encoders, views, strict=True):
                encoder.fit_examples(view)

    @torch.no_grad()
    def compute_cached_features(self, images: Tensor) -> Tensor:
        """Run each camera's frozen backbone, and return (batch, cameras, cache_dim)."""
        pairs = zip(self.encoders, images.split(3, dim=-1), strict=True)
        return torch.stack([encoder.run_backbone(view) for encoder, view in pairs], dim=1)

    def encode(self, observations: ObservationBatch) -> Tensor:
        """Return each observation's features, (batch, feature_dim)."""
        return self.encode_with_keypoints(observations).features

    def encode_with_keypoints(self, observations: ObservationBatch) -> Encoding:
        parts, keypoints = [], []
        if observations.cached_features is not None:
            pairs = zip(self.encoders, observations.cached_features.unbind(1), strict=True)
            parts = [encoder.run_head(cached) for encoder, cached in pairs]
        elif observations.images is not None:
            pairs = zip(self.encoders, observations.images.split(3, dim=-1), strict=True)
            outputs = [encoder.encode(view) for encoder, view in pairs]
            parts = [features for features, _ in outputs]
            keypoints = [points for _, points in outputs if points is not None]
        if self.state_normalizer:
            parts.append(self.state_normalizer(observations.state))
        return Encoding(torch.cat(parts, dim=1) if len(parts) > 1 else parts[0], keypoints)

    def stack_features(self, features: Tensor) -> Tensor:
        """Concatenate each stack's newest features with their differences from the older ones.

        Args:
            features: (batch * frame_stack, feature_dim)

        Returns:
            (batch, stacked_feature_dim)
        """
        if self.config.frame_stack == 1:
            return features
        newest, older = features.unflatten(0, (-1, self.config.frame_stack)).tensor_split(
            [1], dim=1
        )
        return torch.cat([newest, _FEATURE_DIFFERENCE_GAIN * (newest - older)], dim=1).flatten(1)

    def pad_features(self, features: Tensor) -> Tensor:
        """Return the stacked features of single observations, whose differences are zero."""
        return functional.pad(features, (0, self.stacked_feature_dim - features.shape[1]))

    def forward(self, observations: ObservationBatch, noise: Tensor | float = 0) -> Tensor:
        return self.actor.act(self.stack_features(self.encode(observations)), noise)


def _build_encoder(config: NetworkConfig) -> Encoder:
    encoder_class = load_class(get_encoder_entry_point(config.encoder), Encoder)
    options = validate_options(encoder_class, config.encoder_options, "encoder_options")
    encoder: Encoder = encoder_class(
        config.image_size, config.channels, config.feature_size, **options
    )
    return encoder
