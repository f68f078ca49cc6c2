import csv
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image

import rce_vision
from rce_vision.cli.commands import run_command
from rce_vision.runs.directory import RunFiles
from rce_vision.sweeps import plots
from rce_vision.sweeps.report import _escape_markdown
from rce_vision.sweeps.results import get_failure_file
from rce_vision.sweeps.statistics import compute_iqm_interval, group_results
from tests.sweeps.helpers import plan_sweep, read_results, write_evaluations

ERROR = "=1+1 <script>|$x$ *no*"


def write_run(directory, job, success, last_step=100):
    return write_evaluations(directory, job, {10: {"success": 1}, last_step: {"success": success}})


def read_csv(file):
    with file.open(newline="") as text:
        return list(csv.DictReader(text))


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory, finished_run):
    directory = tmp_path_factory.mktemp("sweep")
    choices = {"task": ["clearing", "random_size"], "algo": ["rce", "sqil", "privileged-bc"]}
    for job in plan_sweep(directory, **choices, seed=range(4), steps=[100]):
        if (job.task, job.algo) != ("clearing", "sqil") or job.seed == 0:
            files = write_run(directory, job, [0.8, 0.0, 1.0, 0.6][job.seed])
            shutil.copy(RunFiles(finished_run.folder).overview, files.overview)
        elif job.seed < 3:
            files = write_run(directory, job, 0.9, last_step=50)
            if job.seed == 2:
                get_failure_file(files.path).write_text(ERROR)
    assert run_command("report", [str(directory)]) == 0
    return directory / "report"


def test_table_has_final_scores_and_every_seed(report_directory):
    page = (report_directory / "report.md").read_text()
    assert "| rce | 70 (" in page
    assert "| 4 of 4 | 0: 80, 1: 0, 2: 100, 3: 60 |" in page
    seeds = "0: 80, 1: unfinished, 2: failed, 3: missing"
    assert f"| sqil | 80; 0 with the others as 0 | 1 of 4 | {seeds} |" in page
    assert (
        page.index("| sqil |") < page.index("Privileged references") < page.index("privileged-bc")
    )
    assert "| 5 of 8 |" in page.partition("## All tasks")[2]
    assert "estimate" not in page


def test_csv_files_match_the_table(report_directory):
    first = read_csv(report_directory / "table.csv")[0]
    assert (first["task"], first["method"], first["iqm"]) == ("clearing", "rce", "0.7")
    runs = read_csv(report_directory / "runs.csv")
    assert [run["state"] for run in runs[4:8]] == ["finished", "unfinished", "failed", "missing"]
    assert [run["success"] for run in runs[4:8]] == ["0.8", "", "", ""]
    assert runs[6]["error"] == f"'{ERROR}"
    assert len(read_csv(report_directory / "curves.csv")) == 2 * (len(runs) - 1)


def test_figure_is_written_as_png_and_pdf(report_directory):
    with Image.open(report_directory / "curves.png") as figure:
        assert figure.width > figure.height > 400
    assert (report_directory / "curves.pdf").read_bytes().startswith(b"%PDF")


def test_used_output_directory_and_missing_plan_are_rejected(report_directory):
    with pytest.raises(rce_vision.RceVisionError, match="not an empty"):
        rce_vision.compare(report_directory.parent, report_directory.parent / "clearing")
    with pytest.raises(rce_vision.RceVisionError, match="not a sweep directory"):
        rce_vision.compare(report_directory)


def test_estimates_are_labeled_and_never_combined_with_true_success(tmp_path, monkeypatch):
    choices = {"task": ["mine:a", "mine:b"], "env_kwargs": [{"flag": True}, {"flag": False}]}
    for job in plan_sweep(tmp_path, **choices, seed=[0, 1], steps=[100]):
        has_flag = job.seed == 0 and job.overrides["env_kwargs"]["flag"]
        metrics = {"estimated_success": 0.45} | ({"success": 0.8} if has_flag else {})
        files = write_evaluations(tmp_path, job, {50: metrics, 100: metrics})
        files.overview.write_text("not an image")
    figures, build_figure = [], plots._build_figure

    def record_figure(tasks):
        figures.append(build_figure(tasks))
        return figures[-1]

    monkeypatch.setattr(plots, "_build_figure", record_figure)
    page = rce_vision.compare(tmp_path)

    true_text, estimated_text = page.read_text().split("## mine:a (estimated success)")
    assert "| 40 (0 to 80) | 2 of 2 | 0: 80, 1: 0 |" in true_text
    assert "45" not in true_text
    assert estimated_text.count("IQM of estimated success") == estimated_text.count("| Method") == 3
    assert "| 45 (45 to 45) | 4 of 4 |" in estimated_text
    assert [
        {(axes.get_ylabel(), line.get_ydata()[-1]) for axes in figure.axes for line in axes.lines}
        for figure in figures
    ] == [{("Success", 0.4)}, {("Estimated success", 0.45)}]
    assert (page.parent / "estimated_curves.png").exists()
    assert {(row["measure"], row["iqm"]) for row in read_csv(page.parent / "table.csv")} == {
        ("eval/success", "0.4"),
        ("eval/estimated_success", "0.45"),
    }
    for name in ("runs.csv", "curves.csv"):
        scores = {
            (row["success"], row["estimated_success"]) for row in read_csv(page.parent / name)
        }
        assert scores == {("0.8", ""), ("0.0", ""), ("", "0.45")}


def test_variants_share_their_family_color_by_registry_entry_not_by_name(tmp_path):
    algos = ["vice", "vice-frozen", "mine:Loss", "mine:Loss-frozen"]
    plan_sweep(tmp_path, task=["clearing"], algo=algos)
    styles = plots._assign_styles(group_results(read_results(tmp_path))["clearing"])
    assert [styles[algo]["linestyle"] for algo in algos] == ["-", ":", "-", "-"]
    colors = [styles[algo]["color"] for algo in algos]
    assert colors[0] == colors[1]
    assert len(set(colors)) == 3


@given(st.text("ab1_*`[]()<>|&;~!#\\$=", min_size=1))
def test_escaped_text_renders_literally_in_a_table(text):
    tokens = (
        MarkdownIt("commonmark").enable("table").parse(f"| {_escape_markdown(text)} |\n| --- |")
    )
    (cell,) = (token for token in tokens if token.type == "inline")
    assert [(part.type, part.content) for part in cell.children] == [("text", text)]


@settings(max_examples=20)
@given(st.lists(st.integers(0, 100), min_size=2, max_size=12))
def test_iqm_is_the_mean_of_the_middle_half_and_its_interval_is_within_the_range(scores):
    trim_count, actual = len(scores) // 4, compute_iqm_interval(scores)
    middle_half = sorted(scores)[trim_count : len(scores) - trim_count]
    assert actual.iqm == pytest.approx(np.mean(middle_half))
    assert min(scores) - 1e-9 <= actual.low <= actual.high <= max(scores) + 1e-9
    assert compute_iqm_interval(scores[::-1]) == pytest.approx(actual)


def test_interval_has_the_theoretical_width_and_is_stratified_by_task():
    actual = compute_iqm_interval(np.random.default_rng(0).normal(size=400))
    standard_error = 1.09 / 400**0.5  # Of a normal sample's interquartile mean.
    assert actual.high - actual.low == pytest.approx(2 * 1.96 * standard_error, rel=0.15)
    assert compute_iqm_interval([0, 0], [1, 1]) == (0.5, 0.5, 0.5)


def test_labels_name_varied_settings_and_a_manually_extended_run_has_no_score(tmp_path):
    jobs = plan_sweep(tmp_path, task=["clearing", "random_size"], steps=[100])
    jobs += plan_sweep(tmp_path, task=["clearing"], steps=[50])
    for job in jobs:
        write_run(tmp_path, job, 0.5)
    tasks = group_results(read_results(tmp_path))
    assert [(group.label, group.scores) for groups in tasks.values() for group in groups] == [
        ("rce, steps=100", [0.5]),
        ("rce, steps=50", []),
        ("rce, steps=100", [0.5]),
    ]


def test_algorithm_that_needs_demonstrations_is_marked(tmp_path):
    choices = {"algo": ["rce", "bc"], "dataset": [tmp_path / "logs"], "offline": [True]}
    for job in plan_sweep(tmp_path, task=["clearing"], steps=[100], **choices):
        write_run(tmp_path, job, 0.5)
    page = rce_vision.compare(tmp_path).read_text()
    assert "| rce | 50" in page
    assert "| bc (needs demonstrations) | 50" in page
