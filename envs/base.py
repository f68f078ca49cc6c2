"""The environment API that training and evaluation use."""

from abc import ABC, abstractmethod
from typing import Self

import gymnasium
import numpy as np
from numpy.typing import NDArray

from rce_vision.envs.interface import EnvInterface
from rce_vision.envs.observations import Actions, Observations, ObservationSpec


class BaseEnv(gymnasium.Env[Observations, Actions], ABC):
    """Observations have the layout of `observation_spec`, and actions are in [-1, 1].

    `info["success"]` is None if the environment reports no success flag. `info["any_success"]`,
    if present, is whether any simulator step of the agent step was successful.
    """

    interface: EnvInterface
    image_size: int
    episode_steps: int
    action_repeat = 1
    is_evaluating = True
    """If False, `info` is discarded, so a built-in task skips its costly success checks."""

    @property
    def observation_spec(self) -> ObservationSpec:
        return self.interface.get_observation_spec(self.image_size)

    @abstractmethod
    def render_image(self, size: int) -> NDArray[np.uint8]:
        """Render the current state for display, with shape (size, size, 3 * cameras)."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:  # type: ignore[override]  # Never suppresses.
        self.close()
