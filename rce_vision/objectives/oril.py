"""Positive-unlabeled (PU) reward learning: examples are positive, and replay is unlabeled."""

from torch import Tensor
from torch.nn.functional import softplus

from rce_vision.objectives.learned_reward import LearnedReward

_POSITIVE_PRIOR = 0.5


class Oril(LearnedReward):
    """The reward model of ORIL (Zolna et al., 2020, arXiv 2011.13885), trained online.

    D minimizes the unbiased PU risk. The reward is D.
    """

    def compute_discriminator_loss(
        self, example_features: Tensor, replay_features: Tensor
    ) -> Tensor:
        example_logits = self.discriminator(example_features)
        replay_logits = self.discriminator(replay_features)
        negative_risk = self.compute_negative_risk(example_logits, replay_logits)
        return _POSITIVE_PRIOR * softplus(-example_logits).mean() + negative_risk

    def compute_negative_risk(self, example_logits: Tensor, replay_logits: Tensor) -> Tensor:
        """Estimate the loss on replay's negatives: that of all replay, minus its positives'."""
        return softplus(replay_logits).mean() - _POSITIVE_PRIOR * softplus(example_logits).mean()

    def compute_reward(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()


class Purl(Oril):
    """PURL (Xu and Denil, 2019, arXiv 1911.00459): ORIL with the non-negative PU risk."""

    def compute_negative_risk(self, example_logits: Tensor, replay_logits: Tensor) -> Tensor:
        """The true risk is non-negative, so an estimate below zero indicates overfitting."""
        return super().compute_negative_risk(example_logits, replay_logits).relu()
