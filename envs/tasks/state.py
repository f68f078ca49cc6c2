"""The base class of tasks that are learned from state vectors."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from rce_vision.envs.simulation.sawyer import Vector
from rce_vision.envs.tasks.base import Task
from rce_vision.envs.tasks.corruption import ExampleSpec

_MAX_SETTLING_STEPS = 12
SETTLING_TOLERANCE = 0.002
"""A settled state changes by less than this in one step, in every dimension."""

SUBGOAL = None
ExpertActions = Iterator[Vector | None]
"""Actions, with the marker `SUBGOAL` after reaching the object and after grasping it."""


class StateTask(Task):
    """An example is the settled state that a scripted expert reaches within one episode."""

    @abstractmethod
    def get_state(self) -> Vector:
        """Return the observation."""

    @abstractmethod
    def get_metrics(self) -> dict[str, float]:
        """Return the paper's evaluation metric for the episode so far, by name."""

    @abstractmethod
    def generate_expert_actions(self, rng: np.random.Generator) -> ExpertActions:
        """Yield actions that solve the task after `reset`. Repeating the last keeps it solved."""

    def set_example_state(self, rng: np.random.Generator) -> None:
        self.reset(rng)
        self._is_settled, steps = False, 0
        self.subgoal_states: list[Vector] = []
        for item in self.generate_expert_actions(rng):
            if item is SUBGOAL:
                self.subgoal_states.append(self.get_state())
                continue
            if (steps := steps + 1) > self.episode_steps:
                return
            self.step(action := item)
        for _ in range(_MAX_SETTLING_STEPS if self.is_success() else 0):
            before = self.get_state()
            self.step(action)
            if np.abs(self.get_state() - before).max() < SETTLING_TOLERANCE:
                self._is_settled = True
                return

    def try_sample_example(self, example_spec: ExampleSpec, rng: np.random.Generator) -> bool:
        return super().try_sample_example(example_spec, rng) and (
            example_spec.is_mislabeled or self._is_settled
        )
