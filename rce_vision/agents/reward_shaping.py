"""Dense rewards, learned from the examples, that every objective adds to its targets."""

import torch
from torch import Tensor, nn

from rce_vision.agents.batch_sampler import Batch
from rce_vision.agents.camera_reward import CameraReward
from rce_vision.agents.density_reward import DensityReward
from rce_vision.agents.keypoint_reward import KeypointReward
from rce_vision.envs.observations import Indices
from rce_vision.networks.policy import Encoding, PolicyNetwork
from rce_vision.objectives.base import LossInputs, LossOutputs
from rce_vision.replay.buffer import ReplayBuffer
from rce_vision.settings.schema import Config

_TOP_EPISODE_COUNT = 16


class RewardShaping:
    """Fits and evaluates the shaping rewards that the config enables.

    Attributes:
        networks: The modules that the agent must move to its device, train and save.
    """

    def __init__(self, config: Config, policy: PolicyNetwork, stage_count: int = 0) -> None:
        self._config = config
        self._policy = policy
        self._stage_count = stage_count
        self._normalizer = policy.state_normalizer
        _, camera_count, self._state_dim = policy.observation_spec
        self.networks: dict[str, nn.Module] = {}
        self._density_reward = None
        if config.nearness:
            self._density_reward = DensityReward(self._state_dim, config.nearness_focus)
            self.networks["density_reward"] = self._density_reward
        self._camera_reward = None
        if config.camera_reward:
            self._camera_reward = CameraReward(camera_count, config.feature_size)
            self.networks["camera_reward"] = self._camera_reward
        self._keypoint_reward = None
        if config.keypoint_reward:
            self._keypoint_reward = KeypointReward(
                camera_count, config.channels, config.feature_size, self._state_dim, stage_count
            )
            self.networks["keypoint_reward"] = self._keypoint_reward

    def set_progress(self, progress: float) -> None:
        """Advance the schedules of the image rewards. `progress` runs from 0 to 1."""
        if self._camera_reward:
            self._camera_reward.set_progress(progress)
        if self._keypoint_reward:
            self._keypoint_reward.fit(progress)

    @torch.no_grad()
    def accumulate_statistics(self, encoding: Encoding, batch: Batch) -> None:
        """Observe `batch`. `encoding` is of its observations followed by its examples."""
        if not self._keypoint_reward:
            return
        example_count = self._config.example_batch_size
        encodings, counts = [encoding], [len(encoding.features) - example_count, example_count]
        if batch.stages:
            encodings.append(self._policy.encode_with_keypoints(batch.stages))
            counts += [len(encodings[1].features) // self._stage_count] * self._stage_count
        keypoints = torch.cat([torch.stack(each.keypoints, dim=1) for each in encodings])
        features = torch.cat([each.features for each in encodings])
        self._keypoint_reward.accumulate(keypoints, features, counts)

    def add_loss(self, critic_loss: Tensor, inputs: LossInputs) -> LossOutputs:
        """Return `critic_loss` plus the camera discriminators' loss, and metrics to log."""
        if not self._camera_reward:
            return critic_loss, {}
        loss = self._camera_reward.compute_loss(inputs.replay_features, inputs.example_features)
        return critic_loss + loss, {"train/camera_reward_loss": loss}

    def compute_failure_loss(self, features: Tensor) -> Tensor | float:
        """Return the camera discriminators' loss on encoded failures, (batch, feature_dim)."""
        return self._camera_reward.compute_failure_loss(features) if self._camera_reward else 0

    def fit(
        self, example_states: Tensor, subgoal_states: Tensor, replay_states: Tensor, progress: float
    ) -> None:
        """Refit the density reward to raw state vectors. `progress` runs from 0 to 1."""
        if self._density_reward and self._normalizer:
            examples, subgoals, replay = map(
                self._normalizer, (example_states, subgoal_states, replay_states)
            )
            self._density_reward.fit(examples, subgoals, replay, progress)

    @torch.no_grad()
    def compute_reward(self, next_encoding: Encoding, n_steps: Tensor) -> Tensor | float:
        """Return the discounted shaping reward over each horizon, (horizons, batch), or 0.

        Args:
            next_encoding: Of horizons * batch frame stacks.
            n_steps: (horizons, batch)
        """
        config, horizon_weight = self._config, 1 - self._config.gamma**n_steps
        next_features = next_encoding.features[:: config.frame_stack]
        total: Tensor | float = 0
        if self._density_reward:
            reward = self._density_reward(self._get_states(next_features))
            total += config.nearness * horizon_weight * reward.view_as(n_steps)
        if self._camera_reward:
            reward = self._camera_reward(next_features)
            total += config.camera_reward * horizon_weight * reward.view_as(n_steps)
        if self._keypoint_reward:
            keypoints = torch.stack(next_encoding.keypoints, dim=1)[:: config.frame_stack]
            reward = self._keypoint_reward(keypoints, next_features)
            total += config.keypoint_reward * horizon_weight * reward.view_as(n_steps)
        return total

    @torch.no_grad()
    def find_priority_indices(self, replay: ReplayBuffer) -> Indices | None:
        """Return the transitions of the episodes with the highest density reward, if requested.

        Uniform sampling would rarely draw the one good episode among hundreds.
        """
        count = round(self._config.nearest_share * self._config.batch_size)
        if not (count and self._density_reward and self._normalizer):
            return None
        scores = self._density_reward(self._normalizer(replay.subsample_states(replay.capacity)))
        return replay.find_top_episodes(scores.cpu().numpy(), _TOP_EPISODE_COUNT)

    def _get_states(self, features: Tensor) -> Tensor:
        """Return the normalized state vectors, in which `features` end."""
        return features[:, features.shape[1] - self._state_dim :]
