"""The update, and default `clearing` runs, on a GPU: `python -m benchmarks.speed.gpu`

Runs are timed from launch, and include evaluation and the choice of `--device auto`. W&B is off.
"""

import functools
from typing import Any

from benchmarks.common.launch import run_training
from benchmarks.common.record import save_result
from benchmarks.common.resumable import SEEDS
from benchmarks.speed.stages import make_agent_with_replay, time_call_ms
from rce_vision.runs.directory import RunFiles, read_versions
from rce_vision.settings.loading import resolve_config
from rce_vision.utils import torch_runtime

TARGET_SUCCESS = 0.95


def time_update() -> dict[str, float]:
    """Return milliseconds for each update, including SOAP's eigendecompositions."""
    device, milliseconds = torch_runtime.choose_device("cuda"), {}
    with torch_runtime.use_threads(1), torch_runtime.configure_gpu_kernels(device):
        agent = make_agent_with_replay(resolve_config(task="clearing"), device)
        update = functools.partial(agent.update, next(agent.sample_batches(1)))
        milliseconds["graphed"] = round(time_call_ms(update), 2)
        agent.run_gradient_step = agent.take_gradient_step
        milliseconds["eager"] = round(time_call_ms(update), 2)
    return milliseconds


def time_run(seed: int) -> dict[str, Any]:
    run = run_training("gpu", logs_to_wandb=False, task="clearing", seed=seed)
    return {
        "seed": seed,
        "device": read_versions(RunFiles(run.directory))["device"],
        "seconds": run.usage.seconds,
        "seconds_to_target": run.find_first_threshold_crossing(TARGET_SUCCESS, "wall_s"),
        "success": run.evaluations[-1]["eval/success"],
        "curve": run.curve,
    }


def main() -> None:
    torch_runtime.choose_device("cuda")  # Raises if there is none.
    runs = list(map(time_run, SEEDS))
    save_result("gpu", {"runs": runs, "update_ms": time_update()})


if __name__ == "__main__":
    main()
