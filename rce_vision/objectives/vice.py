"""Variational Inverse Control with Events, off-policy (Singh et al., 2019, arXiv 1904.07854)."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from rce_vision.errors import RceVisionError
from rce_vision.networks.policy import PolicyNetwork
from rce_vision.objectives.learned_reward import LearnedReward, repeat_to_length
from rce_vision.settings.schema import Config


class Vice(LearnedReward):
    """A classifier with logit f(s) minimizes cross-entropy with mixup. The reward is f(s).

    Args:
        config: The run's settings.
        policy: The encoders and the actor.
        log_policy: If True, the discriminator's logit is `f(s) - log pi(a | s)` with `a ~ pi(s)`,
            as in the authors' VICE. If False it is f(s), which their code calls VICE-GAN.

    Raises:
        RceVisionError: If `log_policy` is set and `actor` is not "gaussian".
    """

    def __init__(self, config: Config, policy: PolicyNetwork, *, log_policy: bool = False) -> None:
        super().__init__(config, policy)
        if log_policy and config.actor != "gaussian":
            raise RceVisionError(
                "algo_options: log_policy needs actor=gaussian, because "
                f"actor={config.actor} has no action density"
            )
        self._log_policy = log_policy
        # Bound methods, so that the policy does not become a submodule of the objective.
        self._pad_features = policy.pad_features
        self._sample_actions = policy.actor.sample

    def compute_discriminator_loss(
        self, example_features: Tensor, replay_features: Tensor
    ) -> Tensor:
        batch_size = len(replay_features)
        features = torch.cat([repeat_to_length(example_features, batch_size), replay_features])
        is_example = torch.arange(2 * batch_size, device=features.device) < batch_size
        features, labels = _apply_mixup(features, is_example.to(features.dtype))
        logits = self.discriminator(features)
        if self._log_policy:
            with torch.no_grad():  # The Gaussian actor's penalty is its log-probability.
                _, log_probs = self._sample_actions(self._pad_features(features))
            logits = logits - log_probs
        # The factor 2 matches `compute_cross_entropy`, which adds the mean of each class.
        return 2 * binary_cross_entropy_with_logits(logits, labels)


def _apply_mixup(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Interpolate random pairs of rows and their labels, with weights from Beta(1, 1)."""
    permutation, weights = torch.rand_like(labels).argsort(), torch.rand_like(labels)
    return (
        features.lerp(features[permutation], weights[:, None]),
        labels.lerp(labels[permutation], weights),
    )
