"""Behavior cloning of the scripted expert."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from torch import Tensor

from rce_vision.agents.privileged.collector import PrivilegedCollector
from rce_vision.envs.observations import Actions, Observations
from rce_vision.envs.tasks.base import Task
from rce_vision.envs.tasks.puck import PuckTask
from rce_vision.inference.policy import RolloutPolicy
from rce_vision.networks.policy import PolicyNetwork
from rce_vision.objectives.base import LossInputs
from rce_vision.objectives.behavior_cloning import BehaviorCloning
from rce_vision.settings.schema import Config


class ExpertCollector(PrivilegedCollector):
    """Runs the expert with exploration noise, so that its labels also show how to recover."""

    def read_simulator(self, task: Task) -> np.ndarray:
        return cast(PuckTask, task).get_expert_action().clip(-1, 1)

    def compute_labels(self, simulator_values: np.ndarray) -> np.ndarray:
        return simulator_values[:-1]

    def _select_actions(
        self, policy: RolloutPolicy, histories: Sequence[Sequence[Observations]], noise: Actions
    ) -> Actions:
        # A built-in task's episodes end together, so the running ones have the lowest indices.
        expert = np.stack([values[-1] for values in self._simulator_values[: len(histories)]])
        return np.asarray((expert + noise).clip(-1, 1), np.float32)


class ExpertCloning(BehaviorCloning):
    """Clones the expert's noiseless actions, which are the labels."""

    def __init__(self, config: Config, policy: PolicyNetwork) -> None:
        super().__init__(config, policy)
        self.label_dim = policy.action_size

    def get_target_actions(self, inputs: LossInputs) -> Tensor:
        assert inputs.labels is not None
        return inputs.labels
