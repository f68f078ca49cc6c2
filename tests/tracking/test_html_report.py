import html
import json
import math
import os
import re
import shutil
import subprocess
from unittest import mock

import imageio.v3 as imageio
import numpy as np
import pytest
import torch

from rce_vision import Callback
from rce_vision.evaluation.critic_probe import CriticProbe
from rce_vision.evaluation.diagnostics import EpisodeRecord
from rce_vision.runs.directory import RunFiles
from rce_vision.settings.loading import resolve_config
from rce_vision.success.estimate import Abstention
from rce_vision.tracking import media, panels
from rce_vision.tracking.html_report import write_report
from rce_vision.utils.state_plot import plot_state_vector
from tests.helpers import SPECIAL_CHARACTER_NAME, make_agent_with_replay
from tests.toy_runs import train_toy
from tests.tracking.callbacks import LogCustomMetric

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE_BROWSER_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
)
PRINT_IMAGE_WIDTHS = """<script>onload = () => document.body.append(
    ` widths=${[...document.images].map(image => image.naturalWidth)};`)</script>"""


def read_traces(report_file):
    """Return each chart's Plotly traces by title. Like a browser, reject NaN and Infinity."""
    pattern = r"<b>([^<]*)</b><small>[^<]*</small></figcaption>\s*<div[^>]* data-figure='([^']*)'"
    return {
        html.unescape(title): json.loads(figure, parse_constant=pytest.fail)["data"]
        for title, figure in re.findall(pattern, report_file.read_text())
    }


def write_report_of_rows(directory, *rows):
    files = RunFiles(directory)
    files.versions.write_text("{}")
    lines = (json.dumps({"env_step": step, "wall_s": 1} | row) for step, row in enumerate(rows))
    files.metrics.write_text("".join(f"{line}\n" for line in lines))
    write_report(files, resolve_config(task="clearing"), len(rows), "stopped")
    return files.report


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_browser_renders_the_report_outside_its_run_directory(finished_run, tmp_path):
    page = tmp_path / "alone.html"
    page.write_text((finished_run.folder / "report.html").read_text() + PRINT_IMAGE_WIDTHS)
    command = [
        CHROMIUM,
        *OFFLINE_BROWSER_FLAGS,
        f"--user-data-dir={tmp_path}",
        "--dump-dom",
        page.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    dom = re.sub(r"<script>.*?</script>", "", dom, flags=re.DOTALL)

    assert html.unescape(re.search(r"<h1>([^<]*)</h1>", dom)[1]) == SPECIAL_CHARACTER_NAME
    assert html.unescape(re.search(r"<title>(.*?)</title>", dom)[1]).startswith(
        SPECIAL_CHARACTER_NAME
    )
    traces = [trace for chart in read_traces(page).values() for trace in chart if trace["y"]]
    assert dom.count('class="trace scatter') == len(traces) > 15
    widths = re.search(r"widths=([\d,]+);", dom)[1].split(",")
    assert dom.count('src="data:video/mp4;base64,AAAA') == 2
    # Two image grids, two images for each video, and a frame and an animation for each episode.
    assert len(widths) == 2 + 2 * 2 + 2 * finished_run.score.episodes
    assert "0" not in widths


def test_report_is_refreshed_during_training_and_shows_custom_metrics(tmp_path):
    pages = []

    class ReadReport(Callback):
        def on_train_end(self, trainer):
            pages.append(trainer.files.report.read_text())

    with mock.patch("rce_vision.training.callbacks._REPORT_INTERVAL_SECONDS", 0):
        train_toy(tmp_path, callbacks=[ReadReport(), LogCustomMetric()])
    (trace,) = read_traces(tmp_path / "report.html")[LogCustomMetric.KEY]
    assert (trace["x"], trace["y"]) == ([48, 96, 100], [24, 48, 50])
    final = (tmp_path / "report.html").read_text()
    assert "episodes at step 96," in pages[0]
    assert 'http-equiv="refresh"' in pages[0]
    assert "episodes at step 100," in final
    assert 'http-equiv="refresh"' not in final


def test_estimated_success_is_labeled_and_has_separate_charts(tmp_path):
    row = {"eval/episodes": 4, "eval/estimated_success": 0.45}
    report = write_report_of_rows(tmp_path, row)
    assert "<b>45% estimated success</b>" in report.read_text()
    assert "Success by steps" not in read_traces(report)
    traces = read_traces(write_report_of_rows(tmp_path, row | {"eval/success": 0.25}))
    assert [trace["y"] for trace in traces["Success by steps"]] == [[0.25], []]
    assert [trace["y"] for trace in traces["Estimated success by steps"]] == [[0.45], [], []]
    for chart in (chart for charts in panels.SECTIONS.values() for chart in charts):
        assert {"estimated" in key for key in chart.keys} == {"Estimated" in chart.title}


def test_report_shows_the_interval_or_the_reason_for_no_estimate(tmp_path):
    row = {"eval/episodes": 4, "eval/estimated_success_low": 0.2, "eval/estimated_success_high": 1}
    report = write_report_of_rows(tmp_path, row | {"eval/estimated_success": 0.5})
    assert "50% estimated success (20% to 100%)" in report.read_text()
    report = write_report_of_rows(tmp_path, row | {"eval/abstention": Abstention.INSEPARABLE})
    assert f"Cannot tell: {Abstention.INSEPARABLE.reason}" in report.read_text()


def test_report_embeds_the_value_plot_of_an_offline_run(tmp_path):
    RunFiles(tmp_path).held_out_values.write_bytes(b"plot")
    report = write_report_of_rows(tmp_path, {"offline/action_error": 0.5})
    assert "data:image/png;base64,cGxvdA==" in report.read_text()
    assert read_traces(report)["Action error on held-out episodes"][0]["y"] == [0.5]


def test_metric_names_are_escaped_and_non_finite_values_omitted(tmp_path):
    key = SPECIAL_CHARACTER_NAME
    report = write_report_of_rows(tmp_path, {key: math.nan}, {key: 2}, {key: math.inf})
    assert "<img src=x" not in report.read_text()
    (trace,) = read_traces(report)[key]
    assert "<" not in trace["name"]
    assert (trace["x"], trace["y"]) == ([1], [2])


def test_state_plot_has_one_bar_per_dimension():
    image = plot_state_vector(np.array([1, 0, -3]), 99).astype(int)
    is_bar = image[..., 0] != image[..., 2]
    assert is_bar[:49].sum(0).tolist() == [24] * 33 + [0] * 66  # Half of the positive axis.
    assert is_bar[50:].sum(0).tolist() == [0] * 66 + [36] * 33


@pytest.fixture(scope="module")
def saved_media(tmp_path_factory):
    """The media of four episodes, which are static except for a bright square in the last frame."""
    directory = tmp_path_factory.mktemp("media")
    torch.manual_seed(0)
    frames = np.full((3, 64, 64, 3), 100, np.uint8)
    frames[-1, 8:16, 40:48] = 255
    episodes = [EpisodeRecord(frames, np.array([-3.0, -1, 0]), [False, False, True])] * 4
    agent = make_agent_with_replay()
    probe = CriticProbe(agent.policy, agent.critic, agent.objective.reduce_critics, agent.device)
    media.save_media(directory, probe, agent.replay, frames, episodes)
    return {panel: imageio.imread(directory / panel.file_name) for panel in panels.MEDIA_PANELS}


def test_saliency_highlights_only_pixels_that_differ_from_the_baseline(saved_media):
    image = saved_media[panels.SALIENCY].astype(int)
    rows, columns = np.nonzero(image[:146, :, 0] - image[:146, :, 2] > 100)
    # The last of four 130-pixel columns, at twice the scale, under an 18-pixel caption.
    assert (rows.mean(), columns.mean()) == pytest.approx((18 + 24, 3 * 130 + 88), abs=4)


def test_video_marks_success_and_plots_the_logit(saved_media):
    first, last = saved_media[panels.VIDEO][[0, -1], :, :128].astype(int)
    assert last[1, 64, 1] - last[1, 64, 0] > 50 > first[1, 64, 1] - first[1, 64, 0]
    start, end = (
        np.argwhere(frame[128:, :, 2] - frame[128:, :, 0] > 60) for frame in (first, last)
    )
    assert end[:, 1].max() > 110 > 20 > start[:, 1].max()
    assert end[:, 0].min() < start[:, 0].min() - 15
