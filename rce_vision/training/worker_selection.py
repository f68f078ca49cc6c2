"""How a run divides its work among cores. This changes no result, so it may depend on timing."""

import math
import time

import numpy as np
import torch

from rce_vision.envs.base import BaseEnv
from rce_vision.settings.schema import Config
from rce_vision.utils.processes import get_usable_core_count

_TIMED_STEPS = 5
_SLOW_STEP_SECONDS = 0.006
"""Above this, collection takes longer than the updates that run beside it."""


def select_worker_count(config: Config, env: BaseEnv) -> int:
    """Return the number of processes that step the run's environments.

    An external environment stays in this process, since it may not be picklable. Of two cores, the
    updates get one and collection gets the other, unless `env` is slow.
    """
    if config.workers != "auto":
        return config.workers
    core_count = get_usable_core_count()
    if not config.env_spec.is_built_in or min(core_count, config.envs) < 2:
        return 0
    if core_count == 2 and measure_step_seconds(env) < _SLOW_STEP_SECONDS:
        # Updates from state are many small operations, which would each wait for the GIL.
        return 0 if env.observation_spec.camera_count else 1
    # Every step waits for the busiest worker, so more workers help only if they lower its load.
    envs_per_worker = math.ceil(config.envs / max(2, core_count - 1))
    return math.ceil(config.envs / envs_per_worker)


def should_overlap_updates(config: Config, device: torch.device) -> bool:
    """Return whether a round's updates run during its collection, instead of before it.

    Two CPU-bound threads on one core only evict each other's data from its cache. An external
    environment may not be CPU-bound.
    """
    return get_usable_core_count() > 1 or device.type != "cpu" or not config.env_spec.is_built_in


def measure_step_seconds(env: BaseEnv) -> float:
    """Return the mean time of a few random training steps. This ends the episode of `env`."""
    actions = np.random.default_rng(0).uniform(-1, 1, (_TIMED_STEPS, env.interface.action_size))
    env.reset(seed=0)
    env.is_evaluating, start_time = False, time.perf_counter()
    for action in actions.astype(np.float32):
        env.step(action)
    env.is_evaluating = True
    return (time.perf_counter() - start_time) / _TIMED_STEPS
