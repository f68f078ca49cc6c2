"""ValueDICE (Kostrikov et al., 2019, arXiv 1912.05032): imitation by distribution matching.

With the residual `d = nu(s, a) - gamma * nu(s', policy(s'))`, the critic nu minimizes, and the
actor maximizes,

    log E_mix[exp(d)] - (1 - alpha) * (1 - gamma) * E[nu(s0, policy(s0))] - alpha * E_replay[d]

where `mix` is the demonstrations with weight `1 - alpha`, and replay with weight `alpha`. As in the
authors' code, every demonstrated state also serves as an initial state `s0`.
"""

import math
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from rce_vision.envs.observations import Indices
from rce_vision.networks.policy import PolicyNetwork
from rce_vision.objectives.base import LossInputs, LossOutputs, Objective
from rce_vision.settings.schema import Config


class ValueDice(Objective):
    """nu is the mean of the twin critics. It never uses the success examples.

    Args:
        config: The run's settings.
        policy: The encoders and the actor.
        replay_weight: The paper's `alpha`. It is 0 offline, where there is no replay.
        gradient_penalty: Weight of the penalty on a gradient norm of nu other than 1.
    """

    uses_behavior_constraint = False

    def __init__(
        self,
        config: Config,
        policy: PolicyNetwork,
        *,
        replay_weight: Annotated[float, Field(gt=0, lt=1)] = 0.1,
        gradient_penalty: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 10,
    ) -> None:
        super().__init__(config, policy)
        self._replay_weight = replay_weight
        self._gradient_penalty_weight = gradient_penalty
        self._sample_actions = policy.actor.sample

    def sample_horizons(self, rng: np.random.Generator, step: int) -> Indices:
        return np.ones((1, self.config.batch_size), np.int64)

    def compute_objective(
        self, values: Tensor, next_values: Tensor, initial_values: Tensor
    ) -> Tensor:
        """Return the saddle-point objective. Each argument is (batch,), demonstrations first.

        Args:
            values: nu on the observations and their logged actions.
            next_values: nu on the next observations and the policy's actions.
            initial_values: nu on the observations and the policy's actions.
        """
        gamma, count = self.config.gamma, self.config.dataset_batch_size
        residuals = values - gamma * next_values
        log_mean = residuals[:count].logsumexp(0) - math.log(count)
        initial_term = (1 - gamma) * initial_values[:count].mean()
        if count == len(residuals):
            return log_mean - initial_term
        alpha, replay_residuals = self._replay_weight, residuals[count:]
        replay_log_mean = replay_residuals.logsumexp(0) - math.log(len(replay_residuals))
        mixture_log_mean = torch.logaddexp(
            log_mean + math.log(1 - alpha), replay_log_mean + math.log(alpha)
        )
        return mixture_log_mean - (1 - alpha) * initial_term - alpha * replay_residuals.mean()

    def compute_loss(self, inputs: LossInputs) -> LossOutputs:
        features = torch.cat([inputs.stacked_features, inputs.next_stacked_features])
        with torch.no_grad():
            policy_actions, _ = self._sample_actions(features)
        initial_values, next_values = inputs.critic(features, policy_actions).mean(0).chunk(2)
        objective = self.compute_objective(
            inputs.replay_outputs.mean(0), next_values, initial_values
        )
        actions = torch.cat([inputs.actions, policy_actions.chunk(2)[1]])
        penalty = self._compute_gradient_penalty(inputs, torch.cat([features, actions], dim=1))
        loss = objective + self._gradient_penalty_weight * penalty
        return loss, {"train/gradient_penalty": penalty}

    def compute_actor_loss(self, outputs: Tensor, penalty: Tensor, inputs: LossInputs) -> Tensor:
        next_actions, _ = self._sample_actions(inputs.next_stacked_features)
        next_outputs = inputs.critic(inputs.next_stacked_features, next_actions, frozen=True)
        objective = self.compute_objective(
            inputs.replay_outputs.detach().mean(0), next_outputs.mean(0), outputs.mean(0)
        )
        return self.config.actor_penalty * penalty.mean() - objective

    def _compute_gradient_penalty(self, inputs: LossInputs, points: Tensor) -> Tensor:
        """Interpolate `points` between rows half a batch apart: demonstrations and replay."""
        points, action_size = points.detach(), inputs.actions.shape[1]
        others = points.roll(self.config.batch_size // 2, 0)
        interpolates = points.lerp(others, torch.rand_like(points[:, :1])).requires_grad_()
        values = inputs.critic(*interpolates.tensor_split([-action_size], dim=1)).mean(0)
        (gradients,) = torch.autograd.grad(values.sum(), interpolates, create_graph=True)
        penalty: Tensor = (gradients.norm(dim=1) - 1).square().mean()
        return penalty
