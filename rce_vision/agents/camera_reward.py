"""A shaping reward that scores each camera's view on its own.

A classifier of the whole observation separates examples from replay by any one cue, and is flat
elsewhere. With one discriminator for each camera, a wrist view of a grasped object is rewarded
wherever the gripper is, and the fixed view then rewards moving it to the goal.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_HIDDEN_SIZE = 64
_ENCODER_GRADIENT_SCALE = 0.1
_TRANSITION_INTERVAL = (0.35, 0.5)


class CameraReward(nn.Module):
    """Maps features, (batch, feature_dim), to rewards in (0, 1), (batch,).

    Early in a run, the reward is the arithmetic mean of the discriminators' probabilities, and
    their loss also trains the encoders. Only a close match in some view then scores, so an empty
    gripper at the goal earns little. That reward is too flat to hold an object at the goal: the
    encoders map most of replay to one point, and the matched view outweighs the other. So later
    the reward is the geometric mean, and the loss no longer reaches the encoders.

    Args:
        camera_count: The number of cameras, whose features precede any state vector.
        feature_size: Length of each camera's features.
    """

    late_weight: Tensor
    """Rises from 0 to 1 between the two phases. A tensor, so that a CUDA graph sees it change."""

    def __init__(self, camera_count: int, feature_size: int) -> None:
        super().__init__()
        self._feature_size = feature_size
        self.register_buffer("late_weight", torch.zeros(()), persistent=False)
        self.discriminators = nn.ModuleList(
            nn.Sequential(
                nn.Linear(feature_size, _HIDDEN_SIZE), nn.ReLU(), nn.Linear(_HIDDEN_SIZE, 1)
            )
            for _ in range(camera_count)
        )

    def set_progress(self, progress: float) -> None:
        """Select the phase for `progress`, the completed fraction of the run."""
        self.late_weight.fill_(float(np.interp(progress, _TRANSITION_INTERVAL, (0, 1))))

    def forward(self, features: Tensor) -> Tensor:
        log_probabilities = functional.logsigmoid(self.compute_logits(features))
        arithmetic_mean = log_probabilities.exp().mean(1)
        return arithmetic_mean.lerp(log_probabilities.mean(1).exp(), self.late_weight)

    def compute_logits(self, features: Tensor) -> Tensor:
        """Return each camera's logit of being an example, (batch, camera_count)."""
        views = features.split(self._feature_size, dim=1)
        pairs = zip(self.discriminators, views, strict=False)  # Skips the state vector.
        return torch.cat([discriminator(view) for discriminator, view in pairs], dim=1)

    def compute_loss(self, replay_features: Tensor, example_features: Tensor) -> Tensor:
        """Return the cross-entropy on mixup of the two batches, summed over the cameras.

        The label is the example's mixing weight, so the probability rises gradually toward the
        examples.
        """
        indices = torch.arange(len(replay_features), device=replay_features.device)
        weights = torch.rand_like(replay_features[:, :1])
        mixed = replay_features.lerp(example_features[indices % len(example_features)], weights)
        gradient_scale = _ENCODER_GRADIENT_SCALE * (1 - self.late_weight)
        logits = self.compute_logits(mixed.detach().lerp(mixed, gradient_scale))
        return (functional.softplus(logits) - weights * logits).mean(0).sum()

    def compute_failure_loss(self, features: Tensor) -> Tensor:
        """Return the cross-entropy of failures, (batch, feature_dim), as negatives.

        A failure can look solved in some views, such as a held object far from the goal. So the
        label applies only to the camera that scores it lowest.
        """
        return functional.softplus(self.compute_logits(features.detach()).amin(1)).mean()
