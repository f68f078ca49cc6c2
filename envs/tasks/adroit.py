"""The Adroit hand's door and hammer, from gymnasium-robotics, with its states and rewards."""

from abc import abstractmethod

import numpy as np
from gymnasium_robotics.envs.adroit_hand import AdroitHandDoorEnv, AdroitHandHammerEnv

from rce_vision.envs.simulation.sawyer import Vector, check_divergence
from rce_vision.envs.tasks.state import SUBGOAL, ExpertActions, StateTask
from rce_vision.envs.views import Camera, Rendering

Joints = tuple[float, ...]

# Hand postures: the three joints that curl each finger, then the thumb's five.
_REACHING_FOR_HANDLE = (-0.3, 0.3, -0.9, 0.2, -0.7, -0.7, 0.3, 0.8)
_ON_HANDLE = (0.9, 0.5, 0.6, 0.9, 0.1, 0.7, -0.3, 0.3)
_RELEASING = (0, 0.1, 0.2, 0.6, 0.6, -0.1, -0.7, 0)
_REACHING_FOR_HAMMER = (-0.1, -0.7, 0, 0, 0.8, 0.1, -0.1, 0.5)
_ON_HAMMER = (0.8, 0.6, 0.8, 0.9, 0.3, 0.2, 0.4, -0.3)
_STEPS_PER_POSE = 4
_FINGER_NOISE_STD = 0.1


class AdroitTask(StateTask):
    action_repeat = 8
    episode_steps = 25
    env_class: type
    poses: tuple[tuple[Joints, Joints], ...]
    """The expert's keyframes: arm and wrist actions for the mean initial state, and a posture."""
    subgoal_indices: tuple[int, int]
    """The indices of the poses that reach the object and that hold it."""

    def __init__(self, rendering: Rendering = "fast") -> None:
        self._env = self.env_class()
        self.model, self.data = self._env.model, self._env.data
        self.action_size, self._state = self.model.nu, np.zeros(self._env.observation_space.shape)
        if rendering == "fast":
            self.model.vis.quality.shadowsize = 0

    @abstractmethod
    def get_arm_offset(self, pose_index: int) -> Vector:
        """Return the correction of a pose's arm actions for the current initial state."""

    def reset(self, rng: np.random.Generator) -> None:
        self._env.np_random = rng
        self._state, _ = self._env.reset()
        self._return, self._is_solved = 0.0, False

    def step(self, action: Vector) -> None:
        for _ in range(self.action_repeat):
            self._state, reward, _, _, info = self._env.step(action)
            self._return += float(reward)
            self._is_solved = bool(info["success"])
            self.on_simulator_step()
        check_divergence(self.data)

    def update_poses(self) -> None:
        """`is_success` reads the flag of the environment's own step."""

    def get_state(self) -> Vector:
        return np.array(self._state)

    def is_success(self) -> bool:
        return self._is_solved

    def get_metrics(self) -> dict[str, float]:
        return {"task_return": self._return}

    def generate_expert_actions(self, rng: np.random.Generator) -> ExpertActions:
        for index, (arm, posture) in enumerate(self.poses):
            curl, thumb = posture[:3], posture[3:]
            finger = (0, *curl)
            hand = np.hstack([finger, finger, finger, -1, finger, thumb])
            hand += rng.normal(0, _FINGER_NOISE_STD, hand.shape)
            action = np.append(arm + self.get_arm_offset(index), hand).clip(-1, 1)
            yield from [action] * _STEPS_PER_POSE
            if index in self.subgoal_indices:
                yield SUBGOAL


class Door(AdroitTask):
    env_class, subgoal_indices = AdroitHandDoorEnv, (1, 2)
    poses = (
        ((0.15, -0.16, 0.12, -0.25, -0.42, -0.78), _REACHING_FOR_HANDLE),
        ((0.31, 0.09, 0.03, -0.1, 0.61, -0.3), _REACHING_FOR_HANDLE),
        ((-0.46, 0.09, 0.2, 0.39, 0.45, 0.5), _ON_HANDLE),
        ((-0.82, 0.11, -0.65, 0.06, 0.04, -0.39), _ON_HANDLE),
        ((-0.59, -0.12, -0.76, 0.45, 0.93, 0.15), _RELEASING),
        ((0.65, 0.11, -0.8, 0.08, 0.28, -0.67), _ON_HANDLE),
    )
    camera = Camera((0.1, 0, 0.22), 1.35, 55, -30, 45)

    def get_arm_offset(self, pose_index: int) -> Vector:
        x, y, z = self.model.body("frame").pos - (-0.25, 0.3, 0.3)
        return np.array([y, -0.65 * z, -0.65 * x, 0, 0, 0])


class Hammer(AdroitTask):
    env_class, subgoal_indices = AdroitHandHammerEnv, (0, 2)
    poses = (
        ((0.37, -0.03, 0.33, 0.65), _REACHING_FOR_HAMMER),
        ((0.64, 0.25, 0.86, 0.04), _ON_HAMMER),
        ((0.07, -0.01, 0.11, 0.1), _ON_HAMMER),
        ((0.12, -0.72, -0.83, -0.21), _ON_HAMMER),
        ((0, -0.44, -0.77, 0.16), _ON_HAMMER),
    )
    camera = Camera((-0.05, -0.15, 0.12), 0.85, 20, -35, 45)

    def get_arm_offset(self, pose_index: int) -> Vector:
        z = self.model.body("nail_board").pos[2] - 0.175
        return np.array([-2.2 * z * (pose_index > 1), 0, 0, 0])
