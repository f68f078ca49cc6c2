"""Detection of differences between examples and the environment that no policy can remove."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rce_vision.envs.base import BaseEnv
from rce_vision.envs.observations import Observations
from rce_vision.envs.registry import Factory
from rce_vision.envs.resolution import get_env_name
from rce_vision.envs.simulation.gl import preserve_gl_context
from rce_vision.errors import RceVisionError
from rce_vision.examples.images import InMemoryExamples
from rce_vision.examples.io import load_examples
from rce_vision.settings.loading import resolve_config
from rce_vision.utils.visualization import make_comparison_grid, split_cameras, subsample_evenly

_ROLLOUT_EPISODES = 16
_ROLLOUT_STEPS = 5
_MAX_COMPARED_EXAMPLES = 64
_GRID_COLUMNS = 5
_REGIONS_PER_SIDE = 8
_MIN_REGIONS_WITH_MISSING_EDGES = 14

# In intensity levels, out of 255.
_STATIC_TOLERANCE = 6
_EDGE_THRESHOLD = 12
_COLOR_TOLERANCE = 24
_LIGHTING_TOLERANCE = 8
_DUPLICATE_TOLERANCE = 6
_COLOR_BIN_WIDTH = 32

_MIN_STATIC_FRACTION = 0.1
_MAX_MISSING_EDGE_FRACTION = 0.5
_MIN_MATCHING_BACKGROUND_FRACTION = 0.6
_MAX_NOVEL_COLOR_FRACTION = 0.08
_MIN_REPORTED_FRACTION = 0.3

_MISMATCH_DESCRIPTIONS = {
    "camera": "seem to be from another camera position, or another scene",
    "lighting": "seem to have other lighting or exposure than the environment",
    "background": "seem to have another background than the environment",
}
_CONVENTION_CHANGES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "their red and blue channels are swapped (OpenCV uses BGR)": lambda x: x[..., ::-1],
    "they are flipped vertically (OpenGL and robosuite return bottom-up rows)": lambda x: x[
        :, ::-1
    ],
    "they are flipped horizontally (webcam apps mirror images)": lambda x: x[:, :, ::-1],
}


@dataclass(frozen=True)
class ValidationResult:
    count: int
    """The number of examples."""
    duplicate_count: int
    """Examples that equal an earlier one, or nearly equal the previous one."""
    mismatches: dict[str, float]
    """For each of camera, lighting and background, the fraction of examples that differ in it.

    Empty if the camera moves, since there are then no static pixels to compare.
    """
    findings: list[str]
    """A warning message for each problem."""
    picture: np.ndarray
    """An RGB image of examples beside observations of the environment."""


@preserve_gl_context()
def check_examples(
    env: str | Factory,
    examples: str | Path | InMemoryExamples,
    *,
    quiet: bool = False,
    **settings: Any,
) -> ValidationResult:
    """Compare examples with observations of the environment, without training.

    Args:
        env: A task's name, a Gymnasium id, `"module:function"`, or a function that returns a new
            environment.
        examples: A directory, a video, a `.npy` file or an array.
        quiet: Hide the progress bar and the example count.
        **settings: Any settings of `train`, such as `cameras` or `image_size`.

    Returns:
        Warning messages as `findings`, and a side-by-side image as `picture`.

    Raises:
        RceVisionError: If the examples cannot be loaded, or the task has no images.
    """
    config = resolve_config(task=get_env_name(env), **settings)
    if config.observation_type == "state":
        raise RceVisionError(
            f"this check compares images; a run on {config.task} checks the shape of its states"
        )
    spec = config.env_spec._replace(factory=env if callable(env) else None)
    source = Path(examples).expanduser() if isinstance(examples, str | os.PathLike) else examples
    with spec.make() as instance:
        loaded = load_examples(source, spec, instance.interface.sensors, quiet=quiet)
        return validate_examples(instance, loaded)


def validate_examples(env: BaseEnv, examples: Observations) -> ValidationResult:
    """Compare loaded examples with short random rollouts. This resets and steps `env`."""
    env_images = env.observation_spec.get_images(_collect_random_observations(env))
    example_images = env.observation_spec.get_images(examples)
    compared = subsample_evenly(example_images, _MAX_COMPARED_EXAMPLES)
    cameras = env.interface.cameras
    findings, max_fractions = [], dict[str, float]()
    views = zip(cameras, split_cameras(compared), split_cameras(env_images), strict=True)
    for camera, example_view, env_view in views:
        mismatches = find_mismatches(example_view, env_view)
        for kind, fraction in mismatches.items():
            max_fractions[kind] = max(max_fractions.get(kind, 0), fraction)
        subject = f"examples of {camera}" if len(cameras) > 1 else "examples"
        findings += _describe_mismatches(mismatches, example_view, env_view, subject)
    duplicate_count = count_duplicates(example_images)
    if duplicate_count >= _MIN_REPORTED_FRACTION * len(examples):
        findings.append(
            f"{duplicate_count} of the {len(examples)} examples are duplicates. If successful "
            "states vary, add examples that cover the variation."
        )
    groups = {
        "Examples": subsample_evenly(example_images, _GRID_COLUMNS**2),
        "The environment, under random actions": subsample_evenly(env_images, _GRID_COLUMNS**2),
    }
    grid = make_comparison_grid(groups, _GRID_COLUMNS, height=96)
    return ValidationResult(len(examples), duplicate_count, max_fractions, findings, grid)


def count_duplicates(images: np.ndarray) -> int:
    """Count the images that equal an earlier one, or nearly equal the last distinct one."""
    seen: set[bytes] = set()
    duplicate_count, last_distinct = 0, np.full(images.shape[1:], -255, np.int16)
    for image in images:
        pixels = image.tobytes()
        if pixels in seen or np.abs(image - last_distinct).max() <= _DUPLICATE_TOLERANCE:
            duplicate_count += 1
        else:
            last_distinct = image.astype(np.int16)
        seen.add(pixels)
    return duplicate_count


def find_mismatches(example_images: np.ndarray, env_images: np.ndarray) -> dict[str, float]:
    """Compare one camera's examples with the pixels that are static while the robot moves.

    Solving a task changes some of those too, so only a widespread difference counts.

    Args:
        example_images: uint8 with shape (count, size, size, 3).
        env_images: Observations in the same format.

    Returns:
        The fraction of examples with each kind of mismatch, or nothing if the camera moves.
    """
    background = _box_blur(np.median(env_images, axis=0))
    blurred = _box_blur(env_images)
    deviation = np.quantile(np.abs(blurred - background).max(-1), 0.8, axis=0)
    is_static = deviation <= _STATIC_TOLERANCE
    if is_static.mean() < _MIN_STATIC_FRACTION:
        return {}
    palette = np.unique(_quantize_colors(blurred))
    kinds = [
        _classify_mismatch(_box_blur(image), background, is_static, palette)
        for image in example_images
    ]
    return {kind: kinds.count(kind) / len(kinds) for kind in _MISMATCH_DESCRIPTIONS}


def _describe_mismatches(
    mismatches: dict[str, float], example_images: np.ndarray, env_images: np.ndarray, subject: str
) -> list[str]:
    findings = [
        f"{fraction:.0%} of the {subject} {_MISMATCH_DESCRIPTIONS[kind]}. The policy cannot "
        "change that, so it may never learn to match them."
        for kind, fraction in mismatches.items()
        if fraction >= _MIN_REPORTED_FRACTION
    ]
    for description, convert in _CONVENTION_CHANGES.items() if findings else ():
        remaining = find_mismatches(convert(example_images), env_images)
        if sum(remaining.values()) < _MIN_REPORTED_FRACTION:
            return [
                f"The {subject} match the environment only once {description}. Convert either "
                "the examples or the observations."
            ]
    return findings


def _classify_mismatch(
    example: np.ndarray, background: np.ndarray, is_static: np.ndarray, palette: np.ndarray
) -> str | None:
    if _has_missing_edges(example, background, is_static):
        return "camera"
    expected, actual = background[is_static], example[is_static]
    # Lighting is multiplicative, so black pixels carry no information about it.
    is_lit = expected.max(-1) > _COLOR_TOLERANCE
    gain = np.median((actual[is_lit] + 1) / (expected[is_lit] + 1), axis=0) if is_lit.any() else 1
    scaled = (expected * gain).clip(0, 255)
    is_matching = np.abs(actual - scaled).max(-1) <= _COLOR_TOLERANCE
    # A robot that has moved occludes the background too, but only in colors from the palette.
    is_novel = ~is_matching & ~np.isin(_quantize_colors(actual / gain), palette)
    if (
        is_matching.mean() < _MIN_MATCHING_BACKGROUND_FRACTION
        or is_novel.mean() > _MAX_NOVEL_COLOR_FRACTION
    ):
        return "background"
    if is_lit.any() and np.abs(scaled - expected)[is_lit].mean(0).max() > _LIGHTING_TOLERANCE:
        return "lighting"
    return None


def _has_missing_edges(example: np.ndarray, background: np.ndarray, is_static: np.ndarray) -> bool:
    expected = _compute_gradients(background)
    squared_norm = np.square(expected).sum(-1)
    projection = (expected * _compute_gradients(example)).sum(-1) / squared_norm.clip(1)
    is_edge = is_static & (squared_norm >= _EDGE_THRESHOLD**2)
    is_missing = is_edge & ((projection < 0.5) | (projection > 2))
    # Edges that are missing in only a few regions belong to an object that has moved.
    regions = np.unique(np.argwhere(is_missing) * _REGIONS_PER_SIDE // len(background), axis=0)
    is_widespread = len(regions) >= _MIN_REGIONS_WITH_MISSING_EDGES
    return is_widespread and bool(is_missing.sum() > _MAX_MISSING_EDGE_FRACTION * is_edge.sum())


def _box_blur(images: np.ndarray) -> np.ndarray:
    """Average each 2 x 2 window, which suppresses resampling and JPEG artifacts."""
    rows = images[..., 1:, :, :].astype(np.float32) + images[..., :-1, :, :]
    blurred: np.ndarray = (rows[..., 1:, :] + rows[..., :-1, :]) / 4
    return blurred


def _quantize_colors(pixels: np.ndarray) -> np.ndarray:
    """Return each pixel's bin index in an 8 x 8 x 8 color histogram."""
    bins: np.ndarray = (pixels.clip(0, 255) // _COLOR_BIN_WIDTH).astype(int) @ np.array([64, 8, 1])
    return bins


def _compute_gradients(image: np.ndarray) -> np.ndarray:
    return np.concatenate(np.gradient(image, axis=(0, 1)), axis=-1)


def _collect_random_observations(env: BaseEnv) -> Observations:
    """Repeat one random action in each episode, which moves further than independent actions."""
    rng, observations = np.random.default_rng(0), []
    for seed in range(_ROLLOUT_EPISODES):
        observations.append(env.reset(seed=seed)[0])
        action = rng.uniform(-1, 1, env.interface.action_size).astype(np.float32)
        for _ in range(_ROLLOUT_STEPS):
            observation, _, terminated, truncated, _ = env.step(action)
            observations.append(observation)
            if terminated or truncated:
                break
    return np.stack(observations)
