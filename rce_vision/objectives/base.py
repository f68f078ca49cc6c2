"""The interface between the agent and an algorithm's losses."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn

from rce_vision.envs.observations import Indices
from rce_vision.networks.critic import TwinCritic
from rce_vision.networks.policy import PolicyNetwork
from rce_vision.settings.schema import Config
from rce_vision.utils.observation_batch import ObservationBatch

Metrics = dict[str, Tensor]
"""Scalars to log, by name. Every update must return the same names."""
LossOutputs = tuple[Tensor, Metrics]


class LossInputs(NamedTuple):
    """The forward passes of one batch. Critic outputs are logits for RCE, and Q for Q-learning."""

    replay_outputs: Tensor
    """(2, batch): both critics, on replay observations and their actions."""
    example_outputs: Tensor
    """(2, example_batch): both critics, on examples and the policy's actions."""
    next_target_outputs: Tensor
    """(2, horizons, batch): both target critics, on next observations and the policy's actions."""
    n_steps: Tensor
    """(horizons, batch): the steps from each observation to its next observation."""
    compute_example_target_outputs: Callable[[], Tensor]
    """Returns (2, example_batch): both target critics, on examples and the policy's actions."""
    replay_features: Tensor
    """(batch, feature_dim): the newest observation of each frame stack, encoded."""
    example_features: Tensor
    """(example_batch, feature_dim)"""
    next_features: Tensor
    """(horizons * batch, feature_dim), with no gradient."""
    next_observations: ObservationBatch
    """The observations that `next_features` encodes."""
    stacked_features: Tensor
    """(batch, stacked_feature_dim): the critic's input for `replay_outputs`."""
    next_stacked_features: Tensor
    """(horizons * batch, stacked_feature_dim), with no gradient."""
    actions: Tensor
    """(batch, action_size). The first `config.dataset_batch_size` rows are from the dataset."""
    critic: TwinCritic
    """For forward passes other than those above."""
    shaping_reward: Tensor | float = 0
    """(horizons, batch): the discounted shaping reward, to add to each target."""
    labels: Tensor | None = None
    """(batch, label_dim): simulator labels, which only the privileged references have."""


class Objective(nn.Module, ABC):
    """Base class of algorithms, which differ only in their losses.

    A subclass is constructed as `cls(config, policy, **algo_options)`. The agent trains its
    parameters and saves them with its buffers. On a GPU the loss methods run inside a CUDA graph,
    so they must not read a tensor's value, create a tensor from host data or vary their shapes.

    Attributes:
        label_dim: Length of each transition's simulator labels, for the privileged references.
    """

    initial_output: ClassVar[float] = 0
    """The initial bias of the critic's last layer."""
    trains_critic: ClassVar[bool] = True
    """If False, the critic keeps its initial weights."""
    uses_behavior_constraint: ClassVar[bool] = True
    """Whether the agent adds its cloning loss on a dataset's transitions to the actor's loss."""
    label_dim: int = 0

    def __init__(self, config: Config, policy: PolicyNetwork) -> None:
        super().__init__()
        self.config = config

    def on_update_start(self, step: int, policy: PolicyNetwork) -> None:
        """Called before each round of updates, outside any CUDA graph."""

    def sample_horizons(self, rng: np.random.Generator, step: int) -> Indices:
        """Return the requested `n_steps` of the next batch.

        Returns:
            (1, batch), each 1 or `n_step` at random, if `n_step_mix` is "sampled", and each
            `n_step` if it is "fixed". Otherwise (2, batch), with both. `n_step` is doubled while
            `step` is below `warm_up_steps`.
        """
        n_step = self.config.n_step * (2 if step < self.config.warm_up_steps else 1)
        choices, batch_size = np.array([1, n_step]), self.config.batch_size
        if self.config.n_step_mix == "fixed":
            return np.full((1, batch_size), n_step)
        if self.config.n_step_mix == "sampled":
            return rng.choice(choices, (1, batch_size))
        return choices[:, None].repeat(batch_size, axis=1)

    def augment_examples(self, features: Tensor) -> Tensor:
        """Transform the encoded examples, (example_batch, feature_dim), before the critic."""
        return features

    def reduce_critics(self, outputs: Tensor) -> Tensor:
        """Combine the twin critics' outputs, (2, ...), as `critic_reduction` specifies."""
        return outputs.amax(0) if self.config.critic_reduction == "max" else outputs.amin(0)

    @abstractmethod
    def compute_loss(self, inputs: LossInputs) -> LossOutputs:
        """Return the loss that trains the critics and the encoder, and metrics to log."""

    def compute_failure_loss(self, outputs: Tensor, features: Tensor) -> Tensor:
        """Return the loss on observations of failure. By default, they are ignored.

        Args:
            outputs: (2, failure_batch), both critics on the failures and the policy's actions.
            features: (failure_batch, feature_dim)
        """
        return outputs.new_zeros(())

    def compute_actor_loss(self, outputs: Tensor, penalty: Tensor, inputs: LossInputs) -> Tensor:
        """Return the actor's loss.

        Args:
            outputs: (2, batch), both critics on the policy's actions. Only the actor gets
                their gradient.
            penalty: The actor's regularizer for each sampled action.
            inputs: The other forward passes of the batch.
        """
        value = self.compute_actor_value(self.reduce_critics(outputs))
        return self.config.actor_penalty * penalty.mean() - value.mean()

    def compute_actor_value(self, outputs: Tensor) -> Tensor:
        """Map the reduced critic outputs, (batch,), to the values that the actor maximizes."""
        return outputs
