"""The replay buffer. It holds no rewards and no success flags."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rce_vision.envs.observations import Actions, Indices, Observations, ObservationSpec
from rce_vision.replay.storage import FeatureCache, ObservationStorage
from rce_vision.utils.observation_batch import ObservationBatch, concatenate_rows


@dataclass(frozen=True)
class Episode:
    """One episode, with one more observation than actions."""

    observations: Observations
    actions: Actions
    labels: np.ndarray | None = None
    """(steps, label_dim). Only the collector of a privileged reference sets this."""


class Transitions(NamedTuple):
    """A batch from replay. Each sample has `frame_stack` observations, newest first."""

    observations: ObservationBatch
    """(batch * frame_stack, ...)"""
    actions: Tensor
    """(batch, action_size)"""
    next_observations: ObservationBatch
    """(horizons * batch * frame_stack, ...), each `n_steps` after its observation."""
    n_steps: Tensor
    """(horizons, batch). The end of an episode can shorten a horizon."""
    labels: Tensor | None = None
    """(batch, label_dim)"""

    def concatenate(self, other: Transitions) -> Transitions:
        """Return these samples followed by those of `other`. Neither may have labels."""
        horizon_count = len(self.n_steps)

        def concatenate_by_horizon(first: Tensor, second: Tensor) -> Tensor:
            parts = [rows.unflatten(0, (horizon_count, -1)) for rows in (first, second)]
            return concatenate_rows(parts, dim=1).flatten(0, 1)

        fields = zip(self.next_observations, other.next_observations, strict=True)
        next_fields = (
            None if first is None or second is None else concatenate_by_horizon(first, second)
            for first, second in fields
        )
        return Transitions(
            ObservationBatch.concatenate([self.observations, other.observations]),
            torch.cat([self.actions, other.actions]),
            ObservationBatch(*next_fields),
            torch.cat([self.n_steps, other.n_steps], dim=1),
        )


class ReplayBuffer:
    """A ring buffer of episodes.

    The oldest observations are overwritten first and transitions only look forward, so every
    stored observation still has all of its successors.

    Attributes:
        total_added: The number of observations ever added, which locates the next write.
    """

    def __init__(
        self,
        capacity: int,
        observation_spec: ObservationSpec,
        action_size: int,
        max_shift: int,
        device: torch.device,
        frame_stack: int = 1,
        *,
        label_dim: int = 0,
        feature_cache: FeatureCache | None = None,
    ) -> None:
        self.capacity = capacity
        self.observation_spec = observation_spec
        self.action_size = action_size
        self.label_dim = label_dim
        self.total_added = 0
        self._device = device
        self._frame_stack = frame_stack
        self._storage = ObservationStorage(
            capacity, observation_spec, max_shift, device, feature_cache
        )
        self._actions = np.zeros((capacity, action_size), np.float32)
        self._labels = np.zeros((capacity, label_dim), np.float32)
        self._remaining_steps = np.zeros(capacity, np.int64)
        self._elapsed_steps = np.zeros(capacity, np.int64)

    @property
    def size(self) -> int:
        """The number of stored observations."""
        return min(self.total_added, self.capacity)

    def add(self, episode: Episode) -> None:
        length = len(episode.observations)
        if not 2 <= length <= self.capacity:
            raise ValueError(f"an episode needs 2 to {self.capacity} observations, not {length}")
        indices = (self.total_added + np.arange(length)) % self.capacity
        self._storage.write(indices, episode.observations)
        self._actions[indices[:-1]] = episode.actions
        if self.label_dim:
            self._labels[indices[:-1]] = episode.labels
        self._remaining_steps[indices] = np.arange(length)[::-1]
        self._elapsed_steps[indices] = np.arange(length)
        self.total_added += length

    def sample(
        self, horizons: Indices, rng: np.random.Generator, fixed_indices: Indices | None = None
    ) -> Iterator[Transitions]:
        """Sample batches of transitions uniformly.

        Args:
            horizons: (batch_count, horizons, batch), the requested `n_steps` of each sample.
            rng: The source of indices and shifts, all of which are drawn before this returns.
            fixed_indices: (batch_count, count), which replace the first samples of each batch.
        """
        indices = rng.integers(self.size, size=horizons[:, 0].shape)
        while (is_final := self._remaining_steps[indices] == 0).any():
            indices[is_final] = rng.integers(self.size, size=is_final.sum())
        if fixed_indices is not None:
            indices[:, : fixed_indices.shape[1]] = fixed_indices
        n_steps = np.minimum(horizons, self._remaining_steps[indices[:, None]])
        next_indices = (indices[:, None] + n_steps) % self.capacity
        return map(
            Transitions,
            self._read_stacks(indices, rng),
            self._to_tensor(self._actions[indices]),
            self._read_stacks(next_indices.reshape(len(indices), -1), rng),
            self._to_tensor(n_steps),
            *([self._to_tensor(self._labels[indices])] if self.label_dim else []),
            strict=True,
        )

    def get_latest_final_images(self, count: int) -> np.ndarray:
        """Return the last images of up to `count` episodes, newest first."""
        assert self._storage.images
        indices = (self.total_added - 1 - np.arange(self.size)) % self.capacity
        final_indices = indices[self._remaining_steps[indices] == 0]
        return self._storage.images.read_unshifted(final_indices[:count])

    def list_episode_indices(self) -> list[Indices]:
        """Return the indices of each completely stored episode's observations, oldest first."""
        indices = np.arange(self.total_added - self.size, self.total_added) % self.capacity
        starts = np.flatnonzero(self._elapsed_steps[indices] == 0)
        return np.split(indices, starts)[1:]

    def read_observations(self, indices: Indices) -> Observations:
        """Return stored observations, without a shift, in the layout of `observation_spec`."""
        return self._storage.read_unshifted(indices)

    def subsample_states(self, max_count: int) -> Tensor:
        """Return up to `max_count` evenly spaced state vectors."""
        return self._storage.subsample_states(self.size, max_count)

    def find_top_episodes(self, scores: np.ndarray, count: int) -> Indices:
        """Return the transitions of the episodes with the highest mean score in their last 2/3.

        Args:
            scores: (size,), one for each stored observation.
            count: The number of episodes.
        """
        indices = np.flatnonzero(self._remaining_steps)
        successors = (indices + 1) % self.capacity
        is_in_last_two_thirds = (
            2 * self._elapsed_steps[successors] >= self._remaining_steps[successors]
        )
        final_indices = (indices + self._remaining_steps[indices]) % self.capacity
        _, episodes = np.unique(final_indices, return_inverse=True)
        means = np.bincount(episodes, scores[successors] * is_in_last_two_thirds) / np.bincount(
            episodes, is_in_last_two_thirds
        )
        return indices[np.isin(episodes, np.argsort(-means, kind="stable")[:count])]

    def _read_stacks(
        self, indices: Indices, rng: np.random.Generator
    ) -> Iterator[ObservationBatch]:
        """An episode's oldest stored observation is repeated in place of any earlier ones."""
        oldest = max(0, self.total_added - self.capacity)
        history = np.minimum(self._elapsed_steps[indices], (indices - oldest) % self.capacity)
        stacks = indices[..., None] - np.minimum(np.arange(self._frame_stack), history[..., None])
        flat_stacks = stacks.reshape(len(indices), -1) % self.capacity
        return self._storage.read_batches(flat_stacks, rng, self._frame_stack)

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)
