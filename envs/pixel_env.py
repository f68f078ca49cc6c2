"""A built-in task that is observed through its cameras."""

from collections.abc import Sequence
from typing import Any, get_args

import mujoco
import numpy as np
from gymnasium import spaces

from rce_vision.envs.interface import CameraSpec, EnvInterface, VectorSpec
from rce_vision.envs.observations import concatenate_observations
from rce_vision.envs.perturbations import apply_perturbations
from rce_vision.envs.registry import HAND
from rce_vision.envs.simulation.sawyer import get_gripper_state
from rce_vision.envs.task_env import TaskEnv
from rce_vision.envs.views import (
    FIXED_CAMERA,
    VIEWPOINTS,
    WRIST_CAMERA,
    GoalMarker,
    Rendering,
    Viewpoint,
)
from rce_vision.errors import RceVisionError, make_choice_error

_MODEL_WRIST_CAMERA = "gripperPOV"
_HAND_SHAPE = (4,)


class PixelEnv(TaskEnv):
    """An observation is the fixed camera's image, or with more sensors, a dict.

    The dict has that image under `pixels`, `wrist` with `wrist_camera`, and `hand` with
    `proprioception`. `action_repeat` and `episode_steps` replace the task's own.
    """

    def __init__(
        self,
        task: str,
        image_size: int = 64,
        rendering: Rendering = "fast",
        render_mode: str | None = None,
        proprioception: bool = False,
        wrist_camera: bool = False,
        goal_marker: GoalMarker = "sphere",
        perturbations: Sequence[str] = (),
        viewpoint: Viewpoint = "task",
        action_repeat: int | None = None,
        episode_steps: int | None = None,
    ) -> None:
        if viewpoint not in get_args(Viewpoint):
            raise make_choice_error("viewpoint", viewpoint, get_args(Viewpoint))
        super().__init__(task, image_size, rendering, render_mode, goal_marker)
        self.task.camera = VIEWPOINTS.get(viewpoint, self.task.camera)
        self.action_repeat = self.task.action_repeat = action_repeat or self.action_repeat
        self.episode_steps = self.task.episode_steps = episode_steps or self.episode_steps
        apply_perturbations(self, perturbations)
        camera_type = mujoco.mjtObj.mjOBJ_CAMERA
        if (
            wrist_camera
            and mujoco.mj_name2id(self.task.model, camera_type, _MODEL_WRIST_CAMERA) < 0
        ):
            raise RceVisionError(f"{task} has no wrist camera named {_MODEL_WRIST_CAMERA}")
        shape = (image_size, image_size, 3)
        image_space: spaces.Space[Any] = spaces.Box(0, 255, shape, np.uint8)
        if not (proprioception or wrist_camera):
            self.interface = EnvInterface.make_normalized(
                self.task.action_size, CameraSpec.make_square(image_size)
            )
            self.observation_space = image_space
            return
        cameras = [FIXED_CAMERA] + [WRIST_CAMERA] * wrist_camera
        vectors = [HAND] * proprioception
        self.interface = EnvInterface.make_normalized(
            self.task.action_size,
            *(CameraSpec(name=name, keys=(name,), shape=shape) for name in cameras),
            *(VectorSpec(name=name, keys=(name,), shape=_HAND_SHAPE) for name in vectors),
        )
        dict_space: Any = spaces.Dict(
            dict.fromkeys(cameras, image_space)
            | dict.fromkeys(vectors, spaces.Box(-2, 2, _HAND_SHAPE))
        )
        self.observation_space = dict_space

    def observe(self) -> Any:
        observation = {FIXED_CAMERA: self.render_image(self.image_size)}
        if WRIST_CAMERA in self.interface.cameras:
            # A task may update only the body poses after stepping.
            mujoco.mj_camlight(self.task.model, self.task.data)
            observation[WRIST_CAMERA] = self.render_image(self.image_size, _MODEL_WRIST_CAMERA)
        if self.interface.vector_specs:
            observation[HAND] = get_gripper_state(self.task.data).astype(np.float32)
        return observation if len(observation) > 1 else observation[FIXED_CAMERA]


class PackedPixelEnv(PixelEnv):
    """Returns observations in the layout of `ObservationSpec`."""

    def observe(self) -> Any:
        observation = super().observe()
        if not isinstance(observation, dict):
            return observation
        return concatenate_observations(
            [observation[name] for name in self.interface.cameras],
            [observation[vector.name] for vector in self.interface.vector_specs],
        )
