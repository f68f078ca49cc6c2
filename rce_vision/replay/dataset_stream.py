"""A shuffle buffer over a dataset, whose memory use is independent of the dataset's size."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rce_vision.envs.observations import Indices
from rce_vision.errors import RceVisionError
from rce_vision.replay.buffer import Episode, ReplayBuffer

if TYPE_CHECKING:
    from rce_vision.datasets.dataset import Dataset


class LoggedEpisodes(NamedTuple):
    """The part of a dataset that a run trains on."""

    dataset: Dataset
    episode_indices: Indices


class DatasetStream:
    """Cycles through logged episodes, and keeps the most recent ones in a replay buffer.

    If the episodes fit in the buffer, they are read once. The buffer's contents depend only on the
    latest position, so a snapshot does not store them.

    Args:
        dataset: The episodes on disk.
        episode_indices: The episodes to cycle through, in order.
        max_capacity: The maximum number of observations in memory.
        build_buffer: Returns an empty buffer with the given capacity.
        preprocess: Applied to each episode before it is stored.

    Raises:
        RceVisionError: If an episode has more than `max_capacity` observations.
    """

    def __init__(
        self,
        dataset: Dataset,
        episode_indices: Indices,
        max_capacity: int,
        build_buffer: Callable[[int], ReplayBuffer],
        preprocess: Callable[[Episode], Episode],
    ) -> None:
        lengths = np.diff(dataset.episode_offsets)[episode_indices]
        if lengths.max() > max_capacity:
            raise RceVisionError(
                f"replay_size must be at least {lengths.max()}, to hold episode "
                f"{episode_indices[lengths.argmax()]} of the dataset"
            )
        self._dataset = dataset
        self._episode_indices = episode_indices
        self._preprocess = preprocess
        self._offsets = np.concatenate([[0], lengths.cumsum()])
        self._cycle_length = int(self._offsets[-1])
        self.buffer = build_buffer(min(max_capacity, self._cycle_length))

    def seek(self, position: int) -> None:
        """Fill the buffer with the observations from `position` on, which must never decrease."""
        buffer = self.buffer
        start = position if self._cycle_length > buffer.capacity else 0
        # Episodes that end before `start` would be overwritten, so they are skipped.
        buffer.total_added = max(buffer.total_added, self._locate_episode(start)[1])
        while buffer.total_added < start + buffer.capacity:
            observations, actions = self._dataset.get_episode(
                self._locate_episode(buffer.total_added)[0]
            )
            buffer.add(self._preprocess(Episode(np.array(observations), np.array(actions))))

    def _locate_episode(self, position: int) -> tuple[int, int]:
        """Return the dataset index of the episode at `position`, and its first position."""
        cycle, offset = divmod(position, self._cycle_length)
        index = self._offsets.searchsorted(offset, side="right") - 1
        start = cycle * self._cycle_length + self._offsets[index]
        return int(self._episode_indices[index]), int(start)
