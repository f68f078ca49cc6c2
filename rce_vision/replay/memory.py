"""An early check that the replay buffer fits in memory.

Its pages are committed only as it fills, so the allocation itself would fail late in a run.
"""

import math
from pathlib import Path

import psutil

from rce_vision.envs.base import BaseEnv
from rce_vision.envs.spec import ABSORBING_STEPS
from rce_vision.errors import RceVisionError
from rce_vision.settings.schema import Config

_PROCESS_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def validate_replay_memory(
    config: Config, env: BaseEnv, *, on_cpu: bool, cache_dim: int = 0, dataset_size: int = 0
) -> None:
    """Raise `RceVisionError` if the buffer cannot hold an episode, or exceeds free memory.

    `dataset_size` is the number of logged observations, of which a second buffer holds at most
    `replay_size`.
    """
    max_length = 1 + env.episode_steps + ABSORBING_STEPS
    if config.replay_size < max_length:
        raise RceVisionError(f"replay_size must be at least {max_length}, to hold a whole episode")
    if not on_cpu:  # A GPU allocation fails immediately.
        return
    count = min(config.replay_size, config.steps + config.steps // env.episode_steps + config.envs)
    count = config.replay_size if config.reuse_replay else count
    count = (0 if config.offline else count) + min(config.replay_size, dataset_size)
    spec = env.observation_spec
    camera_bytes = get_image_bytes(config.image_size, config.shift) + 4 * cache_dim
    required = count * (camera_bytes * spec.camera_count + 4 * spec.state_dim)
    if required > (free := get_free_memory()):
        raise RceVisionError(
            f"replay needs {required / 1e9:.1f} GB for {count} observations, and only "
            f"{free / 1e9:.1f} GB of memory is free; lower replay_size or image_size"
        )


def get_image_bytes(image_size: int, max_shift: int) -> int:
    """Return the size of one camera's padded image in the replay buffer."""
    return 3 * (image_size + 2 * max_shift) ** 2


def get_free_memory() -> float:
    """Return the number of bytes that this process can still allocate."""
    allowed: float = _get_cgroup_limit() - psutil.Process().memory_info().rss
    return min(allowed, psutil.virtual_memory().available)


def _get_cgroup_limit() -> float:
    """Return the lowest memory limit that Slurm or a container sets through control groups."""
    files = []
    for line in _PROCESS_CGROUPS.read_text().splitlines() if _PROCESS_CGROUPS.exists() else ():
        _, controller, name = line.split(":", 2)
        limit = "memory.limit_in_bytes" if controller else "memory.max"  # Versions 1 and 2.
        group = Path(name.lstrip("/"))
        files += [_CGROUP_ROOT / controller / level / limit for level in (group, *group.parents)]
    limits = [file.read_text().strip() for file in files if file.exists()]
    return min((int(limit) for limit in limits if limit != "max"), default=math.inf)
