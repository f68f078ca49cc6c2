"""Behavioral cloning: regression of a dataset's actions on its observations."""

from torch import Tensor

from rce_vision.networks.policy import PolicyNetwork
from rce_vision.objectives.base import LossInputs, LossOutputs, Objective
from rce_vision.objectives.behavior_constraint import compute_cloning_loss
from rce_vision.settings.schema import Config


class BehaviorCloning(Objective):
    """The actor's squared error also trains the encoder. There is no critic loss."""

    trains_critic = False
    uses_behavior_constraint = False

    def __init__(self, config: Config, policy: PolicyNetwork) -> None:
        super().__init__(config, policy)
        self._predict_actions = policy.actor.act

    def get_target_actions(self, inputs: LossInputs) -> Tensor:
        """Return the actions to clone, for the first rows of the batch."""
        return inputs.actions[: self.config.dataset_batch_size]

    def compute_loss(self, inputs: LossInputs) -> LossOutputs:
        return inputs.replay_outputs.new_zeros(()), {}

    def compute_actor_loss(self, outputs: Tensor, penalty: Tensor, inputs: LossInputs) -> Tensor:
        targets = self.get_target_actions(inputs)
        actions = self._predict_actions(inputs.stacked_features[: len(targets)], 0)
        return compute_cloning_loss(actions, targets)
