"""The base class of the paper's five Sawyer tasks, with Meta-World's arm, action and workspace."""

import copy
import functools
from abc import abstractmethod
from collections.abc import Iterator

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from rce_vision.envs.simulation.sawyer import (
    FINGER_LENGTH,
    HAND_POINTING_DOWN,
    METERS_PER_ACTION,
    Vector,
    compile_scene,
    drive_hand,
    get_asset_path,
    get_gripper_state,
)
from rce_vision.envs.tasks.state import StateTask
from rce_vision.envs.views import Rendering

OPEN = -1
CLOSED = 1
_HOME = (0, 0.6, 0.2)
_SETTLING_STEPS = 800


class SawyerTask(StateTask):
    action_repeat = 6
    episode_steps = 25
    scene: str
    limits = (np.array([-0.5, 0.4, 0.05]), np.array([0.5, 1, 0.5]))

    def __init__(self, rendering: Rendering = "fast") -> None:
        model, self._home_pose = _load_scene(self.scene, rendering)
        self.model = copy.copy(model)  # Resets move bodies in the model.
        self.data = mujoco.MjData(self.model)

    @abstractmethod
    def sample_initial_state(self, rng: np.random.Generator) -> None: ...

    @abstractmethod
    def get_object_position(self) -> Vector:
        """Return the object's grasp point."""

    @abstractmethod
    def get_goal_distance(self) -> float:
        """Return the distance from the object to its goal, in meters."""

    def reset(self, rng: np.random.Generator) -> None:
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos = self._home_pose
        self.data.mocap_pos, self.data.mocap_quat = _HOME, HAND_POINTING_DOWN
        self.sample_initial_state(rng)
        mujoco.mj_forward(self.model, self.data)
        self._initial_distance = self.get_goal_distance()

    def step(self, action: Vector) -> None:
        drive_hand(
            self.model, self.data, action, self.action_repeat, self.limits, self.on_simulator_step
        )

    def get_state(self) -> Vector:
        """Return the object's position, the fingertips' relative to it, and the finger gap."""
        hand, position = get_gripper_state(self.data), self.get_object_position()
        return np.concatenate([position, hand[:3] - position, hand[3:]])

    def get_metrics(self) -> dict[str, float]:
        return {"progress": self._initial_distance - self.get_goal_distance()}

    def move_to(self, point: ArrayLike, grip: float, wait_steps: int = 0) -> Iterator[Vector]:
        """Yield actions that move the fingertips to `point`, then `wait_steps` zero moves."""
        goal = np.clip(np.add(point, (0, 0, FINGER_LENGTH)), *self.limits)
        move = (goal - self.data.mocap_pos[0]) / (METERS_PER_ACTION * self.action_repeat)
        steps = int(np.ceil(np.abs(move).max()))
        yield from [np.append(move / max(1, steps), grip)] * steps
        yield from [np.array([0, 0, 0, grip], float)] * wait_steps

    def move_object_to(self, goal: ArrayLike, wait_steps: int = 0) -> Iterator[Vector]:
        """Yield actions that move the hand by the offset from the held object to `goal`."""
        fingertip_target = self.data.mocap_pos[0] - (0, 0, FINGER_LENGTH)
        return self.move_to(
            fingertip_target + goal - self.get_object_position(), CLOSED, wait_steps
        )


@functools.cache
def _load_scene(name: str, rendering: Rendering) -> tuple[mujoco.MjModel, Vector]:
    """Return the model, and its `qpos` at rest with the hand in its home pose."""
    spec = mujoco.MjSpec.from_file(get_asset_path(f"sawyer_xyz/sawyer_{name}.xml"))
    model = compile_scene(spec, rendering)
    data = mujoco.MjData(model)
    data.mocap_pos, data.mocap_quat, data.ctrl = _HOME, HAND_POINTING_DOWN, (OPEN, -OPEN)
    mujoco.mj_step(model, data, _SETTLING_STEPS)
    return model, data.qpos.copy()
