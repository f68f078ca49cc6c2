"""A Gymnasium wrapper that gives any reinforcement learning library the success model's reward."""

from typing import Any, SupportsFloat

import gymnasium

from rce_vision.errors import RceVisionError
from rce_vision.success.model import SuccessModel


class SuccessReward(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Replaces each step's reward with the success probability of the next observation.

    The environment's own reward is kept as `info["original_reward"]`.

    Args:
        env: An environment with the observations that the model was trained on.
        model: The result of `load_success_model`.
        dense: Use `model.predict_progress` instead, which also rises far from the goal.
    """

    def __init__(
        self, env: gymnasium.Env[Any, Any], model: SuccessModel, *, dense: bool = False
    ) -> None:
        super().__init__(env)
        self._predict = model.predict_progress if dense else model.predict
        self._uses_render = any(camera.is_render for camera in model.interface.camera_specs)
        if self._uses_render and env.render_mode != "rgb_array":
            raise RceVisionError(
                "the success model was trained on env.render(), so env needs "
                f"render_mode='rgb_array', not {env.render_mode!r}"
            )

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, original_reward, terminated, truncated, info = self.env.step(action)
        (reward,) = self._predict([self.env.render() if self._uses_render else observation])
        info = info | {"original_reward": original_reward}
        return observation, float(reward), terminated, truncated, info
