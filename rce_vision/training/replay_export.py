"""Export of a run's replay as a Minari dataset."""

from pathlib import Path

import torch

from rce_vision.datasets.minari_writer import write_minari_dataset
from rce_vision.errors import RceVisionError
from rce_vision.inference.checkpoint import read_interface
from rce_vision.replay.archive import ReplayArchive
from rce_vision.replay.buffer import ReplayBuffer
from rce_vision.runs.directory import RunFiles, validate_run_directory
from rce_vision.settings.loading import load_run_config
from rce_vision.training.snapshots import open_snapshot
from rce_vision.utils.progress import track_progress


def export_replay(run: Path, directory: Path, *, quiet: bool = True) -> int:
    """Write the episodes of a run's latest snapshot to `directory`, and return their count."""
    files = RunFiles(run)
    validate_run_directory(files)
    if not (snapshot_files := files.list_snapshots()):
        raise RceVisionError(f"there is no replay in {files.resume_directory}")
    config, interface = load_run_config(files.config), read_interface(run)
    with open_snapshot(snapshot_files[-1]) as (metadata, _):
        chunks = metadata.replay
    observation_spec = interface.get_observation_spec(config.image_size)
    # The archive reads only the layout of this buffer.
    replay = ReplayBuffer(1, observation_spec, interface.action_size, 0, torch.device("cpu"))
    archive = ReplayArchive(files.resume_directory, replay)
    episodes = (
        (episode.observations, episode.actions)
        for chunk in track_progress(chunks, "Exporting the replay", len(chunks), quiet=quiet)
        for episode in archive.read_episodes([chunk])
    )
    description = {"algorithm_name": config.algo, "description": f"The replay of {config.task}"}
    return write_minari_dataset(directory, episodes, interface, config.image_size, description)
