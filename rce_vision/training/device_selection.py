"""The choice of `--device auto` on a machine with a GPU."""

import logging
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rce_vision.agents.agent import Agent
from rce_vision.envs.base import BaseEnv
from rce_vision.envs.observations import Observations
from rce_vision.errors import get_first_line
from rce_vision.replay.buffer import Episode
from rce_vision.settings.schema import Config
from rce_vision.utils import torch_runtime

CPU = torch.device("cpu")

_COMPARED_UPDATES = 6  # The first three are the graph's eager warm-up.
_TIMED_UPDATES = 4
_TOLERANCE = 1e-2
_BENCHMARK_EPISODE_STEPS = 16
_BENCHMARK_REPLAY_SIZE = 100

_logger = logging.getLogger(__name__)


class UpdateBenchmark(NamedTuple):
    metrics: Tensor
    """(metrics, updates): the losses and statistics of the first updates."""
    seconds_per_update: float


def select_device(gpu: torch.device, run_benchmark: Callable[..., UpdateBenchmark]) -> torch.device:
    """Return `gpu` if its updates are correct and faster than the CPU's, and log the reason.

    Args:
        gpu: The candidate device.
        run_benchmark: `run_update_benchmark`, with all arguments before `device` bound.
    """
    cpu_benchmark = run_benchmark(CPU)  # An error here is not the GPU's, so it propagates.
    try:
        eager, graphed = run_benchmark(gpu, uses_graph=False), run_benchmark(gpu)
    except RuntimeError as error:
        _logger.warning("Using the CPU: an update on %s failed: %s", gpu, get_first_line(error))
        return CPU
    if not graphed.metrics.allclose(eager.metrics, rtol=_TOLERANCE, atol=_TOLERANCE):
        _logger.warning("Using the CPU: graphed updates on %s differ from eager ones.", gpu)
        return CPU
    device = gpu if graphed.seconds_per_update < cpu_benchmark.seconds_per_update else CPU
    _logger.warning(
        "Using %s: an update takes %.1f ms on %s and %.1f ms on the CPU.",
        *(device, 1000 * graphed.seconds_per_update, gpu, 1000 * cpu_benchmark.seconds_per_update),
    )
    return device


def run_update_benchmark(
    config: Config,
    env: BaseEnv,
    examples: Observations,
    device: torch.device,
    *,
    uses_graph: bool = True,
) -> UpdateBenchmark:
    """Run a few updates of a temporary agent, on an episode that is made from the examples."""
    rng, steps = np.random.default_rng(0), _BENCHMARK_EPISODE_STEPS
    observations = examples[np.arange(steps + 1) % len(examples)]
    action_size = env.interface.action_size
    with (
        torch_runtime.use_threads(config.threads),
        torch_runtime.configure_gpu_kernels(device),
        torch_runtime.use_seed(0, device),
    ):
        config = config.model_copy(update={"replay_size": _BENCHMARK_REPLAY_SIZE, "roughen": False})
        agent = Agent(config, observations, env.observation_spec, action_size, device)
        if not uses_graph:
            agent.run_gradient_step = agent.take_gradient_step
        actions = rng.uniform(-1, 1, (steps, action_size)).astype(np.float32)
        agent.replay.add(Episode(observations, actions, np.zeros((steps, agent.replay.label_dim))))

        def run_updates(count: int) -> Tensor:  # The copy to the CPU waits for the device.
            return torch.stack(list(agent.run_updates(count, 0).values())).cpu()

        metrics, start_time = run_updates(_COMPARED_UPDATES), time.perf_counter()
        run_updates(_TIMED_UPDATES)
        return UpdateBenchmark(metrics, (time.perf_counter() - start_time) / _TIMED_UPDATES)
