"""An estimate of the success rate, with its interval or the reason that there is none."""

import enum
import math
from typing import NamedTuple

import numpy as np

MIN_EXAMPLES = 10
LIKELY_FAILURE_PROBABILITY = 0.1
LIKELY_SUCCESS_PROBABILITY = 0.9
"""An observation between these two probabilities is uncertain."""

_MAX_UNCERTAIN_FRACTION = 0.85
_NORMAL_QUANTILE = 1.645  # Each bound is one-sided at 95%.


class Abstention(enum.IntEnum):
    """Why there is no estimate. Metrics and model files store the values."""

    TOO_FEW_EXAMPLES = 1
    INSEPARABLE = 2
    UNCERTAIN_EPISODES = 3

    @property
    def reason(self) -> str:
        return _REASONS[self]


_REASONS = {
    Abstention.TOO_FEW_EXAMPLES: "there are too few examples to calibrate the success model; "
    f"give at least {MIN_EXAMPLES}",
    Abstention.INSEPARABLE: "the success model cannot separate held-out examples from initial "
    "observations; use sensors that show the goal, or more examples",
    Abstention.UNCERTAIN_EPISODES: "nearly all episodes end close to the examples but differ "
    "from them; sort 20 gallery frames into examples and failures",
}


class SuccessEstimate(NamedTuple):
    """The estimated fraction of successful episodes."""

    rate: float | None
    """None if there is an `abstention`."""
    low: float
    high: float
    abstention: Abstention | None = None


def estimate_success_rate(
    probabilities: np.ndarray, recall: float = 1, abstention: Abstention | None = None
) -> SuccessEstimate:
    """Summarize the success probabilities of final observations, (episodes,).

    The interval's lower bound counts every uncertain episode as a failure, and its upper bound as
    a success. Each bound includes the sampling error of the episodes.

    Args:
        probabilities: The success model's outputs.
        recall: The fraction of true successes that the model detects, which divides the counts.
        abstention: The model's own reason to be unreliable, if it has one.
    """
    if abstention:
        return SuccessEstimate(None, 0, 1, abstention)
    count = len(probabilities)
    success_count = int((probabilities >= LIKELY_SUCCESS_PROBABILITY).sum())
    failure_count = int((probabilities <= LIKELY_FAILURE_PROBABILITY).sum())
    low = _compute_wilson_lower_bound(success_count, count)
    high = min(1.0, (1 - _compute_wilson_lower_bound(failure_count, count)) / recall)
    if count - success_count - failure_count > _MAX_UNCERTAIN_FRACTION * count:
        return SuccessEstimate(None, low, high, Abstention.UNCERTAIN_EPISODES)
    rate = min(1.0, int((probabilities >= 0.5).sum()) / count / recall)
    return SuccessEstimate(rate, low, high)


def get_verdict(probability: float) -> str:
    """Return "failure", "uncertain" or "success"."""
    if probability <= LIKELY_FAILURE_PROBABILITY:
        return "failure"
    return "success" if probability >= LIKELY_SUCCESS_PROBABILITY else "uncertain"


def _compute_wilson_lower_bound(event_count: int, trial_count: int) -> float:
    z = _NORMAL_QUANTILE
    radius = z * math.sqrt(event_count * (1 - event_count / trial_count) + z**2 / 4)
    return (event_count + z**2 / 2 - radius) / (trial_count + z**2) if event_count else 0.0
