"""A visual marker for a goal position that nothing in the scene shows. It has no collisions."""

import mujoco
import numpy as np

from rce_vision.envs.views import GOAL_MARKER_GROUP, GoalMarker

GOAL_MARKER_GEOM = "goal_marker"
_SPHERE_RADIUS = 0.025
_SPHERE_COLOR = (1, 0.9, 0, 1)
_RING_RADIUS = 0.05
_RING_TUBE_RADIUS = 0.007
_RING_SEGMENTS = 12
_RING_TUBE_SEGMENTS = 4
_RING_COLOR = (0, 1, 0, 1)
_RING_EMISSION = 0.6


def add_goal_marker(spec: mujoco.MjSpec, goal_marker: GoalMarker) -> None:
    """Add the geom `GOAL_MARKER_GEOM`: an opaque sphere, or a horizontal ring around the goal."""
    geom = spec.worldbody.add_geom(
        name=GOAL_MARKER_GEOM,
        pos=(0, 0, 1),  # The compiler would fix a geom at the origin to its body's frame.
        group=GOAL_MARKER_GROUP,
        contype=0,
        conaffinity=0,
    )
    if goal_marker == "sphere":
        geom.size, geom.rgba = (_SPHERE_RADIUS, 0, 0), _SPHERE_COLOR
        return
    vertices, faces = _build_torus()
    spec.add_mesh(name=GOAL_MARKER_GEOM, uservert=vertices.ravel(), userface=faces.ravel())
    spec.add_material(name=GOAL_MARKER_GEOM, rgba=_RING_COLOR, emission=_RING_EMISSION, specular=0)
    geom.type = mujoco.mjtGeom.mjGEOM_MESH
    geom.meshname = geom.material = GOAL_MARKER_GEOM


def _build_torus() -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and the triangles of the ring."""
    ring_angle, tube_angle = np.meshgrid(
        np.linspace(0, 2 * np.pi, _RING_SEGMENTS, endpoint=False),
        np.linspace(0, 2 * np.pi, _RING_TUBE_SEGMENTS, endpoint=False),
        indexing="ij",
    )
    radius = _RING_RADIUS + _RING_TUBE_RADIUS * np.cos(tube_angle)
    height = _RING_TUBE_RADIUS * np.sin(tube_angle)
    vertices = np.stack([radius * np.cos(ring_angle), radius * np.sin(ring_angle), height], -1)
    indices = np.arange(radius.size).reshape(radius.shape)
    quad_offsets = ((0, 0), (-1, 0), (-1, -1), (0, -1))
    quads = np.stack([np.roll(indices, offset, (0, 1)) for offset in quad_offsets], -1)
    return vertices, quads[..., [[0, 1, 2], [0, 2, 3]]]
