"""A built-in task as a Gymnasium environment."""

from abc import abstractmethod
from typing import Any, get_args

import gymnasium
import numpy as np

from rce_vision.envs.base import BaseEnv
from rce_vision.envs.observations import Actions
from rce_vision.envs.registry import make_task
from rce_vision.envs.simulation.renderer import Renderer
from rce_vision.envs.spec import IMAGE_SIZES
from rce_vision.envs.tasks.corruption import ExampleSpec
from rce_vision.envs.views import GoalMarker, Rendering
from rce_vision.errors import RceVisionError, make_choice_error

_EXAMPLE_ATTEMPTS = 100
_UNCORRUPTED = ExampleSpec()


class TaskEnv(BaseEnv):
    """The reward is the success flag, for evaluation.

    `info["success"]` refers to the current state, and `info["any_success"]` to any simulator step
    within the last agent step. Both cost time, so `info` is empty unless `is_evaluating`.
    """

    is_evaluating = True

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self,
        task: str,
        image_size: int,
        rendering: Rendering,
        render_mode: str | None,
        goal_marker: GoalMarker = "sphere",
    ) -> None:
        if rendering not in get_args(Rendering):
            raise make_choice_error("rendering", rendering, get_args(Rendering))
        if goal_marker not in get_args(GoalMarker):
            raise make_choice_error("goal_marker", goal_marker, get_args(GoalMarker))
        if image_size not in IMAGE_SIZES:
            raise RceVisionError(
                f"image_size must be from {IMAGE_SIZES[0]} to {IMAGE_SIZES[-1]}, not {image_size}"
            )
        self.task = make_task(task, rendering, goal_marker)
        self.episode_steps, self.action_repeat = self.task.episode_steps, self.task.action_repeat
        self.rendering = rendering
        self.image_size = image_size
        self.render_mode = render_mode
        self.action_space = gymnasium.spaces.Box(-1, 1, (self.task.action_size,), np.float32)
        self.channel_gains = np.ones(3)
        self._renderers: dict[int, Renderer] = {}
        self._steps = 0

    @abstractmethod
    def observe(self) -> Any: ...

    def _get_info(self) -> dict[str, Any]:
        return {"success": self.task.is_success()}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.task.reset(self.np_random)
        self._steps = 0
        return self.observe(), self._get_info() if self.is_evaluating else {}

    def step(self, action: Actions) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        command, size = np.asarray(action, np.float64), self.task.action_size
        if command.shape != (size,) or not np.isfinite(command).all():
            raise RceVisionError(f"an action must be {size} finite numbers, not {command}")
        info = {}
        if self.is_evaluating:
            info["any_success"] = self.task.step_and_check_success(command.clip(-1, 1))
            info |= self._get_info()
        else:
            self.task.step(command.clip(-1, 1))
        self._steps += 1
        truncated = self._steps >= self.episode_steps
        return self.observe(), float(info.get("success", 0)), False, truncated, info

    def render(self) -> Any:
        return self.render_image(self.image_size) if self.render_mode == "rgb_array" else None

    def render_image(self, size: int, camera_name: str | None = None) -> np.ndarray:
        """Render the fixed camera, or the model's camera `camera_name`."""
        image = self._get_renderer(size).render(self.task.data, camera_name)
        if (self.channel_gains != 1).any():
            return np.asarray((image * self.channel_gains).round().clip(0, 255), np.uint8)
        return image

    def _get_renderer(self, size: int) -> Renderer:
        # Created on first use, so that an environment can be built before a worker process starts.
        if size not in self._renderers:
            self._renderers[size] = Renderer(
                self.task.model, self.task.camera, size, self.rendering
            )
        return self._renderers[size]

    def sample_example(
        self, rng: np.random.Generator, example_spec: ExampleSpec = _UNCORRUPTED
    ) -> np.ndarray:
        """Sample a state, by default a solved one, and observe it. This ends the episode."""
        for _ in range(_EXAMPLE_ATTEMPTS):
            if self.task.try_sample_example(example_spec, rng):
                example: np.ndarray = self.observe()
                return example
        kind = "unsolved" if example_spec.is_mislabeled else "solved"
        raise RceVisionError(f"no {kind} state was found in {_EXAMPLE_ATTEMPTS} attempts")

    def sample_stages(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Observe each stage of one successful expert episode. This ends the episode."""
        for _ in range(_EXAMPLE_ATTEMPTS):
            if observations := [self.observe() for _ in self.task.iterate_stage_states(rng)]:
                return observations
        raise RceVisionError(f"the expert solved none of {_EXAMPLE_ATTEMPTS} episodes")

    def close(self) -> None:
        while self._renderers:
            self._renderers.popitem()[1].close()
