"""The callback that evaluates the policy. Its results never affect learning."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from rce_vision.envs.observations import Observations
from rce_vision.evaluation.checkpoint_evaluation import has_logged_success
from rce_vision.evaluation.critic_probe import CriticProbe
from rce_vision.evaluation.diagnostics import CriticDiagnostics, EpisodeRecord
from rce_vision.evaluation.episode_summaries import (
    EpisodeSummary,
    score_episodes,
    summarize_episode,
)
from rce_vision.evaluation.rollout import EvaluationResult, evaluate, record_video
from rce_vision.inference.policy import RolloutPolicy
from rce_vision.tracking.gallery import write_gallery
from rce_vision.tracking.media import record_episodes, save_media, save_video
from rce_vision.tracking.scenes import SceneRenderer
from rce_vision.training.success_fitter import SuccessModelFitter
from rce_vision.training.trainer import Callback, Trainer
from rce_vision.utils.visualization import write_video

_PIXEL_MEDIA_INTERVAL = 4000
_STATE_MEDIA_INTERVAL = 20_000
_MAX_FINAL_IMAGES = 25


@dataclasses.dataclass
class Evaluator(Callback):
    """Saves and evaluates the policy every `eval_every` steps, and at the end."""

    training_examples: Observations
    validation_examples: Observations
    display_result: Callable[[str], None]
    success_fitter: SuccessModelFitter

    def on_train_start(self, trainer: Trainer) -> None:
        config, env, agent = trainer.config, trainer.eval_env, trainer.agent
        self._probe = CriticProbe(
            agent.policy, agent.critic, agent.objective.reduce_critics, agent.device
        )
        self._scene_renderer = SceneRenderer(config, env, self.training_examples)
        self._scene_renderer.write_overview(trainer.files.overview)
        self._previous_step = trainer.step
        self._has_success_flag = has_logged_success(trainer.files)

    def on_step(self, trainer: Trainer) -> None:
        config, has_cameras = trainer.config, trainer.eval_env.observation_spec.camera_count
        if trainer.step < config.steps and trainer.has_crossed_interval(config.eval_every):
            last_scheduled_step = self._previous_step // config.eval_every * config.eval_every
            interval = _PIXEL_MEDIA_INTERVAL if has_cameras else _STATE_MEDIA_INTERVAL
            # The first evaluation has media too, so that a new run shows something early.
            with_media = (
                not last_scheduled_step
                or trainer.step // interval > last_scheduled_step // interval
            )
            trainer.save_policy()
            policy = RolloutPolicy(trainer.agent.ema_policy)
            self._evaluate_policy(trainer, policy, config.eval_episodes, with_media=with_media)
        self._previous_step = trainer.step

    def on_train_end(self, trainer: Trainer) -> None:
        config, policy = trainer.config, RolloutPolicy(trainer.agent.ema_policy)
        trainer.state.final_evaluation, final_images = self._evaluate_policy(
            trainer, policy, config.final_eval_episodes, with_media=True, is_final=True
        )
        self._scene_renderer.write_final_states(trainer.files.final_frames, final_images)
        frames = record_video(
            trainer.eval_env, policy, self._scene_renderer.example_images, config.seed
        )
        write_video(trainer.files.video, frames)

    def _evaluate_policy(
        self,
        trainer: Trainer,
        policy: RolloutPolicy,
        episodes: int,
        *,
        with_media: bool,
        is_final: bool = False,
    ) -> tuple[EvaluationResult, np.ndarray]:
        """Log an evaluation. If `with_media`, also return the first episodes' final images."""
        config, env, start_time = trainer.config, trainer.eval_env, trainer.wall_time_s
        diagnostics = CriticDiagnostics(self._probe.predict_logits, config.gamma)
        final_images: list[np.ndarray] = []
        summaries: list[EpisodeSummary] = []

        def record_episode(observations: Observations, successes: Sequence[bool]) -> None:
            diagnostics.add_episode(observations, successes)
            if is_final:
                summaries.append(summarize_episode(env, observations, successes))
            if with_media and len(final_images) < _MAX_FINAL_IMAGES:
                final_images.append(
                    self._scene_renderer.render_observation(diagnostics.final_observations[-1])
                )

        result = evaluate(
            env,
            policy,
            episodes,
            config.seed,
            has_success_flag=self._has_success_flag,
            on_episode_end=record_episode,
        )
        self._has_success_flag = result.success is not None
        if with_media:  # Before the row, which tells the W&B worker to look for the files.
            self._save_media(trainer, policy, diagnostics.first_episodes)
        # With a success flag, only the final evaluation pays for an estimate.
        needs_model = is_final or not self._has_success_flag
        model = self.success_fitter.update_model(trainer) if needs_model else None
        result, summaries = score_episodes(model, result, diagnostics.final_observations, summaries)
        if is_final:
            write_gallery(trainer.files.gallery, summaries, env.interface, env.image_size)
        metrics = vars(result) | diagnostics.compute_metrics(
            self.training_examples, self.validation_examples
        )
        row = {f"eval/{name}": value for name, value in metrics.items() if value is not None}
        trainer.log(row | {"speed/evaluation_s": round(trainer.wall_time_s - start_time, 2)})
        # The reason for an abstention is too long for a progress bar.
        self.display_result(str(dataclasses.replace(result, abstention=None)))
        return result, np.array(final_images)

    def _save_media(
        self, trainer: Trainer, policy: RolloutPolicy, episodes: Sequence[EpisodeRecord]
    ) -> None:
        directory, env = trainer.files.get_media_directory(trainer.step), trainer.eval_env
        if env.observation_spec.camera_count:
            save_media(
                directory,
                self._probe,
                trainer.agent.replay,
                self._scene_renderer.example_images,
                episodes,
            )
        else:
            save_video(directory, record_episodes(env, policy, self._probe, trainer.config.seed))
