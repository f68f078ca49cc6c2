"""The saved policy: weights and a description in one safetensors file, with no pickle."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pydantic
import safetensors
import safetensors.torch
import torch

from rce_vision.envs.interface import CameraSpec, EnvInterface
from rce_vision.envs.views import GoalMarker, Rendering, Viewpoint
from rce_vision.errors import RceVisionError, get_first_line, validate_version
from rce_vision.networks.policy import PolicyNetwork
from rce_vision.settings.migrations import get_stored_key
from rce_vision.settings.schema import NetworkConfig
from rce_vision.utils.filesystem import write_atomically
from rce_vision.utils.imports import is_code_reference

FORMAT_VERSION = 5
CHECKPOINT_FILE = "policy.safetensors"
_METADATA_KEY = "rce_vision"


class RunMetadata(pydantic.BaseModel):
    """The run that produced a policy, and its progress at that time."""

    task: str
    rendering: Rendering
    goal_marker: GoalMarker = "sphere"
    viewpoint: Viewpoint = "task"
    seed: int
    env_step: int
    planned_steps: int
    episode_steps: int | None = None
    action_repeat: pydantic.PositiveInt = 1
    env_kwargs: dict[str, pydantic.JsonValue] = {}
    final_eval_episodes: pydantic.PositiveInt | None = None
    """None before format version 4."""
    perturbations: tuple[str, ...] | None = None


class Checkpoint(NamedTuple):
    network: PolicyNetwork
    interface: EnvInterface
    run_metadata: RunMetadata


class _CheckpointMetadata(pydantic.BaseModel):
    """The field names are the stored keys."""

    format_version: int
    architecture: NetworkConfig
    interface: EnvInterface
    origin: RunMetadata


def save_checkpoint(run_directory: Path, checkpoint: Checkpoint) -> None:
    network, interface, run_metadata = checkpoint
    metadata = _CheckpointMetadata(
        format_version=FORMAT_VERSION,
        architecture=network.config,
        interface=interface,
        origin=run_metadata,
    )
    header = {_METADATA_KEY: metadata.model_dump_json()}
    tensors = {
        get_stored_key(key): tensor.cpu().contiguous()
        for key, tensor in network.state_dict().items()
    }
    with write_atomically(run_directory / CHECKPOINT_FILE) as partial_path:
        partial_path.write_bytes(safetensors.torch.save(tensors, header))


def load_checkpoint(run: Path, encoder: str | None = None) -> Checkpoint:
    """Load a checkpoint of any format version.

    Args:
        run: A run directory, or the checkpoint file itself.
        encoder: The `module:Class` of a custom encoder. The stored reference is never imported.
    """
    with _open_checkpoint(run) as (file, metadata):
        config, interface = metadata.architecture, metadata.interface
        if encoder:
            config = config.model_copy(update={"encoder": encoder})
        elif is_code_reference(config.encoder):
            raise RceVisionError(
                f"give the encoder with --encoder or encoder=. The policy was trained with "
                f"{config.encoder!r}, and code that a stored file names is never imported"
            )
        tensors = safetensors.torch.load_file(file)
    _, camera_count, state_dim = interface.get_observation_spec(config.image_size)
    with torch.random.fork_rng(devices=[]):  # Loading leaves the caller's generator unchanged.
        network = PolicyNetwork(config, interface.action_size, camera_count, state_dim)
    keys = {get_stored_key(key): key for key in network.state_dict()}
    try:
        network.load_state_dict({keys.get(key, key): tensor for key, tensor in tensors.items()})
    except RuntimeError as error:
        raise RceVisionError(
            f"{file} is damaged, or its weights do not fit the encoder {config.encoder}: "
            f"{' '.join(str(error).splitlines()[1:2]).strip()}"
        ) from error
    return Checkpoint(network, interface, metadata.origin)


def read_interface(run: Path) -> EnvInterface:
    """Return a checkpoint's sensors and actions, without building its network."""
    with _open_checkpoint(run) as (_, metadata):
        return metadata.interface


@contextlib.contextmanager
def _open_checkpoint(run: Path) -> Iterator[tuple[Path, _CheckpointMetadata]]:
    file = run if run.is_file() else run / CHECKPOINT_FILE
    if not file.is_file():
        raise RceVisionError(f"there is no saved policy at {file}")
    try:
        yield file, _read_metadata(file)
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise RceVisionError(
            f"{file} is damaged or not an rce-vision policy: {get_first_line(error)}"
        ) from error


def _read_metadata(file: Path) -> _CheckpointMetadata:
    with safetensors.safe_open(file, "pt") as stored:
        fields = json.loads(stored.metadata()[_METADATA_KEY])
    validate_version(file, fields["format_version"], FORMAT_VERSION)
    if fields["format_version"] == 1:
        camera_spec = CameraSpec.make_square(fields["architecture"]["image_size"])
        fields["interface"] = EnvInterface.make_normalized(fields["action_size"], camera_spec)
    return _CheckpointMetadata.model_validate(fields)
