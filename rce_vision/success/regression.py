"""Closed-form, cross-validated fits of progress to features."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_FOLD_COUNT = 4
_PROGRESS_RIDGE = 1e-6
"""Relative to the total variance of the features."""
_SCENE_RIDGE = 1e-4
"""Larger, so that the fit cannot separate the examples from the successes in replay."""
_RELABELING_ROUNDS = 2
_NEGATIVE_PROGRESS = 0.35
"""An unlabeled observation with less held-out progress is a negative in the next round."""
_FAILURE_WEIGHT = 0.5
"""The total weight of the failures. The examples have 1, and so have the other negatives."""
_STATE_SHRINKAGE = 1e-4
_MIN_VARIANCE = 1e-12


class LabeledFeatures(NamedTuple):
    """The data of a fit."""

    examples: Tensor
    """(count, feature_dim), in an order in which near duplicates are adjacent."""
    failures: Tensor
    """(count, feature_dim), possibly with a count of 0."""
    episodes: Tensor
    """(episodes, steps, feature_dim). Only the initial observations are taken to be unsolved."""
    random_episode_count: int
    """The number of leading episodes that have random actions."""


class ProgressFit(NamedTuple):
    """The parameters of `SuccessNetwork`, and the progress of data that each fit did not see."""

    center: Tensor
    weight: Tensor
    bias: Tensor
    example_progress: Tensor
    initial_progress: Tensor
    failure_progress: Tensor


def fit_linear_progress(data: LabeledFeatures, state_dim: int) -> ProgressFit:
    """Fit ridge regression to positive and unlabeled data, and average the folds' weights.

    The first round's negatives are the initial observations and the random episodes. Each later
    round takes the observations that the previous one scored low. Near misses thereby become hard
    negatives, whereas successes in replay stay out of the fit.

    Args:
        data: Features of which the last `state_dim` are proprioception, in any unit.
        state_dim: The length of the proprioception vector.
    """
    regression = _RidgeRegression(data, state_dim, _PROGRESS_RIDGE)
    is_negative = regression.is_initial | regression.is_random
    for _ in range(1 + _RELABELING_ROUNDS):
        fit, unlabeled_progress = regression.fit(is_negative)
        is_negative = regression.is_initial | (unlabeled_progress < _NEGATIVE_PROGRESS)
    return fit


def fit_scene_match(data: LabeledFeatures, scene_dim: int) -> ProgressFit:
    """Fit ridge regression to the first `scene_dim` features, with all of replay as negatives.

    A near miss that the policy repeats has high progress, so `fit_linear_progress` never takes it
    as a negative. This fit does. It leaves out the other sensors, since they mostly show how the
    policy's grasp differs from the examples'.
    """
    examples, failures, episodes = (group[..., :scene_dim] for group in data[:3])
    scenes = LabeledFeatures(examples, failures, episodes, data.random_episode_count)
    regression = _RidgeRegression(scenes, 0, _SCENE_RIDGE)
    return regression.fit(torch.ones_like(regression.is_initial))[0]


class _RidgeRegression:
    """Maps examples to 1, and failures and a choice of the unlabeled observations to 0.

    Attributes:
        is_initial: Which unlabeled observations, (episodes * steps,), start an episode.
        is_random: Which of them are from episodes with random actions.
    """

    def __init__(self, data: LabeledFeatures, state_dim: int, relative_ridge: float) -> None:
        episode_count, step_count, _ = data.episodes.shape
        groups = (data.examples, data.failures, data.episodes.flatten(0, 1))
        features, self._sizes = torch.cat(groups).double(), [len(group) for group in groups]
        self._center, variances = features.mean(0), features.var(0).clamp(min=_MIN_VARIANCE)
        image_dim = len(variances) - state_dim
        self._scale = scale = torch.ones_like(variances)
        scale[image_dim:] = (variances[:image_dim].mean() / variances[image_dim:]).sqrt()
        scale[variances <= _MIN_VARIANCE] = 0
        self._ridge = relative_ridge * (variances * scale**2).sum() + _MIN_VARIANCE
        bias_input = float(100 * self._ridge**0.5)
        self._inputs = functional.pad((features - self._center) * scale, (0, 1), value=bias_input)

        episode_indices = torch.arange(episode_count).repeat_interleave(step_count)
        labeled_folds = map(_assign_folds, self._sizes[:2])
        self._folds = torch.cat([*labeled_folds, episode_indices % _FOLD_COUNT])
        self.is_initial = torch.arange(len(episode_indices)) % step_count == 0
        self.is_random = episode_indices < data.random_episode_count

    def fit(self, is_negative: Tensor) -> tuple[ProgressFit, Tensor]:
        """Return the mean of the folds' fits, and the unlabeled observations' held-out progress."""
        inputs, folds, (example_count, failure_count, _) = self._inputs, self._folds, self._sizes
        targets = (torch.arange(len(inputs)) < example_count).double()
        sample_weights = torch.cat(
            [
                torch.ones(example_count) / example_count,
                _FAILURE_WEIGHT * torch.ones(failure_count) / failure_count,
                is_negative / is_negative.sum(),
            ]
        )
        weights = _solve_ridge_by_fold(inputs, targets, sample_weights, folds, self._ridge)
        outputs = (inputs @ weights.T).gather(1, folds[:, None])[:, 0].split(self._sizes)
        origin, span = _get_progress_scale(outputs[0], outputs[2][self.is_initial])
        examples, failures, unlabeled = ((output - origin) / span for output in outputs)
        weight = weights.mean(0)
        bias = (weight[-1] * inputs[0, -1] - origin) / span
        weight = self._scale * weight[:-1] / span
        initial = unlabeled[self.is_initial]
        return ProgressFit(self._center, weight, bias, examples, initial, failures), unlabeled


def fit_distance_progress(data: LabeledFeatures) -> ProgressFit:
    """Fit a Gaussian to example states.

    A goal is often a relation, such as a hand at a target, that no linear function detects. It is
    a direction in which the examples hardly vary, which the Mahalanobis distance amplifies.
    """
    examples, initial = data.examples.double(), data.episodes[:, 0].double()
    unlabeled = data.episodes[: data.random_episode_count or None].flatten(0, 1).double()
    variances = (unlabeled - examples.mean(0)).square().mean(0) + examples.var(0, correction=0)
    shrinkage = _STATE_SHRINKAGE * variances.where(variances > _MIN_VARIANCE, 1)

    def fit_gaussian(states: Tensor) -> tuple[Tensor, Tensor]:
        deviations = states - states.mean(0)
        covariance = deviations.T @ deviations / len(states) + shrinkage.diag()
        return states.mean(0), torch.linalg.cholesky(covariance).inverse().T

    def compute_outputs(states: Tensor, center: Tensor, whitening: Tensor) -> Tensor:
        outputs: Tensor = -((states - center) @ whitening).norm(dim=1)
        return outputs

    folds, gaussian = _assign_folds(len(examples)), fit_gaussian(examples)
    held_out = [
        compute_outputs(examples[folds == fold], *fit_gaussian(examples[folds != fold]))
        if len(examples) > 1
        else torch.zeros(1)
        for fold in folds.unique()
    ]
    outputs = (
        torch.cat(held_out),
        compute_outputs(initial, *gaussian),
        compute_outputs(data.failures.double(), *gaussian),
    )
    origin, span = _get_progress_scale(outputs[0], outputs[1])
    center, whitening = gaussian
    progress = ((output - origin) / span for output in outputs)
    return ProgressFit(center, whitening / span, -origin / span, *progress)


def _assign_folds(count: int) -> Tensor:
    """Each fold is contiguous, so a video's frames are never validated by their neighbors."""
    return torch.arange(count) * _FOLD_COUNT // max(count, 1)


def _get_progress_scale(example_outputs: Tensor, initial_outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Return the output at a progress of 0, and the positive change up to a progress of 1."""
    origin = initial_outputs.median()
    return origin, (example_outputs.median() - origin).clamp(min=0.01)


def _solve_ridge_by_fold(
    inputs: Tensor, targets: Tensor, sample_weights: Tensor, folds: Tensor, ridge: Tensor
) -> Tensor:
    """Return (folds, input_dim): for each fold, the weights that the other folds determine."""
    if len(inputs) < inputs.shape[1]:  # The solution lies in the span of the inputs.
        basis, coordinates = torch.linalg.qr(inputs.T)
        weights = _solve_ridge_by_fold(coordinates.T, targets, sample_weights, folds, ridge)
        return torch.matmul(weights, basis.T)
    masks = [(folds == fold) & (sample_weights > 0) for fold in range(_FOLD_COUNT)]
    weighted = inputs * sample_weights[:, None]
    grams = torch.stack([weighted[mask].T @ inputs[mask] for mask in masks])
    moments = torch.stack([weighted[mask].T @ targets[mask] for mask in masks])
    factors = torch.linalg.cholesky(grams.sum(0) - grams + ridge * torch.eye(inputs.shape[1]))
    return torch.cholesky_solve((moments.sum(0) - moments)[..., None], factors)[..., 0]
