"""Meta-World's Sawyer arm and a puck: the simulation of the built-in tasks."""

import copy
import importlib.metadata
from collections.abc import Callable, Sequence

import mujoco
import numpy as np
from numpy.typing import ArrayLike, NDArray

from rce_vision.envs.simulation.mesh_simplification import HIDDEN_GROUP, optimize_for_rendering
from rce_vision.envs.views import Rendering
from rce_vision.errors import RceVisionError

Vector = NDArray[np.float64]

# Meta-World's action: a unit offsets the hand's target by 1 cm, then five physics steps run.
METERS_PER_ACTION = 0.01
PHYSICS_STEPS = 5

HAND_LOW = np.array([-0.25, 0.40, 0.05])
HAND_HIGH = np.array([0.25, 0.90, 0.20])
FINGER_LENGTH = 0.045
PUCK_RADIUS = 0.03
PUCK_HEIGHT = 0.04

_HAND_HOME = (HAND_LOW + HAND_HIGH) / 2
HAND_POINTING_DOWN = np.array([1.0, 0, 1, 0])
_INTERPOLATION_STEPS = 20
_HAND_WELD = (0, 0, 0, 0, 0, 0, -1, 0, 0, 0, 5)
_PUCK_OFFSCREEN_POSITION = (3.0, 3.0)
_PEDESTAL_BODIES = ("controller_box", "pedestal_feet", "pedestal", "torso")


def get_asset_path(name: str) -> str:
    """Return the path of a Meta-World asset. Importing `metaworld` for it would take a second."""
    return str(importlib.metadata.distribution("metaworld").locate_file(f"metaworld/assets/{name}"))


def build_model(
    edit_scene: Callable[[mujoco.MjSpec], None], rendering: Rendering
) -> mujoco.MjModel:
    """Compile Meta-World's push scene with a plain red puck, modified by `edit_scene`."""
    spec = mujoco.MjSpec.from_file(get_asset_path("sawyer_xyz/sawyer_push_v3.xml"))
    puck = spec.geom("objGeom")
    puck.material = ""
    puck.size = (PUCK_RADIUS, PUCK_HEIGHT / 2, 0)
    edit_scene(spec)
    return compile_scene(spec, rendering)


def compile_scene(spec: mujoco.MjSpec, rendering: Rendering) -> mujoco.MjModel:
    hide_pedestal(spec)
    if rendering == "fast":
        optimize_for_rendering(spec)
    model = spec.compile()
    model.eq_data[0, : len(_HAND_WELD)] = _HAND_WELD
    return model


def hide_pedestal(spec: mujoco.MjSpec) -> None:
    for body in _PEDESTAL_BODIES:
        for geom in spec.body(body).geoms:
            geom.group = HIDDEN_GROUP


def check_divergence(data: mujoco.MjData) -> None:
    """Raise if the simulation diverged. MuJoCo itself resets the state and continues."""
    if data.warning[mujoco.mjtWarning.mjWARN_BADQACC].number:
        raise RceVisionError("the simulation diverged: MuJoCo reported a bad acceleration")


def get_gripper_state(data: mujoco.MjData) -> Vector:
    """Return the midpoint of the fingertips (x, y, z) and their distance, in meters."""
    left, right = data.site("leftEndEffector").xpos, data.site("rightEndEffector").xpos
    return np.array([*(left + right) / 2, np.linalg.norm(left - right)])


def drive_hand(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    action: Vector,
    repeat: int,
    limits: Sequence[Vector],
    on_step: Callable[[], None],
) -> None:
    """Run Meta-World's (dx, dy, dz, grip) action `repeat` times, calling `on_step` after each."""
    offsets = np.arange(1, repeat + 1)[:, None] * METERS_PER_ACTION * action[:3]
    data.ctrl = action[3], -action[3]
    for target in (data.mocap_pos[0] + offsets).clip(*limits):
        data.mocap_pos = target
        mujoco.mj_step(model, data, PHYSICS_STEPS)
        on_step()
    finish_stepping(model, data)


def finish_stepping(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    check_divergence(data)
    mujoco.mj_kinematics(model, data)  # `mj_step` leaves body poses one step behind the joints.


class Sawyer:
    """Simulator state and controls. Only tasks, experts and evaluation may read it."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = copy.copy(model)  # Tasks resize the puck in the model.
        self.data = mujoco.MjData(self.model)
        self._puck_joint = self.data.joint("objjoint")

        self.data.mocap_quat[0] = HAND_POINTING_DOWN
        self.place_puck(_PUCK_OFFSCREEN_POSITION)
        self.move_hand(_HAND_HOME, grip=-1, seconds=2)
        self._home_pose = self.data.qpos.copy()

    @property
    def hand_target(self) -> Vector:
        return np.array(self.data.mocap_pos[0])

    @property
    def fingertip_center(self) -> Vector:
        return get_gripper_state(self.data)[:3]

    @property
    def finger_gap(self) -> float:
        return float(get_gripper_state(self.data)[3])

    @property
    def puck_center(self) -> Vector:
        return np.array(self._puck_joint.qpos[:3])

    def reset(self, hand: ArrayLike, grip: float = -1) -> None:
        """Reset the simulator and move the hand to `hand`, with the puck outside the scene."""
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos = self._home_pose
        self.data.mocap_quat[0] = HAND_POINTING_DOWN
        self.place_puck(_PUCK_OFFSCREEN_POSITION)
        self.move_hand(hand, grip, seconds=0.3)

    def resize_puck(self, radius: float, height: float) -> None:
        """The model must be compiled with the largest size: its collision bounds are kept."""
        self.model.geom("objGeom").size[:2] = radius, height / 2

    def place_puck(self, position: ArrayLike) -> None:
        """Put the puck at rest, upright and at table height, at an (x, y) position."""
        half_height = self.model.geom("objGeom").size[1]
        self._puck_joint.qpos = np.hstack([position, half_height, 1, 0, 0, 0])
        self._puck_joint.qvel = 0
        mujoco.mj_kinematics(self.model, self.data)

    def move_hand(self, target: ArrayLike, grip: float, seconds: float) -> None:
        self.data.mocap_pos[0] = np.clip(target, HAND_LOW, HAND_HIGH)
        self.data.ctrl = grip, -grip
        mujoco.mj_step(self.model, self.data, round(seconds / self.model.opt.timestep))
        finish_stepping(self.model, self.data)

    def force_hand_pose(self, *, height_offset: float = 0, yaw: float = 0) -> None:
        """Offset the hand's height (meters), ignoring its limits, and its yaw (radians)."""
        start, fractions = self.hand_target, np.linspace(0, 1, _INTERPOLATION_STEPS)
        for fraction in (*fractions, *np.ones_like(fractions)):
            self.data.mocap_pos[0, 2] = start[2] + fraction * height_offset
            half_angle = fraction * yaw / 2
            yaw_quaternion = np.array([np.cos(half_angle), 0, 0, np.sin(half_angle)])
            mujoco.mju_mulQuat(self.data.mocap_quat[0], yaw_quaternion, HAND_POINTING_DOWN)
            mujoco.mj_step(self.model, self.data, PHYSICS_STEPS)
        finish_stepping(self.model, self.data)

    def apply_action(self, action: Vector, repeat: int, on_step: Callable[[], None]) -> None:
        drive_hand(self.model, self.data, action, repeat, (HAND_LOW, HAND_HIGH), on_step)
