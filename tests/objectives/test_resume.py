"""Exact resume of the objectives that have parameters, buffers, labels or random draws."""

import pytest

from tests.helpers import have_equal_weights, resume_run, train_briefly, train_until_interrupted
from tests.toy import make_toy, sample_observations
from tests.toy_runs import TINY_NETWORK

pytestmark = pytest.mark.usefixtures("_skip_media")

TOY = {"env": make_toy, "examples": sample_observations(make_toy()), **TINY_NETWORK}
STATE = {
    "env": "sawyer_push",
    "envs": 1,
    "workers": 0,
    "example_count": 2,
    "hidden_size": 16,
    "final_eval_episodes": 1,
}


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("vpace", TOY | {"algo_options": {"example_noise": 0.1, "cap_example_q": True}}),
        ("dac-frozen", TOY | {"freeze_after": 30}),
        ("privileged-reward", STATE),
    ],
    ids=["vpace", "dac-frozen", "privileged-reward"],
)
def test_a_stateful_objective_resumes_exactly(tmp_path, algo, settings):
    # Enough updates precede the snapshot for VPACE's running median to leave its initial value.
    settings = settings | {"algo": algo, "steps": 200, "eval_every": 999}
    interrupted = train_until_interrupted(tmp_path / "interrupted", at_step=192, **settings)
    resumed = resume_run(interrupted, env=settings["env"])
    assert have_equal_weights(resumed, train_briefly(tmp_path / "complete", **settings))


def test_paper_sqil_resumes_with_its_original_arguments(tmp_path):
    settings = TOY | {"config": "paper", "algo": "sqil", "hidden_size": 8, "eval_every": 999}
    interrupted = train_until_interrupted(tmp_path / "interrupted", **settings)
    resumed = train_briefly(interrupted, resume=True, **settings)
    assert have_equal_weights(resumed, train_briefly(tmp_path / "complete", **settings))
