"""A run's dataset of logged episodes. Importable without torch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rce_vision.datasets.dataset import Dataset
from rce_vision.datasets.loading import load_dataset
from rce_vision.envs.base import BaseEnv
from rce_vision.envs.interface import EnvInterface
from rce_vision.envs.observations import Actions, Indices, Observations
from rce_vision.settings.schema import Config
from rce_vision.utils.seeding import RandomStream
from rce_vision.utils.state_plot import plot_state_vector

_MAX_HELD_OUT_EPISODES = 16


def load_run_dataset(config: Config, interface: EnvInterface | None, *, quiet: bool) -> Dataset:
    """Load `config.dataset`, for `interface` or else with the dataset's own sensors and actions."""
    assert config.dataset
    return load_dataset(
        config.dataset, config.env_spec, interface, keys=config.dataset_keys, quiet=quiet
    )


def split_episodes(dataset: Dataset, config: Config) -> tuple[Indices, Indices]:
    """Return the shuffled indices of the training episodes, and of those held out if offline."""
    order = RandomStream.DATASET.make_generator(config.seed).permutation(dataset.episode_count)
    count = min(int(config.held_out_share * len(order)), _MAX_HELD_OUT_EPISODES) * config.offline
    return order[count:], order[:count]


def get_median_episode_steps(dataset: Dataset) -> int:
    return int(np.median(np.diff(dataset.episode_offsets))) - 1


class PlaybackEnv(BaseEnv):
    """Plays back logged episodes and ignores actions.

    In a run with no environment, it supplies the observations that the examples are checked
    against. It cannot evaluate a policy.
    """

    def __init__(self, dataset: Dataset, image_size: int) -> None:
        self.interface = dataset.interface
        self.image_size = image_size
        self.episode_steps = get_median_episode_steps(dataset)
        self._dataset = dataset

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, dict[str, Any]]:
        super().reset(seed=seed)
        episode = self.np_random.integers(self._dataset.episode_count)
        self._row, self._end_row = self._dataset.episode_offsets[episode : episode + 2]
        return self._dataset.observations[self._row].copy(), {"success": None}

    def step(self, action: Actions) -> tuple[Observations, float, bool, bool, dict[str, Any]]:
        self._row += 1
        is_last = bool(self._row + 1 == self._end_row)
        return self._dataset.observations[self._row].copy(), 0, False, is_last, {"success": None}

    def render_image(self, size: int) -> NDArray[np.uint8]:
        spec, observation = self.observation_spec, self._dataset.observations[self._row]
        if not spec.camera_count:
            return plot_state_vector(observation, size)
        indices = np.arange(size) * self.image_size // size
        return spec.get_images(observation)[np.ix_(indices, indices)]
