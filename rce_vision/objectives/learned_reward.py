"""The base class of algorithms whose reward is a discriminator between examples and replay."""

from abc import abstractmethod

import torch
from torch import Tensor
from torch.nn.functional import softplus

from rce_vision.networks.discriminator import build_discriminator
from rce_vision.networks.policy import PolicyNetwork
from rce_vision.objectives.base import LossInputs, LossOutputs
from rce_vision.objectives.q_learning import QLearning, compute_squared_error
from rce_vision.settings.schema import Config


def compute_cross_entropy(example_logits: Tensor, replay_logits: Tensor) -> Tensor:
    """Return the mean loss of the examples as positives, plus that of replay as negatives."""
    return softplus(-example_logits).mean() + softplus(replay_logits).mean()


def repeat_to_length(rows: Tensor, length: int) -> Tensor:
    """Return `rows`, truncated or cyclically repeated to `length` rows."""
    return rows[torch.arange(length, device=rows.device) % len(rows)]


class LearnedReward(QLearning):
    """Q-learning on the reward of a state discriminator D, which also trains the encoder.

    A subclass implements `compute_discriminator_loss`, and may override `compute_reward`.

    Attributes:
        discriminator: Maps features, (batch, feature_dim), to the logits of D, (batch,).
    """

    def __init__(self, config: Config, policy: PolicyNetwork) -> None:
        super().__init__(config, policy)
        self.discriminator = build_discriminator(policy)

    @abstractmethod
    def compute_discriminator_loss(
        self, example_features: Tensor, replay_features: Tensor
    ) -> Tensor:
        """Return the discriminator's scalar loss.

        Args:
            example_features: (example_batch, feature_dim)
            replay_features: (batch, feature_dim)
        """

    def compute_reward(self, logits: Tensor) -> Tensor:
        """Map the logits of D to rewards. The default is the logit, `log D - log(1 - D)`."""
        return logits

    def compute_next_logits(self, inputs: LossInputs) -> Tensor:
        """Return the logits of D on the next observations, (horizons * batch,)."""
        logits: Tensor = self.discriminator(inputs.next_features)
        return logits

    def get_discriminator_weight(self) -> Tensor | float:
        """Return the weight of the discriminator's loss relative to the critic's."""
        return self.config.discriminator_weight

    def compute_failure_loss(self, outputs: Tensor, features: Tensor) -> Tensor:
        """Failures are labeled negatives of the discriminator."""
        return self.get_discriminator_weight() * softplus(self.discriminator(features)).mean()

    def compute_loss(self, inputs: LossInputs) -> LossOutputs:
        with torch.no_grad():
            reward = self.compute_reward(self.compute_next_logits(inputs)).view_as(inputs.n_steps)
        # The factor 1 - gamma keeps Q within the range of the reward, for any discount.
        target = self.compute_td_target(inputs, (1 - self.config.gamma) * reward)
        discriminator_loss = self.compute_discriminator_loss(
            inputs.example_features, inputs.replay_features
        )
        td_loss = compute_squared_error(inputs.replay_outputs, target)
        return td_loss + self.get_discriminator_weight() * discriminator_loss, {
            "train/discriminator_loss": discriminator_loss,
            "train/learned_reward": reward.mean(),
        }
