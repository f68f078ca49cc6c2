"""The adapter that gives a user's Gymnasium environment the API of a built-in task."""

import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rce_vision.envs.base import BaseEnv
from rce_vision.envs.camera_monitor import CameraMonitor
from rce_vision.envs.compatibility import CompatibleEnv, StepResult
from rce_vision.envs.conversion import to_pixel_array
from rce_vision.envs.interface import RENDER, CameraSpec, EnvInterface, VectorSpec, get_layout
from rce_vision.envs.observations import Actions, Observations
from rce_vision.envs.spaces import (
    get_action_fields,
    select_cameras,
    select_proprioception,
    select_state,
)
from rce_vision.envs.spec import MAX_EPISODE_STEPS, EnvSpec
from rce_vision.errors import RceVisionError, get_first_line
from rce_vision.utils.state_plot import plot_state_vector

_logger = logging.getLogger(__name__)


class ExternalEnvAdapter(BaseEnv):
    """Preprocesses observations, scales and repeats actions, and always returns a reward of 0.

    Attributes:
        raw_env: The environment before any of that.
    """

    def __init__(self, spec: EnvSpec) -> None:
        self.image_size, self.action_repeat = spec.image_size, spec.action_repeat
        self.episode_steps = spec.episode_steps or MAX_EPISODE_STEPS
        self.raw_env = CompatibleEnv(spec)
        try:
            self.raw_env.validate_api()
            action_fields = get_action_fields(self.raw_env.get_space("action_space"))
            camera_specs, vector_specs = self._select_sensors(spec)
            self.interface = EnvInterface(
                camera_specs=camera_specs, vector_specs=vector_specs, **action_fields
            )
        except BaseException:
            self.close()
            raise
        self._monitors = [
            CameraMonitor(f"camera {camera.name} of {spec.task}") for camera in camera_specs
        ]
        self._has_render_failed = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, dict[str, Any]]:
        super().reset(seed=seed)
        self._step_count = 0
        result = self.raw_env.reset(int(self.np_random.integers(2**31)))
        return self._observe(result), {"success": result.success}

    def step(self, action: Actions) -> tuple[Observations, float, bool, bool, dict[str, Any]]:
        successes = []
        for _ in range(self.action_repeat):
            result = self.raw_env.step(self.interface.scale_action(action))
            if result.success is not None:
                successes.append(result.success)
            if result.terminated or result.truncated:
                break
        self._step_count += 1
        truncated = result.truncated or self._step_count >= self.episode_steps
        info = {"success": result.success, "any_success": any(successes) if successes else None}
        return self._observe(result), 0, result.terminated, truncated, info

    def render_image(self, size: int) -> NDArray[np.uint8]:
        if self.interface.camera_specs:
            return np.concatenate(self.interface.extract_images(self._sensor_data, size), axis=2)
        image = self._try_render(size)
        return plot_state_vector(self._observation, size) if image is None else image

    def close(self) -> None:
        self.raw_env.close()

    def _select_sensors(
        self, spec: EnvSpec
    ) -> tuple[tuple[CameraSpec, ...], tuple[VectorSpec, ...]]:
        space = self.raw_env.get_space("observation_space")
        if spec.observation_type == "state":
            return (), select_state(space, spec.proprioception)
        camera_specs = select_cameras(space, spec.cameras)
        vector_specs = select_proprioception(space, spec.proprioception)
        if camera_specs:
            return camera_specs, vector_specs
        if vector_specs:
            raise RceVisionError(
                f"proprioception needs a camera in the observations of {spec.task}; add one to its "
                "dict, as gymnasium.wrappers.AddRenderObservation does, or set observation_type "
                "to state"
            )
        self.raw_env.enable_rendering(may_recreate=True)
        self.raw_env.reset(0)
        context = f"no camera is selected from the observation space of {spec.task}, {space}"
        try:
            return (self._make_render_spec(self.raw_env.render()),), ()
        except RceVisionError as error:
            raise RceVisionError(f"{context}, and {error}") from error
        except Exception as error:
            error.add_note(f"render() was called because {context}.")
            raise

    def _make_render_spec(self, rendered: Any) -> CameraSpec:
        if rendered is None:
            raise RceVisionError(
                f"render() gives no image with render_mode={self.raw_env.render_mode!r}. Make it "
                "with render_mode='rgb_array', or set observation_type to state"
            )
        pixels = to_pixel_array(rendered)
        if pixels.dtype != np.uint8 or not get_layout(pixels.shape):
            raise RceVisionError(
                f"render() gives {pixels.dtype} with shape {pixels.shape}; with "
                "render_mode='rgb_array' it must give one image of integers from 0 to 255"
            )
        return CameraSpec(name=RENDER, shape=pixels.shape)

    def _try_render(self, size: int) -> NDArray[np.uint8] | None:
        """Render an environment that is learned from state, where images are only for display."""
        if self._has_render_failed:
            return None
        try:
            self.raw_env.enable_rendering(may_recreate=False)
            if (rendered := self.raw_env.render()) is not None:
                camera_spec = self._make_render_spec(rendered)
                return camera_spec.resize_image(camera_spec.to_image(rendered), size)
        except Exception as error:
            cause = f"{type(error).__name__}: {get_first_line(error)}"
            _logger.warning(
                "%s cannot render (%s), so videos plot its state.", self.raw_env.name, cause
            )
        self._has_render_failed = True
        return None

    def _observe(self, result: StepResult) -> Observations:
        uses_render = any(camera.is_render for camera in self.interface.camera_specs)
        self._sensor_data = self.raw_env.render() if uses_render else result.observation
        observation = self._observation = self.interface.preprocess_observation(
            self._sensor_data, self.image_size
        )
        for index, monitor in enumerate(self._monitors):
            image = self.observation_spec.get_images(observation)[..., 3 * index : 3 * index + 3]
            monitor.check_image(image, is_first_step=self._step_count == 1)
        return observation
