"""The files of a gallery: a table, a page, and each episode's final observation and video."""

import csv
import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import pydantic
from PIL import Image

from rce_vision.envs.interface import EnvInterface
from rce_vision.errors import RceVisionError, get_first_line
from rce_vision.evaluation.episode_summaries import EpisodeSummary
from rce_vision.examples.discovery import CONTACT_SHEET_FILENAME, GALLERY_STEM_GLOB
from rce_vision.examples.io import save_observations, write_contact_sheet
from rce_vision.success.estimate import get_verdict
from rce_vision.tracking.templating import write_page
from rce_vision.utils.filesystem import write_atomically

TABLE_FILENAME = "episodes.csv"
PAGE_FILENAME = "index.html"


class GalleryRow(pydantic.BaseModel):
    """A row of `episodes.csv`. The path patterns confine a stored table to its directory."""

    episode: int
    probability: float | None = None
    verdict: str | None = None
    success: bool | None = None
    """The environment's flag at the last step."""
    steps: int
    frame: Annotated[str, pydantic.Field(pattern=r"^frames/[0-9a-f-]+(\.png)?$")]
    video: Annotated[str | None, pydantic.Field(pattern=r"^videos/[0-9a-f-]+\.webp$")] = None

    @property
    def image(self) -> str:
        """The relative path of an image of the final observation."""
        is_file = self.frame.endswith(".png")
        return self.frame if is_file else f"{self.frame}/{CONTACT_SHEET_FILENAME}"


def write_gallery(
    directory: Path, episodes: Sequence[EpisodeSummary], interface: EnvInterface, image_size: int
) -> None:
    """Write `episodes` in ascending order of their success probability.

    Each entry of `frames/` can be moved into a directory of examples or failures. It is a PNG file
    if the observation is one image, and otherwise a directory with every sensor. An earlier
    gallery's entries are replaced, and other files are kept.
    """
    for name in ("frames", "videos"):
        (directory / name).mkdir(parents=True, exist_ok=True)
        for path in (directory / name).glob(f"{GALLERY_STEM_GLOB}*"):
            (shutil.rmtree if path.is_dir() else Path.unlink)(path)
    is_single_image = len(interface.sensors) == len(interface.camera_specs) == 1
    ordered = sorted(enumerate(episodes), key=lambda item: item[1].probability or 0)
    rows = []
    for rank, (index, episode) in enumerate(ordered):
        # The digest keeps the entries of different galleries distinct in one directory.
        name = f"{rank:05d}-{hashlib.sha256(episode.final_observation.tobytes()).hexdigest()[:8]}"
        row = GalleryRow(
            episode=index,
            success=episode.success,
            steps=episode.steps,
            frame=f"frames/{name}{'.png' if is_single_image else ''}",
        )
        if episode.probability is not None:
            row.probability = round(episode.probability, 4)
            row.verdict = get_verdict(episode.probability)
        if is_single_image:
            Image.fromarray(episode.final_image).save(directory / row.frame)
        else:
            observations = episode.final_observation[None]
            save_observations(observations, directory / row.frame, interface, image_size)
            write_contact_sheet(episode.final_image[None], directory / row.frame, column_count=1)
        if episode.video:
            row.video = f"videos/{name}.webp"
            (directory / row.video).write_bytes(episode.video)
        rows.append(row)
    with (
        write_atomically(directory / TABLE_FILENAME) as partial_file,
        partial_file.open("w", encoding="utf-8", newline="") as stream,
    ):
        writer = csv.DictWriter(stream, GalleryRow.model_fields)
        writer.writeheader()
        writer.writerows(row.model_dump() for row in rows)
    write_page(directory / PAGE_FILENAME, "gallery.html", rows=rows)


def read_gallery_rows(directory: Path) -> list[GalleryRow]:
    """Return the rows whose files have not been moved, or none if there is no gallery."""
    if not (file := directory / TABLE_FILENAME).is_file():
        return []
    try:
        with file.open(encoding="utf-8", newline="") as stream:
            records: list[dict[str, Any]] = list(csv.DictReader(stream))
        rows = [
            GalleryRow.model_validate({key: value for key, value in record.items() if value})
            for record in records
        ]
    except (ValueError, csv.Error) as error:
        raise RceVisionError(f"{file} is damaged: {get_first_line(error)}") from error
    return [
        row
        for row in rows
        if all((directory / path).is_file() for path in (row.image, row.video) if path)
    ]
