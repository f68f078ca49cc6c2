"""A finished run's gallery, sorted by the environment's success flag in place of a user."""

from pathlib import Path

from rce_vision.runs.directory import RunFiles
from rce_vision.tracking.gallery import read_gallery_rows

LABELED_FRAME_COUNT = 20


def list_labeled_frames(files: RunFiles) -> list[tuple[Path, bool]]:
    """Return each episode's final frame and whether it is solved, in episode order."""
    rows = sorted(read_gallery_rows(files.gallery), key=lambda row: row.episode)
    return [(files.gallery / row.frame, bool(row.success)) for row in rows]
