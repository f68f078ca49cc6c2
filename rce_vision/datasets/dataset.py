"""Logged episodes in the learner's format. They have no rewards and no success flags."""

from dataclasses import dataclass

from rce_vision.envs.interface import EnvInterface
from rce_vision.envs.observations import Actions, Indices, Observations


@dataclass(frozen=True)
class Dataset:
    """Concatenated episodes, in read-only arrays that are memory-mapped from the cache."""

    interface: EnvInterface
    observations: Observations
    """(rows, ...), in the layout of `ObservationSpec`."""
    actions: Actions
    """(rows, action_size) in [-1, 1], each taken at its row. An episode's last row has zeros."""
    episode_offsets: Indices
    """(episodes + 1,): each episode's first row, then the row count. Each has at least 2 rows."""
    fingerprint: str
    """A hash of the three arrays, which is independent of the dataset's path and file format."""

    @property
    def episode_count(self) -> int:
        return len(self.episode_offsets) - 1

    @property
    def transition_count(self) -> int:
        return len(self.observations) - self.episode_count

    def get_episode(self, index: int) -> tuple[Observations, Actions]:
        """Return an episode's observations and its actions, of which there is one fewer."""
        start, stop = self.episode_offsets[:-1][index], self.episode_offsets[1:][index]
        return self.observations[start:stop], self.actions[start : stop - 1]
