"""Soft Q Imitation Learning (Reddy et al., 2019, arXiv 1905.11108), adapted as in the RCE paper."""

from typing import Literal

from torch import Tensor
from torch.nn.functional import softplus

from rce_vision.networks.policy import PolicyNetwork
from rce_vision.objectives.base import LossInputs, LossOutputs
from rce_vision.objectives.q_learning import QLearning, compute_squared_error
from rce_vision.objectives.rce import convert_actor_logits
from rce_vision.settings.schema import Config


class Sqil(QLearning):
    """The target is 1 on examples, and `gamma * Q(s', a')` on replay.

    Args:
        config: The run's settings.
        policy: The encoders and the actor.
        critic_loss: With "mse", the critic outputs Q. With "cross_entropy", as in the RCE authors'
            code, it outputs the logit of Q, and the actor's loss is that of RCE.
    """

    def __init__(
        self,
        config: Config,
        policy: PolicyNetwork,
        *,
        critic_loss: Literal["mse", "cross_entropy"] = "mse",
    ) -> None:
        super().__init__(config, policy)
        self._outputs_logits = critic_loss == "cross_entropy"

    def compute_loss(self, inputs: LossInputs) -> LossOutputs:
        replay_outputs, example_outputs = inputs.replay_outputs, inputs.example_outputs
        if not self._outputs_logits:
            target = self.compute_td_target(inputs, reward=0)
            return compute_squared_error(replay_outputs, target) + compute_squared_error(
                example_outputs, 1
            ), {}
        inputs = inputs._replace(next_target_outputs=inputs.next_target_outputs.sigmoid())
        # A shaping reward can move the target out of the range of the sigmoid.
        target = self.compute_td_target(inputs, reward=0).clamp(0, 1)
        replay_loss = _compute_soft_cross_entropy(replay_outputs, target)
        return replay_loss + _compute_soft_cross_entropy(example_outputs, 1), {}

    def compute_failure_loss(self, outputs: Tensor, features: Tensor) -> Tensor:
        """The target is 0 on failures."""
        if self._outputs_logits:
            return _compute_soft_cross_entropy(outputs, 0)
        return compute_squared_error(outputs, 0)

    def compute_actor_value(self, outputs: Tensor) -> Tensor:
        if self._outputs_logits:
            return convert_actor_logits(outputs, self.config)
        return super().compute_actor_value(outputs)


def _compute_soft_cross_entropy(logits: Tensor, target: Tensor | float) -> Tensor:
    """Return the mean cross-entropy of `logits`, (2, batch), summed over both critics."""
    return (softplus(logits) - target * logits).mean(-1).sum()
