"""Runs jobs on this machine."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

from rce_vision.replay.memory import get_free_memory, get_image_bytes
from rce_vision.sweeps import worker
from rce_vision.sweeps.plan import Job
from rce_vision.utils.processes import get_usable_core_count

_PROCESS_OVERHEAD_BYTES = 1.5e9
"""A run's memory use without its replay buffer."""


class LocalExecutor:
    def get_capacity(self, jobs: Sequence[Job]) -> int:
        """Return how many copies of the largest job fit in the usable cores and free memory."""
        core_limit = get_usable_core_count() // max(job.resolved_config["threads"] for job in jobs)
        memory_limit = get_free_memory() / max(map(_estimate_peak_bytes, jobs))
        return max(1, int(min(core_limit, memory_limit)))

    def run_job(
        self, request: worker.JobRequest, run_directory: Path, should_stop: Callable[[], bool]
    ) -> None:
        with contextlib.closing(worker.run_job(request, run_directory)) as heartbeats:
            for _ in heartbeats:
                if should_stop():
                    return


def _estimate_peak_bytes(job: Job) -> float:
    config = job.resolved_config
    if config["observation_type"] == "state":
        return _PROCESS_OVERHEAD_BYTES
    observation_count: int = min(config["replay_size"], config["steps"] * 11 // 10)
    camera_count = len(config["cameras"]) if config["cameras"] else 1
    image_bytes = get_image_bytes(config["image_size"], config["shift"])
    return _PROCESS_OVERHEAD_BYTES + observation_count * camera_count * image_bytes
