"""Augmented training batches of transitions and examples."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rce_vision.augmentation.degradation import degrade_episode, degrade_examples
from rce_vision.augmentation.jitter import JitterAugmentation
from rce_vision.envs.observations import Indices, Observations
from rce_vision.envs.spec import ABSORBING_STEPS
from rce_vision.networks.policy import PolicyNetwork
from rce_vision.replay.buffer import Episode, ReplayBuffer, Transitions
from rce_vision.replay.dataset_stream import DatasetStream, LoggedEpisodes
from rce_vision.replay.storage import FeatureCache, ObservationStorage
from rce_vision.settings.schema import Config
from rce_vision.utils.observation_batch import ObservationBatch
from rce_vision.utils.seeding import RandomStream

_STAGE_BATCH_SIZE = 8
_SAMPLES_PER_STREAMED_ROW = 2
"""How often an observation is sampled, on average, while a large dataset streams through memory."""


class Batch(NamedTuple):
    """The input of one update: the fields of `Transitions`, and success examples."""

    observations: ObservationBatch
    actions: Tensor
    next_observations: ObservationBatch
    n_steps: Tensor
    labels: Tensor | None
    examples: ObservationBatch
    """(example_batch_size, ...): single observations, with no frame stack."""
    failures: ObservationBatch | None = None
    """Single observations in which the task is not solved, if the run has any."""
    stages: ObservationBatch | None = None
    """Equally many single observations of each stage, in order, if the run has stage images."""


class BatchSampler:
    """Owns the replay buffer, the stored examples and any dataset's buffer.

    Attributes:
        replay: The run's own episodes or, offline, the dataset's.
    """

    def __init__(
        self,
        config: Config,
        examples: Observations,
        policy: PolicyNetwork,
        device: torch.device,
        label_dim: int = 0,
        failures: Observations | None = None,
        logged_episodes: LoggedEpisodes | None = None,
        stages: Sequence[Observations] = (),
    ) -> None:
        self.rng = RandomStream.UPDATES.make_generator(config.seed)
        self._config = config
        self._examples = examples
        self._failures = failures
        self._stages = stages
        self._spec = policy.observation_spec
        self._device = device
        self._jitter = JitterAugmentation(config.colour_jitter, config.affine_jitter)
        self._feature_cache = (
            FeatureCache(policy.compute_cached_features, policy.cache_dim)
            if policy.cache_dim
            else None
        )
        max_observations = (2 + ABSORBING_STEPS) * config.steps  # If every episode has one step.
        build_buffer = functools.partial(
            ReplayBuffer,
            observation_spec=self._spec,
            action_size=policy.action_size,
            max_shift=config.shift,
            device=device,
            frame_stack=config.frame_stack,
            label_dim=label_dim,
            feature_cache=self._feature_cache,
        )
        capacity = min(config.replay_size, max_observations)
        self._dataset_stream = None
        if logged_episodes:
            self._dataset_stream = DatasetStream(
                *logged_episodes, config.replay_size, build_buffer, self.preprocess_episode
            )
        if self._dataset_stream and config.offline:
            self.replay = self._dataset_stream.buffer
        else:
            self.replay = build_buffer(config.replay_size if config.reuse_replay else capacity)

    def seek_dataset(self, update_count: int) -> None:
        """Load the part of any dataset that follows `update_count` updates."""
        if self._dataset_stream:
            position = update_count * self._config.dataset_batch_size // _SAMPLES_PER_STREAMED_ROW
            self._dataset_stream.seek(position)

    def subsample_states(self, max_count: int) -> Tensor:
        """Return up to `max_count` state vectors from replay, and as many from any dataset."""
        states = self.replay.subsample_states(max_count)
        if self._dataset_stream and not self._config.offline:
            return torch.cat([states, self._dataset_stream.buffer.subsample_states(max_count)])
        return states

    @functools.cached_property
    def example_storage(self) -> ObservationStorage:
        """Built on first use, when a frozen backbone has its pretrained or restored weights."""
        return self._build_storage(self._examples)

    @functools.cached_property
    def _failure_storage(self) -> ObservationStorage | None:
        return None if self._failures is None else self._build_storage(self._failures)

    @functools.cached_property
    def _stage_storages(self) -> list[ObservationStorage]:
        return list(map(self._build_storage, self._stages))

    def _build_storage(self, examples: Observations) -> ObservationStorage:
        config = self._config
        if config.roughen:
            rng = RandomStream.DEGRADATION.make_generator(config.seed)
            examples = degrade_examples(examples, self._spec, rng)
        storage = ObservationStorage(
            len(examples), self._spec, config.shift, self._device, self._feature_cache
        )
        storage.write(np.arange(len(examples)), examples)
        return storage

    def preprocess_episode(self, episode: Episode) -> Episode:
        """Return the episode as replay should store it. Safe to call during updates."""
        if not self._config.roughen:
            return episode
        return degrade_episode(episode, self._spec, self._config.frame_stack)

    def sample(self, horizons: Indices, priority_indices: Indices | None = None) -> Iterator[Batch]:
        """Yield one batch for each row of `horizons`.

        Args:
            horizons: (batch_count, horizons, batch), the `n_steps` of each transition.
            priority_indices: Replay indices that supply `nearest_share` of each batch.
        """
        config, rng, batch_count = self._config, self.rng, len(horizons)
        size = config.example_batch_size
        example_batches = self._sample_storage(self.example_storage, batch_count, size)
        failure_batches: Iterable[ObservationBatch | None] = [None] * batch_count
        if self._failure_storage:  # Failures are few, so half the batch size covers them.
            failure_batches = self._sample_storage(
                self._failure_storage, batch_count, math.ceil(size / 2)
            )
        stage_batches: Iterable[ObservationBatch | None] = [None] * batch_count
        if storages := self._stage_storages:
            streams = (
                self._sample_storage(each, batch_count, _STAGE_BATCH_SIZE) for each in storages
            )
            stage_batches = map(ObservationBatch.concatenate, zip(*streams, strict=True))
        fixed_indices = None
        if priority_indices is not None:
            count = round(config.nearest_share * config.batch_size)
            fixed_indices = rng.choice(priority_indices, (batch_count, count))
        transitions = self._sample_transitions(horizons, fixed_indices)
        for batch, examples, failures, stages in zip(
            transitions, example_batches, failure_batches, stage_batches, strict=True
        ):
            yield Batch(
                examples=self._jitter(examples),
                observations=self._jitter(batch.observations, config.frame_stack),
                actions=batch.actions,
                next_observations=self._jitter(batch.next_observations, config.frame_stack),
                n_steps=batch.n_steps,
                labels=batch.labels,
                failures=failures and self._jitter(failures),
                stages=stages and self._jitter(stages),
            )

    def _sample_transitions(
        self, horizons: Indices, fixed_indices: Indices | None
    ) -> Iterator[Transitions]:
        count = self._config.dataset_batch_size
        if not self._dataset_stream or self._config.offline:
            return self.replay.sample(horizons, self.rng, fixed_indices)
        logged = self._dataset_stream.buffer.sample(horizons[..., :count], self.rng)
        if count == self._config.batch_size:
            return logged
        if fixed_indices is not None:
            fixed_indices = fixed_indices[:, : self._config.batch_size - count]
        collected = self.replay.sample(horizons[..., count:], self.rng, fixed_indices)
        return map(Transitions.concatenate, logged, collected, strict=True)

    def _sample_storage(
        self, storage: ObservationStorage, batch_count: int, batch_size: int
    ) -> Iterator[ObservationBatch]:
        indices = self.rng.integers(storage.capacity, size=(batch_count, batch_size))
        return storage.read_batches(indices, self.rng)
