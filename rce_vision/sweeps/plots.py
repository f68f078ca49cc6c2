"""Learning curves as in the paper's Figure 4: a column for each task, under its overview image."""

import contextlib
import itertools
import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, PercentFormatter
from PIL import Image

from rce_vision.runs.directory import RunFiles
from rce_vision.settings.algorithms import ALGORITHMS, is_privileged
from rce_vision.sweeps.results import JobResult
from rce_vision.sweeps.statistics import RunGroup, compute_iqm
from rce_vision.utils.filesystem import write_atomically

_MAX_COLUMNS = 4
_MAX_LISTED_RUNS = 6
_PALETTES = ("tab10", "Dark2", "tab20b")

LineStyle = dict[str, Any]


def write_figure(tasks: Mapping[str, Sequence[RunGroup]], files: Iterable[Path]) -> None:
    """Plot each task's groups, which must have the same metric, and save to each of `files`."""
    # Labels are not parsed as TeX, and remain selectable text in a PDF.
    with mpl.rc_context({"text.parse_math": False, "pdf.fonttype": 42}):
        figure = _build_figure(tasks)
        for file in files:
            with write_atomically(file) as partial:
                figure.savefig(partial, dpi=110, bbox_inches="tight")


def _build_figure(tasks: Mapping[str, Sequence[RunGroup]]) -> Figure:
    styles = _assign_styles([group for groups in tasks.values() for group in groups])
    column_count = min(_MAX_COLUMNS, len(tasks))
    row_count = math.ceil(len(tasks) / column_count)
    figure = Figure((max(6.5, 4.4 * column_count), 5 * row_count), layout="constrained")
    grid = figure.add_gridspec(2 * row_count, column_count, height_ratios=[1, 2.6] * row_count)
    for index, (task, groups) in enumerate(tasks.items()):
        row, column = divmod(index, column_count)
        image_axes = figure.add_subplot(grid[2 * row, column])
        image_axes.set_title(textwrap.fill(task, 40), fontweight="bold")
        _show_overview(image_axes, groups)
        _plot_curves(figure.add_subplot(grid[2 * row + 1, column]), groups, styles)
    figure.legend(
        [Line2D([], [], **style) for style in styles.values()],
        list(styles),
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=max(1, int(9 * figure.get_figwidth()) // (8 + max(map(len, styles)))),
        frameon=False,
    )
    return figure


def _assign_styles(groups: Sequence[RunGroup]) -> dict[str, LineStyle]:
    """A variant is dotted, in its family's color. Privileged references are dashed and gray."""
    palette: Iterable[Any] = itertools.chain(*(mpl.color_sequences[name] for name in _PALETTES))
    chromatic_colors = itertools.cycle(color for color in palette if np.ptp(color) >= 0.05)
    gray_colors = itertools.cycle(("black", "0.55"))
    colors: dict[str, Any] = {}
    styles = {}
    for group in groups:
        spec, is_reference = ALGORITHMS.get(group.algo), is_privileged(group.algo)
        family = spec.family if spec and spec.family else group.algo
        color_key = group.label.replace(group.algo, family, 1)
        if color_key not in colors:
            colors[color_key] = next(gray_colors if is_reference else chromatic_colors)
        styles[group.display_label] = {
            "color": colors[color_key],
            "linestyle": "--" if is_reference else "-" if family == group.algo else ":",
            "linewidth": 3 if group.label == "rce" else 1.6,
        }
    return styles


def _show_overview(axes: Axes, groups: Sequence[RunGroup]) -> None:
    """Show the first readable overview image of any run."""
    axes.set_axis_off()
    for file in (RunFiles(run.folder).overview for group in groups for run in group.runs):
        # Pillow otherwise selects a decoder by content, and its EPS decoder runs Ghostscript.
        with contextlib.suppress(OSError), Image.open(file, formats=["PNG"]) as image:
            axes.imshow(image)
            return


def _plot_curves(axes: Axes, groups: Sequence[RunGroup], styles: Mapping[str, LineStyle]) -> None:
    """Plot the IQM and range of the scored seeds. Each unscored seed's curve ends in a cross."""
    for group in groups:
        style = styles[group.display_label]
        if curves := [_get_curve(run) for run in group.runs if run.score is not None]:
            steps = np.unique(np.concatenate([curve[0] for curve in curves]))
            steps = steps[steps <= min(curve[0][-1] for curve in curves)]
            scores = np.stack([np.interp(steps, *curve) for curve in curves], axis=1)
            axes.plot(steps, compute_iqm(scores), marker="o" * (len(steps) == 1), **style)
            axes.fill_between(
                steps, scores.min(1), scores.max(1), color=style["color"], alpha=0.08, linewidth=0
            )
        for run in group.unscored_runs:
            if (curve := _get_curve(run)).size:
                axes.plot(*curve, "x-", color=style["color"], linewidth=0.7, markevery=[-1])
    axes.set(ylim=(-0.03, 1.03), ylabel=groups[0].runs[0].metric_label.capitalize())
    axes.set_xlim(left=0)
    axes.set_xlabel("Agent steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    _list_unscored_runs(axes, groups)


def _list_unscored_runs(axes: Axes, groups: Sequence[RunGroup]) -> None:
    lines = [
        f"{group.label}, seed {run.job.seed}: {run.format_score()}"
        for group in groups
        for run in group.unscored_runs
    ]
    if len(lines) > _MAX_LISTED_RUNS:
        omitted_count = len(lines) - _MAX_LISTED_RUNS + 1
        lines[-omitted_count:] = [f"and {omitted_count} more: see the table"]
    text = "\n".join(textwrap.fill(line, 65) for line in lines)
    axes.text(0, -0.2, text, transform=axes.transAxes, va="top", color="firebrick", size=8)


def _get_curve(run: JobResult) -> np.ndarray:
    """Return the steps and the scores of a run's evaluations, with shape (2, evaluations)."""
    rows = [row for row in run.evaluations if run.metric in row]
    return np.array([[row[key] for row in rows] for key in ("env_step", run.metric)])
