"""The commands that generate and check example sets."""

from pathlib import Path
from typing import Any

import click

import rce_vision
from rce_vision.cli.options import SCENE_SETTINGS, TASK_FLAGS, parse_path, version_option
from rce_vision.cli.parsing import Command
from rce_vision.cli.settings import add_setting_options, drop_unset
from rce_vision.envs.resolution import (
    PIXEL_CHOICES,
)
from rce_vision.envs.tasks.corruption import CorruptionConfig
from rce_vision.settings.loading import resolve_config
from rce_vision.utils.filesystem import validate_absent, validate_unused_directory


@click.command(cls=Command)
@click.option(
    *TASK_FLAGS, required=True, metavar="TASK", help="A built-in task, such as drawer-close-v3."
)
@click.option(
    "--out", required=True, type=parse_path, metavar="DIR", help="A new or empty directory."
)
@click.option("--count", default=200, help="Number of examples.")
@click.option("--seed", default=0, help="Seeds the sampled states.")
@click.option("--image-size", default=64, help="Height and width of an image, in pixels.")
@add_setting_options({"cameras", "proprioception", *SCENE_SETTINGS, *CorruptionConfig.model_fields})
@version_option
def make_examples(
    task: str, out: Path, count: int, seed: int, image_size: int, **options: Any
) -> None:
    """Generate images or state vectors of a solved task."""
    config = resolve_config(task=task, **drop_unset(options))
    validate_unused_directory(out)

    from rce_vision.examples.discovery import CONTACT_SHEET_FILENAME
    from rce_vision.examples.generation import generate_examples, save_examples

    spec = config.env_spec._replace(image_size=image_size)
    examples = generate_examples(spec, count, seed, config.corruption, quiet=False)
    save_examples(examples, out, spec, seed, config.corruption)
    print(f"Saved {len(examples)} examples. Preview: {out / CONTACT_SHEET_FILENAME}")


@click.command(cls=Command)
@click.option(*TASK_FLAGS, required=True, metavar="TASK", help=f"One of: {PIXEL_CHOICES}.")
@click.option(
    "--examples", required=True, metavar="PATH", help="A directory, a video or a .npy file."
)
@click.option(
    "--out",
    type=parse_path,
    metavar="FILE",
    help="A new PNG file that shows the examples beside the environment's observations.",
)
@add_setting_options({"env_kwargs", "cameras", "proprioception", "image_size", *SCENE_SETTINGS})
@version_option
def check_examples(task: str, examples: str, out: Path | None, **options: Any) -> None:
    """Compare examples with an environment's observations.

    The exit status is 1 if there is a warning.
    """
    if out:
        validate_absent(out)

    from rce_vision.utils.visualization import write_image

    result = rce_vision.check_examples(task, examples, **drop_unset(options))
    print(f"{result.count} examples, of which {result.duplicate_count} are duplicates.")
    if not result.mismatches:
        print("No image region is static, so camera, lighting and background were not compared.")
    elif not result.findings:
        print("Camera, lighting and background show no mismatch.")
    for warning in result.findings:
        print(warning)
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_image(out, result.picture)
    print(f"Saved the comparison: {out}" if out else "Add --out check.png to save the comparison.")
    if result.findings:
        raise SystemExit(1)
