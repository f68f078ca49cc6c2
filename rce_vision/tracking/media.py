"""The images and the video that are saved with an evaluation."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from rce_vision.envs.base import BaseEnv
from rce_vision.evaluation.critic_probe import CriticProbe
from rce_vision.evaluation.diagnostics import EpisodeRecord
from rce_vision.evaluation.rollout import PolicyProtocol, run_episode
from rce_vision.replay.buffer import ReplayBuffer
from rce_vision.tracking import panels
from rce_vision.utils.seeding import RandomStream
from rce_vision.utils.visualization import (
    add_caption,
    concatenate_cameras,
    make_comparison_grid,
    make_grid,
    resize_for_display,
    select_video_steps,
    write_image,
    write_video,
)

_IMAGE_SIZE = 128
_COLUMN_COUNT = 4
_MAX_RENDERS_PER_EPISODE = 200
_PLOT_HEIGHT = 52
_PLOT_MARGIN = 5
_CAPTION_HEIGHT = 18
_PAST_LINE_COLOR = "#1f4e9e"
_FUTURE_LINE_COLOR = "#cccccc"
_SUCCESS_COLOR = "#18a048"
_SALIENCY_COLOR = (255, 220, 0)


def save_media(
    directory: Path,
    probe: CriticProbe,
    replay: ReplayBuffer,
    example_images: np.ndarray,
    episodes: Sequence[EpisodeRecord],
) -> None:
    """Write every media panel of a run with image observations.

    Args:
        directory: The evaluation's media directory, which is created.
        probe: The source of the input gradients for saliency.
        replay: The source of the final images of training episodes.
        example_images: (count, height, width, 3 * cameras), uint8.
        episodes: Evaluation episodes, with the observations that the policy received.
    """
    get_images = probe.policy.observation_spec.get_images
    image_episodes = [
        EpisodeRecord(get_images(observations), logits, successes)
        for observations, logits, successes in episodes
    ]
    save_video(directory, image_episodes)
    groups = {
        "Examples": example_images,
        "Final frames of recent episodes": replay.get_latest_final_images(_COLUMN_COUNT**2),
    }
    comparison = make_comparison_grid(groups, _COLUMN_COUNT, _IMAGE_SIZE // 2)
    write_image(directory / panels.COMPARISON.file_name, comparison)
    write_image(directory / panels.SALIENCY.file_name, _render_saliency(probe, episodes))


def save_video(directory: Path, episodes: Sequence[EpisodeRecord]) -> None:
    """Write a grid of `episodes`, which must contain images, each above a plot of its logits."""
    logits = np.concatenate([episode.logits for episode in episodes])
    logit_range = (logits.min(), max(logits.max(), logits.min() + 1))
    video_frames = [
        make_grid([_render_step(episode, step, logit_range) for episode in episodes], _COLUMN_COUNT)
        for step in select_video_steps(max(len(episode.logits) for episode in episodes))
    ]
    directory.mkdir(parents=True, exist_ok=True)
    write_video(directory / panels.VIDEO.file_name, video_frames)


def record_episodes(
    env: BaseEnv, policy: PolicyProtocol, probe: CriticProbe, seed: int
) -> list[EpisodeRecord]:
    """Repeat the first evaluation episodes of a state environment, and render them.

    Returns:
        Records with rendered images in place of observations. In a long episode, one image
        serves several consecutive steps.
    """
    env.np_random = RandomStream.EVALUATION_RESETS.make_generator(seed)
    stride = math.ceil(env.episode_steps / _MAX_RENDERS_PER_EPISODE)
    episodes = []
    for _ in range(_COLUMN_COUNT):
        observations, successes = [], []
        images: list[np.ndarray] = []
        for step, (observation, info) in enumerate(run_episode(env, policy)):
            observations.append(observation)
            successes.append(info["success"])
            images.append(images[-1] if step % stride else env.render_image(_IMAGE_SIZE))
        images[-1] = env.render_image(_IMAGE_SIZE)
        logits = probe.predict_logits(np.stack(observations))
        episodes.append(EpisodeRecord(np.stack(images), logits, successes))
    return episodes


def _render_step(episode: EpisodeRecord, step: int, logit_range: tuple[float, float]) -> np.ndarray:
    """Return the image at `step`, or the last one if the episode is shorter, above its plot."""
    images, logits, successes = episode
    step = min(step, len(images) - 1)
    image = Image.fromarray(resize_for_display(images[step], _IMAGE_SIZE))
    canvas = Image.new("RGB", (image.width, _IMAGE_SIZE + _PLOT_HEIGHT), "white")
    canvas.paste(image)
    draw = ImageDraw.Draw(canvas)
    if successes[step]:
        draw.rectangle((0, 0, canvas.width - 1, _IMAGE_SIZE - 1), outline=_SUCCESS_COLOR, width=4)
    x = np.linspace(_PLOT_MARGIN, canvas.width - _PLOT_MARGIN, len(logits))
    y_range = (canvas.height - _PLOT_MARGIN, _IMAGE_SIZE + _CAPTION_HEIGHT)
    y = np.interp(logits, logit_range, y_range)
    points = list(zip(x.tolist(), y.tolist(), strict=True))
    draw.line(points, _FUTURE_LINE_COLOR, width=2)
    draw.line(points[: step + 1], _PAST_LINE_COLOR, width=2)
    draw.circle(points[step], 3, _PAST_LINE_COLOR)
    draw.text((_PLOT_MARGIN, _IMAGE_SIZE + 2), f"logit  {logits[step]:+.2f}", "black", font_size=12)
    return np.asarray(canvas)


def _render_saliency(probe: CriticProbe, episodes: Sequence[EpisodeRecord]) -> np.ndarray:
    """Return saliency maps. Each column is from another episode, later than the previous one."""
    trajectories = [observations for observations, *_ in episodes]
    fractions = np.linspace(0, 1, _COLUMN_COUNT)
    observations = np.stack(
        [
            trajectory[round(fraction * (len(trajectory) - 1))]
            for trajectory, fraction in zip(trajectories, fractions, strict=False)
        ]
    )
    get_images = probe.policy.observation_spec.get_images
    images = get_images(observations)
    # A gradient alone also highlights empty regions where an object would have an effect.
    baseline = np.median([get_images(trajectory)[0] for trajectory in trajectories], axis=0)
    grayscale = 0.6 * concatenate_cameras(images).mean(-1, keepdims=True)
    rows = []
    for caption, gradients in zip(
        ("Logit", "Action"), probe.compute_input_gradients(observations), strict=True
    ):
        attributions = concatenate_cameras(gradients * (images - baseline)).sum(-1)
        magnitudes = np.linalg.norm(attributions, axis=0)[..., None]
        opacity = np.sqrt(magnitudes / magnitudes.max((1, 2), keepdims=True).clip(1e-30))
        overlays = (grayscale * (1 - opacity) + opacity * _SALIENCY_COLOR).astype(np.uint8)
        cells = [resize_for_display(overlay, _IMAGE_SIZE) for overlay in overlays]
        rows.append(add_caption(make_grid(cells, _COLUMN_COUNT), caption))
    return make_grid(rows, 1)
