import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rce_vision.evaluation.diagnostics import CriticDiagnostics, compute_discounted_success
from rce_vision.examples.io import split_validation
from tests.helpers import have_equal_weights, read_metric_rows
from tests.toy_runs import TOY_EXAMPLES, train_toy


def test_discounted_success_treats_the_final_state_as_absorbing():
    values = compute_discounted_success([False, True, False, True], gamma=0.5)
    assert values.tolist() == [0.375, 0.75, 0.5, 1]


@pytest.mark.parametrize("sign", [1, -1])
def test_metrics_are_mean_logits_and_rank_correlation(sign):
    diagnostics = CriticDiagnostics(lambda observations: sign * observations, gamma=0.5)
    diagnostics.add_episode(np.array([1, 2, 3]), [False, False, True])
    metrics = diagnostics.compute_metrics(np.array([5, 7]), np.array([4]))
    expected = {"episode_logit": 2, "example_logit": 6, "held_out_logit": 4, "rank_correlation": 1}
    assert metrics == pytest.approx({name: sign * value for name, value in expected.items()})


def test_undefined_metrics_are_omitted():
    diagnostics = CriticDiagnostics(lambda observations: observations, gamma=0.5)
    diagnostics.add_episode(np.array([1, 2]), [False, False])
    assert set(diagnostics.compute_metrics(np.ones(1), np.ones(0))) == {
        "episode_logit",
        "example_logit",
    }


@given(count=st.integers(1, 300), fraction=st.floats(0, 0.5), seed=st.integers(0, 99))
def test_validation_split_partitions_the_examples(count, fraction, seed):
    training, validation = split_validation(np.arange(count), fraction, seed)
    assert sorted([*training, *validation]) == list(range(count))
    assert len(validation) <= fraction * count < len(validation) + 1


@pytest.mark.usefixtures("_skip_media")
def test_validation_examples_affect_their_metric_but_no_weight(toy_run, tmp_path):
    examples = np.stack(TOY_EXAMPLES)
    (index,) = split_validation(np.arange(len(examples)), 0.1, seed=0)[1]
    examples[index] = 0
    result = train_toy(tmp_path, examples=examples)
    assert have_equal_weights(result, toy_run)
    modified, original = (read_metric_rows(run.folder)[-1] for run in (result, toy_run))
    assert modified["eval/example_logit"] == original["eval/example_logit"]
    assert modified["eval/held_out_logit"] != original["eval/held_out_logit"]
