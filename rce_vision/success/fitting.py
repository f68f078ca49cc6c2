"""Fitting of the success model to examples, failures and unlabeled episodes."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rce_vision.augmentation.degradation import degrade_images
from rce_vision.envs.interface import EnvInterface
from rce_vision.envs.observations import Observations, ObservationSpec
from rce_vision.settings.schema import Config
from rce_vision.success.estimate import MIN_EXAMPLES, Abstention
from rce_vision.success.model import SuccessModel
from rce_vision.success.network import SuccessNetwork
from rce_vision.success.regression import (
    LabeledFeatures,
    ProgressFit,
    fit_distance_progress,
    fit_linear_progress,
    fit_scene_match,
)
from rce_vision.utils.visualization import get_even_indices, subsample_evenly

MAX_POLICY_EPISODES = 80
_MAX_RANDOM_EPISODES = 50
_STEPS_PER_EPISODE = 7
_MAX_EXAMPLES = 400
_MAX_COLOR_SAMPLES = 32

_REJECTED_EXAMPLE_FRACTION = 0.1
"""The threshold rejects at most this fraction of held-out examples."""
_MIN_THRESHOLD = 0.2
_THRESHOLD_PER_SPREAD = 8
"""A model whose held-out examples are spread out ranks near misses high, so it must be strict."""
_STATE_THRESHOLD = 0.9
_RADIUS_PER_SPREAD = 3
_SCENE_THRESHOLD = 0.7
_UNCONFIRMED_EXAMPLE_FRACTION = 0.05
"""Lower, so that a few successes that a user adds to the examples lower the scene threshold."""
_FAILURE_MARGIN = 0.03
_TEMPERATURE_RANGE = (0.002, 0.08)
_TYPICAL_LOGIT = 4
"""The least magnitude of the logit at a progress of 0 or 1."""
_MAX_ACCEPTED_INITIAL_FRACTION = 0.25


class EpisodeSample(NamedTuple):
    """A sample of replay, whose size is independent of the run's length."""

    observations: Observations
    """(episodes, steps, ...), each episode a result of `subsample_episode`."""
    random_episode_count: int
    """The number of leading episodes that have random actions."""


def subsample_episode(steps: np.ndarray) -> np.ndarray:
    """Return a fixed number of evenly spaced items of `steps`, from the first to the last."""
    return steps[np.linspace(0, len(steps) - 1, _STEPS_PER_EPISODE).round().astype(int)]


def select_episodes(
    lengths: Sequence[int], config: Config, *, includes_start: bool
) -> tuple[list[int], int]:
    """Return the indices of the episodes to sample, and how many of those have random actions.

    Args:
        lengths: The number of observations in each episode of replay, oldest first.
        config: The run's settings.
        includes_start: Whether replay still has the run's first episode.
    """
    is_from_scratch = not config.offline and (config.reuse_replay or not config.init_from)
    random_steps = config.random_steps if includes_start and is_from_scratch else 0
    random_count = int((np.cumsum(np.subtract(lengths, 1)) <= random_steps).sum())
    random_indices = get_even_indices(random_count, _MAX_RANDOM_EPISODES)
    offsets = get_even_indices(len(lengths) - random_count, MAX_POLICY_EPISODES)
    return random_indices + [random_count + offset for offset in offsets], len(random_indices)


def degrade_observations(observations: Observations, spec: ObservationSpec) -> Observations:
    """Apply the random blur, noise and compression that replay has in a run with `roughen`."""
    degrade = functools.partial(degrade_images, rng=np.random.default_rng(len(observations)))
    return spec.map_images(observations, degrade)


def fit_success_model(
    interface: EnvInterface,
    config: Config,
    examples: Observations,
    failures: Observations | None,
    episodes: EpisodeSample,
) -> SuccessModel:
    """Fit a model on the CPU. It is deterministic, and uses no global random generator.

    Args:
        interface: The environment's sensors.
        config: The run's settings.
        examples: Observations of the solved task, in their original order.
        failures: Observations of the unsolved task, if any.
        episodes: Unlabeled observations, which are already degraded if `config.roughen`.
    """
    spec = interface.get_observation_spec(config.image_size)
    network = SuccessNetwork(spec)
    if spec.camera_count:
        images = spec.get_images(subsample_evenly(examples, _MAX_COLOR_SAMPLES))
        network.extractor.initialize_filters(torch.from_numpy(images.copy()))

    def extract_features(observations: Observations) -> Tensor:
        sample = subsample_evenly(observations, _MAX_EXAMPLES)
        return network.extract_features(
            degrade_observations(sample, spec) if config.roughen else sample
        )

    example_features = extract_features(examples)
    episode_features = network.extract_features(np.concatenate(episodes.observations))
    data = LabeledFeatures(
        example_features,
        example_features[:0] if failures is None else extract_features(failures),
        episode_features.unflatten(0, episodes.observations.shape[:2]),
        episodes.random_episode_count,
    )
    if spec.camera_count:
        fit = fit_linear_progress(data, spec.state_dim)
        spread = _compute_spread(fit)
        threshold = _MIN_THRESHOLD + _THRESHOLD_PER_SPREAD * spread
        _fit_confirmation(network, data, spread)
    else:
        fit, threshold = fit_distance_progress(data), _STATE_THRESHOLD
    threshold = _calibrate_threshold(fit, threshold, _REJECTED_EXAMPLE_FRACTION)
    for name in ("center", "weight", "bias"):
        network.get_buffer(name).copy_(getattr(fit, name))
    network.threshold.fill_(threshold)
    margin = min(threshold, 1 - threshold)
    network.temperature.fill_(np.clip(margin / _TYPICAL_LOGIT, *_TEMPERATURE_RANGE))

    abstention = None
    if len(examples) < MIN_EXAMPLES:
        abstention = Abstention.TOO_FEW_EXAMPLES
    elif (fit.initial_progress >= threshold).float().mean() > _MAX_ACCEPTED_INITIAL_FRACTION:
        abstention = Abstention.INSEPARABLE
    recall = float((fit.example_progress >= threshold).double().mean())
    return SuccessModel(network, interface, config.image_size, recall, abstention)


def _fit_confirmation(network: SuccessNetwork, data: LabeledFeatures, spread: float) -> None:
    scene = fit_scene_match(data, len(network.scene_weight))
    threshold = _calibrate_threshold(scene, _SCENE_THRESHOLD, _UNCONFIRMED_EXAMPLE_FRACTION)
    network.scene_weight.copy_(scene.weight)
    network.scene_bias.copy_(scene.bias - threshold)
    network.example_radius.fill_(_RADIUS_PER_SPREAD * spread)


def _compute_spread(fit: ProgressFit) -> float:
    """Return a robust standard deviation of the held-out examples' progress."""
    return float(fit.example_progress.quantile(0.84) - fit.example_progress.quantile(0.16)) / 2


def _calibrate_threshold(fit: ProgressFit, threshold: float, rejected_fraction: float) -> float:
    """Raise `threshold` above most failures, but reject at most `rejected_fraction` of examples."""
    if len(fit.failure_progress):
        failure_progress = fit.failure_progress.quantile(1 - _REJECTED_EXAMPLE_FRACTION)
        threshold = max(threshold, float(failure_progress) + _FAILURE_MARGIN)
    return min(threshold, float(fit.example_progress.quantile(rejected_fraction)))
