"""The training loop."""

import contextlib
import logging
import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass

from rce_vision.agents.agent import Agent
from rce_vision.agents.collector import Collector
from rce_vision.agents.distillation import use_distilled_policy
from rce_vision.datasets.dataset import Dataset
from rce_vision.envs.base import BaseEnv
from rce_vision.envs.observations import Observations
from rce_vision.errors import RceVisionError
from rce_vision.inference.checkpoint import Checkpoint, RunMetadata, save_checkpoint
from rce_vision.inference.policy import RolloutPolicy
from rce_vision.objectives.base import Metrics
from rce_vision.runs.directory import RunFiles
from rce_vision.runs.metrics import append_row
from rce_vision.settings.schema import Config
from rce_vision.training.snapshots import SnapshotManager
from rce_vision.training.state import TrainingState
from rce_vision.training.worker_selection import should_overlap_updates
from rce_vision.utils import torch_runtime
from rce_vision.utils.signals import DeferredSignals

_logger = logging.getLogger(__name__)


class Callback:
    """Base class of training callbacks. Every method runs on the main thread, between updates."""

    def on_train_start(self, trainer: Trainer) -> None:
        """Called before the first step of a new or resumed run."""

    def on_step(self, trainer: Trainer) -> None:
        """Called after each round of episodes, which advances `trainer.step` by many steps."""

    def on_log(self, trainer: Trainer, row: Mapping[str, float]) -> None:
        """Called with each row that is appended to `metrics.jsonl`."""

    def on_train_end(self, trainer: Trainer) -> None:
        """Called once the run has reached `config.steps`. User callbacks follow the evaluation."""

    def on_exit(self, trainer: Trainer) -> None:
        """Called last, also after an error or an interrupt."""


@dataclass
class Trainer:
    """Alternates data collection with updates, and calls the callbacks between rounds."""

    config: Config
    agent: Agent
    collector: Collector | None
    """None in an offline run."""
    eval_env: BaseEnv
    files: RunFiles
    snapshots: SnapshotManager
    state: TrainingState
    signals: DeferredSignals
    start_time: float
    """The `time.monotonic` at which the run would have started, had it never been interrupted."""
    callbacks: Sequence[Callback] = ()
    failure_examples: Observations | None = None
    """Observations in which the task is not solved, if the run was given any."""
    dataset: Dataset | None = None
    display_status: Callable[[str], None] = _logger.info

    def __post_init__(self) -> None:
        self._previous_step = self.step

    @property
    def step(self) -> int:
        """The number of agent steps so far."""
        return self.state.env_step

    @property
    def wall_time_s(self) -> float:
        return time.monotonic() - self.start_time

    def has_crossed_interval(self, interval: int) -> bool:
        """Whether the latest round reached or passed a multiple of `interval` steps."""
        return self.step // interval > self._previous_step // interval

    def run(self) -> None:
        """Train until `config.steps`, or until an error or a signal."""
        try:
            for callback in self.callbacks:
                callback.on_train_start(self)
            self._train()
        except BaseException:
            with contextlib.suppress(OSError):  # Report the original error.
                self._notify_exit()
            raise
        self._notify_exit()

    def log(self, values: Mapping[str, float]) -> None:
        """Append a row to `metrics.jsonl`, which the report and W&B read."""
        row = {
            "env_step": self.step,
            "sim_step": 0 if self.config.offline else self.step * self.eval_env.action_repeat,
            "wall_s": round(self.wall_time_s, 2),
        }
        for name, value in values.items():
            if name in row:
                raise RceVisionError(f"every row already has {name}; log it under another name")
            row[name] = value if isinstance(value, int) else float(value)
        append_row(self.files.metrics, row)
        self.state.row_count += 1
        for callback in self.callbacks:
            callback.on_log(self, row)

    def save_policy(self) -> None:
        """Write the moving average of the policy to `policy.safetensors`."""
        settings = self.config.model_dump(include=set(RunMetadata.model_fields))
        metadata = RunMetadata(env_step=self.step, planned_steps=self.config.steps, **settings)
        checkpoint = Checkpoint(self.agent.ema_policy, self.eval_env.interface, metadata)
        save_checkpoint(self.files.path, checkpoint)

    def save_snapshot(self) -> None:
        self.state.wall_s = self.wall_time_s
        self.snapshots.save(self.state)

    def _train(self) -> None:
        for _ in self._run_rounds():
            for callback in self.callbacks:
                callback.on_step(self)
            if self.signals.received:
                self._save_and_stop()
            if self.snapshots.is_due or self.step == self.config.steps:
                self.save_snapshot()
        self.signals.release()  # All training is saved, and the final evaluation can be long.
        if not self.state.updates:
            _logger.warning(
                "The policy is untrained: %d steps leave no time to learn after random_steps=%d.",
                self.config.steps,
                self.config.random_steps,
            )
        with use_distilled_policy(self.agent, self.display_status):
            self.save_policy()  # For a finished run, this replaces a lost or damaged file.
            for callback in () if self.state.is_finished else self.callbacks:
                callback.on_train_end(self)
        if not self.state.is_finished:
            self.state.is_finished = True
            self.save_snapshot()

    def _run_rounds(self) -> Iterator[None]:
        """Collect each round of episodes while a second thread trains on the earlier rounds.

        The threads synchronize between rounds and share nothing else, so timing changes no result.
        """
        config, agent, state = self.config, self.agent, self.state
        assert self.collector
        rollout_policy = RolloutPolicy(agent.policy)
        overlaps_updates = should_overlap_updates(config, agent.device)
        with ThreadPoolExecutor(1, "updates", torch_runtime.prepare_update_thread) as executor:
            while self.step < config.steps:
                count = config.count_updates(self.step) - state.updates
                future = executor.submit(agent.run_updates, count, self.step) if count > 0 else None
                if future and not overlaps_updates:
                    wait([future])
                episodes = self.collector.collect_round(rollout_policy)
                self.snapshots.archive.compress_episodes(episodes)
                episodes = list(map(agent.sampler.preprocess_episode, episodes))
                if future:
                    metrics = future.result()
                    rollout_policy.copy_weights(agent.policy)
                    self._check_finite(metrics, rollout_policy)
                    self._accumulate_metrics(metrics, count)
                for episode in episodes:
                    agent.replay.add(episode)
                self._previous_step, state.env_step = self.step, self.collector.steps
                yield

    def _check_finite(self, metrics: Metrics, policy: RolloutPolicy) -> None:
        if not (all(values.isfinite().all() for values in metrics.values()) and policy.is_finite()):
            raise RceVisionError(
                f"the loss stopped being finite near step {self.step}; what was saved before "
                "is intact. Start a new run with a lower learning_rate"
            )

    def _accumulate_metrics(self, metrics: Metrics, update_count: int) -> None:
        sums = self.state.unlogged_sums
        for name, values in metrics.items():
            sums[name] = sums.get(name, 0) + float(values.sum())
        self.state.unlogged_updates += update_count
        self.state.updates += update_count

    def _save_and_stop(self) -> None:
        self.save_snapshot()
        self.save_policy()
        repeated = self.config.get_untrusted_settings()
        _logger.warning(
            "Saved at step %d. To continue, use --resume --out %s%s",
            self.step,
            shlex.quote(str(self.files.path)),
            f", with the same {' and '.join(repeated)}" if repeated else "",
        )
        self.signals.release()  # Delivers the signal.

    def _notify_exit(self) -> None:
        for callback in self.callbacks:
            callback.on_exit(self)
