"""The success model's network, from preprocessed observations to probabilities."""

import numpy as np
import torch
from torch import Tensor, nn

from rce_vision.envs.observations import Observations, ObservationSpec
from rce_vision.success.features import CAMERA_FEATURE_DIM, FeatureExtractor
from rce_vision.utils.observation_batch import ObservationBatch

_BATCH_SIZE = 128
_SCENE_TEMPERATURE = 0.05
_RADIUS_TEMPERATURE = 0.01
_UNCONFIRMED_PROBABILITY = 0.7
"""Above 0.5, because most unconfirmed observations of a trained policy are successes."""


class SuccessNetwork(nn.Module):
    """Thresholds an observation's progress: 0 for a typical initial state, 1 for a typical example.

    With cameras, progress is linear in the features. From state alone, it falls with the
    Mahalanobis distance from the examples.

    A success needs confirmation: a progress within the examples' own range, or a second linear
    score, of the first camera alone. Otherwise the observation is uncertain, since a near miss and
    a success in another pose both differ from the examples.
    """

    center: Tensor
    weight: Tensor
    bias: Tensor
    threshold: Tensor
    temperature: Tensor
    scene_weight: Tensor
    scene_bias: Tensor
    """Has the scene score's threshold subtracted. Its initial value confirms every observation."""
    example_radius: Tensor
    """The distance from a progress of 1 that is typical of the examples."""

    def __init__(self, spec: ObservationSpec) -> None:
        super().__init__()
        self.extractor = FeatureExtractor(spec)
        self._is_linear = bool(spec.camera_count)
        feature_dim = self.extractor.feature_dim
        self.register_buffer("center", torch.zeros(feature_dim))
        shape = (feature_dim,) if self._is_linear else (feature_dim, feature_dim)
        self.register_buffer("weight", torch.zeros(shape))
        self.register_buffer("bias", torch.tensor(0.0))
        self.register_buffer("threshold", torch.tensor(0.0))
        self.register_buffer("temperature", torch.tensor(1.0))
        self.register_buffer("scene_weight", torch.zeros(self._is_linear * CAMERA_FEATURE_DIM))
        self.register_buffer("scene_bias", torch.tensor(1.0))
        self.register_buffer("example_radius", torch.tensor(0.0))

    def extract_features(self, observations: Observations) -> Tensor:
        """Return (count, feature_dim), computed in batches of bounded size."""
        chunks = np.split(observations, range(_BATCH_SIZE, len(observations), _BATCH_SIZE))
        return torch.cat([self.extractor(ObservationBatch.from_numpy(chunk)) for chunk in chunks])

    def compute_progress(self, features: Tensor) -> Tensor:
        """Map (batch, feature_dim) to (batch,)."""
        projected = (features - self.center) @ self.weight
        return self.bias + (projected if self._is_linear else -projected.square().sum(1).sqrt())

    def compute_probabilities(self, features: Tensor) -> Tensor:
        """Map (batch, feature_dim) to (batch,)."""
        progress = self.compute_progress(features)
        scenes = (features - self.center)[:, : len(self.scene_weight)]
        scene_logits = (scenes @ self.scene_weight + self.scene_bias) / _SCENE_TEMPERATURE
        radius_logits = (self.example_radius - (progress - 1).abs()) / _RADIUS_TEMPERATURE
        confirmations = scene_logits.maximum(radius_logits).sigmoid()
        maxima = _UNCONFIRMED_PROBABILITY + (1 - _UNCONFIRMED_PROBABILITY) * confirmations
        return maxima * ((progress - self.threshold) / self.temperature).sigmoid()

    def forward(self, observations: ObservationBatch) -> Tensor:
        return self.compute_probabilities(self.extractor(observations))
