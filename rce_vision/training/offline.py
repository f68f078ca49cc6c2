"""Offline training: the loop with no data collection, and validation on held-out episodes."""

import dataclasses
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from rce_vision.envs.observations import Indices, Observations
from rce_vision.evaluation.critic_probe import CriticProbe
from rce_vision.evaluation.rollout import EvaluationResult
from rce_vision.inference.policy import RolloutPolicy
from rce_vision.tracking.value_plot import write_value_plot
from rce_vision.training.trainer import Callback, Trainer
from rce_vision.utils.observation_batch import ObservationBatch
from rce_vision.utils.torch_runtime import prepare_update_thread
from rce_vision.utils.visualization import get_even_indices

_UPDATES_PER_ROUND = 50
_MAX_VALIDATED_STEPS = 100
"""In each episode, so that validation takes bounded time."""


class OfflineTrainer(Trainer):
    """Learns from the dataset alone. Each step is one update."""

    def _run_rounds(self) -> Iterator[None]:
        # The update thread's floating-point mode must not affect the caller's thread.
        with ThreadPoolExecutor(1, "updates", prepare_update_thread) as executor:
            while self.step < self.config.steps:
                count = min(_UPDATES_PER_ROUND, self.config.steps - self.step)
                metrics = executor.submit(self.agent.run_updates, count, self.step).result()
                self._check_finite(metrics, RolloutPolicy(self.agent.policy))
                self._accumulate_metrics(metrics, count)
                self._previous_step, self.state.env_step = self.step, self.step + count
                yield


@dataclasses.dataclass
class HeldOutValidator(Callback):
    """Logs the learned value and the action error on logged episodes, and plots the values.

    In a run with no environment, it also saves the policy, as `Evaluator` otherwise does.
    """

    episode_indices: Indices
    """The held-out episodes. If there are none, nothing is logged or plotted."""
    examples: Observations
    display_result: Callable[[str], None]

    def on_step(self, trainer: Trainer) -> None:
        config = trainer.config
        if trainer.step < config.steps and trainer.has_crossed_interval(config.eval_every):
            self._validate_policy(trainer)
            if not config.has_env:
                trainer.save_policy()

    def on_train_end(self, trainer: Trainer) -> None:
        self._validate_policy(trainer)
        if not trainer.config.has_env:
            trainer.state.final_evaluation = EvaluationResult(None, None, episodes=0)

    @torch.no_grad()
    def _validate_policy(self, trainer: Trainer) -> None:
        if not len(self.episode_indices):
            return
        assert trainer.dataset
        agent, history = trainer.agent, np.arange(trainer.config.frame_stack)
        probe = CriticProbe(
            agent.policy, agent.critic, agent.objective.reduce_critics, agent.device
        )
        curves, final_observations, errors = [], [], []
        for observations, actions in map(trainer.dataset.get_episode, self.episode_indices):
            steps = np.array(get_even_indices(len(observations), _MAX_VALIDATED_STEPS))
            curves.append((steps, probe.predict_logits(observations[steps])))
            final_observations.append(observations[-1])
            stacks = observations[(steps[:-1, None] - history).clip(0).ravel()]
            predicted = agent.ema_policy(ObservationBatch.from_numpy(stacks, agent.device))
            errors.append(np.square(predicted.cpu().numpy() - actions[steps[:-1]]).mean())
        metrics = {"offline/action_error": float(np.mean(errors))}
        if agent.objective.trains_critic:
            example_value = float(probe.predict_logits(self.examples).mean())
            spec = trainer.eval_env.observation_spec
            images = spec.get_images(np.stack(final_observations)) if spec.camera_count else None
            write_value_plot(trainer.files.held_out_values, curves, example_value, images)
            metrics["offline/final_value"] = float(np.mean([values[-1] for _, values in curves]))
            metrics["offline/example_value"] = example_value
        trainer.log(metrics)
        if not trainer.config.has_env:
            self.display_result(f"action error {metrics['offline/action_error']:.3f}")
