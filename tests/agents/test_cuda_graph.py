"""The update's preconditions for CUDA graph capture, checked on a CPU."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rce_vision.settings.algorithms import EXAMPLE_BASED_ALGORITHMS
from rce_vision.utils.torch_runtime import configure_gpu_kernels
from tests.helpers import make_agent_with_replay

# These read a value back to the host, or create a tensor from host data.
SYNCHRONIZING_OPERATORS = ("_local_scalar_dense", "nonzero", "masked_select", "equal", "lift_fresh")

AGENT_SETTINGS = [
    {"preset": "paper"},
    {"preset": "paper", "algo": "sqil"},
    {"task": "sawyer_push"},
    {"task": "push-v3"},
    {"preset": "manipulation", "task": "push-v3"},
    {"algo": "vice", "actor": "gaussian", "algo_options": {"log_policy": True}},
    {"algo": "vpace", "algo_options": {"example_noise": 0.1, "cap_example_q": True}},
    *({"algo": algo} for algo in EXAMPLE_BASED_ALGORITHMS),
]


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        constants = [arg for arg in args if isinstance(arg, int | float)]
        constants += [arg for arg in (kwargs or {}).values() if isinstance(arg, int | float)]
        shapes = [arg.shape for arg in args if isinstance(arg, torch.Tensor)]
        self.calls.append((operator.overloadpacket.__name__, shapes, constants))
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("settings", AGENT_SETTINGS, ids=str)
def test_every_update_runs_the_same_kernels_without_synchronizing(settings):
    agent, recordings = make_agent_with_replay(**settings, precision="mixed"), []
    for step in (0, 30_000):
        agent.run_updates(1, step)
        batch = next(agent.sample_batches(1))
        with OperatorRecorder() as recorder:
            agent.take_gradient_step(batch)
        recordings.append(recorder.calls)
    names = {name for name, *_ in recordings[0]}
    assert {"native_layer_norm_backward", "_fused_adam_"} <= names
    assert not names.intersection(SYNCHRONIZING_OPERATORS)
    assert recordings[0] == recordings[1]


@pytest.mark.parametrize("preset", [None, "paper"])
def test_the_losses_trace_with_no_graph_break(preset):
    agent = make_agent_with_replay(preset, precision="mixed")
    batch = next(agent.sample_batches(1))
    results = []
    for function in (
        agent.compute_losses,
        torch.compile(agent.compute_losses, fullgraph=True, backend="eager"),
    ):
        torch.manual_seed(0)
        results.append(function(batch))
    torch.testing.assert_close(*results)


def test_mixed_precision_gives_close_but_not_equal_losses():
    results = []
    for precision in ("float32", "mixed"):
        torch.manual_seed(0)
        agent = make_agent_with_replay(precision=precision)
        *losses, metrics = agent.compute_losses(next(agent.sample_batches(1)))
        results.append(torch.stack([*losses, *metrics.values()]))
    torch.testing.assert_close(*results, atol=0.03, rtol=0)
    assert not torch.equal(*results)


def test_tf32_and_triton_are_disabled_and_then_restored():
    def get_backend_flags():
        native = getattr(torch.backends, "python_native", None)
        return torch.backends.cudnn.allow_tf32, bool(native and native.triton.enabled)

    before = get_backend_flags()
    with configure_gpu_kernels(torch.device("cuda")):
        assert get_backend_flags() == (False, False)
    assert get_backend_flags() == before
