"""Robust example-based control (section 4.2 of the RCE paper).

The distribution of states from which the user selected the examples is unknown. For a policy with
state occupancy `rho`, its worst case is the normalized geometric mean of `rho` and `p_examples`.
The reward is then proportional to `sqrt(p_examples / rho)`, and maximizing it minimizes their
Hellinger distance. RCE's reward is `p_examples / rho`, so importance weights on the examples
suffice.
"""

import torch
from torch import Tensor

from rce_vision.networks.discriminator import build_discriminator
from rce_vision.networks.policy import PolicyNetwork
from rce_vision.objectives.base import LossInputs, LossOutputs
from rce_vision.objectives.learned_reward import compute_cross_entropy
from rce_vision.objectives.rce import Rce
from rce_vision.settings.schema import Config


def compute_worst_case_weights(log_ratios: Tensor) -> Tensor:
    """Map each example's `log(p_examples / rho)` to an importance weight. Their mean is 1."""
    return len(log_ratios) * (-log_ratios / 2).softmax(0)


class RobustRce(Rce):
    """RCE with worst-case example weights.

    A discriminator estimates the density ratio, with the replay distribution as `rho`. It reads
    detached features, so it does not train the encoder.
    """

    def __init__(self, config: Config, policy: PolicyNetwork) -> None:
        super().__init__(config, policy)
        self.discriminator = build_discriminator(policy)

    def compute_loss(self, inputs: LossInputs) -> LossOutputs:
        features = torch.cat([inputs.example_features, inputs.replay_features]).detach()
        example_logits, replay_logits = self.discriminator(features).tensor_split(
            [len(inputs.example_features)]
        )
        discriminator_loss = compute_cross_entropy(example_logits, replay_logits)
        critic_loss, metrics = self.compute_weighted_loss(
            inputs, compute_worst_case_weights(example_logits.detach())
        )
        metrics["train/discriminator_loss"] = discriminator_loss
        return critic_loss + discriminator_loss, metrics
