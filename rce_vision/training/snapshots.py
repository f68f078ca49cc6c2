"""Snapshots: everything that a run needs to resume bit-exactly."""

import contextlib
import dataclasses
import json
import logging
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
import torch

from rce_vision.agents.agent import Agent
from rce_vision.agents.collector import Collector
from rce_vision.errors import RceVisionError, validate_version
from rce_vision.evaluation.rollout import EvaluationResult
from rce_vision.replay.archive import ChunkRange, ReplayArchive
from rce_vision.runs.directory import RunFiles
from rce_vision.runs.metrics import read_rows
from rce_vision.settings.migrations import ADDED_TENSORS, get_stored_key
from rce_vision.settings.schema import Config
from rce_vision.training.run_spec import validate_resume_settings
from rce_vision.training.state import TrainingState
from rce_vision.utils.filesystem import flush_to_disk, write_atomically
from rce_vision.utils.serialization import CorruptFileError, open_archive

FORMAT_VERSION = 2
SAVE_INTERVAL_SECONDS = 20

_logger = logging.getLogger(__name__)


class _SnapshotMetadata(pydantic.BaseModel):
    """The field names are the stored keys."""

    format_version: int
    settings: dict[str, Any]
    tally: TrainingState
    generators: dict[str, dict[str, str | int | dict[str, int]]]
    replay: list[ChunkRange]


@contextlib.contextmanager
def open_snapshot(file: Path) -> Iterator[tuple[_SnapshotMetadata, Mapping[str, np.ndarray]]]:
    """Yield a snapshot's metadata, and its arrays by their stored keys. See `open_archive`."""
    with open_archive(file) as arrays:
        fields = json.loads(arrays["description"].item())
        validate_version(file, fields["format_version"], FORMAT_VERSION)
        yield _SnapshotMetadata.model_validate(fields), arrays


class SnapshotManager:
    """Saves snapshots between rounds. It keeps the previous one too, in case of corruption."""

    def __init__(
        self, config: Config, files: RunFiles, agent: Agent, collector: Collector | None
    ) -> None:
        self.archive = ReplayArchive(files.resume_directory, agent.replay)
        self._config = config
        self._files = files
        self._agent = agent
        self._collector = collector
        self._generators = {"updates": agent.sampler.rng.bit_generator}
        if collector:
            self._generators["noise"] = collector.noise_rng.bit_generator
            self._generators["layouts"] = collector.reset_rng.bit_generator
        self._latest_index = 0
        self._latest_progress = (0, 0)
        self._latest_chunks: list[ChunkRange] = []
        self._latest_save_time = time.monotonic()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._latest_save_time >= SAVE_INTERVAL_SECONDS

    def save(self, state: TrainingState) -> None:
        metadata = _SnapshotMetadata(
            format_version=FORMAT_VERSION,
            settings=self._config.model_dump(mode="json"),
            tally=state,
            generators={
                name: dict(generator.state) for name, generator in self._generators.items()
            },
            replay=self.archive.write_chunk(),
        )
        tensors = self._agent.state_dict().items()
        arrays = {get_stored_key(key): tensor.cpu().numpy() for key, tensor in tensors}
        arrays["description"] = np.array(metadata.model_dump_json().encode())
        # Flush the files that a snapshot refers to, then the snapshot, before deleting old files.
        flush_to_disk(self._files.metrics)
        flush_to_disk(self._files.resume_directory)
        # A second save at one step replaces the first, so that the two kept snapshots differ.
        progress = (state.env_step, self._config.steps)
        index = self._latest_index + (progress != self._latest_progress)
        with write_atomically(self._get_file(index)) as partial_path:
            np.savez(partial_path, allow_pickle=False, **arrays)
        flush_to_disk(self._files.resume_directory)

        if index != self._latest_index:
            retained_files = {self._get_file(self._latest_index), self._get_file(index)}
            for file in set(self._files.list_snapshots()) - retained_files:
                file.unlink()
            self.archive.delete_unused_chunks([*self._latest_chunks, *metadata.replay])
        self._latest_index, self._latest_progress = index, progress
        self._latest_chunks, self._latest_save_time = metadata.replay, time.monotonic()

    def restore(self) -> TrainingState | None:
        """Load the latest valid snapshot. Return None if the run never saved one."""
        first_error = None
        for file in reversed(self._files.list_snapshots()):
            try:
                state = self._load_file(file)
            except CorruptFileError as error:
                first_error = first_error or error
                continue
            if first_error:
                _logger.warning("%s, so the run resumes from step %d.", first_error, state.env_step)
            return state
        if first_error:
            raise RceVisionError(
                f"cannot resume: {first_error}. Nothing was changed; restore that file, or train "
                f"again in a new directory with --config {self._files.config}"
            ) from first_error
        return None

    def _load_file(self, file: Path) -> TrainingState:
        with open_snapshot(file) as (metadata, snapshot_arrays):
            validate_resume_settings(self._files.path, metadata.settings, self._config)
            tensors = self._agent.state_dict()
            keys = {get_stored_key(key): key for key in tensors}
            self._agent.load_state_dict(
                {key: tensors[key] for key in ADDED_TENSORS & tensors.keys()}
                | {
                    key: torch.tensor(snapshot_arrays[name])
                    for name, key in keys.items()
                    if name in snapshot_arrays
                }
            )
            for name, generator in self._generators.items():
                generator.state = metadata.generators[name]
        self.archive.restore(metadata.replay, self._agent.sampler.preprocess_episode)
        state = metadata.tally
        if state.is_finished and not state.final_evaluation:
            state.final_evaluation = self._read_version_1_evaluation(state.row_count)
        if self._collector:
            self._collector.steps = state.env_step
        self._latest_index = int(file.stem.removeprefix("state-"))
        self._latest_progress = (state.env_step, metadata.settings["steps"])
        self._latest_chunks = metadata.replay
        return state

    def _read_version_1_evaluation(self, row_count: int) -> EvaluationResult:
        """Format version 1 has the final evaluation only as its last row of metrics."""
        rows = read_rows(self._files.metrics)[:row_count] if self._files.metrics.exists() else []
        row: dict[str, Any] = rows[-1] if rows else {}
        names = [field.name for field in dataclasses.fields(EvaluationResult)]
        values: dict[str, Any] = {name: row.get(f"eval/{name}") for name in names}
        return EvaluationResult(**values)

    def _get_file(self, index: int) -> Path:
        return self._files.resume_directory / f"state-{index:09d}.npz"
