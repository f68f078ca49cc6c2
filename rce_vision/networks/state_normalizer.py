"""Normalization of state vectors."""

import torch
from torch import Tensor, nn

CLIP_LIMIT = 5
"""Normalized values lie in [-CLIP_LIMIT, CLIP_LIMIT]."""
_MIN_VARIANCE = 1e-12


class StateNormalizer(nn.Module):
    """Brings each dimension of a state vector, in any unit, to a common scale."""

    center: Tensor
    scale: Tensor
    is_fitted: Tensor

    def __init__(self, state_dim: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(state_dim))
        self.register_buffer("scale", torch.ones(state_dim))
        self.register_buffer("is_fitted", torch.tensor(False))

    def fit(self, example_states: Tensor, replay_states: Tensor) -> None:
        """Weight both sets equally, so that a dimension that only success changes has variance."""
        groups = (example_states.double(), replay_states.double())
        center = torch.stack([group.mean(0) for group in groups]).mean(0)
        variance = torch.stack([(group - center).square().mean(0) for group in groups]).mean(0)
        self.center.copy_(center)
        self.scale.copy_(variance.rsqrt().where(variance > _MIN_VARIANCE, 1))
        self.is_fitted.fill_(True)

    def forward(self, states: Tensor) -> Tensor:
        # A dimension's range may grow after `fit`. With asinh it neither dominates nor saturates.
        return ((states - self.center) * self.scale).asinh().clamp(-CLIP_LIMIT, CLIP_LIMIT)
