"""A reward for state vectors whose dimensions are individually close to the examples'.

A classifier separates success states from replay by any one dimension, such as the object's
height, and is flat everywhere else. Here each dimension has its own kernel density estimate, so
reaching the object is rewarded before the object has ever moved. Early in a run, values that are
rare in replay score higher.
"""

import numpy as np
import torch
from torch import Tensor, nn

from rce_vision.networks.state_normalizer import CLIP_LIMIT

_BIN_COUNT = 201
_BANDWIDTH = 0.1
_REPLAY_DENSITY_WEIGHT = 1.8
_SCORE_MARGIN = 3
_ANNEALING_INTERVAL = (0.5, 0.75)
_INVERSE_TEMPERATURE = 3
_MIN_GAP = 1e-3
_UPPER_QUANTILE = 0.98


class DensityReward(nn.Module):
    """Maps normalized states, (batch, state_dim), to (0, 1]. An average example scores 1.

    Args:
        state_dim: Length of a state vector.
        reweighting: The fraction of the weight that goes to dimensions on which random actions
            never match the examples.
    """

    scores: Tensor
    """(bins, state_dim): the score of each value of each dimension."""
    normalizers: Tensor
    """The initial gap between examples and replay, in the exploration and the final scores."""
    weights: Tensor
    kernel: Tensor

    def __init__(self, state_dim: int, reweighting: float = 0) -> None:
        super().__init__()
        self._reweighting = reweighting
        self.register_buffer("weights", torch.ones(state_dim), persistent=reweighting > 0)
        self.register_buffer("scores", torch.zeros(_BIN_COUNT, state_dim))
        self.register_buffer("normalizers", torch.zeros(2))
        # The Cauchy kernel's heavy tails leave a gradient at any distance from the examples.
        values = torch.linspace(-CLIP_LIMIT, CLIP_LIMIT, _BIN_COUNT)
        kernel = 1 / (1 + ((values[:, None] - values) / _BANDWIDTH).square())
        self.register_buffer("kernel", kernel, persistent=False)

    def fit(self, examples: Tensor, subgoals: Tensor, replay: Tensor, progress: float) -> None:
        """Recompute the scores from normalized states. `progress` runs from 0 to 1 over a run."""
        tables = (
            self._compute_scores(torch.cat([examples, subgoals]), replay, _REPLAY_DENSITY_WEIGHT),
            self._compute_scores(examples, replay, 0),
        )
        if is_first_fit := not self.normalizers.any():
            self._fit_weights(tables[1], examples, replay)
        weighted = (table * self.weights for table in tables)
        exploration, final = (table - _average_scores(table, examples).mean() for table in weighted)
        if is_first_fit:
            gaps = [-_average_scores(table, replay).mean() for table in (exploration, final)]
            self.normalizers.copy_(torch.stack(gaps).clamp(min=_MIN_GAP))
        # Without annealing, a successful policy would drift to the tails of the examples.
        fraction = float(np.interp(progress, _ANNEALING_INTERVAL, (0, 1)))
        exploration, final = exploration / self.normalizers[0], final / self.normalizers[1]
        self.scores.copy_(exploration.lerp(final, fraction))

    def forward(self, states: Tensor) -> Tensor:
        return (_INVERSE_TEMPERATURE * _average_scores(self.scores, states).clamp(max=0)).exp()

    def _fit_weights(self, scores: Tensor, examples: Tensor, replay: Tensor) -> None:
        """With equal weights, matching only the hand's pose would collect most of the reward."""
        example_mean = _lookup_scores(scores, examples).mean(0)
        replay_quantile = _lookup_scores(scores, replay).quantile(_UPPER_QUANTILE, dim=0)
        gaps = (example_mean - replay_quantile).clamp(min=_MIN_GAP)
        self.weights.lerp_(gaps / gaps.mean(), self._reweighting)

    def _compute_scores(self, targets: Tensor, replay: Tensor, replay_weight: float) -> Tensor:
        """Scores are clipped, so that no dimension can compensate for all the others."""
        scores = self._estimate_log_density(targets)
        scores = scores - replay_weight * self._estimate_log_density(replay)
        median = _lookup_scores(scores, targets).quantile(0.5, dim=0)
        return scores.minimum(median + _SCORE_MARGIN * replay_weight)

    def _estimate_log_density(self, states: Tensor) -> Tensor:
        counts = torch.zeros_like(self.scores)
        counts.scatter_add_(0, _discretize(states), torch.ones_like(states))
        return (self.kernel @ counts / len(states)).log()


def _average_scores(scores: Tensor, states: Tensor) -> Tensor:
    return _lookup_scores(scores, states).mean(1)


def _lookup_scores(scores: Tensor, states: Tensor) -> Tensor:
    return scores.gather(0, _discretize(states))


def _discretize(states: Tensor) -> Tensor:
    return ((states + CLIP_LIMIT) * ((_BIN_COUNT - 1) / (2 * CLIP_LIMIT))).round().long()
