"""The `train` function, which validates a run's inputs and assembles its `Trainer`."""

import contextlib
import functools
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch

from rce_vision.agents.agent import Agent
from rce_vision.agents.collector import Collector
from rce_vision.datasets.dataset import Dataset
from rce_vision.envs.base import BaseEnv
from rce_vision.envs.observations import Observations
from rce_vision.envs.registry import Factory
from rce_vision.envs.resolution import get_env_name
from rce_vision.envs.simulation.gl import preserve_gl_context
from rce_vision.envs.vector import VectorEnv
from rce_vision.errors import RceVisionError
from rce_vision.evaluation.rollout import EvaluationResult
from rce_vision.examples.images import InMemoryExamples
from rce_vision.examples.io import split_validation
from rce_vision.examples.validation import validate_examples
from rce_vision.replay.dataset_stream import LoggedEpisodes
from rce_vision.replay.memory import validate_replay_memory
from rce_vision.runs import metrics
from rce_vision.runs.directory import RunFiles, lock_run_directory, read_versions
from rce_vision.settings.algorithms import get_algorithm_spec
from rce_vision.settings.components import load_class
from rce_vision.settings.schema import Config
from rce_vision.tracking import wandb_client
from rce_vision.training.callbacks import MetricsLogger, ProgressUpdater, ReportWriter
from rce_vision.training.device_selection import CPU, run_update_benchmark, select_device
from rce_vision.training.evaluator import Evaluator
from rce_vision.training.offline import HeldOutValidator, OfflineTrainer
from rce_vision.training.restoration import (
    restore_state,
    validate_dataset_fingerprint,
    validate_resumed_interface,
)
from rce_vision.training.run_dataset import PlaybackEnv, load_run_dataset, split_episodes
from rce_vision.training.run_examples import (
    gather_examples,
    gather_failures,
    gather_stages,
    store_examples,
)
from rce_vision.training.run_spec import RunSpec, get_source_paths, resolve_run_spec
from rce_vision.training.snapshots import SnapshotManager
from rce_vision.training.success_fitter import SuccessModelFitter
from rce_vision.training.trainer import Callback, Trainer
from rce_vision.training.versions import record_versions
from rce_vision.training.warm_start import WarmStart
from rce_vision.training.worker_selection import select_worker_count
from rce_vision.utils import torch_runtime
from rce_vision.utils.progress import ProgressBar
from rce_vision.utils.seeding import RandomStream
from rce_vision.utils.signals import DeferredSignals
from rce_vision.utils.visualization import write_image

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingResult:
    folder: Path
    """The run directory."""
    score: EvaluationResult
    """The evaluation of the final policy."""
    wandb_location: str | None
    """The W&B run's URL, or the command that uploads an offline run."""


@preserve_gl_context()
def train(
    env: str | Factory | None = None,
    examples: str | Path | Sequence[str | Path] | InMemoryExamples | None = None,
    out: str | Path | None = None,
    *,
    failures: str | Path | Sequence[str | Path] | InMemoryExamples | None = None,
    init_from: str | Path | None = None,
    dataset: str | Path | None = None,
    config: str | Path | None = None,
    resume: bool = False,
    quiet: bool = False,
    callbacks: Sequence[Callback] = (),
    **settings: Any,
) -> TrainingResult:
    """Train a policy from examples of success.

    Args:
        env: A task's name, a Gymnasium id, `"module:function"`, or a function that returns a new
            environment.
        examples: A directory, a video, a `.npy` file, a list of such paths, or an array. Built-in
            tasks generate their own if this is None.
        out: A new or empty run directory, or the run to resume. By default, a new one in `runs/`.
        failures: Observations in which the task is not solved, in any form that `examples` takes.
        init_from: A run whose weights this one starts from. Its settings become the defaults.
        dataset: A Minari or LeRobot dataset of logged episodes. With no `env`, or with
            `offline=True`, the run learns from it alone. Otherwise it is mixed into every batch.
        config: A preset's name or a YAML file.
        resume: Continue the run in `out` from its latest snapshot, or start it if there is none.
        quiet: Hide the progress bar.
        callbacks: Instances of `Callback`, which are called after the built-in ones.
        **settings: Any settings. They override `config`.

    Returns:
        The run directory as `folder`, and the final policy's evaluation as `score`.

    Raises:
        RceVisionError: For a problem that the caller can fix. The message names the cause.
    """
    if env is not None:
        settings["task"] = get_env_name(env)
    if paths := get_source_paths(examples):
        settings["examples"], examples = paths, None
    if paths := get_source_paths(failures):
        settings["failures"], failures = paths, None
    for name, path in (("init_from", init_from), ("dataset", dataset)):
        if path is not None:
            settings[name] = path
    for callback in callbacks:
        if not isinstance(callback, Callback):
            raise RceVisionError(f"callbacks must be instances of Callback, not {callback!r}")
    run_spec = resolve_run_spec(
        config,
        settings,
        None if out is None else Path(out).expanduser(),
        resume=resume,
        array=cast(InMemoryExamples | None, examples),
        failure_array=cast(InMemoryExamples | None, failures),
        factory=env if callable(env) else None,
        quiet=quiet,
    )
    return run_training(run_spec, quiet=quiet, callbacks=callbacks)


def run_training(
    run_spec: RunSpec, *, quiet: bool = False, callbacks: Sequence[Callback] = ()
) -> TrainingResult:
    """Start or resume the run. All inputs are validated before its directory is created."""
    start_time, config = time.monotonic(), run_spec.effective_config
    device = torch_runtime.choose_device(config.device)
    wandb_client.is_enabled()  # Validates WANDB_MODE.

    with contextlib.ExitStack() as stack:
        eval_env, dataset = _open_env_and_dataset(run_spec, stack, quiet=quiet)
        interface = eval_env.interface
        if run_spec.is_resumed and run_spec.output_directory:
            validate_resumed_interface(run_spec.output_directory, interface)
        examples = gather_examples(run_spec, interface, dataset, quiet=quiet)
        failures = gather_failures(run_spec, interface, examples, quiet=quiet)
        stages = gather_stages(run_spec, interface, examples, quiet=quiet)
        if config.device == "auto" and device != CPU:
            device = _select_auto_device(run_spec, eval_env, examples, device)
        validate_memory = functools.partial(
            validate_replay_memory,
            config,
            eval_env,
            on_cpu=device == CPU,
            dataset_size=len(dataset.observations) if dataset else 0,
        )
        validate_memory()
        training_examples, validation_examples = split_validation(
            examples, config.held_out_share, config.seed
        )
        validation = validate_examples(eval_env, examples) if interface.camera_specs else None
        for warning in validation.findings if validation else ():
            _logger.warning("%s", warning)

        stack.enter_context(torch_runtime.use_threads(config.threads))
        stack.enter_context(torch_runtime.configure_gpu_kernels(device))
        stack.enter_context(
            torch_runtime.use_seed(RandomStream.WEIGHTS.make_seed(config.seed), device)
        )
        collector = None if config.offline else _build_collector(run_spec, eval_env, stack)
        agent = _build_agent(
            run_spec, eval_env, training_examples, failures, stages, dataset, device
        )
        if cache_dim := agent.policy.cache_dim:
            validate_memory(cache_dim=cache_dim)
            if config.distillation_updates:
                raise RceVisionError("distillation_updates needs an encoder that is not frozen")
        warm_start = None
        if config.init_from and not run_spec.has_snapshot:
            warm_start = WarmStart(agent, interface)

        signals = stack.enter_context(DeferredSignals())
        files = stack.enter_context(
            lock_run_directory(config, run_spec.output_directory, is_resumed=run_spec.is_resumed)
        )
        recorded_config = run_spec.get_recorded_config(files)
        snapshots = SnapshotManager(run_spec.config, files, agent, collector)
        state = restore_state(snapshots, files, examples, failures, config, interface)
        validate_dataset_fingerprint(state, dataset, files)
        if warm_start:
            warm_start.copy_replay(snapshots.archive)
        agent.sampler.seek_dataset(state.updates)
        metrics.truncate_rows(files.metrics, state.row_count)
        files.write_config(recorded_config)
        store_examples(examples, failures, stages, interface, recorded_config, files)
        if validation:
            write_image(files.example_check, validation.picture)
        record_versions(files, device)
        snapshots.save(state)

        progress_bar = ProgressBar(config.task, state.env_step, config.steps, quiet=quiet)
        built_in_callbacks = _build_callbacks(
            config, progress_bar, dataset, examples, training_examples, validation_examples
        )
        trainer = (OfflineTrainer if config.offline else Trainer)(
            config=recorded_config,
            agent=agent,
            collector=collector,
            eval_env=eval_env,
            files=files,
            snapshots=snapshots,
            state=state,
            signals=signals,
            start_time=start_time - state.wall_s,
            callbacks=[*built_in_callbacks, *callbacks],
            failure_examples=failures,
            dataset=dataset,
            display_status=progress_bar.update_success,
        )
        client = wandb_client.WandbClient(
            files, state.wandb_identity, is_resumed=run_spec.is_resumed
        )
        with client, progress_bar:
            trainer.run()
        assert state.final_evaluation
        return TrainingResult(files.path, state.final_evaluation, client.location)


def _open_env_and_dataset(
    run_spec: RunSpec, stack: contextlib.ExitStack, *, quiet: bool
) -> tuple[BaseEnv, Dataset | None]:
    """Return the evaluation environment, which plays back the dataset if the run has none."""
    config = run_spec.effective_config
    if not config.has_env:
        # For a new run, `resolve_run_spec` has already converted and reported it.
        dataset = load_run_dataset(config, None, quiet=quiet or not run_spec.is_resumed)
        return PlaybackEnv(dataset, config.image_size), dataset
    env = stack.enter_context(run_spec.env_spec.make())
    return env, load_run_dataset(config, env.interface, quiet=quiet) if config.dataset else None


def _select_auto_device(
    run_spec: RunSpec, env: BaseEnv, examples: Observations, gpu: torch.device
) -> torch.device:
    """A resumed run keeps its kind of device, since another would change its results."""
    if run_spec.output_directory and run_spec.has_snapshot:
        stored_device = read_versions(RunFiles(run_spec.output_directory)).get("device")
        if stored_device:
            return CPU if stored_device == "cpu" else gpu
    run_benchmark = functools.partial(
        run_update_benchmark, run_spec.effective_config, env, examples
    )
    return select_device(gpu, run_benchmark)


def _build_collector(
    run_spec: RunSpec, eval_env: BaseEnv, stack: contextlib.ExitStack
) -> Collector:
    config, env_spec = run_spec.effective_config, run_spec.env_spec
    collector_class, worker_count = Collector, 0
    if privileged_collector := get_algorithm_spec(config.algo).privileged_collector:
        collector_class = load_class(privileged_collector, Collector)
    else:
        worker_count = select_worker_count(config, eval_env)
    envs = stack.enter_context(VectorEnv(env_spec, config.envs, worker_count, eval_env))
    if config.init_from:  # The loaded policy acts from the first step.
        config = config.model_copy(update={"random_steps": 0})
    return collector_class(envs, config)


def _build_agent(
    run_spec: RunSpec,
    env: BaseEnv,
    examples: Observations,
    failures: Observations | None,
    stages: Sequence[Observations],
    dataset: Dataset | None,
    device: torch.device,
) -> Agent:
    config = run_spec.effective_config
    spec, action_size = env.observation_spec, env.interface.action_size
    logged_episodes = (
        LoggedEpisodes(dataset, split_episodes(dataset, config)[0]) if dataset else None
    )
    agent = Agent(config, examples, spec, action_size, device, stages, failures, logged_episodes)
    if not (run_spec.has_snapshot or config.init_from):
        agent.load_pretrained_weights()
    return agent


def _build_callbacks(
    config: Config,
    progress_bar: ProgressBar,
    dataset: Dataset | None,
    examples: Observations,
    training_examples: Observations,
    validation_examples: Observations,
) -> list[Callback]:
    display_result = progress_bar.update_success
    success_fitter = SuccessModelFitter(examples)
    callbacks = [ProgressUpdater(progress_bar), MetricsLogger(), success_fitter]
    if dataset and config.offline:
        _, held_out = split_episodes(dataset, config)
        callbacks.append(HeldOutValidator(held_out, training_examples, display_result))
    if config.has_env:
        callbacks.append(
            Evaluator(training_examples, validation_examples, display_result, success_fitter)
        )
    return [*callbacks, ReportWriter()]
