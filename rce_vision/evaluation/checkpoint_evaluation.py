"""Evaluation of a saved policy."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rce_vision.envs.interface import EnvInterface
from rce_vision.envs.observations import Observations
from rce_vision.envs.perturbations import PERTURBATIONS
from rce_vision.envs.registry import get_task_spec
from rce_vision.envs.resolution import get_env_name, validate_env_name
from rce_vision.envs.spec import EnvSpec
from rce_vision.errors import RceVisionError
from rce_vision.evaluation.episode_summaries import (
    EpisodeSummary,
    score_episodes,
    summarize_episode,
)
from rce_vision.evaluation.robustness import evaluate_perturbations
from rce_vision.evaluation.rollout import EvaluationResult, evaluate
from rce_vision.inference.checkpoint import (
    CHECKPOINT_FILE,
    Checkpoint,
    RunMetadata,
    load_checkpoint,
)
from rce_vision.inference.policy import RolloutPolicy
from rce_vision.runs.directory import RunFiles, validate_run_directory
from rce_vision.runs.metrics import read_rows
from rce_vision.settings.loading import load_run_config, read_packaged_config
from rce_vision.settings.schema import NO_ENV_TASK
from rce_vision.success.fitting import MAX_POLICY_EPISODES, subsample_episode
from rce_vision.success.loading import read_run_model
from rce_vision.success.model import SuccessModel
from rce_vision.utils import torch_runtime
from rce_vision.utils.imports import contains_string, is_code_reference

_logger = logging.getLogger(__name__)


class CheckpointEvaluation(NamedTuple):
    """An evaluation's result, with the environment and seed that produced it."""

    result: EvaluationResult
    env_spec: EnvSpec
    seed: int
    run_metadata: RunMetadata
    interface: EnvInterface
    episode_summaries: list[EpisodeSummary]
    perturbed_results: dict[str, EvaluationResult]

    def to_dict(self) -> dict[str, Any]:
        """Return JSON data, in which `task`, `env_kwargs` and `seed` are the evaluation's."""
        successes = {name: result.success for name, result in self.perturbed_results.items()}
        return {
            **vars(self.result),
            "abstention_reason": self.result.abstention and self.result.abstention.reason,
            **self.run_metadata.model_dump(),
            "task": self.env_spec.task,
            "env_kwargs": self.env_spec.env_kwargs,
            "action_repeat": self.env_spec.action_repeat,
            "seed": self.seed,
            "training_task": self.run_metadata.task,
            "training_perturbations": self.run_metadata.perturbations,
            **({"perturbations": successes} if successes else {}),
        }


def evaluate_checkpoint(
    run: Path,
    *,
    task: str | None = None,
    env_kwargs: dict[str, Any] | None = None,
    encoder: str | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    first_frame_only: bool = False,
    perturbations: Sequence[str] = (),
    with_summaries: bool = False,
) -> CheckpointEvaluation:
    """Evaluate a saved policy. The defaults repeat the run's final evaluation.

    Args:
        run: A run directory, or a checkpoint file.
        task: Replaces the training task. Required if that was a code reference.
        env_kwargs: Replaces the stored keyword arguments. Required if those contain a string.
        encoder: The `module:Class` of a custom encoder.
        episodes: The number of episodes; by default, the run's `final_eval_episodes`.
        seed: Determines the initial states; by default, the run's seed.
        first_frame_only: Give the policy each episode's first observation at every step.
        perturbations: Visual changes, under each of which the evaluation is repeated. `a,b`
            combines two, and `all` stands for every single one.
        with_summaries: Fill the result's `episode_summaries`, for a gallery.

    Raises:
        RceVisionError: If a required argument is missing, or the environment's observations or
            actions differ from the policy's.
    """
    checkpoint = load_checkpoint(run, encoder)
    network, interface, metadata = checkpoint
    policy = RolloutPolicy(network)
    files = _find_run_files(run)
    spec = _resolve_env_spec(checkpoint, task, env_kwargs)
    seed = metadata.seed if seed is None else seed
    episodes = _get_final_episode_count(metadata, files) if episodes is None else episodes
    names = [
        name for item in perturbations for name in (PERTURBATIONS if item == "all" else [item])
    ]
    for name in names:
        spec._replace(perturbations=tuple(name.split(","))).validate_scene_settings()
    final_observations: list[Observations] = []
    subsampled_episodes: list[Observations] = []
    summaries: list[EpisodeSummary] = []

    def record_episode(observations: Observations, successes: Sequence[bool]) -> None:
        final_observations.append(observations[-1].copy())
        if len(subsampled_episodes) < MAX_POLICY_EPISODES:
            subsampled_episodes.append(subsample_episode(observations))
        if with_summaries:
            summaries.append(summarize_episode(env, observations, successes))

    with torch_runtime.use_threads(1), spec.make() as env:
        if env.interface != interface:
            raise RceVisionError(
                f"{spec.task} has other observations or actions than the policy was trained with"
            )
        result = evaluate(
            env,
            policy,
            episodes,
            seed,
            first_frame_only=first_frame_only,
            has_success_flag=bool(
                files and spec.task == metadata.task and has_logged_success(files)
            ),
            on_episode_end=record_episode,
        )
        model = _read_success_model(files, checkpoint, subsampled_episodes) if files else None
        result, summaries = score_episodes(model, result, final_observations, summaries)
        perturbed = dict(evaluate_perturbations(spec, policy, names, episodes, seed))
    return CheckpointEvaluation(result, spec, seed, metadata, interface, summaries, perturbed)


def has_logged_success(files: RunFiles) -> bool:
    """Whether any logged evaluation of the run received a success flag from the environment."""
    with contextlib.suppress(RceVisionError, OSError):  # The log can be missing or damaged.
        return any("eval/success" in row for row in read_rows(files.metrics))
    return False


def _find_run_files(run: Path) -> RunFiles | None:
    """Return the files of a checkpoint's run, or None if it has none that are safe to read."""
    if run.is_file() and run.name != CHECKPOINT_FILE:
        return None
    files = RunFiles(run.parent if run.is_file() else run)
    try:
        validate_run_directory(files)
    except RceVisionError as error:
        _logger.warning("Only the policy is read, so there is no estimate of success: %s", error)
        return None
    return files


def _resolve_env_spec(
    checkpoint: Checkpoint, task: str | None, env_kwargs: dict[str, Any] | None
) -> EnvSpec:
    network, interface, metadata = checkpoint
    if not task and metadata.task == NO_ENV_TASK:
        raise RceVisionError("give the environment with --env. The policy was trained without one")
    if not task and is_code_reference(metadata.task):
        raise RceVisionError(
            f"give the environment with --env. The policy was trained on {metadata.task!r}, "
            "and code that a stored file names is never imported"
        )
    validate_env_name(task := get_env_name(task or metadata.task))
    spec = EnvSpec(
        task,
        image_size=network.config.image_size,
        rendering=metadata.rendering,
        goal_marker=metadata.goal_marker,
        cameras=interface.cameras,
        viewpoint=metadata.viewpoint,
        episode_steps=metadata.episode_steps,
        proprioception=tuple(vector.name for vector in interface.vector_specs if vector.keys),
        env_kwargs={},
        observation_type="pixels" if interface.camera_specs else "state",
    )
    if spec.is_built_in:
        is_same_kind = get_task_spec(metadata.task).generates_examples
        stored_kwargs = metadata.env_kwargs if is_same_kind else {}
        return spec._replace(
            env_kwargs=stored_kwargs if env_kwargs is None else env_kwargs,
            perturbations=metadata.perturbations,
        )
    if env_kwargs is None and contains_string(metadata.env_kwargs):
        raise RceVisionError(
            f"give --env-kwargs again. The policy was trained with {metadata.env_kwargs!r}, "
            "and a stored string is never passed on, since it could name a file or a module"
        )
    return spec._replace(
        env_kwargs=metadata.env_kwargs if env_kwargs is None else env_kwargs,
        action_repeat=metadata.action_repeat,
    )


def _get_final_episode_count(metadata: RunMetadata, files: RunFiles | None) -> int:
    if metadata.final_eval_episodes:
        return metadata.final_eval_episodes
    if files and files.config.is_file():
        return load_run_config(files.config).final_eval_episodes
    return int(read_packaged_config("default")["final_eval_episodes"])


def _read_success_model(
    files: RunFiles, checkpoint: Checkpoint, fallback_episodes: list[Observations]
) -> SuccessModel | None:
    """Return None instead of raising an error, since no other metric depends on the model."""
    try:
        model = read_run_model(files, fallback_episodes)
    except RceVisionError as error:
        _logger.warning("There is no estimate of success: %s", error)
        return None
    image_size = checkpoint.network.config.image_size
    if (model.interface, model.image_size) != (checkpoint.interface, image_size):
        _logger.warning(
            "There is no estimate of success: %s is of another run", files.success_model
        )
        return None
    return model
