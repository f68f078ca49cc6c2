"""Collection of episodes with labels from the simulator."""

import dataclasses
from abc import ABC, abstractmethod
from typing import cast

import numpy as np

from rce_vision.agents.collector import Collector
from rce_vision.envs.task_env import TaskEnv
from rce_vision.envs.tasks.base import Task
from rce_vision.envs.vector import Commands, TimeSteps, VectorEnv
from rce_vision.inference.policy import RolloutPolicy
from rce_vision.replay.buffer import Episode
from rce_vision.settings.schema import Config


class PrivilegedCollector(Collector, ABC):
    """Fills `Episode.labels`. `envs` must have no worker processes."""

    def __init__(self, envs: VectorEnv, config: Config) -> None:
        super().__init__(envs, config)
        self._tasks = [cast(TaskEnv, env).task for env in envs.get_local_envs()]

    @abstractmethod
    def read_simulator(self, task: Task) -> np.ndarray:
        """Return the privileged information about the current state."""

    @abstractmethod
    def compute_labels(self, simulator_values: np.ndarray) -> np.ndarray:
        """Map the values of `read_simulator`, (steps + 1, ...), to (steps, label_dim)."""

    def collect_round(self, policy: RolloutPolicy) -> list[Episode]:
        self._simulator_values: list[list[np.ndarray]] = [[] for _ in self._tasks]
        episodes = super().collect_round(policy)
        return [
            dataclasses.replace(
                episode, labels=self.compute_labels(np.stack(values)).astype(np.float32)
            )
            for episode, values in zip(episodes, self._simulator_values, strict=False)
        ]

    def _step_envs(self, commands: Commands) -> TimeSteps:
        time_steps = super()._step_envs(commands)
        for index in commands:
            self._simulator_values[index].append(self.read_simulator(self._tasks[index]))
        return time_steps
