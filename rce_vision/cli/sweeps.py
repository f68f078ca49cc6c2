"""The commands that train and compare many runs."""

import importlib.util
from pathlib import Path
from typing import Any

import click

import rce_vision
from rce_vision.cli.options import (
    PRECEDENCE_HELP,
    config_option,
    parse_path,
    version_option,
)
from rce_vision.cli.parsing import Command, MultiValueCommand
from rce_vision.cli.settings import add_setting_options, drop_unset
from rce_vision.envs.resolution import (
    CHOICES,
)
from rce_vision.errors import RceVisionError
from rce_vision.settings.algorithms import ALGORITHMS
from rce_vision.settings.schema import Config
from rce_vision.tracking.wandb_client import DEFAULT_PROJECT

_SWEEP_SETTINGS = Config.model_fields.keys() - {"task", "algo", "seed"}


@click.command(cls=MultiValueCommand, epilog=PRECEDENCE_HELP)
@click.option("--tasks", multiple=True, metavar="TASK...", help=f"Any of: {CHOICES}.")
@click.option(
    "--algos",
    multiple=True,
    metavar="ALGO...",
    help=f"Any of: {', '.join(ALGORITHMS)} or module:Class. [default: rce]",
)
@click.option("--seeds", multiple=True, metavar="INTEGER...", help="Random seeds. [default: 0]")
@click.option(
    "--out",
    required=True,
    type=parse_path,
    metavar="DIR",
    help="A new directory, or a sweep to resume or extend.",
)
@config_option
@click.option("--jobs", type=int, help="Number of concurrent runs. [default: one for each core]")
@click.option("--ray-address", metavar="HOST:PORT|auto", help="A Ray cluster to run on.")
@click.option(
    "--gpus-per-run",
    type=float,
    help="GPUs that each run reserves on Ray. [default: 0.25 if the cluster has GPUs]",
)
@add_setting_options(_SWEEP_SETTINGS, multiple=True)
@version_option
def sweep(tasks: tuple[str, ...], out: Path, **options: Any) -> None:
    """Train a grid of tasks, algorithms, seeds and settings.

    Each setting takes one value or several, as in --gamma 0.85 0.9. The exit status is 1 if a run
    fails.
    """
    results = rce_vision.sweep(tasks or None, out, **drop_unset(options))
    failures = [result for result in results if result.state != "finished"]
    print(f"{len(results) - len(failures)} of {len(results)} runs are finished, in {out}")
    for failure in failures:
        print(f"Failed: {failure.job.name}: {failure.error}")
    if failures:
        print("Each run's log is beside its directory. The same command retries the failed runs.")
        raise SystemExit(1)


@click.command(cls=Command)
@click.argument("sweep_directory", type=parse_path)
@click.option(
    "--out",
    type=parse_path,
    metavar="DIR",
    help="A new directory. [default: SWEEP_DIRECTORY/report]",
)
@version_option
def report(sweep_directory: Path, out: Path | None) -> None:
    """Plot a sweep's learning curves and tabulate its results."""
    report_file = rce_vision.compare(sweep_directory, out)
    text = report_file.read_text(encoding="utf-8")
    print(text[text.index("## ") :])
    print(f"Saved report.md, curves.png, curves.pdf and CSV files in {report_file.parent}")


@click.command(cls=Command)
@click.option("--entity", help="A user or team. [default: WANDB_ENTITY, or your default entity]")
@click.option("--project", help=f"A project. [default: WANDB_PROJECT, or {DEFAULT_PROJECT}]")
@version_option
def make_dashboard(entity: str | None, project: str | None) -> None:
    """Create a saved view of the runs in a W&B project."""
    if not importlib.util.find_spec("wandb_workspaces"):
        raise RceVisionError("this needs the `dashboard` extra: pip install '.[dashboard]'")

    from rce_vision.tracking.wandb_workspace import save_workspace

    print(f"Saved the view: {save_workspace(entity, project)}")
