"""The part of each evaluation episode that the success estimate and the gallery need."""

import dataclasses
import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from rce_vision.envs.base import BaseEnv
from rce_vision.envs.observations import Observations
from rce_vision.evaluation.rollout import EvaluationResult
from rce_vision.success.estimate import estimate_success_rate
from rce_vision.success.model import SuccessModel
from rce_vision.utils.visualization import FPS, concatenate_cameras, subsample_evenly

_MAX_VIDEO_FRAMES = 16
_FINAL_FRAME_DURATION_MS = 1000
_STATE_IMAGE_SIZE = 96


class EpisodeSummary(NamedTuple):
    """An evaluation episode. Its size is independent of the episode's length."""

    final_observation: Observations
    final_image: np.ndarray
    """(size, size, 3 * cameras). An environment that is learned from state is rendered."""
    video: bytes | None
    """An animated WebP file, if the observations have images."""
    steps: int
    success: bool | None
    """The environment's flag at the last step, if it has one."""
    probability: float | None = None
    """The success model's output for `final_observation`, if there is a model."""


def summarize_episode(
    env: BaseEnv, observations: Observations, successes: Sequence[bool]
) -> EpisodeSummary:
    """Summarize the episode that `env` has just finished, with observations (steps + 1, ...)."""
    if env.observation_spec.camera_count:
        images = env.observation_spec.get_images(observations)
        image, video = images[-1].copy(), _encode_video(subsample_evenly(images, _MAX_VIDEO_FRAMES))
    else:
        image, video = env.render_image(_STATE_IMAGE_SIZE), None
    steps = len(observations) - 1
    return EpisodeSummary(observations[-1].copy(), image, video, steps, successes[-1])


def score_episodes(
    model: SuccessModel | None,
    result: EvaluationResult,
    final_observations: Sequence[Observations],
    summaries: Sequence[EpisodeSummary],
) -> tuple[EvaluationResult, list[EpisodeSummary]]:
    """Add the success estimate to `result`, and each episode's probability to its summary.

    Args:
        model: The success model, or None for no estimate.
        result: The evaluation's other metrics.
        final_observations: The last observation of each episode.
        summaries: One for each episode, or none.
    """
    if result.success is None:
        summaries = [summary._replace(success=None) for summary in summaries]
    if not model:
        return result, list(summaries)
    probabilities = model.predict_preprocessed(np.stack(final_observations))
    estimate = estimate_success_rate(probabilities, model.recall, model.abstention)
    result = dataclasses.replace(
        result,
        estimated_success=estimate.rate,
        estimated_success_low=estimate.low,
        estimated_success_high=estimate.high,
        abstention=estimate.abstention,
    )
    pairs = zip(summaries, probabilities.tolist(), strict=False)
    return result, [summary._replace(probability=probability) for summary, probability in pairs]


def _encode_video(images: np.ndarray) -> bytes:
    """Pillow encodes in this process, whereas each MP4 file would start an ffmpeg process."""
    first, *others = map(Image.fromarray, concatenate_cameras(images))
    durations = [1000 // FPS] * len(others) + [_FINAL_FRAME_DURATION_MS]
    encoded = io.BytesIO()
    first.save(encoded, "WEBP", append_images=others, duration=durations, quality=85, method=0)
    return encoded.getvalue()
