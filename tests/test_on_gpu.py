"""Tests that need a CUDA GPU."""

import gc

import pytest
import torch

import rce_vision
from rce_vision import RceVisionError
from rce_vision.agents.cuda_graph import CudaGraphFunction
from rce_vision.settings.algorithms import PRIVILEGED
from rce_vision.utils.torch_runtime import configure_gpu_kernels
from tests.agents.test_cuda_graph import AGENT_SETTINGS
from tests.helpers import (
    have_equal_weights,
    make_agent_with_replay,
    read_metric_rows,
    resume_run,
    train_briefly,
    train_until_interrupted,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
GPU = torch.device("cuda")


def make_seeded_agent(**settings):
    torch.manual_seed(0)
    return make_agent_with_replay(**settings)


def test_a_graphed_function_runs_once_for_each_call_on_that_calls_inputs():
    total = torch.zeros((), device=GPU)
    add = CudaGraphFunction(lambda value: {"total": total.add_(value) * 1}, GPU)
    sums = [add(value)["total"] for value in torch.arange(8.0, device=GPU)]
    assert torch.stack(sums).tolist() == [0, 1, 3, 6, 10, 15, 21, 28]


def test_garbage_collection_of_an_earlier_graph_does_not_invalidate_a_capture():
    def double(value):
        if torch.cuda.is_current_stream_capturing():
            gc.collect()
        return {"result": 2 * value}

    for _ in range(2):
        graphed = CudaGraphFunction(double, GPU)
        graphed.reference_cycle = graphed
        results = [graphed(value)["result"].item() for value in torch.arange(5.0, device=GPU)]
        assert results == [0, 2, 4, 6, 8]


@pytest.mark.parametrize("settings", AGENT_SETTINGS, ids=str)
def test_graphed_updates_match_eager_updates(settings):
    results = []
    for is_graphed in (True, False):
        agent = make_seeded_agent(device="cuda", **settings)
        if not is_graphed:
            agent.run_gradient_step = agent.take_gradient_step
        with configure_gpu_kernels(GPU):
            results.append([agent.run_updates(8, step) for step in (0, 15_000)])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("settings", [{}, {"task": "sawyer_push"}, {"preset": "paper"}], ids=str)
def test_the_gpu_and_the_cpu_agree_in_float32(settings, monkeypatch):
    monkeypatch.setattr(torch, "randn_like", torch.ones_like)  # Their generators differ.
    with configure_gpu_kernels(GPU):
        results = [
            make_seeded_agent(device=device, precision="float32", **settings).run_updates(6, 0)
            for device in ("cuda", "cpu")
        ]
    torch.testing.assert_close(*results, check_device=False, atol=5e-3, rtol=5e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"env": "push-v3", "config": "manipulation"},
        {"env": "sawyer_bin_picking", "stage_examples": 2, "envs": 2},
        {"proprioception": "hand", "frame_stack": 2, "colour_jitter": 0.1, "affine_jitter": 0.1},
        *({"algo": algo} for algo in PRIVILEGED),
    ],
    ids=str,
)
def test_a_resumed_run_ends_with_the_same_weights(tmp_path, settings):
    settings = settings | {"device": "cuda", "steps": 600, "eval_every": 600, "workers": 0}
    resumed = resume_run(train_until_interrupted(tmp_path / "stopped", 384, **settings))
    assert have_equal_weights(resumed, train_briefly(tmp_path / "uninterrupted", **settings))


@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_resumes_on_the_other_device(tmp_path, first, second):
    moved = resume_run(train_until_interrupted(tmp_path / "moved", device=first), device=second)
    uninterrupted = train_briefly(tmp_path / "uninterrupted")
    assert (
        len({read_metric_rows(run.folder)[-2]["train/updates"] for run in (moved, uninterrupted)})
        == 1
    )


def test_a_replay_too_large_for_the_gpu_is_rejected(tmp_path):
    with pytest.raises(RceVisionError, match="lower replay_size"):
        train_briefly(
            tmp_path / "run", device="cuda", steps=10**7, replay_size=10**7, image_size=128
        )
    assert not (tmp_path / "run").exists()


def test_a_default_run_uses_the_gpu_and_learns(tmp_path):
    result = rce_vision.train("random_size", out=tmp_path, steps=8000, eval_every=8000, quiet=True)
    assert torch.cuda.get_device_name() in (tmp_path / "versions.json").read_text()
    assert result.score.success > 0.5
