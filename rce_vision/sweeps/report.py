"""A sweep's report: learning curves, and tables as Markdown and CSV.

True and estimated success never share a statistic, a table or a plot.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from rce_vision.settings.algorithms import is_privileged
from rce_vision.sweeps.containment import validate_contained
from rce_vision.sweeps.plots import write_figure
from rce_vision.sweeps.results import JobResult, SweepResults
from rce_vision.sweeps.statistics import RunGroup, compute_iqm_interval, group_results
from rce_vision.utils.filesystem import validate_unused_directory, write_atomically

Table = Iterator[Sequence[object]]
"""A header, then rows."""

_GroupsByTask = Mapping[str, Sequence[RunGroup]]

_FIGURE_NAMES = ("curves", "estimated_curves")
"""The second is written only if a sweep has both true and estimated success."""

_LEGEND = """\
Scores are those of the final policies, in percent. The IQM is the mean of the middle half of the
seeds (of all, if there are under four), with a 95% bootstrap interval, which is too narrow when
seeds are few. Curves show the IQM over the seeds' range.
"""
_ESTIMATE_NOTE = """\
No run of this environment reported a success flag, so these scores are estimates from the examples.
"""


def compare(sweep: str | Path, out: str | Path | None = None) -> Path:
    """Write a report on a sweep, whether or not it is finished.

    Args:
        sweep: The sweep directory.
        out: A new or empty directory. By default, `report/` in the sweep directory.

    Returns:
        The path of `report.md`. The plots and the CSV files are in the same directory.
    """
    sweep_directory = Path(sweep).expanduser()
    tasks = group_results(SweepResults(sweep_directory).list_results())
    directory = _create_report_directory(sweep_directory, out)

    partitions = _partition_by_metric(tasks)
    lines = ["# Comparison\n", *_write_figures(partitions, directory), _LEGEND]
    for partition in partitions:
        lines += _format_sections(partition)
    groups = _flatten_groups(tasks)
    _write_csv(directory / "table.csv", _build_summary_csv(groups))
    _write_csv(directory / "runs.csv", _build_runs_csv(groups))
    _write_csv(directory / "curves.csv", _build_curves_csv(groups))
    with write_atomically(page := directory / "report.md") as partial:
        partial.write_text("\n".join(lines), encoding="utf-8")
    return page


def format_markdown_table(table: Table) -> str:
    """Format a table as Markdown. Cells are not escaped."""
    header, *rows = table
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, cells))} |\n" for cells in lines)


def _create_report_directory(sweep_directory: Path, out: str | Path | None) -> Path:
    default = sweep_directory / "report"
    directory = default if out is None else Path(out).expanduser()
    if directory.resolve() == default.resolve():
        validate_contained(sweep_directory, [default, *default.glob("*")])
    else:
        validate_unused_directory(directory)
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def _flatten_groups(tasks: _GroupsByTask) -> list[RunGroup]:
    return [group for groups in tasks.values() for group in groups]


def _partition_by_metric(tasks: _GroupsByTask) -> list[_GroupsByTask]:
    """Return the groups with true success, then those with estimates. Omit an empty partition."""
    partitions: dict[bool, dict[str, list[RunGroup]]] = {False: {}, True: {}}
    for group in _flatten_groups(tasks):
        partitions[group.is_estimated].setdefault(group.task, []).append(group)
    return [partition for partition in partitions.values() if partition]


def _write_figures(partitions: Sequence[_GroupsByTask], directory: Path) -> list[str]:
    """Write a figure for each partition, and return the Markdown that embeds them."""
    lines = []
    for index, name in enumerate(_FIGURE_NAMES):
        files = [directory / f"{name}.png", directory / f"{name}.pdf"]
        if index < len(partitions):
            write_figure(partitions[index], files)
            label = _flatten_groups(partitions[index])[0].runs[0].metric_label
            lines.append(f"![Learning curves: {label}]({name}.png)\n")
        else:
            for file in files:  # From an earlier report.
                file.unlink(missing_ok=True)
    return lines


def _format_sections(tasks: _GroupsByTask) -> Iterator[str]:
    """Format a section for each task, and one for all. The tasks must have the same metric."""
    all_groups = _flatten_groups(tasks)
    is_estimated = all_groups[0].is_estimated
    suffix = " (estimated success)" if is_estimated else ""
    for task, groups in tasks.items():
        yield f"## {_escape_markdown(task)}{suffix}\n"
        if settings := groups[0].task_settings:
            yield f"Settings: {_escape_markdown(settings)}.\n"
        if is_estimated:
            yield _ESTIMATE_NOTE
        yield from _format_tables(_build_task_table, groups)
        if failures := [
            f"{group.label}, seed {run.job.seed}, failed: {run.error}"
            for group in groups
            for run in group.runs
            if run.error
        ]:
            yield "".join(f"- {_escape_markdown(failure)}\n" for failure in failures)
    common_labels = set.intersection(
        *({group.label for group in task_groups} for task_groups in tasks.values())
    )
    if len(tasks) > 1 and common_labels:
        yield f"## All tasks{suffix}\n"
        yield f"Pooled over {_escape_markdown(', '.join(tasks))}, each with its own settings.\n"
        pooled = [group for group in all_groups if group.label in common_labels]
        yield from _format_tables(_build_pooled_table, pooled)


def _format_tables(
    build_table: Callable[[Sequence[RunGroup]], Table], groups: Sequence[RunGroup]
) -> Iterator[str]:
    """Format a table of the algorithms that learn from examples, and one of the privileged."""
    if unprivileged := [group for group in groups if not is_privileged(group.algo)]:
        yield format_markdown_table(build_table(unprivileged))
    if privileged := [group for group in groups if is_privileged(group.algo)]:
        yield "Privileged references, which read the simulator:\n"
        yield format_markdown_table(build_table(privileged))


def _make_header(group: RunGroup) -> tuple[str, ...]:
    statistic = "IQM of estimated success" if group.is_estimated else "IQM"
    return "Method", f"{statistic} (95% interval)", "Runs scored"


def _build_task_table(groups: Sequence[RunGroup]) -> Table:
    yield *_make_header(groups[0]), "By seed"
    for group in groups:
        seeds = ", ".join(f"{run.job.seed}: {run.format_score()}" for run in group.runs)
        yield _escape_markdown(group.display_label), *_format_statistics([group]), seeds


def _build_pooled_table(groups: Sequence[RunGroup]) -> Table:
    yield _make_header(groups[0])
    for label in dict.fromkeys(group.label for group in groups):
        matching = [group for group in groups if group.label == label]
        yield _escape_markdown(matching[0].display_label), *_format_statistics(matching)


def _format_statistics(groups: Sequence[RunGroup]) -> tuple[str, str]:
    """Return the IQM and the run count. Unscored runs can be the worst, so add a lower bound."""
    scored_count = sum(len(group.scores) for group in groups)
    planned_count = sum(len(group.runs) for group in groups)
    text = "none"
    if all(group.scores for group in groups):
        text = str(compute_iqm_interval(*(group.scores for group in groups)))
    if 0 < scored_count < planned_count:
        worst_case = compute_iqm_interval(*(group.worst_case_scores for group in groups)).iqm
        text += f"; {100 * worst_case:.0f} with the others as 0"
    return text, f"{scored_count} of {planned_count}"


def _build_summary_csv(groups: Iterable[RunGroup]) -> Table:
    yield (
        *("task", "task_settings", "method", "is_privileged", "runs_planned", "runs_scored"),
        *("iqm", "interval_low", "interval_high", "iqm_with_unscored_as_0", "measure"),
    )
    for group in groups:
        yield (
            *(group.task, group.task_settings, group.label, is_privileged(group.algo)),
            *(len(group.runs), len(group.scores)),
            *(compute_iqm_interval(group.scores) if group.scores else (None, None, None)),
            *(compute_iqm_interval(group.worst_case_scores).iqm, group.runs[0].metric),
        )


def _build_runs_csv(groups: Iterable[RunGroup]) -> Table:
    yield (
        *("task", "method", "seed", "state", "measure"),
        *("success", "folder", "error", "estimated_success"),
    )
    for key, run in _iterate_runs(groups):
        yield (
            *(*key, run.state, run.metric),
            *(run.success, run.job.name, run.error, run.estimated_success),
        )


def _build_curves_csv(groups: Iterable[RunGroup]) -> Table:
    yield "task", "method", "seed", "env_step", "wall_s", "episodes", "success", "estimated_success"
    for key, run in _iterate_runs(groups):
        for row in run.evaluations:
            scores = (None, row.get(run.metric)) if run.is_estimated else (row[run.metric], None)
            yield *key, *map(row.get, ("env_step", "wall_s", "eval/episodes")), *scores


def _iterate_runs(groups: Iterable[RunGroup]) -> Iterator[tuple[tuple[str, str, int], JobResult]]:
    """Yield each run with its task, label and seed."""
    for group in groups:
        for run in group.runs:
            yield (group.task, group.label, run.job.seed), run


def _write_csv(file: Path, table: Table) -> None:
    with write_atomically(file) as partial, partial.open("w", encoding="utf-8", newline="") as text:
        csv.writer(text).writerows(map(_format_csv_cell, row) for row in table)


def _format_csv_cell(value: object) -> object:
    """Round a float, and quote text that a spreadsheet would evaluate as a formula."""
    if isinstance(value, float):
        return round(value, 4)
    return re.sub(r"^(?=\s*[=+@-])", "'", value) if isinstance(value, str) else value


def _escape_markdown(text: str) -> str:
    """An underscore inside a word is not markup, so it is left unescaped."""
    return re.sub(
        r"[\\`*\[\]<>|&~$!#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split())
    )
