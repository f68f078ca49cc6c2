"""The saved W&B workspace view."""

import os

import wandb
from wandb_workspaces import workspaces
from wandb_workspaces.reports import v2 as reports

from rce_vision.errors import RceVisionError
from rce_vision.tracking import panels
from rce_vision.tracking.wandb_client import DEFAULT_PROJECT, TIMEOUT_SECONDS


def build_workspace(entity: str, project: str) -> workspaces.Workspace:
    """Group runs by task and algorithm, so each curve is a mean over seeds with its range."""
    first_section, *other_sections = (
        workspaces.Section(
            name=title, panels=[_build_line_plot(chart) for chart in charts], is_open=True
        )
        for title, charts in panels.SECTIONS.items()
    )
    media_section = workspaces.Section(
        name=panels.MEDIA_SECTION,
        panels=[
            reports.MediaBrowser(title=panel.title, media_keys=[panel.key])
            for panel in panels.MEDIA_PANELS
        ],
        is_open=True,
    )
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="rce-vision",
        auto_generate_panels=True,  # For the metrics of users' callbacks and objectives.
        sections=[first_section, media_section, *other_sections],
        settings=workspaces.WorkspaceSettings(x_axis="env_step"),
        runset_settings=workspaces.RunsetSettings(
            groupby=[workspaces.Config("task"), workspaces.Config("algo")]
        ),
    )


def _build_line_plot(chart: panels.Chart) -> reports.LinePlot:
    return reports.LinePlot(
        title=chart.title,
        x=chart.x_key,
        y=list(chart.keys),
        range_y=chart.y_range or (None, None),
        groupby_aggfunc="mean",
        groupby_rangefunc="minmax",
    )


def save_workspace(entity: str | None, project: str | None) -> str:
    """Save a new view, without changing the project's other views, and return its URL."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    project = project or os.environ.get("WANDB_PROJECT", DEFAULT_PROJECT)
    try:
        if not wandb.login(prompt=False, verify=False):
            raise RceVisionError("a W&B view needs an account: run `wandb login` first")
        api = wandb.Api(timeout=TIMEOUT_SECONDS)
        entity = entity or os.environ.get("WANDB_ENTITY") or api.default_entity
        if not entity:
            raise RceVisionError("your W&B account has no default entity; give --entity")
        return str(build_workspace(entity, project).save().url)
    except wandb.Error as error:
        raise RceVisionError(
            f"W&B did not save the view in {project!r}, which must already exist: {error}"
        ) from error
