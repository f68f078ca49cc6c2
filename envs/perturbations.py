"""Visual changes to a built-in task, which leave its physics intact. Importable without MuJoCo."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from rce_vision.errors import RceVisionError, make_choice_error

if TYPE_CHECKING:
    from rce_vision.envs.task_env import TaskEnv

_TABLE_TEXTURE = "T_table"
_CHECKERS_PER_SIDE = 8
_CHECKER_COLORS = np.array([(200, 200, 190), (90, 120, 160)])


def _scale_lights(env: TaskEnv, gains: tuple[float, float, float]) -> None:
    """Scale the images, since OpenGL clamps the sum of its lights and the scene exceeds that."""
    env.channel_gains = env.channel_gains * gains


def _light_from_side(env: TaskEnv) -> None:
    """Point all lights, except the camera's headlight, along x and 30 degrees downward."""
    env.task.model.light_dir[:] = math.cos(math.pi / 6), 0, -math.sin(math.pi / 6)


def _translate_camera(env: TaskEnv, right: float, up: float) -> None:
    azimuth = math.radians(env.task.camera.azimuth)
    x, y, z = env.task.camera.lookat
    lookat = x + right * math.sin(azimuth), y - right * math.cos(azimuth), z + up
    env.task.camera = dataclasses.replace(env.task.camera, lookat=lookat)


def _orbit_camera(env: TaskEnv, azimuth: float = 0, elevation: float = 0, scale: float = 1) -> None:
    camera = env.task.camera
    env.task.camera = dataclasses.replace(
        camera,
        azimuth=camera.azimuth + azimuth,
        elevation=camera.elevation + elevation,
        distance=camera.distance * scale,
    )


def _get_table_texture(env: TaskEnv) -> np.ndarray:
    """Return a writable view with shape (height, width, 3)."""
    try:
        texture = env.task.model.texture(_TABLE_TEXTURE)
    except KeyError as error:
        raise RceVisionError(f"the task's scene has no texture named {_TABLE_TEXTURE}") from error
    shape = texture.height[0], texture.width[0], texture.nchannel[0]
    pixels: np.ndarray = env.task.model.tex_data[texture.adr[0] :][: math.prod(shape)].reshape(
        shape
    )
    return pixels[..., :3]


def _desaturate_table(env: TaskEnv) -> None:
    pixels = _get_table_texture(env)
    pixels[:] = pixels.max(axis=-1, keepdims=True)


def _cover_table(env: TaskEnv) -> None:
    pixels = _get_table_texture(env)
    rows, columns = np.indices(pixels.shape[:2]) * _CHECKERS_PER_SIDE // pixels.shape[1]
    pixels[:] = _CHECKER_COLORS[(rows + columns) % 2]


# Stored runs name these, so their sizes are part of the formats. Units are meters and degrees.
PERTURBATIONS: dict[str, Callable[[TaskEnv], None]] = {
    "dim_light": functools.partial(_scale_lights, gains=(0.7, 0.7, 0.7)),
    "bright_light": functools.partial(_scale_lights, gains=(1.3, 1.3, 1.3)),
    "warm_light": functools.partial(_scale_lights, gains=(1, 0.85, 0.65)),
    "side_light": _light_from_side,
    "camera_shift": functools.partial(_translate_camera, right=0.03, up=0.02),
    "camera_orbit": functools.partial(_orbit_camera, azimuth=5, elevation=-3),
    "camera_closer": functools.partial(_orbit_camera, scale=0.9),
    "gray_table": _desaturate_table,
    "checkered_table": _cover_table,
    # A new viewpoint, for fine-tuning. The others are changes that a policy should tolerate.
    "camera_relocation": functools.partial(_orbit_camera, azimuth=30, elevation=-8),
}


def validate_perturbations(names: Iterable[str]) -> None:
    for name in names:
        if name not in PERTURBATIONS:
            raise make_choice_error("perturbation", name, PERTURBATIONS)


def apply_perturbations(env: TaskEnv, names: Iterable[str]) -> None:
    """Edit `env` and its task's model and camera, before it has rendered anything."""
    validate_perturbations(names := list(names))
    for name in names:
        PERTURBATIONS[name](env)
