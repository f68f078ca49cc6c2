"""The time of each stage of a step: `python -m benchmarks.speed.stages`"""

import os
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.common.record import save_result
from rce_vision.agents.agent import Agent
from rce_vision.agents.collector import Collector
from rce_vision.envs.observations import ObservationSpec
from rce_vision.envs.pixel_env import PixelEnv
from rce_vision.envs.tasks.base import Task
from rce_vision.envs.vector import VectorEnv
from rce_vision.examples.generation import generate_examples
from rce_vision.inference.policy import RolloutPolicy
from rce_vision.settings.loading import resolve_config
from rce_vision.settings.schema import Config
from rce_vision.utils import torch_runtime

_MATRIX_SIZE = 1024


def time_call_ms(function: Callable[[], object], call_count: int = 480) -> float:
    def measure_mean_ms(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            function()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return 1000 * (time.perf_counter() - start) / count

    measure_mean_ms(5)
    return float(np.median([measure_mean_ms(call_count // 5) for _ in range(5)]))


def make_agent_with_replay(config: Config, device: torch.device) -> Agent:
    agent = Agent(
        config,
        generate_examples(config.env_spec, 50, 0),
        ObservationSpec(config.image_size),
        Task.action_size,
        device,
    )
    with VectorEnv(config.env_spec, config.envs, worker_count=0) as envs:
        collector = Collector(envs, config)
        while collector.steps < config.random_steps:
            for episode in collector.collect_round(RolloutPolicy(agent.policy)):
                agent.replay.add(episode)
    return agent


def _time_stages(config: Config, agent: Agent) -> dict[str, float]:
    """Milliseconds for each agent step."""
    env, rng, policy = PixelEnv(config.task), np.random.default_rng(0), RolloutPolicy(agent.policy)
    histories, noise = [[env.reset(seed=0)[0]]] * config.envs, np.zeros(1, np.float32)
    batch, episode_steps = next(agent.sample_batches(1)), env.task.episode_steps

    def run_episode() -> None:
        env.task.reset(rng)
        for action in rng.uniform(-1, 1, (episode_steps, Task.action_size)):
            env.task.step(action)

    def sample_batches() -> None:
        for _ in agent.sample_batches(20):
            pass

    return {
        "physics and resets": time_call_ms(run_episode, 50) / episode_steps,
        "rendering": time_call_ms(lambda: env.render_image(config.image_size))
        * (1 + 1 / episode_steps),
        "acting": time_call_ms(lambda: policy.compute_actions(histories, noise)) / config.envs,
        "sampling and shifting": time_call_ms(sample_batches, 25) / 20 * config.updates_per_step,
        "update": time_call_ms(lambda: agent.update(batch)) * config.updates_per_step,
    }


def _time_update(agent: Agent, device: torch.device) -> dict[str, float]:
    batch = next(agent.sample_batches(1))
    with FlopCounterMode(display=False) as counter:
        agent.take_gradient_step(batch)
    update_ms = time_call_ms(lambda: agent.update(batch))
    matrix = torch.randn(_MATRIX_SIZE, _MATRIX_SIZE, device=device)
    matmul_ms = time_call_ms(lambda: matrix @ matrix, 25)

    with tempfile.TemporaryDirectory() as os.environ["TORCHINDUCTOR_CACHE_DIR"]:
        agent.compute_losses = torch.compile(agent.compute_losses, fullgraph=True)  # type: ignore[method-assign]
        start = time.perf_counter()
        agent.take_gradient_step(batch)
        compile_seconds = time.perf_counter() - start
        compiled_ms = time_call_ms(lambda: agent.update(batch))
    return {
        "ms": update_ms,
        "compiled_ms": compiled_ms,
        "compile_seconds": compile_seconds,
        "gflop_per_s": counter.get_total_flops() / update_ms / 1e6,
        "matrix_product_gflop_per_s": 2 * _MATRIX_SIZE**3 / matmul_ms / 1e6,
    }


def main() -> None:
    config = resolve_config(task="clearing")
    device = torch_runtime.choose_device(config.device)
    torch_runtime.prepare_update_thread()
    with torch_runtime.use_threads(config.threads), torch_runtime.configure_gpu_kernels(device):
        agent = make_agent_with_replay(config, device)
        timings = {
            "step_ms": _time_stages(config, agent),
            "update": _time_update(agent, device),
        }
    results: dict[str, Any] = {
        category: {name: round(value, 2) for name, value in values.items()}
        for category, values in timings.items()
    }
    save_result(f"stages_{device.type}", results)


if __name__ == "__main__":
    main()
