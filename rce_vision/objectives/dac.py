"""Discriminator-Actor-Critic (Kostrikov et al., 2018, arXiv 1809.02925), with a state-only D."""

import torch
from torch import Tensor

from rce_vision.objectives.learned_reward import (
    LearnedReward,
    compute_cross_entropy,
    repeat_to_length,
)

_GRADIENT_PENALTY_WEIGHT = 10


class Dac(LearnedReward):
    """D minimizes cross-entropy with a WGAN-GP gradient penalty. The reward is its logit."""

    def compute_discriminator_loss(
        self, example_features: Tensor, replay_features: Tensor
    ) -> Tensor:
        gradient_penalty = self._compute_gradient_penalty(example_features, replay_features)
        cross_entropy = compute_cross_entropy(
            self.discriminator(example_features), self.discriminator(replay_features)
        )
        return cross_entropy + _GRADIENT_PENALTY_WEIGHT * gradient_penalty

    def _compute_gradient_penalty(
        self, example_features: Tensor, replay_features: Tensor
    ) -> Tensor:
        """Penalize a gradient norm other than 1, at random points between examples and replay."""
        interpolates = replay_features.lerp(
            repeat_to_length(example_features, len(replay_features)),
            torch.rand_like(replay_features[:, :1]),
        )
        interpolates = interpolates.detach().requires_grad_()
        (gradients,) = torch.autograd.grad(
            self.discriminator(interpolates).sum(), interpolates, create_graph=True
        )
        penalty: Tensor = (gradients.norm(dim=1) - 1).square().mean()
        return penalty
