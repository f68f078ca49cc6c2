"""Value-Penalized Auxiliary Control from Examples (Ablett et al., 2024, arXiv 2407.03311).

This is its single-task variant, with no auxiliary tasks.
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from rce_vision.networks.policy import PolicyNetwork
from rce_vision.objectives.base import LossInputs, LossOutputs
from rce_vision.objectives.q_learning import QLearning, compute_squared_error
from rce_vision.settings.schema import Config

_REWARD_SCALE = 0.1
_VALUE_PENALTY_WEIGHT = 10
_MEDIAN_WINDOW = 50


class Vpace(QLearning):
    """The reward is 0.1 on examples, which are absorbing states, and -0.1 on replay.

    The value penalty is the squared excess of Q below `-0.1 / (1 - gamma)` and, on replay, above
    the running median of the examples' mean Q.

    Args:
        config: The run's settings.
        policy: The encoders and the actor.
        example_noise: The std of Gaussian noise on each example feature, relative to that
            feature's std over the example batch. The authors use 0.1, on state vectors.
        cap_example_q: Also penalize the examples' Q above `0.1 / (1 - gamma)`, as the authors do.
    """

    recent_example_values: Tensor

    def __init__(
        self,
        config: Config,
        policy: PolicyNetwork,
        *,
        example_noise: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0,
        cap_example_q: bool = False,
    ) -> None:
        super().__init__(config, policy)
        self._example_noise = example_noise
        self._cap_example_q = cap_example_q
        self.register_buffer("recent_example_values", torch.zeros(_MEDIAN_WINDOW))

    def augment_examples(self, features: Tensor) -> Tensor:
        if not self._example_noise:
            return features
        noise_std = self._example_noise * features.detach().std(0, correction=0)
        return features + noise_std * torch.randn_like(features)

    def compute_loss(self, inputs: LossInputs) -> LossOutputs:
        gamma, replay_q, example_q = (
            self.config.gamma,
            inputs.replay_outputs,
            inputs.example_outputs,
        )
        max_return = _REWARD_SCALE / (1 - gamma)
        max_replay_q = self._update_running_median(example_q.detach().mean())

        next_example_q = self.reduce_critics(inputs.compute_example_target_outputs())
        example_loss = compute_squared_error(example_q, _REWARD_SCALE + gamma * next_example_q)
        replay_loss = compute_squared_error(
            replay_q, self.compute_td_target(inputs, -_REWARD_SCALE)
        )
        td_loss = example_loss + replay_loss

        violations = [replay_q - max_replay_q, -max_return - replay_q, -max_return - example_q]
        if self._cap_example_q:
            violations.append(example_q - max_return)
        value_penalty = sum(compute_squared_error(violation.relu(), 0) for violation in violations)
        return td_loss + _VALUE_PENALTY_WEIGHT * value_penalty, {
            "train/capped_share": (replay_q > max_replay_q).float().mean()
        }

    def compute_failure_loss(self, outputs: Tensor, features: Tensor) -> Tensor:
        """Failures are absorbing states with the reward of replay."""
        return compute_squared_error(outputs, -_REWARD_SCALE / (1 - self.config.gamma))

    def _update_running_median(self, value: Tensor) -> Tensor:
        window = self.recent_example_values
        window.copy_(torch.cat([window[1:], value[None]]))
        return window.sort().values[_MEDIAN_WINDOW // 2]  # `median` may synchronize with the GPU.
