"""The commands that evaluate and export a trained run."""

import csv
import json
import sys
from pathlib import Path
from typing import Any

import click

import rce_vision
from rce_vision.cli.options import (
    TASK_FLAGS,
    encoder_option,
    parse_mapping,
    parse_path,
    run_argument,
    version_option,
)
from rce_vision.cli.parsing import AccumulatingCommand, Command
from rce_vision.envs.perturbations import PERTURBATIONS
from rce_vision.utils.filesystem import validate_absent, validate_unused_directory


@click.command(cls=AccumulatingCommand)
@run_argument
@click.option(
    *TASK_FLAGS,
    metavar="TASK",
    help="Required if the run used module:function. [default: the run's task]",
)
@click.option(
    "--env-kwargs",
    type=parse_mapping,
    metavar="MAPPING",
    help="Keyword arguments for an external environment. Required if the run's contain a string. "
    "[default: the run's]",
)
@encoder_option
@click.option(
    "--episodes",
    type=int,
    help="Number of episodes. [default: the run's final_eval_episodes]",
)
@click.option("--seed", type=int, help="Seeds the initial states. [default: the run's seed]")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option(
    "--frozen-frame",
    "first_frame_only",
    is_flag=True,
    help="Give the policy only each episode's first observation, to test whether it uses feedback.",
)
@click.option(
    "--perturb",
    "perturbations",
    multiple=True,
    metavar="all|NAME...",
    help=f"Also measure success under each visual change: {', '.join(PERTURBATIONS)}. "
    "A,B combines two.",
)
@click.option(
    "--gallery",
    type=parse_path,
    metavar="DIR",
    help="A new directory for each episode's score, final frame and video, lowest score first.",
)
@version_option
def evaluate(run: Path, as_json: bool, gallery: Path | None, **options: Any) -> None:
    """Measure the success rate of a saved policy.

    RUN is a run directory or its policy.safetensors. By default, this repeats the run's final
    evaluation.
    """
    from rce_vision.evaluation.checkpoint_evaluation import evaluate_checkpoint
    from rce_vision.tracking.gallery import PAGE_FILENAME, write_gallery

    if gallery:
        validate_unused_directory(gallery)
        gallery.mkdir(parents=True, exist_ok=True)  # An unwritable path fails before any episode.
    evaluation = evaluate_checkpoint(run, with_summaries=bool(gallery), **options)
    if gallery:
        image_size = evaluation.env_spec.image_size
        write_gallery(gallery, evaluation.episode_summaries, evaluation.interface, image_size)
        print(f"Saved {gallery / PAGE_FILENAME}", file=sys.stderr)
    result, metadata = evaluation.result, evaluation.run_metadata
    if metadata.env_step < metadata.planned_steps:
        progress = f"step {metadata.env_step} of {metadata.planned_steps}"
        print(f"The run is unfinished: this policy is from {progress}.", file=sys.stderr)
    if as_json:
        print(json.dumps(evaluation.to_dict()))
    else:
        print(f"{evaluation.env_spec.task}: {result} over {result.episodes} episodes")
        for name, perturbed_result in evaluation.perturbed_results.items():
            print(f"  {name}: {perturbed_result}")


@click.command(cls=Command)
@run_argument
@click.option(
    "--out", required=True, type=parse_path, metavar="FILE", help="A new file, such as policy.pt2."
)
@encoder_option
@version_option
def export_policy(run: Path, out: Path, encoder: str | None) -> None:
    """Export a policy for torch.export.load.

    RUN is a run directory or its policy.safetensors. The exported program includes preprocessing.
    """
    validate_absent(out)
    print(f"Saved {rce_vision.export_policy(run, out, encoder=encoder)}")


@click.command(cls=Command)
@run_argument
@click.argument("source", type=parse_path)
@version_option
def score(run: Path, source: Path) -> None:
    """Score images, a video or states with a run's success model, and print CSV.

    RUN is a run directory. SOURCE is anything that --examples accepts.
    """
    from rce_vision.success.estimate import get_verdict
    from rce_vision.success.scoring import score_files

    scores = score_files(run, source)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(("source", "probability", "verdict"))
    writer.writerows((name, f"{value:.4f}", get_verdict(value)) for name, value in scores)


@click.command(cls=Command)
@run_argument
@click.option(
    "--out", required=True, type=parse_path, metavar="FILE", help="A new file, such as success.pt2."
)
@version_option
def export_success_model(run: Path, out: Path) -> None:
    """Export a success model for torch.export.load.

    RUN is a run directory or its success_model.safetensors. The exported program includes
    preprocessing.
    """
    validate_absent(out)
    print(f"Saved {rce_vision.export_success_model(run, out)}")
