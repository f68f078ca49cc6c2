"""The base class of tasks with the Sawyer arm and one puck."""

import functools
from abc import abstractmethod

import mujoco
import numpy as np

from rce_vision.envs.simulation.sawyer import (
    HAND_HIGH,
    HAND_LOW,
    METERS_PER_ACTION,
    Sawyer,
    Vector,
    build_model,
)
from rce_vision.envs.tasks.base import Task
from rce_vision.envs.tasks.corruption import ExampleSpec
from rce_vision.envs.views import Rendering

_MIN_START_HEIGHT = 0.14


class PuckTask(Task):
    """A subclass reads and sets the arm and the puck through `sim`."""

    def __init__(self, rendering: Rendering = "fast") -> None:
        self.sim = Sawyer(self._build_model(rendering))
        self.model, self.data = self.sim.model, self.sim.data

    @classmethod
    @functools.cache
    def _build_model(cls, rendering: Rendering) -> mujoco.MjModel:
        return build_model(cls.edit_scene, rendering)

    @staticmethod
    def edit_scene(spec: mujoco.MjSpec) -> None:
        """Change Meta-World's push scene before it is compiled."""

    @abstractmethod
    def place_puck(self, rng: np.random.Generator) -> None:
        """Sample the puck's initial state."""

    @abstractmethod
    def get_expert_action(self) -> Vector:
        """Return a scripted action. Only tests, benchmarks and `privileged-bc` use it."""

    def set_unreachable_pose(self, rng: np.random.Generator) -> None:
        """From a solved state, put the arm in a pose that no action can reach: a turned wrist."""
        self.sim.force_hand_pose(yaw=rng.uniform(np.pi / 4, np.pi / 2))

    def try_sample_example(self, example_spec: ExampleSpec, rng: np.random.Generator) -> bool:
        if not super().try_sample_example(example_spec, rng):
            return False
        if example_spec.is_left_side not in (None, self.sim.hand_target[0] < 0):
            return False
        if example_spec.is_unreachable:
            self.set_unreachable_pose(rng)
        return self.is_success() != example_spec.is_mislabeled

    def reset(self, rng: np.random.Generator) -> None:
        self.sim.reset(hand=rng.uniform((*HAND_LOW[:2], _MIN_START_HEIGHT), HAND_HIGH))
        self.place_puck(rng)

    def step(self, action: Vector) -> None:
        self.sim.apply_action(action, self.action_repeat, self.on_simulator_step)

    def get_action_towards(self, hand_target: Vector, grip: float) -> Vector:
        """Return the action that moves the hand in a straight line towards `hand_target`."""
        move = (hand_target - self.sim.hand_target) / (METERS_PER_ACTION * self.action_repeat)
        return np.append(move / max(1, np.abs(move).max()), grip)
