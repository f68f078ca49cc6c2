"""Learned rewards that stop training `freeze_after` steps after the random steps."""

import copy

import torch
from torch import Tensor

from rce_vision.networks.policy import PolicyNetwork
from rce_vision.objectives.base import LossInputs
from rce_vision.objectives.dac import Dac
from rce_vision.objectives.learned_reward import LearnedReward
from rce_vision.objectives.oril import Oril, Purl
from rce_vision.objectives.vice import Vice
from rce_vision.settings.schema import Config


class _FrozenReward(LearnedReward):
    """Freezes a copy of the discriminator, and of the shared encoder, which keeps training."""

    is_reward_training: Tensor
    """1 while the reward trains, and then 0."""

    def __init__(self, config: Config, policy: PolicyNetwork) -> None:
        super().__init__(config, policy)
        self.frozen_policy = copy.deepcopy(policy).requires_grad_(False)
        self.frozen_discriminator = copy.deepcopy(self.discriminator).requires_grad_(False)
        # A tensor, so that a captured CUDA graph sees it change.
        self.register_buffer("is_reward_training", torch.ones(()))

    def on_update_start(self, step: int, policy: PolicyNetwork) -> None:
        if self.is_reward_training:
            self.frozen_policy.load_state_dict(policy.state_dict())
            self.frozen_discriminator.load_state_dict(self.discriminator.state_dict())
            self.is_reward_training.fill_(
                step < self.config.random_steps + self.config.freeze_after
            )

    def compute_next_logits(self, inputs: LossInputs) -> Tensor:
        logits: Tensor = self.frozen_discriminator(
            self.frozen_policy.encode(inputs.next_observations)
        )
        return logits

    def get_discriminator_weight(self) -> Tensor | float:
        return self.is_reward_training * super().get_discriminator_weight()


# The algorithm is the first base class, so that its constructor's `algo_options` apply.
class FrozenVice(Vice, _FrozenReward):
    """VICE with a frozen reward."""


class FrozenDac(Dac, _FrozenReward):
    """DAC with a frozen reward."""


class FrozenOril(Oril, _FrozenReward):
    """ORIL with a frozen reward."""


class FrozenPurl(Purl, _FrozenReward):
    """PURL with a frozen reward."""
