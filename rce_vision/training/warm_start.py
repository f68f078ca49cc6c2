"""Initialization of a new run's agent from the `init_from` run."""

import logging
from collections.abc import Mapping

import numpy as np
import torch

from rce_vision.agents.agent import Agent
from rce_vision.envs.interface import EnvInterface
from rce_vision.errors import RceVisionError
from rce_vision.inference.checkpoint import load_checkpoint
from rce_vision.replay.archive import ReplayArchive
from rce_vision.runs.directory import RunFiles
from rce_vision.settings.loading import load_run_config
from rce_vision.settings.migrations import get_stored_key
from rce_vision.settings.schema import Config, NetworkConfig
from rce_vision.training.snapshots import open_snapshot
from rce_vision.utils.imports import is_code_reference

_RANGE_TOLERANCE = 0.05

_logger = logging.getLogger(__name__)


class WarmStart:
    """Loads an earlier run's weights into `agent`. It never writes to that run's directory.

    The policy comes from `policy.safetensors`. If the run has a snapshot and the same algorithm,
    so do the critics, the learned rewards and the optimizer's state.

    Raises:
        RceVisionError: If the run's network, sensors or actions differ, or a file is damaged.
    """

    def __init__(self, agent: Agent, interface: EnvInterface) -> None:
        config = agent.config
        assert config.init_from
        self._agent = agent
        self._files = RunFiles(config.init_from)
        stored = load_run_config(self._files.config)
        self._validate_network(stored)
        checkpoint = load_checkpoint(self._files.path, config.encoder)
        self._validate_interface(checkpoint.interface, interface)
        if not (stored.has_env or config.offline):
            self._validate_action_range(checkpoint.interface, interface)
        for policy in (agent.policy, agent.ema_policy):
            policy.load_state_dict(checkpoint.network.state_dict())

        snapshot_files = self._files.list_snapshots()
        if config.reuse_replay and not snapshot_files:
            raise RceVisionError(f"reuse_replay needs a snapshot, and {config.init_from} has none")
        self._source_archive = ReplayArchive(self._files.resume_directory, agent.replay)
        self._chunks = []
        if snapshot_files:
            with open_snapshot(snapshot_files[-1]) as (metadata, arrays):
                self._chunks = metadata.replay if config.reuse_replay else []
                if stored.algo == config.algo:
                    self._load_arrays(arrays)
            self._source_archive.validate_chunks(self._chunks)
        else:
            _logger.warning("%s has no snapshot, so the critic starts untrained.", config.init_from)

    def copy_replay(self, archive: ReplayArchive) -> None:
        """Add the earlier run's episodes to the agent's replay and to this run's `archive`."""
        for episode in self._source_archive.read_episodes(self._chunks):
            archive.compress_episodes([episode])
            self._agent.replay.add(self._agent.sampler.preprocess_episode(episode))

    def _load_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        """A tensor that the earlier run lacks, such as a new shaping reward's, stays initial."""
        state = self._agent.state_dict()
        keys = {key for key in state if not key.startswith("generator/")}
        optimizer_keys = {key for key in keys if key.startswith("optimizer/")}
        stored_optimizer_keys = {key for key in arrays if key.startswith("optimiser/")}
        if set(map(get_stored_key, optimizer_keys)) != stored_optimizer_keys:
            keys -= optimizer_keys  # The optimizer's state is only consistent as a whole.
        for key in keys:
            if get_stored_key(key) in arrays:
                state[key] = torch.tensor(arrays[get_stored_key(key)])
        self._agent.load_state_dict(state)

    def _validate_network(self, stored: Config) -> None:
        config = self._agent.config
        names = [
            name
            for name in NetworkConfig.model_fields
            if getattr(config, name) != getattr(stored, name)
            # A code reference can have several spellings. `load_checkpoint` checks its weights.
            and not (name == "encoder" and is_code_reference(config.encoder))
        ]
        if names:
            changes = (
                f"{name}={getattr(config, name)} (it has {getattr(stored, name)})" for name in names
            )
            raise RceVisionError(f"cannot start from {self._files.path} with {', '.join(changes)}")

    def _validate_interface(self, stored: EnvInterface, interface: EnvInterface) -> None:
        stored_sizes, sizes = map(_get_interface_sizes, (stored, interface))
        for name, size in sizes.items():
            if size != stored_sizes[name]:
                raise RceVisionError(
                    f"cannot start from {self._files.path}: its {name} is {stored_sizes[name]}, "
                    f"and this run's is {size}"
                )
        if self._agent.config.reuse_replay and stored != interface:
            raise RceVisionError(
                f"the replay of {self._files.path} has other sensors or another action range; "
                "set reuse_replay=false"
            )

    def _validate_action_range(self, stored: EnvInterface, interface: EnvInterface) -> None:
        """A policy's output is relative to its range, so a wider one would amplify its actions."""
        stored_range, env_range = (
            np.array([each.action_low, each.action_high]) for each in (stored, interface)
        )
        if (abs(stored_range - env_range) > _RANGE_TOLERANCE * np.ptp(env_range, axis=0)).any():
            raise RceVisionError(
                f"cannot start from {self._files.path}: its dataset's actions span "
                f"{stored_range.round(3).tolist()}, and the environment's span "
                f"{env_range.round(3).tolist()}. Train it again with --env and --offline true"
            )


def _get_interface_sizes(interface: EnvInterface) -> dict[str, int]:
    return {
        "camera count": len(interface.camera_specs),
        "state vector length": sum(spec.size for spec in interface.vector_specs),
        "action size": interface.action_size,
    }
