"""Evaluation episodes and their videos. Success flags are never used for training."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from rce_vision.envs.base import BaseEnv
from rce_vision.envs.observations import Actions, Observations
from rce_vision.errors import RceVisionError
from rce_vision.success.estimate import Abstention
from rce_vision.utils.seeding import RandomStream
from rce_vision.utils.visualization import (
    concatenate_cameras,
    make_grid,
    resize_for_display,
    select_video_steps,
)

TASK_METRICS = ("progress", "task_return")
"""Keys of an episode's last `info` that are averaged into `EvaluationResult`."""

_VIDEO_EPISODES = 6
_VIDEO_COLUMNS = 3
_VIDEO_TILE_SIZE = 128
_VIDEO_GAP_PIXELS = 16
_MAX_VIDEO_FRAMES = 250


class PolicyProtocol(Protocol):
    """A policy that acts in one episode at a time."""

    def reset(self) -> None:
        """Clear the observation history before a new episode."""

    def act(self, observation: Observations) -> Actions:
        """Return an action in [-1, 1] for a single observation."""


@dataclass(frozen=True)
class EvaluationResult:
    """Means over evaluation episodes. A metric that is unavailable is None."""

    success: float | None
    """Fraction of episodes that are successful at their last step; None with no success flag."""
    any_step_success: float | None
    """Fraction of episodes that are successful at any simulator step after the reset."""
    episodes: int
    estimated_success: float | None = None
    """The success model's estimate of `success`, from each episode's final observation."""
    progress: float | None = None
    """The paper's metric for the Sawyer tasks: reduction in object-goal distance, in meters."""
    task_return: float | None = None
    """The paper's metric for the Adroit tasks: the sum of the environment's rewards."""
    estimated_success_low: float | None = None
    """The lower bound of the estimate's interval, which counts uncertain episodes as failures."""
    estimated_success_high: float | None = None
    """The upper bound, which counts them as successes."""
    abstention: Abstention | None = None
    """Why the success model gives no `estimated_success`. Its `reason` is a sentence."""

    def __str__(self) -> str:
        if self.progress is not None:
            return f"success {self.success:.0%} and progress {self.progress:.3f} m"
        if self.task_return is not None:
            return f"success {self.success:.0%} and return {self.task_return:.0f}"
        if self.success is not None:
            return f"success {self.success:.0%}"
        if self.estimated_success is not None:
            return f"estimated success {self.estimated_success:.0%}{self._format_interval()}"
        if self.abstention:
            return f"success unknown (cannot tell: {self.abstention.reason})"
        return "success unknown"

    def _format_interval(self) -> str:
        low, high = self.estimated_success_low, self.estimated_success_high
        return "" if low is None else f" ({low:.0%} to {high:.0%})"


def evaluate(
    env: BaseEnv,
    policy: PolicyProtocol,
    episodes: int,
    seed: int,
    *,
    first_frame_only: bool = False,
    has_success_flag: bool = False,
    on_episode_end: Callable[[Observations, Sequence[bool]], None] | None = None,
) -> EvaluationResult:
    """Run evaluation episodes and average their metrics.

    Args:
        env: The environment, whose random generator is replaced.
        policy: The policy to evaluate.
        episodes: The number of episodes.
        seed: Determines the initial states.
        first_frame_only: Give the policy each episode's first observation at every step.
        has_success_flag: Whether `env` is already known to report success. Some environments set
            the flag only when it is true, so these episodes alone cannot distinguish a success
            rate of 0 from a missing flag.
        on_episode_end: Called after each episode with its observations, (steps + 1, ...), and
            the success flag of each.
    """
    if episodes < 1:
        raise RceVisionError(f"episodes must be at least 1, not {episodes}")
    env.np_random = RandomStream.EVALUATION_RESETS.make_generator(seed)
    final_infos, any_step_count = [], 0
    for _ in range(episodes):
        observations, infos = zip(*run_episode(env, policy, first_frame_only), strict=True)
        final_infos.append(infos[-1])
        any_step_flags = list(map(_get_any_step_success, infos))
        any_step_count += any(any_step_flags[1:])
        has_success_flag |= any(flag is not None for flag in any_step_flags)
        if on_episode_end:
            on_episode_end(np.stack(observations), [bool(info["success"]) for info in infos])
    success_count = sum(bool(info["success"]) for info in final_infos)
    task_metrics: dict[str, Any] = {
        name: statistics.fmean(info[name] for info in final_infos)
        for name in TASK_METRICS
        if name in final_infos[0]
    }
    return EvaluationResult(
        success=success_count / episodes if has_success_flag else None,
        any_step_success=any_step_count / episodes if has_success_flag else None,
        episodes=episodes,
        **task_metrics,
    )


def _get_any_step_success(info: dict[str, Any]) -> bool | None:
    """Return whether any simulator step within an agent step succeeded, or None with no flag."""
    flag: bool | None = info.get("any_success")
    return info["success"] if flag is None else flag


def record_video(
    env: BaseEnv, policy: PolicyProtocol, examples: np.ndarray, seed: int
) -> list[np.ndarray]:
    """Render the first evaluation episodes as a grid, to the right of a grid of examples.

    Args:
        env: The environment, whose random generator is replaced.
        policy: The policy to record.
        examples: Images of success, (count, height, width, channels). With none, the video shows
            only the episodes.
        seed: Determines the initial states, as in `evaluate`.

    Returns:
        The video's frames, as uint8 RGB images.
    """
    env.np_random = RandomStream.EVALUATION_RESETS.make_generator(seed)
    clips = [_render_episode(env, policy) for _ in range(_VIDEO_EPISODES)]
    frames = [
        make_grid([clip[min(step, len(clip) - 1)] for clip in clips], _VIDEO_COLUMNS)
        for step in select_video_steps(max(map(len, clips)))
    ]
    if not len(examples):
        return frames
    tiles = [
        resize_for_display(examples[index % len(examples)], _VIDEO_TILE_SIZE)
        for index in range(len(clips))
    ]
    padding = ((0, 0), (0, _VIDEO_GAP_PIXELS), (0, 0))
    example_grid = np.pad(make_grid(tiles, _VIDEO_COLUMNS), padding, constant_values=255)
    return [np.hstack([example_grid, frame]) for frame in frames]


def _render_episode(env: BaseEnv, policy: PolicyProtocol) -> list[np.ndarray]:
    """Return one episode's images, subsampled if its time limit exceeds `_MAX_VIDEO_FRAMES`."""
    stride = math.ceil(env.episode_steps / _MAX_VIDEO_FRAMES)
    return [
        concatenate_cameras(env.render_image(_VIDEO_TILE_SIZE))
        for step, _ in enumerate(run_episode(env, policy))
        if step % stride == 0
    ]


def run_episode(
    env: BaseEnv, policy: PolicyProtocol, first_frame_only: bool = False
) -> Iterator[tuple[Observations, dict[str, Any]]]:
    """Run one episode, and yield `(observation, info)` after the reset and after each step."""
    policy_input, info = env.reset()
    policy.reset()
    yield policy_input, info
    is_done = False
    while not is_done:
        observation, _, terminated, truncated, info = env.step(policy.act(policy_input))
        if not first_frame_only:
            policy_input = observation
        is_done = terminated or truncated
        yield observation, info
