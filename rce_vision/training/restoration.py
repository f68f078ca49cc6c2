"""The state of a new or resumed run, and the checks that a resumed run's inputs are unchanged."""

from pathlib import Path

from rce_vision.datasets.dataset import Dataset
from rce_vision.envs.interface import EnvInterface
from rce_vision.envs.observations import Observations
from rce_vision.errors import RceVisionError
from rce_vision.examples.io import load_stored_examples
from rce_vision.examples.manifest import compute_content_hash
from rce_vision.inference.checkpoint import read_interface
from rce_vision.runs.directory import RunFiles
from rce_vision.settings.schema import Config
from rce_vision.tracking.wandb_identity import create_run_identity
from rce_vision.training.snapshots import SnapshotManager
from rce_vision.training.state import TrainingState


def validate_resumed_interface(run_directory: Path, interface: EnvInterface) -> None:
    try:
        stored_interface = read_interface(run_directory)
    except RceVisionError:
        return  # A missing or damaged policy is written again from the snapshot.
    if stored_interface != interface:
        raise RceVisionError(
            f"cannot resume {run_directory}: it was trained with other observations or actions"
        )


def validate_dataset_fingerprint(
    state: TrainingState, dataset: Dataset | None, files: RunFiles
) -> None:
    """Record the fingerprint in a new run's `state`, and compare a resumed run's with it."""
    fingerprint = dataset.fingerprint if dataset else None
    state.dataset_fingerprint = state.dataset_fingerprint or fingerprint
    if state.dataset_fingerprint != fingerprint:
        raise RceVisionError(
            f"cannot resume {files.path} with this dataset: it is not the one it learns from. "
            f"To change it, start a new run with --init-from {files.path}"
        )


def restore_state(
    snapshots: SnapshotManager,
    files: RunFiles,
    examples: Observations,
    failures: Observations | None,
    config: Config,
    interface: EnvInterface,
) -> TrainingState:
    """Restore the latest snapshot, or return the state of a new run."""
    examples_hash = compute_content_hash(examples)
    failures_hash = None if failures is None else compute_content_hash(failures)
    if not (state := snapshots.restore()):
        state = TrainingState(
            dashboard=create_run_identity(),
            examples_sha256=examples_hash,
            failures_sha256=failures_hash,
        )
        for name in ("examples", "failures"):  # An attempt can store these before any snapshot.
            if (directory := getattr(files, name)).exists():
                stored = load_stored_examples(directory, config.env_spec, interface.sensors)
                setattr(state, f"{name}_sha256", compute_content_hash(stored))
    for name, content_hash in (("examples", examples_hash), ("failures", failures_hash)):
        if getattr(state, f"{name}_sha256") != content_hash:
            raise RceVisionError(
                f"cannot resume {files.path} with these {name}: they are not the ones it learns "
                f"from. To change them, start a new run with --init-from {files.path}"
            )
    state.is_finished &= state.env_step == config.steps
    return state
