"""External tasks, with a success flag for measurement, and images of their solved states."""

import re
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from scipy.optimize import least_squares

from benchmarks.common.record import ROOT

type Env = gymnasium.Env[Any, Any]

_DOT_TARGET_RADIUS = 11
_CAR_GOAL_POSITION = 0.45
_PENDULUM_TOLERANCE = np.radians(15)
_PUSHER_GOAL_RADIUS = 0.08
_PUSHER_CAMERA = {
    "distance": 1.15,
    "elevation": -30,
    "azimuth": -150,
    "lookat": np.array([0.45, -0.22, -0.2]),
}
"""Low, because from above the arm hides the object."""
_PUSHER_JOINT_COUNT = 7
_PUSHER_POSE_TOLERANCE = 0.003
_REACHER_CONTACT_DISTANCE = 0.019
"""The sum of the radii of the fingertip and the target, in meters."""


class _SuccessFlag(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, is_success: Callable[[Any], bool]) -> None:
        super().__init__(env)
        self._is_success = is_success

    def step(self, action: Any) -> Any:
        *outputs, info = self.env.step(action)
        return *outputs, info | {"success": bool(self._is_success(self.env.unwrapped))}


def read_first_snippet(page: str) -> str:
    return str(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)[0])


def make_dot() -> Env:
    """The tutorial's task. It is solved when the dot's center is on the target."""
    namespace: dict[str, Any] = {"__name__": "dot"}
    exec(read_first_snippet("tutorial.md"), namespace)
    return _SuccessFlag(
        namespace["make_env"](),
        lambda env: np.linalg.norm(env.dot - env.target) <= _DOT_TARGET_RADIUS,
    )


def render_dot_example(env: Any, rng: np.random.Generator) -> np.ndarray:
    env.reset()
    env.dot = env.target + rng.uniform(-4, 4, 2)
    return np.asarray(env.draw_image())


def make_reacher() -> Env:
    """Reacher is solved when the fingertip touches the target."""
    return _SuccessFlag(
        gymnasium.make("Reacher-v5", width=64, height=64, render_mode="rgb_array"),
        lambda env: (
            np.linalg.norm(env.get_body_com("fingertip") - env.get_body_com("target"))
            <= _REACHER_CONTACT_DISTANCE
        ),
    )


def make_car() -> Env:
    env = gymnasium.make("MountainCarContinuous-v0", render_mode="rgb_array")
    return _SuccessFlag(env, lambda env: env.state[0] >= _CAR_GOAL_POSITION)


def render_car_example(env: Any, rng: np.random.Generator) -> np.ndarray:
    env.state = np.array([_CAR_GOAL_POSITION + rng.uniform(0, 0.07), 0])
    return np.asarray(env.render())


def make_pendulum() -> Env:
    env = gymnasium.make("Pendulum-v1", render_mode="rgb_array")
    return _SuccessFlag(env, lambda env: np.cos(env.state[0]) > np.cos(_PENDULUM_TOLERANCE))


def render_pendulum_example(env: Any, rng: np.random.Generator) -> np.ndarray:
    env.state = np.array([rng.uniform(-0.15, 0.15), 0])
    env.last_u = rng.uniform(-2, 2)  # The image has an arrow for the last torque.
    return np.asarray(env.render())


def make_pusher() -> Env:
    """Pusher is solved when the object's center is over the goal disk."""
    env: Any = gymnasium.make(
        "Pusher-v5",
        width=64,
        height=64,
        render_mode="rgb_array",
        default_camera_config=_PUSHER_CAMERA,
    )
    env.unwrapped.model.vis.quality.shadowsize = 0  # Shadows take most of a frame's time on a CPU.
    return _SuccessFlag(
        env,
        lambda env: (
            np.linalg.norm((env.get_body_com("object") - env.get_body_com("goal"))[:2])
            <= _PUSHER_GOAL_RADIUS
        ),
    )


def render_pusher_example(env: Any, rng: np.random.Generator) -> np.ndarray:
    """Put the object near the goal's center, and the level gripper around it in a random pose."""
    low, high = env.model.jnt_range[:_PUSHER_JOINT_COUNT].T

    def set_pose(joints: np.ndarray, object_offset: np.ndarray) -> np.ndarray:
        """Return the pose's error, in meters."""
        env.set_state(np.r_[joints, object_offset, 0, 0], np.zeros(env.model.nv))
        left, right = (env.data.geom(name).xpos for name in ("tip_arml", "tip_armr"))
        target = np.add(env.get_body_com("object"), (0, 0, 0.02))
        return np.append((left + right) / 2 - target, left[2] - right[2])

    while True:
        object_offset = rng.normal(0, 0.012, 2)
        start = rng.normal(0, 0.4, _PUSHER_JOINT_COUNT).clip(low + 0.01, high - 0.01)
        fit = least_squares(set_pose, start, bounds=(low, high), max_nfev=30, args=[object_offset])
        errors = np.r_[np.abs(set_pose(fit.x, object_offset)), -env.data.contact.dist]
        if errors.max() < _PUSHER_POSE_TOLERANCE:
            return np.asarray(env.render())
