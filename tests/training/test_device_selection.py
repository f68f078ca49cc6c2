import functools
import json
from unittest import mock

import numpy as np
import pytest
import torch

from rce_vision.settings.loading import resolve_config
from rce_vision.training.device_selection import (
    CPU,
    UpdateBenchmark,
    run_update_benchmark,
    select_device,
)
from tests.helpers import have_equal_weights, resume_run
from tests.toy_runs import train_toy_until_interrupted

pytestmark = pytest.mark.usefixtures("_skip_media")

GPU = torch.device("cuda")


@pytest.mark.parametrize(
    ("graphed", "expected", "reason"),
    [
        (
            UpdateBenchmark(torch.zeros(2), 0.001),
            GPU,
            "Using cuda: an update takes 1.0 ms on cuda and 10.0",
        ),
        (UpdateBenchmark(torch.zeros(2), 0.02), CPU, "Using cpu: an update takes 20.0 ms"),
        (UpdateBenchmark(torch.ones(2), 0.001), CPU, "differ from eager"),
        (UpdateBenchmark(torch.full((2,), torch.nan), 0.001), CPU, "differ from eager"),
        (RuntimeError("capture failed"), CPU, "capture failed"),
    ],
)
def test_the_gpu_is_selected_only_if_correct_and_faster(graphed, expected, reason, caplog):
    reference = UpdateBenchmark(torch.zeros(2), 0.01)
    assert select_device(GPU, mock.Mock(side_effect=[reference, reference, graphed])) == expected
    assert reason in caplog.text


def test_a_benchmark_is_repeatable_and_leaves_the_global_generator_unchanged():
    config, rng_state = resolve_config(task="sawyer_push", batch_size=8), torch.get_rng_state()
    examples = np.random.default_rng(0).normal(size=(3, 7)).astype(np.float32)
    with config.env_spec.make() as env:
        run_benchmark = functools.partial(run_update_benchmark, config, env, examples, CPU)
        assert run_benchmark().metrics.equal(run_benchmark(uses_graph=False).metrics)
    assert torch.get_rng_state().equal(rng_state)


def test_auto_falls_back_from_a_failing_gpu_and_keeps_the_cpu_on_resume(toy_run, tmp_path, caplog):
    def run_benchmark(config, env, examples, device, **options):
        if device == GPU:
            raise RuntimeError("no kernel image")
        return run_update_benchmark(config, env, examples, device, **options)

    with (
        mock.patch("rce_vision.utils.torch_runtime.choose_device", return_value=GPU),
        mock.patch("rce_vision.training.launcher.run_update_benchmark", run_benchmark),
    ):
        run = train_toy_until_interrupted(tmp_path, device="auto")
        assert have_equal_weights(resume_run(run), toy_run)
    assert caplog.text.count("no kernel image") == 1
    assert json.loads((run / "versions.json").read_text())["device"] == "cpu"
