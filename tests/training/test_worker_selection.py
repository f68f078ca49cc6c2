"""The choice of `--workers auto`."""

from unittest import mock

import pytest
import torch

from rce_vision.envs.observations import ObservationSpec
from rce_vision.settings.loading import resolve_config
from rce_vision.training import worker_selection


@pytest.mark.parametrize(
    ("core_count", "step_seconds", "settings", "expected"),
    [
        (1, 1, {}, 0),
        (2, 0.001, {}, 0),
        (2, 0.001, {"task": "sawyer_push"}, 1),
        (2, 1, {}, 2),
        (3, 0.001, {}, 2),
        (8, 0.001, {}, 4),
        (16, 0.001, {}, 8),
        (16, 1, {"envs": 1}, 0),
        (16, 1, {"task": "my_module:make_env"}, 0),
        (1, 0.001, {"workers": 3}, 3),
    ],
)
def test_workers_follow_the_cores_and_the_step_time(
    monkeypatch, core_count, step_seconds, settings, expected
):
    monkeypatch.setattr(worker_selection, "get_usable_core_count", lambda: core_count)
    monkeypatch.setattr(worker_selection, "measure_step_seconds", lambda env: step_seconds)
    config = resolve_config(**{"task": "clearing", "envs": 8} | settings)
    env = mock.Mock(observation_spec=ObservationSpec(64, int(config.observation_type == "pixels")))
    assert worker_selection.select_worker_count(config, env) == expected


@pytest.mark.parametrize(
    ("core_count", "device", "task", "expected"),
    [
        (1, "cpu", "clearing", False),
        (2, "cpu", "clearing", True),
        (1, "cuda", "clearing", True),
        (1, "cpu", "Pendulum-v1", True),
    ],
)
def test_updates_overlap_collection_unless_both_compete_for_one_core(
    monkeypatch, core_count, device, task, expected
):
    monkeypatch.setattr(worker_selection, "get_usable_core_count", lambda: core_count)
    config = resolve_config(task=task)
    assert worker_selection.should_overlap_updates(config, torch.device(device)) == expected


def test_timed_steps_skip_success_checks_and_evaluation_keeps_them():
    with resolve_config(task="clearing").env_spec.make() as env:
        with mock.patch.object(env.task, "step_and_check_success") as checked_step:
            assert worker_selection.measure_step_seconds(env) > 0
        checked_step.assert_not_called()
        assert "success" in env.reset(seed=0)[1]
