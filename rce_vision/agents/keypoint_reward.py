"""A shaping reward from the means and covariances of the encoders' keypoints.

A neural discriminator separates examples from replay by any detail, such as the angle of a grasp,
and is flat everywhere else. These models have too little capacity for that.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_TRANSITION_INTERVAL = (0.3, 0.45)
_STAGE_UNLOCK_INTERVAL = (0.2, 0.55)
_STAGE_TRANSITION_INTERVAL = (0.6, 0.8)
_STAGE_WEIGHT_RATIO = 2
_MOMENT_DECAY = 0.97
_DISCRIMINANT_RIDGE = 0.1
_DISCRIMINANT_SLOPE = 2
_GATE_SLOPE = 1.5
_SIMILARITY_EXPONENT = 0.7
_REPLAY_COVARIANCE_WEIGHT = 0.01
_RELATIVE_VARIANCE_FLOOR = 1e-3
_HALF_REWARD_DISTANCE = 0.1
_EPSILON = 1e-9


class KeypointReward(nn.Module):
    """Rewards in (0, 1]: first for seeing what the examples show, then for where they show it.

    Early in a run, the reward is a linear discriminant of the keypoints' presence. It rises as an
    object grows in the wrist view, which leads to a grasp. Later, it is a Mahalanobis distance of
    their positions. That captures relations, such as a gripper at a marker wherever the marker is,
    and has its maximum at the center of the examples, so the policy stops there. An empty gripper
    at the goal is also near by that distance, so it is gated by the presence discriminant and by
    one of the first camera's features. Both learn what the policy's own episodes lack.

    With stage examples, the early reward is instead a weighted mean of the similarities to each
    stage and to success. They enter one after another, each with twice the weight of the one
    before it. All at once, they would lead an empty gripper to the goal.

    Args:
        camera_count: The number of cameras.
        keypoint_count: The number of keypoints in each camera.
        feature_size: Length of each camera's features.
        state_dim: Length of the state vector, which joins the first camera's positions.
        stage_count: The number of sets of stage examples.
    """

    late_weight: Tensor
    """Rises from 0 to 1 between the two phases. A tensor, so that a CUDA graph sees it change."""
    stage_weights: Tensor
    """Of each stage and then of success, with a sum of 1."""

    def __init__(
        self,
        camera_count: int,
        keypoint_count: int,
        feature_size: int,
        state_dim: int,
        stage_count: int = 0,
    ) -> None:
        super().__init__()
        self.register_buffer("late_weight", torch.zeros(()), persistent=False)
        self.register_buffer("stage_weights", torch.eye(stage_count + 1)[0], persistent=False)
        dims = [2 * keypoint_count + state_dim] + [2 * keypoint_count] * (camera_count - 1)
        self._feature_size, self._state_dim = feature_size, state_dim
        # Plain lists keep their items' types. Each model is registered once, below.
        self._discriminants = [
            LinearDiscriminant(dim) for dim in (camera_count * keypoint_count, feature_size)
        ]
        self._distances = list(map(MahalanobisDistance, dims))
        self._stages = [list(map(MahalanobisDistance, dims)) for _ in range(stage_count)]
        self.models = nn.ModuleList([self._discriminants[0], *self._distances])
        self.scene_model = self._discriminants[1]
        self.stage_models = nn.ModuleList(map(nn.ModuleList, self._stages))

    def fit(self, progress: float) -> None:
        """Refit the models, and select the phase for `progress`, which runs from 0 to 1."""
        interval = _STAGE_TRANSITION_INTERVAL if self._stages else _TRANSITION_INTERVAL
        self.late_weight.fill_(float(np.interp(progress, interval, (0, 1))))
        indices = np.arange(len(self.stage_weights))
        latest_index = np.interp(progress, _STAGE_UNLOCK_INTERVAL, (0, len(self._stages)))
        weights = _STAGE_WEIGHT_RATIO**indices * np.clip(1 + latest_index - indices, 0, 1)
        self.stage_weights.copy_(torch.from_numpy(weights / weights.sum()))
        for model in itertools.chain(self._discriminants, self._distances, *self._stages):
            model.fit()

    def accumulate(self, keypoints: Tensor, features: Tensor, counts: Sequence[int]) -> None:
        """Add a batch to the statistics.

        Args:
            keypoints: (batch, cameras, count, 3)
            features: (batch, feature_dim), each camera's followed by the state vector.
            counts: The batch's number of rows from replay, the examples, and then each stage.
        """
        parts = (part.split(counts) for part in self._split_inputs(keypoints, features))
        presence, scene, *positions = parts
        for discriminant, groups in zip(self._discriminants, (presence, scene), strict=True):
            discriminant.accumulate(groups[1], groups[0])
        for index, distances in enumerate([self._distances, *self._stages], start=1):
            for distance, groups in zip(distances, positions, strict=True):
                distance.accumulate(groups[index], groups[0])

    def forward(self, keypoints: Tensor, features: Tensor) -> Tensor:
        """Map the first two arguments of `accumulate` to rewards, (batch,)."""
        presence, scene, *positions = self._split_inputs(keypoints, features)
        presence_deficit, scene_deficit = (
            (1 - discriminant(inputs)).clamp(min=0)
            for discriminant, inputs in zip(self._discriminants, (presence, scene), strict=True)
        )
        similarity = _compute_similarity(self._distances, positions)
        log_gate = -_GATE_SLOPE * (presence_deficit + scene_deficit)
        late_log_reward = _SIMILARITY_EXPONENT * similarity.log() + log_gate
        if self._stages:
            similarities = [_compute_similarity(stage, positions) for stage in self._stages]
            mean_similarity = self.stage_weights @ torch.stack([*similarities, similarity])
            early_log_reward = mean_similarity.log() - _GATE_SLOPE * scene_deficit
        else:
            early_log_reward = -_DISCRIMINANT_SLOPE * presence_deficit
        return torch.lerp(early_log_reward, late_log_reward, self.late_weight).exp()

    def _split_inputs(self, keypoints: Tensor, features: Tensor) -> list[Tensor]:
        """Return all keypoints' presence, the first camera's features and each one's positions."""
        first, *others = keypoints[..., :2].flatten(2).unbind(1)
        first = torch.cat([first, features[:, features.shape[1] - self._state_dim :]], dim=1)
        return [keypoints[..., 2].flatten(1), features[:, : self._feature_size], first, *others]


def _compute_similarity(
    distances: Sequence[MahalanobisDistance], positions: Sequence[Tensor]
) -> Tensor:
    pairs = zip(distances, positions, strict=True)
    total = torch.stack([distance(inputs) for distance, inputs in pairs]).sum(0)
    return (1 + total / _HALF_REWARD_DISTANCE).reciprocal()


class MomentModel(nn.Module):
    """A model of vectors that is fitted to decayed moments, which follow a changing encoder."""

    moments: Tensor
    """(2, dim + 1, dim + 1): sums of `outer((x, 1), (x, 1))` over the examples and over replay."""
    center: Tensor
    """The examples' mean."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("moments", torch.zeros(2, dim + 1, dim + 1))
        self.register_buffer("center", torch.zeros(dim), persistent=False)

    def accumulate(self, examples: Tensor, replay: Tensor) -> None:
        for moments, batch in zip(self.moments, (examples, replay), strict=True):
            homogeneous = functional.pad(batch.detach(), (0, 1), value=1)
            moments.addmm_(homogeneous.T, homogeneous, beta=_MOMENT_DECAY)

    def fit(self) -> None:
        """Recompute the model from the moments. Call this outside any CUDA graph."""
        if self.moments.any():
            moments = self.moments.double() / self.moments[:, -1:, -1:]
            means = moments[:, -1, :-1]
            covariances = moments[:, :-1, :-1] - means[..., None] * means[:, None]
            self.center.copy_(means[0])
            self.fit_statistics(means[0] - means[1], *covariances)

    def fit_statistics(self, difference: Tensor, examples: Tensor, replay: Tensor) -> None:
        """Fit to the examples' mean minus replay's, and to the covariance of each."""
        raise NotImplementedError


class LinearDiscriminant(MomentModel):
    """Fisher's discriminant, scaled to average 0 over replay and 1 over the examples."""

    weights: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__(dim)
        self.register_buffer("weights", torch.zeros(dim), persistent=False)

    def fit_statistics(self, difference: Tensor, examples: Tensor, replay: Tensor) -> None:
        covariance = examples + replay
        ridge = (_DISCRIMINANT_RIDGE * covariance.diag().abs() + _EPSILON).diag()
        weights = torch.linalg.solve_ex(covariance + ridge, difference).result
        self.weights.copy_(weights / (weights @ difference + _EPSILON))

    def forward(self, inputs: Tensor) -> Tensor:
        return 1 + (inputs - self.center) @ self.weights


class MahalanobisDistance(MomentModel):
    """The squared distance from the examples, scaled to average about 1 over replay."""

    precision: Tensor
    offset: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__(dim)
        self.register_buffer("precision", torch.zeros(dim, dim), persistent=False)
        self.register_buffer("offset", torch.zeros(()), persistent=False)

    def fit_statistics(self, difference: Tensor, examples: Tensor, replay: Tensor) -> None:
        scatter = replay + difference.outer(difference)  # Of replay, about the examples' mean.
        scatter.diagonal().add_(_RELATIVE_VARIANCE_FLOOR * scatter.diag().mean().abs() + _EPSILON)
        # Without the second term, a direction in which the examples never vary would dominate.
        precision = torch.linalg.inv_ex(examples + _REPLAY_COVARIANCE_WEIGHT * scatter).inverse
        self.precision.copy_(precision / (precision * scatter).sum())
        self.offset.copy_((self.precision * examples).sum() / 2)

    def forward(self, inputs: Tensor) -> Tensor:
        centered = inputs - self.center
        return ((centered @ self.precision * centered).sum(1) - self.offset).clamp(min=0)
