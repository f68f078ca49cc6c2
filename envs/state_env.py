"""A built-in task that is observed as a state vector."""

from typing import Any

import numpy as np
from gymnasium import spaces

from rce_vision.envs.interface import STATES, EnvInterface, VectorSpec
from rce_vision.envs.task_env import TaskEnv
from rce_vision.envs.tasks.state import StateTask
from rce_vision.envs.views import Rendering


class StateEnv(TaskEnv):
    """`info` also holds the paper's evaluation metric of the episode so far."""

    task: StateTask

    def __init__(
        self,
        task: str,
        image_size: int = 128,
        rendering: Rendering = "fast",
        render_mode: str | None = None,
    ) -> None:
        super().__init__(task, image_size, rendering, render_mode)
        vector_spec = VectorSpec(name=STATES, shape=self.task.get_state().shape)
        self.interface = EnvInterface.make_normalized(self.task.action_size, vector_spec)
        self.observation_space = spaces.Box(-np.inf, np.inf, vector_spec.shape)

    def observe(self) -> np.ndarray:
        return self.task.get_state().astype(np.float32)

    def sample_stages(self, rng: np.random.Generator) -> list[np.ndarray]:
        self.sample_example(rng)
        return [state.astype(np.float32) for state in self.task.subgoal_states]

    def _get_info(self) -> dict[str, Any]:
        return super()._get_info() | self.task.get_metrics()
