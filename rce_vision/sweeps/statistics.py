"""Final scores aggregated over seeds: interquartile means (IQM), with bootstrap intervals."""

import collections
import dataclasses
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from rce_vision.settings.algorithms import ALGORITHMS, format_algorithm_name
from rce_vision.sweeps.results import JobResult

_RESAMPLE_COUNT = 5000


class IqmInterval(NamedTuple):
    """An interquartile mean and its 95% confidence interval."""

    iqm: float
    low: float | None
    high: float | None

    def __str__(self) -> str:
        if self.low is None or self.high is None:
            return f"{100 * self.iqm:.0f}"
        return f"{100 * self.iqm:.0f} ({100 * self.low:.0f} to {100 * self.high:.0f})"


def compute_iqm(*samples: Any, axis: int = -1) -> Any:
    """Return the mean of the middle half of `samples`, concatenated along `axis`."""
    return stats.trim_mean(np.concatenate(samples, axis), 0.25, axis)


def compute_iqm_interval(*task_scores: Sequence[float]) -> IqmInterval:
    """Return the IQM of all scores, with a percentile bootstrap that is stratified by task.

    Args:
        *task_scores: For each task, the score of each seed. An interval needs two in each.
    """
    iqm = float(compute_iqm(*task_scores))
    if min(map(len, task_scores)) < 2:
        return IqmInterval(iqm, None, None)
    low, high = stats.bootstrap(
        list(map(sorted, task_scores)),
        compute_iqm,
        n_resamples=_RESAMPLE_COUNT,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return IqmInterval(iqm, float(low), float(high))


@dataclasses.dataclass(frozen=True)
class RunGroup:
    """The seeds of one task, algorithm and variant. They all have the same metric."""

    task: str
    task_settings: str
    """The settings that all runs of the task share, which `label` omits."""
    label: str
    runs: list[JobResult]

    @property
    def algo(self) -> str:
        return self.runs[0].job.algo

    @property
    def display_label(self) -> str:
        """`label` for a table or a legend, marked if the algorithm needs demonstrations."""
        return self.label.replace(self.algo, format_algorithm_name(self.algo), 1)

    @property
    def is_estimated(self) -> bool:
        return self.runs[0].is_estimated

    @property
    def scores(self) -> list[float]:
        return [run.score for run in self.runs if run.score is not None]

    @property
    def worst_case_scores(self) -> list[float]:
        """The score of every run, with 0 for a run that has none."""
        return [run.score or 0 for run in self.runs]

    @property
    def unscored_runs(self) -> list[JobResult]:
        return [run for run in self.runs if run.score is None]


def group_results(results: Iterable[JobResult]) -> dict[str, list[RunGroup]]:
    """Return each task's groups. A label names the settings that vary within any task."""
    runs_by_task = _group_by(results, lambda run: run.job.task)
    varied_names = {
        name
        for first, *others in runs_by_task.values()
        for other in others
        for name, _ in first.job.variant.items() ^ other.job.variant.items()
    }
    groups = {}
    for task, runs in runs_by_task.items():
        runs.sort(key=lambda run: _get_algorithm_index(run.job.algo))
        runs_by_group = _group_by(runs, lambda run: f"{run.job.group} {run.metric}")
        groups[task] = [_make_group(seeds, varied_names) for seeds in runs_by_group.values()]
    return groups


def _get_algorithm_index(algo: str) -> int:
    """Code references, and names that this process has not registered, come last."""
    return list(ALGORITHMS).index(algo) if algo in ALGORITHMS else len(ALGORITHMS)


def _make_group(runs: Sequence[JobResult], varied_names: Container[str]) -> RunGroup:
    job = runs[0].job
    settings = {f"{name}={value}": name in varied_names for name, value in job.variant.items()}
    return RunGroup(
        task=job.task,
        task_settings=", ".join(setting for setting, varies in settings.items() if not varies),
        label=", ".join([job.algo, *(setting for setting, varies in settings.items() if varies)]),
        runs=sorted(runs, key=lambda run: run.job.seed),
    )


def _group_by(
    results: Iterable[JobResult], get_key: Callable[[JobResult], str]
) -> dict[str, list[JobResult]]:
    groups = collections.defaultdict(list)
    for result in results:
        groups[get_key(result)].append(result)
    return groups
