"""The base class of simulated tasks that generate their own examples."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import mujoco
import numpy as np

from rce_vision.envs.simulation.sawyer import Vector
from rce_vision.envs.tasks.corruption import ExampleSpec
from rce_vision.envs.views import Camera
from rce_vision.errors import RceVisionError


class Task(ABC):
    """A MuJoCo scene with an initial state distribution, a success test and success states.

    A subclass is constructed as `cls(rendering=...)`, and needs no OpenGL.

    Attributes:
        camera: The pose of the fixed camera.
        action_repeat: Simulator steps in each agent step.
        episode_steps: Agent steps in an episode.
        action_size: Length of an action, whose components lie in [-1, 1].
    """

    camera: Camera
    action_repeat: int
    episode_steps: int
    action_size = 4
    model: mujoco.MjModel
    data: mujoco.MjData
    _checks_success = False

    @abstractmethod
    def reset(self, rng: np.random.Generator) -> None:
        """Sample an initial state. For exact resume, it must not depend on earlier episodes."""

    @abstractmethod
    def step(self, action: Vector) -> None:
        """Run one agent step."""

    @abstractmethod
    def is_success(self) -> bool:
        """Whether the current state is solved. The learner never sees this."""

    @abstractmethod
    def set_example_state(self, rng: np.random.Generator) -> None:
        """Put the simulator in a state that should be solved. It is rejected if it is not."""

    def compute_dense_reward(self) -> float:
        """Return the task's own reward in [0, 1], which only the privileged references see."""
        return float(self.is_success())

    def iterate_stage_states(self, rng: np.random.Generator) -> Iterator[None]:
        """Set the simulator to each stage on the way to one success, or to none for a failure."""
        raise RceVisionError(
            f"{type(self).__name__} cannot generate stage_examples; give your own with --stages"
        )

    def step_and_check_success(self, action: Vector) -> bool:
        """Run `step`, and return whether the task was solved after any of its simulator steps."""
        self._checks_success, self._was_solved = True, False
        self.step(action)
        self._checks_success = False
        return self._was_solved or self.is_success()

    def on_simulator_step(self) -> None:
        """A `step` that repeats its action calls this after each repetition."""
        if self._checks_success and not self._was_solved:
            self.update_poses()
            self._was_solved = self.is_success()

    def update_poses(self) -> None:
        """Recompute what `is_success` reads: `mj_step` leaves body poses one step behind."""
        mujoco.mj_kinematics(self.model, self.data)

    def try_sample_example(self, example_spec: ExampleSpec, rng: np.random.Generator) -> bool:
        """Sample a state, and return whether it meets `example_spec`."""
        if not example_spec.is_mislabeled:
            self.set_example_state(rng)
            return self.is_success()
        self.reset(rng)
        for action in rng.uniform(-1, 1, (rng.integers(self.episode_steps), self.action_size)):
            self.step(action)
        return not self.is_success()
