"""The callback that fits and saves the success model. It never affects learning."""

from dataclasses import dataclass

import numpy as np

from rce_vision.envs.observations import Observations
from rce_vision.success.fitting import (
    EpisodeSample,
    fit_success_model,
    select_episodes,
    subsample_episode,
)
from rce_vision.success.model import SuccessModel, write_model_file
from rce_vision.training.trainer import Callback, Trainer


@dataclass
class SuccessModelFitter(Callback):
    """Fits a model at the end of the run, and whenever an evaluation asks for one.

    Attributes:
        examples: All examples in their original order, which for a video is time.
    """

    examples: Observations
    _latest: tuple[int, SuccessModel] | None = None

    def on_train_end(self, trainer: Trainer) -> None:
        self.update_model(trainer)

    def update_model(self, trainer: Trainer) -> SuccessModel:
        """Return the model of the current step's replay, which is also saved."""
        if not self._latest or self._latest[0] != trainer.step:
            config, replay = trainer.config, trainer.agent.replay
            episodes = replay.list_episode_indices()
            selected, random_count = select_episodes(
                list(map(len, episodes)), config, includes_start=replay.total_added == replay.size
            )
            observations = np.stack(
                [replay.read_observations(subsample_episode(episodes[i])) for i in selected]
            )
            model = fit_success_model(
                trainer.eval_env.interface,
                config,
                self.examples,
                trainer.failure_examples,
                EpisodeSample(observations, random_count),
            )
            write_model_file(trainer.files.success_model, model)
            self._latest = trainer.step, model
        return self._latest[1]
