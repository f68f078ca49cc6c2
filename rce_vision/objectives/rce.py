"""Recursive Classification of Examples (Eysenbach et al., 2021, arXiv 2103.12656).

The critic is a classifier C(s, a) of future success, and outputs its logit. With
`w = C(s', a') / (1 - C(s', a'))` from the target critic, the paper's Algorithm 1 minimizes

    (1 - gamma) * CE(C(s*, a*), 1) + (1 + gamma * w) * CE(C(s, a), gamma * w / (1 + gamma * w))

over examples `s*` and replay transitions `(s, a, s')`. `max_odds` and `most_doubted` are our
additions.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

from rce_vision.objectives.base import LossInputs, LossOutputs, Objective
from rce_vision.settings.schema import Config


def convert_actor_logits(logits: Tensor, config: Config) -> Tensor:
    """Return a sigmoid critic's logits or its probabilities, as `actor_maximises` specifies."""
    return logits.sigmoid() if config.actor_maximises == "probability" else logits


class Rce(Objective):
    """RCE, computed in logits so that the loss needs no division."""

    initial_output = -2  # Success is rare at the start of training.

    def compute_loss(self, inputs: LossInputs) -> LossOutputs:
        return self.compute_weighted_loss(inputs, 1)

    def compute_weighted_loss(self, inputs: LossInputs, weights: Tensor | float) -> LossOutputs:
        """Return `compute_loss` with relative `weights`, (example_batch,), on the examples."""
        target_odds, is_clipped = self.compute_target_odds(
            inputs.next_target_outputs, inputs.n_steps
        )
        if isinstance(inputs.shaping_reward, Tensor):
            target_odds = target_odds + inputs.shaping_reward.mean(0)
        inlier_mask = self.compute_inlier_mask(
            inputs.replay_outputs.detach(), inputs.example_outputs.detach()
        ).float()
        weights = weights * inlier_mask
        loss = self.compute_classifier_loss(
            inputs.replay_outputs, inputs.example_outputs, target_odds, weights / weights.mean()
        )
        return loss, {
            "train/capped_share": is_clipped.float().mean(),
            "train/doubted_share": 1 - inlier_mask.mean(),
        }

    def compute_inlier_mask(self, replay_logits: Tensor, example_logits: Tensor) -> Tensor:
        """Return which examples this update trains on, (example_batch,).

        An example whose logit is closer to the replay mean than to the examples' median is
        probably mislabeled. The critic would memorize it, and the policy would then seek it.
        At most a fraction `most_doubted` of the examples is excluded.

        Args:
            replay_logits: (2, batch)
            example_logits: (2, example_batch)
        """
        if not self.config.most_doubted:
            return torch.ones_like(example_logits[0], dtype=torch.bool)
        logits = example_logits.mean(0)
        sorted_logits = logits.sort().values
        midpoint = (replay_logits.mean() + sorted_logits[len(logits) // 2]) / 2
        quantile = sorted_logits[int(self.config.most_doubted * len(logits))]
        return logits >= midpoint.minimum(quantile)

    def compute_target_odds(self, next_logits: Tensor, n_steps: Tensor) -> tuple[Tensor, Tensor]:
        """Return the paper's `gamma * w`, and whether `max_odds` clipped `w`. Both are (batch,).

        Args:
            next_logits: (2, horizons, batch), from the target critics.
            n_steps: (horizons, batch)
        """
        gamma, max_odds = self.config.gamma, self.config.max_odds or math.inf
        discounts = (math.log(gamma) * n_steps).exp()
        if self.config.n_step_mix != "averaged":
            odds = self.reduce_critics(next_logits[:, 0]).exp()
            return discounts[0] * odds.clamp(max=max_odds), odds > max_odds
        # The authors' n-step target averages probabilities, and then takes the odds.
        one_step, n_step = next_logits.sigmoid().unbind(1)
        probability = self.reduce_critics((one_step + discounts[1] * n_step) / 2)
        odds = probability / (1 - probability)
        return gamma * odds.clamp(max=max_odds), odds > max_odds

    def compute_classifier_loss(
        self,
        replay_logits: Tensor,
        example_logits: Tensor,
        target_odds: Tensor,
        example_weights: Tensor | float = 1,
    ) -> Tensor:
        """Return the loss of Algorithm 1, summed over both critics.

        Args:
            replay_logits: (2, batch)
            example_logits: (2, example_batch)
            target_odds: (batch,), the paper's `gamma * w`.
            example_weights: (example_batch,), with mean 1.
        """
        replay_loss = target_odds * softplus(-replay_logits) + softplus(replay_logits)
        example_loss = softplus(-example_logits)
        if self.config.max_odds is not None:
            # Each example is also a negative with weight 1 / max_odds. Otherwise its odds diverge,
            # and the encoder learns spurious features that separate examples from real successes.
            example_loss = example_loss + softplus(example_logits) / self.config.max_odds
        example_loss = example_weights * example_loss
        return ((1 - self.config.gamma) * example_loss.mean(-1) + replay_loss.mean(-1)).sum()

    def compute_failure_loss(self, outputs: Tensor, features: Tensor) -> Tensor:
        """Failures are negatives, with the weight that examples have as positives."""
        return (1 - self.config.gamma) * softplus(outputs).mean(-1).sum()

    def compute_actor_value(self, outputs: Tensor) -> Tensor:
        return convert_actor_logits(outputs, self.config)
