"""`report.html`: a run's charts, images and videos in one file that needs no network."""

import functools
import html
import itertools
import json
import math
from collections.abc import Sequence
from importlib import resources
from typing import Any

from rce_vision.runs.directory import RunFiles
from rce_vision.runs.metrics import Row, read_rows
from rce_vision.settings.schema import Config
from rce_vision.success.estimate import Abstention
from rce_vision.tracking import panels
from rce_vision.tracking.gallery import read_gallery_rows
from rce_vision.tracking.templating import write_page
from rce_vision.utils.visualization import get_even_indices

_MAX_MEDIA_EVALUATIONS = 8
_MAX_GALLERY_EPISODES = 30
_MAX_POINTS_PER_LINE = 1000
_DASH_STYLES = ("solid", "dot", "dash")
"""Lines often coincide, so color alone would hide some."""


def write_report(files: RunFiles, config: Config, env_step: int, status: str) -> None:
    """Write `report.html` atomically, from the metrics and media in the run directory.

    Args:
        files: The run directory.
        config: The run's settings.
        env_step: The number of agent steps so far.
        status: "training", "stopped" or "finished". A page of the first kind reloads itself.
    """
    rows = read_rows(files.metrics)
    evaluations = [(row, media) for row in rows if (media := panels.find_media_files(row, files))]
    sections = panels.select_charts({key for row in rows for key in row})
    write_page(
        files.report,
        "report.html",
        plotly=_read_plotly_script(),
        name=files.path.resolve().name,
        config=config.model_dump(mode="json"),
        versions=json.loads(files.versions.read_bytes()),
        env_step=env_step,
        status=status,
        latest_evaluation=next((row for row in reversed(rows) if panels.is_evaluation(row)), None),
        sections={
            title: [(chart, _build_plotly_figure(chart, rows)) for chart in charts]
            for title, charts in sections.items()
        },
        final_frames=files.final_frames
        if status == "finished" and files.final_frames.exists()
        else None,
        example_check=files.example_check if files.example_check.exists() else None,
        held_out_values=files.held_out_values if files.held_out_values.exists() else None,
        gallery=files.gallery,
        gallery_rows=read_gallery_rows(files.gallery)[:_MAX_GALLERY_EPISODES]
        if status == "finished"
        else [],
        abstention_reasons={abstention.value: abstention.reason for abstention in Abstention},
        media_section=panels.MEDIA_SECTION,
        evaluations=_subsample_items(evaluations[::-1], _MAX_MEDIA_EVALUATIONS),
    )


@functools.cache
def _read_plotly_script() -> str:
    """Return what `plotly.offline.get_plotlyjs` does, without importing the rest of plotly."""
    return resources.files("plotly").joinpath("package_data/plotly.min.js").read_text("utf-8")


def _build_plotly_figure(chart: panels.Chart, rows: Sequence[Row]) -> dict[str, Any]:
    traces = []
    for key, dash_style in zip(chart.keys, itertools.cycle(_DASH_STYLES)):
        # JSON has no NaN or infinity, and one parse error would leave all later charts empty.
        finite_rows = [row for row in rows if math.isfinite(row.get(key, math.nan))]
        points = _subsample_items(finite_rows, _MAX_POINTS_PER_LINE)
        x, y = ([row[axis_key] for row in points] for axis_key in (chart.x_key, key))
        name = html.escape(key, quote=False)  # Plotly interprets HTML tags, including links.
        traces.append({"name": name, "x": x, "y": y, "line": {"dash": dash_style}})
    layout = {
        "xaxis": {"title": {"text": chart.x_key}, "rangemode": "tozero"},
        "yaxis": {"range": chart.y_range},
        "showlegend": True,
        "legend": {"orientation": "h", "y": 1, "yanchor": "bottom"},
        "margin": {"l": 45, "r": 10, "t": 10, "b": 40},
        "hovermode": "x",
    }
    return {
        "data": traces,
        "layout": layout,
        "config": {"displayModeBar": False, "responsive": True},
    }


def _subsample_items[Item](items: list[Item], max_count: int) -> list[Item]:
    return [items[index] for index in get_even_indices(len(items), max_count)]
