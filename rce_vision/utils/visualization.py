"""Image grids, captions and videos.

Images are uint8 with shape (height, width, 3), or with three channels for each camera where noted.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
from PIL import Image, ImageDraw

from rce_vision.errors import RceVisionError
from rce_vision.utils.filesystem import write_atomically

FPS = 8
_CELL_GAP_PIXELS = 2
_CAPTION_HEIGHT_PIXELS = 18
_GROUP_GAP_PIXELS = 16
_FINAL_FRAME_REPEATS = 5
_MAX_VIDEO_STEPS = 50


def split_cameras(images: np.ndarray) -> list[np.ndarray]:
    """Split shape (..., 3 * cameras) into a view with shape (..., 3) for each camera."""
    return [images[..., start : start + 3] for start in range(0, images.shape[-1], 3)]


def concatenate_cameras(images: np.ndarray) -> np.ndarray:
    """Rearrange shape (..., width, 3 * cameras) to (..., cameras * width, 3)."""
    return np.concatenate(split_cameras(images), axis=-2)


def resize_for_display(image: np.ndarray, height: int) -> np.ndarray:
    """Put the cameras of `image` side by side, and scale the result to `height` pixels."""
    combined = Image.fromarray(concatenate_cameras(image))
    return np.asarray(combined.resize((height * combined.width // combined.height, height)))


def add_caption(image: np.ndarray, caption: str) -> np.ndarray:
    """Return `image` below a white strip with `caption`."""
    padding = ((_CAPTION_HEIGHT_PIXELS, 0), (0, 0), (0, 0))
    canvas = Image.fromarray(np.pad(image, padding, constant_values=255))
    ImageDraw.Draw(canvas).text((2, 2), caption, "black", font_size=12)
    return np.asarray(canvas)


def make_comparison_grid(
    groups: Mapping[str, np.ndarray], column_count: int, height: int, row_count: int | None = None
) -> np.ndarray:
    """Return a grid of the first images of each group, with the grids side by side.

    Args:
        groups: A map from caption to images with shape (count, size, size, 3 * cameras).
        column_count: The number of columns in each grid.
        height: The height of a cell in pixels.
        row_count: The number of rows. By default, equal to `column_count`.
    """
    grids, cell_count = [], column_count * (row_count or column_count)
    for caption, images in groups.items():
        cells = [resize_for_display(image, height) for image in images[:cell_count]]
        cells += [np.full_like(cells[0], 255)] * (cell_count - len(cells))
        grid = add_caption(make_grid(cells, column_count), caption)
        grids.append(np.pad(grid, ((0, 0), (0, _GROUP_GAP_PIXELS), (0, 0)), constant_values=255))
    return np.hstack(grids)[:, :-_GROUP_GAP_PIXELS]


def get_even_indices(length: int, max_count: int) -> list[int]:
    """Return up to `max_count` evenly spaced indices from 0 to `length - 1`, inclusive."""
    return [round(index) for index in np.linspace(0, length - 1, min(max_count, length))]


def subsample_evenly(array: np.ndarray, max_count: int) -> np.ndarray:
    """Return up to `max_count` evenly spaced items along the first axis."""
    return array[get_even_indices(len(array), max_count)]


def select_video_steps(length: int) -> list[int]:
    """Return the steps that a video shows of an episode: all, unless `length` is large."""
    return get_even_indices(length, _MAX_VIDEO_STEPS)


def write_image(path: Path, image: np.ndarray) -> None:
    """Write a PNG file atomically."""
    with write_atomically(path) as partial:
        Image.fromarray(image).save(partial, "PNG", compress_level=1)


def make_grid(images: np.ndarray | Sequence[np.ndarray], column_count: int) -> np.ndarray:
    """Arrange images of one size in row-major order, with white gaps."""
    count, height, width, channels = np.shape(images)
    column_count, gap = min(column_count, count), _CELL_GAP_PIXELS
    cells = np.pad(
        images, ((0, -count % column_count), (0, gap), (0, gap), (0, 0)), constant_values=255
    )
    grid = cells.reshape(-1, column_count, height + gap, width + gap, channels).swapaxes(1, 2)
    return grid.reshape(-1, column_count * (width + gap), channels)[:-gap, :-gap]


def write_video(path: Path, frames: Sequence[np.ndarray]) -> None:
    """Write an MP4 file atomically. The final frame is repeated, so that it can be seen."""
    # Encoded to bytes and written from here, because imageio ignores ffmpeg's write errors.
    encoded = imageio.imwrite(
        "<bytes>",
        [*frames, *[frames[-1]] * _FINAL_FRAME_REPEATS],
        extension=".mp4",
        plugin="FFMPEG",
        fps=FPS,
        macro_block_size=2,
        output_params=["-preset", "veryfast", "-threads", "1"],
    )
    if not encoded:
        raise RceVisionError(f"ffmpeg could not encode {path}; is the temporary directory full?")
    with write_atomically(path) as partial:
        partial.write_bytes(encoded)
