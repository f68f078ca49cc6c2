"""The commands that train one run."""

from pathlib import Path
from typing import Any

import click

from rce_vision.cli.options import (
    PRECEDENCE_HELP,
    TASK_FLAGS,
    config_option,
    parse_path,
    version_option,
)
from rce_vision.cli.parsing import AccumulatingCommand
from rce_vision.cli.settings import add_setting_options, drop_unset
from rce_vision.envs.registry import TASKS, ObservationType
from rce_vision.envs.resolution import (
    PIXEL_CHOICES,
    STATE_CHOICES,
)
from rce_vision.errors import RceVisionError
from rce_vision.runs.directory import RunFiles
from rce_vision.settings.loading import load_run_config, read_user_settings
from rce_vision.settings.schema import PIXEL_SETTINGS, Config
from rce_vision.training.run_spec import resolve_run_spec

_TRAIN_SCRIPTS = {"pixels": "train_pixels.py", "state": "train_state.py"}
_TRAIN_SETTINGS = Config.model_fields.keys() - {"task", "observation_type"}

_run_directory_option = click.option(
    "--out",
    type=parse_path,
    metavar="DIR",
    help="The run directory. [default: a new one in runs/]",
)
# A W&B sweep agent passes `--resume=True`, which a plain boolean flag would reject.
_resume_option = click.option(
    "--resume",
    type=bool,
    is_flag=False,
    flag_value=True,
    default=False,
    metavar="[true|false]",
    show_default=False,
    help="Continue the run in --out, or start it. A larger --steps extends it.",
)


@click.command(cls=AccumulatingCommand, epilog=PRECEDENCE_HELP)
@click.option(*TASK_FLAGS, metavar="TASK", help=f"One of: {PIXEL_CHOICES}.")
@_run_directory_option
@config_option
@_resume_option
@add_setting_options(_TRAIN_SETTINGS)
@version_option
def train_pixels(**options: Any) -> None:
    """Train a policy from images of success."""
    _run_training("pixels", **options)


@click.command(cls=AccumulatingCommand, epilog=PRECEDENCE_HELP)
@click.option(
    *TASK_FLAGS,
    metavar="TASK",
    help=f"One of: {STATE_CHOICES}, a Gymnasium id, or module:function.",
)
@_run_directory_option
@config_option
@_resume_option
@add_setting_options(_TRAIN_SETTINGS - PIXEL_SETTINGS, "state")
@version_option
def train_state(**options: Any) -> None:
    """Train a policy from state vectors of success."""
    _run_training("state", **options)


def _run_training(
    observation_type: ObservationType,
    /,
    *,
    config: str | None,
    out: Path | None,
    resume: bool,
    **options: Any,
) -> None:
    overrides = drop_unset(options)
    user_settings = read_user_settings(config, overrides)
    if isinstance(task := user_settings.get("task"), str):
        required_type = user_settings.get("observation_type", observation_type)
        overrides["observation_type"] = required_type
        if task in TASKS:
            required_type = TASKS[task].observation_type
        elif resume and out and RunFiles(out).contains_run():
            required_type = load_run_config(RunFiles(out).config).observation_type
        if required_type != observation_type and (script := _TRAIN_SCRIPTS.get(str(required_type))):
            raise RceVisionError(f"{task} is learned from {required_type}: use {script}")
    elif user_settings.get("dataset") and not user_settings.get("init_from"):
        # Any other run without a task takes its observation type from a stored run.
        overrides["observation_type"] = user_settings.get("observation_type", observation_type)
    run_spec = resolve_run_spec(config, overrides, out, resume=resume)

    from rce_vision.training.launcher import run_training

    result = run_training(run_spec)
    if result.score.episodes:  # An offline run can have no environment to evaluate in.
        print(f"Final {result.score} over {result.score.episodes} episodes.")
    if result.score.episodes and result.score.success is None:
        final_images = RunFiles(result.folder).final_frames
        print(f"The environment reported no success flag. Inspect the final images: {final_images}")
    print(f"Report (report.html), policy, video, metrics and examples: {result.folder}")
    if result.wandb_location:
        print(f"W&B: {result.wandb_location}")
