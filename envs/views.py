"""Camera poses, and the view of each Meta-World task. Importable without MuJoCo."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Rendering = Literal["fast", "stock"]
GoalMarker = Literal["sphere", "ring"]
Viewpoint = Literal["task", "front", "corner"]

FIXED_CAMERA = "pixels"
WRIST_CAMERA = "wrist"
GOAL_MARKER_GROUP = 5
"""The MuJoCo geom group of the goal marker, which only the fixed camera renders.

In the wrist view, the marker would be a cue for success that an empty gripper can match.
"""


@dataclass(frozen=True)
class Camera:
    """A MuJoCo free camera, in meters and degrees."""

    lookat: tuple[float, float, float]
    distance: float
    azimuth: float
    elevation: float
    fovy: float


VIEWPOINTS: dict[str, Camera] = {
    # One camera cannot see depth. This one looks along y, in which airborne goals vary least.
    "front": Camera((0, 0.76, 0.15), 0.62, 265, -27, 45),
    # Meta-World's corner2 as published pixel agents move it, upright and without its 4 degree roll.
    "corner": Camera((0.004, 0.533, 0.216), 1, 148.4, -28.9, 60),
}
"""Poses that replace a task's own fixed camera."""


class ViewConfig(NamedTuple):
    camera: Camera
    has_goal_marker: bool
    """Whether a marker shows the goal, because nothing in the scene shows its position."""


# The robot stands at the origin and faces along y. Azimuth 270 faces it, and 180 is from its right.
_CAMERAS = {
    Camera((0, 0.72, 0.13), 0.8, 170, -30, 45): """
        drawer-close drawer-open handle-press handle-pull plate-slide plate-slide-back soccer
    """,
    Camera((0, 0.66, 0.17), 0.9, 170, -25, 45): """
        basketball button-press button-press-topdown button-press-topdown-wall button-press-wall
        coffee-button coffee-pull coffee-push pick-out-of-hole shelf-place
    """,
    Camera((0, 0.73, 0.13), 0.75, 215, -35, 45): """
        assembly hand-insert pick-place pick-place-wall push push-back push-wall reach reach-wall
        sweep-into
    """,
    Camera((0, 0.68, 0.13), 0.8, 260, -35, 45): """
        bin-picking box-close dial-turn faucet-close faucet-open
    """,
    Camera((0.03, 0.68, 0.21), 0.8, 145, -20, 45): "door-lock",
    Camera((0.03, 0.68, 0.2), 0.8, 25, -25, 45): "door-unlock",
    Camera((0.05, 0.64, 0.23), 0.95, 205, -20, 45): "disassemble lever-pull",
    Camera((-0.08, 0.64, 0.11), 0.85, 240, -30, 45): """
        handle-press-side handle-pull-side peg-insert-side peg-unplug-side plate-slide-back-side
        plate-slide-side
    """,
    Camera((0.2, 0.6, 0.1), 0.95, 280, -35, 45): "stick-pull stick-push sweep",
    Camera((0.1, 0.62, 0.12), 0.9, 150, -30, 45): "hammer",
    Camera((0.04, 0.68, 0.18), 0.9, 35, -25, 45): "window-close window-open",
    Camera((-0.08, 0.68, 0.18), 1.25, 245, -55, 45): "door-close door-open",
}
_TASKS_WITH_GOAL_MARKER = [
    "coffee-pull",
    "hand-insert",
    "pick-out-of-hole",
    "pick-place",
    "pick-place-wall",
    "plate-slide-back",
    "plate-slide-back-side",
    "plate-slide-side",
    "push",
    "push-back",
    "push-wall",
    "reach",
    "reach-wall",
    "stick-pull",
    "stick-push",
]

META_WORLD = dict(
    sorted(
        (f"{name}-v3", ViewConfig(camera, name in _TASKS_WITH_GOAL_MARKER))
        for camera, names in _CAMERAS.items()
        for name in names.split()
    )
)
