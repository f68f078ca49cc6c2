"""C-learning (Eysenbach et al., 2020, arXiv 2011.08909), with the success examples as goals.

A classifier C(s, a, g) predicts whether the goal g is a future observation or a random one from
replay. With `w = C(s', a', g) / (1 - C(s', a', g))` from a target network, it minimizes

    (1 - gamma) * CE(C(s, a, s'), 1) + CE(C(s, a, g), 0) + gamma * w * CE(C(s, a, g), 1)

and a goal-conditioned actor maximizes it. Neither is trained on the examples.

A saved policy takes no goal. So the agent's critic is regressed on the log of the classifier's mean
odds over example goals, and the agent's actor maximizes that critic.
"""

import copy
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from rce_vision.envs.observations import Indices
from rce_vision.networks.actors import ACTORS
from rce_vision.networks.critic import TwinCritic
from rce_vision.networks.policy import PolicyNetwork
from rce_vision.objectives.base import LossInputs, LossOutputs, Objective
from rce_vision.objectives.q_learning import compute_squared_error
from rce_vision.settings.schema import Config

_EXAMPLE_GOAL_COUNT = 8


class CLearning(Objective):
    """Temporal-difference C-learning. A goal is an observation's features."""

    def __init__(self, config: Config, policy: PolicyNetwork) -> None:
        super().__init__(config, policy)
        sizes = (
            policy.stacked_feature_dim + policy.feature_dim,
            config.hidden_size,
            policy.action_size,
        )
        self.goal_actor = ACTORS[config.actor](*sizes)
        self.goal_classifier = TwinCritic(*sizes, initial_output=0)
        self.target_classifier = copy.deepcopy(self.goal_classifier).requires_grad_(False)

    def sample_horizons(self, rng: np.random.Generator, step: int) -> Indices:
        return np.ones((1, self.config.batch_size), np.int64)

    def compute_classifier_loss(
        self, next_goal_logits: Tensor, random_goal_logits: Tensor, target_logits: Tensor
    ) -> Tensor:
        """Return the loss above, summed over both classifiers. Each argument is (2, batch).

        Args:
            next_goal_logits: C(s, a, s')
            random_goal_logits: C(s, a, g)
            target_logits: C(s', a', g). The authors clip its odds at `1 / (1 - gamma)`.
        """
        gamma = self.config.gamma
        odds = self.reduce_critics(target_logits).exp().clamp(max=1 / (1 - gamma))
        loss = (
            (1 - gamma) * softplus(-next_goal_logits)
            + softplus(random_goal_logits)
            + gamma * odds * softplus(-random_goal_logits)
        )
        return loss.mean(-1).sum()

    def compute_loss(self, inputs: LossInputs) -> LossOutputs:
        self._update_target_classifier()
        # Samples are independent, so another sample's next observation is a random goal.
        random_goals = inputs.next_features.roll(1, 0)
        goals = torch.cat([inputs.next_features, random_goals])
        conditioned = torch.cat([inputs.stacked_features.repeat(2, 1), goals], dim=1)
        logits = self.goal_classifier(conditioned, inputs.actions.repeat(2, 1))
        with torch.no_grad():
            next_conditioned = torch.cat([inputs.next_stacked_features, random_goals], dim=1)
            next_actions, _ = self.goal_actor.sample(next_conditioned)
            target_logits = self.target_classifier(next_conditioned, next_actions)
        next_goal_logits, random_goal_logits = logits.chunk(2, dim=1)
        classifier_loss = self.compute_classifier_loss(
            next_goal_logits, random_goal_logits, target_logits
        )

        actions, penalty = self.goal_actor.sample(conditioned.detach())
        values = self.reduce_critics(
            self.goal_classifier(conditioned.detach(), actions, frozen=True)
        )
        goal_actor_loss = self.config.actor_penalty * penalty.mean() - values.mean()
        regression_loss = compute_squared_error(
            inputs.critic(inputs.stacked_features.detach(), inputs.actions),
            self.compute_example_log_odds(inputs),
        )
        loss = classifier_loss + goal_actor_loss + regression_loss
        return loss, {"train/goal_classifier_loss": classifier_loss}

    @torch.no_grad()
    def compute_example_log_odds(self, inputs: LossInputs) -> Tensor:
        """Return the log of the mean odds over example goals plus the shaping reward, (batch,)."""
        goals = inputs.example_features[:_EXAMPLE_GOAL_COUNT]
        goal_count, batch_size = len(goals), len(inputs.actions)
        features = inputs.stacked_features.repeat(goal_count, 1)
        conditioned = torch.cat([features, goals.repeat_interleave(batch_size, 0)], dim=1)
        logits = self.target_classifier(conditioned, inputs.actions.repeat(goal_count, 1))
        log_sum = self.reduce_critics(logits).view(goal_count, batch_size).logsumexp(0)
        log_odds = log_sum - math.log(goal_count)
        if isinstance(inputs.shaping_reward, Tensor):
            return log_odds.logaddexp(inputs.shaping_reward[0].log())
        return log_odds

    @torch.no_grad()
    def _update_target_classifier(self) -> None:
        targets: list[Tensor] = list(self.target_classifier.parameters())
        torch._foreach_lerp_(targets, list(self.goal_classifier.parameters()), self.config.tau)
