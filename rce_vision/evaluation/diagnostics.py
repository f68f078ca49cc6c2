"""Metrics that reveal overestimation or overfitting by the critic. They never affect learning."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rce_vision.envs.observations import Observations

_MAX_RECORDED_EPISODES = 8


class EpisodeRecord(NamedTuple):
    """An evaluation episode's observations, with the critic's logit and success flag of each."""

    observations: Observations
    logits: np.ndarray
    successes: Sequence[bool]


def compute_discounted_success(successes: Sequence[bool], gamma: float) -> np.ndarray:
    """Return each step's discounted future success, in [0, 1], with an absorbing final state."""
    values = np.array(successes, float)
    for step in reversed(range(len(values) - 1)):
        values[step] = (1 - gamma) * values[step] + gamma * values[step + 1]
    return values


class CriticDiagnostics:
    """Compares the critic's logits with the discounted success of evaluation episodes.

    Args:
        predict_logits: Maps a batch of observations to one logit for each.
        gamma: The discount factor.
    """

    def __init__(self, predict_logits: Callable[[Observations], np.ndarray], gamma: float) -> None:
        self.first_episodes: list[EpisodeRecord] = []
        self.final_observations: list[Observations] = []
        self._predict_logits = predict_logits
        self._gamma = gamma
        self._logits: list[float] = []
        self._discounted_successes: list[float] = []

    def add_episode(self, observations: Observations, successes: Sequence[bool]) -> None:
        """Add one episode: its observations, (steps + 1, ...), and the success flag of each."""
        logits = self._predict_logits(observations)
        self.final_observations.append(observations[-1].copy())
        if len(self.first_episodes) < _MAX_RECORDED_EPISODES:
            self.first_episodes.append(EpisodeRecord(observations, logits, successes))
        self._logits.extend(logits)
        self._discounted_successes.extend(compute_discounted_success(successes, self._gamma))

    def compute_metrics(
        self, training_examples: Observations, validation_examples: Observations
    ) -> dict[str, float]:
        """Return the mean logits, and their rank correlation with discounted success.

        An undefined metric is omitted, such as the correlation when every episode fails.
        """
        metrics = {
            "episode_logit": np.mean(self._logits),
            "example_logit": self._predict_logits(training_examples).mean(),
        }
        if len(validation_examples):
            metrics["held_out_logit"] = self._predict_logits(validation_examples).mean()
        if np.ptp(self._discounted_successes) > 0 and np.ptp(self._logits) > 0:
            from scipy.stats import spearmanr  # A top-level import adds a second to startup.

            correlation = spearmanr(self._logits, self._discounted_successes)
            metrics["rank_correlation"] = correlation.statistic
        return {name: float(value) for name, value in metrics.items()}
