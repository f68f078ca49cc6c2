"""The panel definitions that `report.html` and the W&B view share."""

from pathlib import Path
from typing import NamedTuple

from rce_vision.runs.directory import RunFiles
from rce_vision.runs.metrics import Row


class Chart(NamedTuple):
    """A line chart with one line for each metric in `keys`."""

    title: str
    keys: tuple[str, ...]
    description: str
    x_key: str = "env_step"
    y_range: tuple[float, float] | None = None
    is_optional: bool = False
    """Whether the report omits the chart if the run logs none of its keys."""


class MediaPanel(NamedTuple):
    """An image or a video of an evaluation. `key` is its name in W&B."""

    title: str
    key: str
    file_name: str
    description: str

    @property
    def is_video(self) -> bool:
        return self.file_name.endswith(".mp4")


# An estimate never shares a chart with true success.
_TRUE_SUCCESS_KEYS = ("eval/success", "eval/any_step_success")
_ESTIMATED_SUCCESS_KEYS = (
    "eval/estimated_success",
    "eval/estimated_success_low",
    "eval/estimated_success_high",
)
_RATE_RANGE = (-0.02, 1.02)

SECTIONS = {
    "Performance": (
        Chart(
            "Success by steps",
            _TRUE_SUCCESS_KEYS,
            "Any-step success far above success means that the policy leaves the goal again.",
            y_range=_RATE_RANGE,
            is_optional=True,
        ),
        Chart(
            "Success by time",
            _TRUE_SUCCESS_KEYS,
            "Wall time in seconds, excluding the time between a stop and a resume.",
            x_key="wall_s",
            y_range=_RATE_RANGE,
            is_optional=True,
        ),
        Chart(
            "Estimated success by steps",
            _ESTIMATED_SUCCESS_KEYS,
            "The success model's estimate, between the bounds of its interval.",
            y_range=_RATE_RANGE,
            is_optional=True,
        ),
        Chart(
            "Estimated success by time",
            _ESTIMATED_SUCCESS_KEYS,
            "The same estimate, against wall time in seconds.",
            x_key="wall_s",
            y_range=_RATE_RANGE,
            is_optional=True,
        ),
        Chart(
            "Metric of the RCE paper",
            ("eval/progress", "eval/task_return"),
            "State tasks: the reduction in distance to the goal in meters, or the Adroit return.",
            is_optional=True,
        ),
        Chart(
            "Action error on held-out episodes",
            ("offline/action_error",),
            "Offline runs: the mean squared difference from the logged actions.",
            is_optional=True,
        ),
        Chart(
            "Value on held-out episodes",
            ("offline/final_value", "offline/example_value"),
            "Offline runs: episodes that solve the task should end near the examples' value.",
            is_optional=True,
        ),
        Chart(
            "Throughput",
            ("speed/steps_per_s", "speed/updates_per_s"),
            "It drops during evaluations and snapshots.",
        ),
    ),
    "Critic diagnostics": (
        Chart(
            "Logits in training",
            ("train/example_logit", "train/replay_logit"),
            "Replay logits that approach example logits while success falls mean overestimation.",
        ),
        Chart(
            "Logits in evaluation",
            ("eval/example_logit", "eval/held_out_logit", "eval/episode_logit"),
            "Held-out logits far below the training examples' logits mean overfitting.",
        ),
        Chart(
            "Outlier examples",
            ("train/doubted_share",),
            "The fraction excluded as probably unsolved. With correct examples it nears zero.",
            y_range=(-0.01, 0.51),
        ),
        Chart(
            "Rank correlation",
            ("eval/rank_correlation",),
            "Spearman correlation between the logits of states and their true future success.",
            y_range=(-1, 1),
        ),
    ),
    "Optimization": (
        Chart("Critic loss", ("train/classifier_loss",), "It can rise as the policy improves."),
        Chart("Actor loss", ("train/actor_loss",), "It falls as the policy's value rises."),
        Chart("Clipped targets", ("train/capped_share",), "The fraction that max_odds clipped."),
        Chart(
            "Auxiliary losses",
            (
                *("train/cloning_loss", "train/failure_loss"),
                *("train/gradient_penalty", "train/goal_classifier_loss"),
            ),
            "The terms that a dataset or a set of failures adds.",
            is_optional=True,
        ),
    ),
}
OTHER_METRICS_SECTION = "Other metrics"
_UNPLOTTED_KEYS = {
    "env_step",
    "sim_step",
    "wall_s",
    "train/updates",
    "eval/episodes",
    "eval/abstention",
    "speed/evaluation_s",
}

MEDIA_SECTION = "Episodes and images"
VIDEO = MediaPanel(
    "Evaluation episodes",
    "eval/video",
    "episodes.mp4",
    "The line under each episode is the critic's logit. A green border marks true success.",
)
COMPARISON = MediaPanel(
    "Examples and replay",
    "examples",
    "examples.png",
    "Examples, beside the final frames of the latest training episodes.",
)
SALIENCY = MediaPanel(
    "Saliency",
    "eval/saliency",
    "saliency.png",
    "Yellow pixels have the largest effect on the critic's logit, or on the action.",
)
MEDIA_PANELS = (VIDEO, COMPARISON, SALIENCY)
HELD_OUT_VALUES_KEY = "offline/values"
"""The name in W&B of an offline run's plot of values along held-out episodes."""


def select_charts(logged_keys: set[str]) -> dict[str, list[Chart]]:
    """Return the charts of a run's report, by section title.

    A logged metric that no chart in `SECTIONS` shows, such as a user's, gets a chart of its own.
    """
    plotted_keys = {key for charts in SECTIONS.values() for chart in charts for key in chart.keys}
    other_keys = sorted(logged_keys - plotted_keys - _UNPLOTTED_KEYS)
    sections = {
        title: [chart for chart in charts if not chart.is_optional or logged_keys & {*chart.keys}]
        for title, charts in SECTIONS.items()
    }
    if other_keys:
        sections[OTHER_METRICS_SECTION] = [Chart(key, (key,), "") for key in other_keys]
    return sections


def is_evaluation(row: Row) -> bool:
    return "eval/episodes" in row


def find_media_files(row: Row, files: RunFiles) -> dict[MediaPanel, Path]:
    """Return the existing images and video of the evaluation that `row` records, if it is one."""
    if not is_evaluation(row):
        return {}
    paths = {
        panel: files.get_media_directory(row["env_step"]) / panel.file_name
        for panel in MEDIA_PANELS
    }
    return {panel: path for panel, path in paths.items() if path.exists()}
