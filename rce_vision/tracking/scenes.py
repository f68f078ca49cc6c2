"""Images of a run's examples, initial states and final states, for any observation type."""

from pathlib import Path

import numpy as np

from rce_vision.envs.base import BaseEnv
from rce_vision.envs.observations import Observations
from rce_vision.examples.generation import render_state_examples
from rce_vision.settings.schema import Config
from rce_vision.utils.state_plot import plot_state_vector
from rce_vision.utils.visualization import make_comparison_grid, write_image

_INITIAL_STATE_COUNT = 2
_FINAL_GRID_COLUMNS = 5
_IMAGE_SIZE = 96


class SceneRenderer:
    """Converts observations to images that can be compared with the examples.

    Image observations are shown as they are, and the states of a built-in task are rendered. An
    external environment cannot be set to an example's state, so its states become bar charts.

    Attributes:
        solved: The example images, (count, height, width, 3 * cameras), uint8.
    """

    def __init__(self, config: Config, env: BaseEnv, examples: Observations) -> None:
        self._env = env
        self._is_built_in = config.env_spec.is_built_in
        self._example_caption = "Examples"
        if env.observation_spec.camera_count:
            self.example_images = env.observation_spec.get_images(examples)
        elif self._is_built_in:
            spec, count = config.env_spec, config.example_count
            self.example_images = render_state_examples(spec, count, config.seed, config.corruption)
            if config.examples:  # A user's state vectors do not determine the simulator's state.
                self._example_caption = "Solved by the scripted expert"
        else:
            states = examples[: _FINAL_GRID_COLUMNS**2]
            self.example_images = np.stack([self.render_observation(state) for state in states])
            self._example_caption = "Examples (one bar per dimension)"

    def render_observation(self, observation: Observations) -> np.ndarray:
        """Return an image of `observation`, which must be the latest one of a built-in task."""
        observation_spec = self._env.observation_spec
        if observation_spec.camera_count:
            return observation_spec.get_images(observation)
        if self._is_built_in:
            return self._env.render_image(_IMAGE_SIZE)
        return plot_state_vector(observation, _IMAGE_SIZE)

    def write_overview(self, file: Path) -> None:
        """Write initial states beside examples. This resets the environment."""
        seeds = range(_INITIAL_STATE_COUNT)
        initial_images = np.stack(
            [self.render_observation(self._env.reset(seed=seed)[0]) for seed in seeds]
        )
        groups = {"Initial states": initial_images, self._example_caption: self.example_images}
        write_image(
            file, make_comparison_grid(groups, _INITIAL_STATE_COUNT, _IMAGE_SIZE, row_count=1)
        )

    def write_final_states(self, file: Path, final_images: np.ndarray) -> None:
        """Write examples beside the last image of each of the final policy's episodes."""
        groups = {
            self._example_caption: self.example_images,
            "Final states of the policy": final_images,
        }
        write_image(file, make_comparison_grid(groups, _FINAL_GRID_COLUMNS, _IMAGE_SIZE))
