"""The plot of the learned value along held-out episodes."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rce_vision.utils.filesystem import write_atomically
from rce_vision.utils.visualization import concatenate_cameras

_COLUMN_COUNT = 4


def write_value_plot(
    file: Path,
    curves: Sequence[tuple[np.ndarray, np.ndarray]],
    example_value: float,
    final_images: np.ndarray | None,
) -> None:
    """Plot each episode's values beside its final image, from the highest final value down.

    Args:
        file: The PNG file to write.
        curves: For each episode, its steps and the critic's output at each.
        example_value: The mean output on the success examples, which is drawn as a dashed line.
        final_images: (episodes, size, size, 3 * cameras), or None if there are no cameras.
    """
    from matplotlib.figure import Figure  # Slow to import, and only offline runs need it.

    column_count = min(_COLUMN_COUNT, len(curves))
    row_count = math.ceil(len(curves) / column_count)
    figure = Figure(figsize=(3.2 * column_count, 1.5 * row_count + 0.5))
    grid = figure.subplots(row_count, column_count, sharey=True, squeeze=False)
    figure.subplots_adjust(wspace=0.1 if final_images is None else 0.9, hspace=0.35)
    order = np.argsort([-values[-1] for _, values in curves])
    for axes, index in zip(grid.flat, order, strict=False):
        axes.plot(*curves[index])
        axes.axhline(example_value, color="gray", linestyle="--", linewidth=1)
        if final_images is not None:
            image_axes = axes.inset_axes((1.03, 0, 0.75, 1))
            image_axes.imshow(concatenate_cameras(final_images[index]))
            image_axes.set_axis_off()
    for axes in grid.flat[len(curves) :]:
        axes.set_axis_off()
    grid[-1, 0].set(xlabel="Step", ylabel="Critic output")
    with write_atomically(file) as partial:
        figure.savefig(partial, format="png", dpi=100, bbox_inches="tight")
