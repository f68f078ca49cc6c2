"""The commands that write a dataset, and that extract examples from one."""

import contextlib
import itertools
import re
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from rce_vision.cli.options import (
    SCENE_SETTINGS,
    TASK_FLAGS,
    config_option,
    parse_path,
    version_option,
)
from rce_vision.cli.parsing import AccumulatingCommand, Command
from rce_vision.cli.settings import add_setting_options, drop_unset
from rce_vision.datasets.formats import MINARI
from rce_vision.examples.discovery import MAX_EXAMPLES
from rce_vision.settings.loading import resolve_config
from rce_vision.utils.filesystem import validate_unused_directory

_SENSOR_SETTINGS = {"cameras", "proprioception"}

_output_directory_option = click.option(
    "--out", required=True, type=parse_path, metavar="DIR", help="A new or empty directory."
)


@click.command(cls=Command)
@click.option(*TASK_FLAGS, metavar="TASK", help="A built-in task on which to record scripted play.")
@click.option("--run", type=parse_path, metavar="DIR", help="A run whose replay to write instead.")
@_output_directory_option
@click.option("--episodes", "episode_count", default=500, help="Number of episodes.")
@click.option("--solved-fraction", default=0.2, help="Fraction of the episodes that end solved.")
@click.option(
    "--noise", "noise_std", default=0.3, help="Standard deviation of the expert's action noise."
)
@click.option("--seed", default=0, help="Seeds the initial states and the noise.")
@config_option
@add_setting_options({*_SENSOR_SETTINGS, "image_size", *SCENE_SETTINGS})
@version_option
@click.pass_context
def make_dataset(
    context: click.Context, /, run: Path | None, out: Path, config: str | None, **options: Any
) -> None:
    """Write scripted play or a run's replay as a Minari dataset."""
    MINARI.validate_installed()
    validate_unused_directory(out)
    if run:
        for option in context.command.params:
            is_given = context.get_parameter_source(str(option.name)) is ParameterSource.COMMANDLINE
            if is_given and option.name not in ("run", "out"):
                raise click.UsageError(f"{option.opts[0]} does not apply to --run")

        from rce_vision.training.replay_export import export_replay

        print(f"Saved {export_replay(run, out, quiet=False)} episodes in {out}")
        return
    names = ("episode_count", "solved_fraction", "noise_std", "seed")
    play_options = {name: options.pop(name) for name in names}
    spec = resolve_config(config, **drop_unset(options)).env_spec

    from rce_vision.datasets.scripted_play import record_scripted_play

    solved_indices = record_scripted_play(spec, out, **play_options, quiet=False)
    print(
        f"Saved {play_options['episode_count']} episodes in {out}; {len(solved_indices)} end "
        f"solved (solved_episodes in {MINARI.metadata_file})."
    )


def _parse_episode_range(text: str) -> range:
    match = re.fullmatch(r"(\d+)(?:-(\d+))?", text)
    indices = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
    if not indices or indices[MAX_EXAMPLES:]:
        raise click.BadParameter(
            f"expected an index, or a range of up to {MAX_EXAMPLES} such as 10-20, not {text!r}"
        )
    return indices


@click.command(cls=AccumulatingCommand)
@click.option(
    "--dataset", required=True, type=parse_path, metavar="DIR", help="A Minari or LeRobot dataset."
)
@click.option(
    "--episodes",
    required=True,
    multiple=True,
    type=_parse_episode_range,
    metavar="INDEX|FIRST-LAST...",
    help="The episodes that end solved, such as 3 7 10-20.",
)
@click.option("--last-frames", default=1, help="Number of frames from the end of each episode.")
@_output_directory_option
@click.option(
    *TASK_FLAGS,
    metavar="TASK",
    help="The environment of the run that will use the examples, if any.",
)
@config_option
@add_setting_options({*_SENSOR_SETTINGS, "observation_type", "env_kwargs", "dataset_keys"})
@version_option
def extract_examples(
    dataset: Path,
    episodes: tuple[range, ...],
    last_frames: int,
    out: Path,
    config: str | None,
    **options: Any,
) -> None:
    """Save the last frames of a dataset's episodes as success examples."""
    validate_unused_directory(out)
    settings = resolve_config(config, dataset=dataset, **drop_unset(options))

    from rce_vision.datasets import example_extraction

    with settings.env_spec.make() if settings.has_env else contextlib.nullcontext() as env:
        interface = env.interface if env else None
    count = example_extraction.extract_examples(
        dataset,
        itertools.chain(*episodes),
        out,
        settings.env_spec,
        interface,
        keys=settings.dataset_keys,
        last_frame_count=last_frames,
        quiet=False,
    )
    print(f"Saved {count} examples in {out}")
