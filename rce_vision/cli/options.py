"""Options and argument types that several commands share."""

from pathlib import Path
from typing import Any

import click
import pydantic

import rce_vision
from rce_vision.errors import format_validation_error
from rce_vision.runs.directory import RunFiles
from rce_vision.settings.loading import PRESETS
from rce_vision.settings.schema import Options

PROGRAM = "rce-vision"
TASK_FLAGS = ("--task", "--env")
SCENE_SETTINGS = {"rendering", "goal_marker", "viewpoint", "perturbations"}
PRECEDENCE_HELP = (
    "Flags override --config, which overrides the defaults. A task or an algorithm can have its "
    "own defaults, in configs/, and some of an external environment's follow its episode length."
)


def parse_path(text: str) -> Path:
    return Path(text).expanduser()


def parse_run(text: str) -> Path:
    run = parse_path(text)
    if not (run.is_file() or RunFiles(run).policy.is_file()):
        raise click.BadParameter(f"there is no saved policy at {RunFiles(run).policy}")
    return run


def parse_mapping(text: str) -> dict[str, Any]:
    try:
        return pydantic.TypeAdapter(Options).validate_python(text)
    except pydantic.ValidationError as error:
        raise click.BadParameter(format_validation_error(error)) from error


version_option = click.version_option(rce_vision.__version__, message=f"{PROGRAM} %(version)s")
run_argument = click.argument("run", type=parse_run)
config_option = click.option(
    "--config", metavar="FILE", help=f"A YAML file of settings, or a preset: {', '.join(PRESETS)}."
)
encoder_option = click.option(
    "--encoder", metavar="MODULE:CLASS", help="Required if the run used a custom encoder."
)
