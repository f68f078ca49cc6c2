import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rce_vision.evaluation.rollout import EvaluationResult
from rce_vision.success.estimate import Abstention, estimate_success_rate


@given(st.lists(st.floats(0, 1), min_size=1, max_size=50), st.floats(0.5, 1))
def test_interval_contains_the_estimate(probabilities, recall):
    rate, low, high, abstention = estimate_success_rate(np.array(probabilities), recall)
    assert (rate is None) == (abstention is not None)
    assert 0 <= low <= (low if rate is None else rate) <= high <= 1


def test_without_uncertain_episodes_the_interval_is_wilsons():
    estimate = estimate_success_rate(np.repeat([0.0, 1.0], [70, 30]))
    assert estimate[:3] == pytest.approx((0.3, 0.2307, 0.3798), abs=1e-4)


def test_uncertain_episodes_widen_the_interval_until_there_is_no_estimate():
    rate, low, high, _ = estimate_success_rate(np.repeat([0, 0.6, 1], [40, 30, 30]))
    assert (rate, low) == pytest.approx((0.6, 0.2307), abs=1e-4)
    assert 0.6 < high < 0.7
    estimate = estimate_success_rate(np.full(100, 0.6))
    assert estimate == (None, 0, 1, Abstention.UNCERTAIN_EPISODES)


def test_rate_is_corrected_for_the_successes_that_the_threshold_rejects():
    assert estimate_success_rate(np.repeat([0.0, 1.0], [55, 45]), recall=0.9).rate == 0.5


@pytest.mark.parametrize("abstention", Abstention)
def test_result_states_why_it_cannot_tell(abstention):
    text = str(EvaluationResult(None, None, 5, abstention=abstention))
    assert text == f"success unknown (cannot tell: {abstention.reason})"
