"""The paper preset against the commands in the README of the RCE authors' code."""

import pytest
import torch

from rce_vision.envs.registry import STATE_TASKS
from rce_vision.settings.loading import resolve_config
from tests.helpers import make_agent_with_replay
from tests.objectives.inputs import make_loss_inputs


@pytest.mark.parametrize("algo", ["rce", "sqil"])
def test_only_bin_picking_uses_the_maximum_of_the_critics(algo):
    for task in ("clearing", *STATE_TASKS):
        expected = "max" if task == "sawyer_bin_picking" else "min"
        assert resolve_config("paper", task=task, algo=algo).critic_reduction == expected
        assert resolve_config(task=task, algo=algo).critic_reduction == expected


def test_sqil_has_a_sigmoid_critic_one_step_targets_and_the_actor_loss_of_rce():
    sqil, rce = (make_agent_with_replay("paper", "sawyer_push", algo=a) for a in ("sqil", "rce"))
    assert sqil.config.algo_options == {"critic_loss": "cross_entropy"}
    assert next(sqil.sample_batches(1)).n_steps.tolist() == [[1] * sqil.config.batch_size]
    assert (rce.config.algo_options, rce.config.n_step) == ({}, 10)

    logits, log_probs = torch.tensor([[0.0, 3], [5, 0]]), torch.tensor([1.0, 3])
    for agent in (sqil, rce):
        loss = agent.objective.compute_actor_loss(logits, log_probs, make_loss_inputs())
        assert loss.item() == pytest.approx(1e-4 * 2 - 0.5)
