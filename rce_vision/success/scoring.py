"""Scoring of images, videos and states on disk."""

from pathlib import Path

from rce_vision.errors import RceVisionError
from rce_vision.examples.io import load_named_examples
from rce_vision.runs.directory import RunFiles
from rce_vision.settings.loading import load_run_config
from rce_vision.success.loading import load_success_model


def score_files(run: Path, source: Path) -> list[tuple[str, float]]:
    """Return the name and the success probability of each observation in `source`.

    Args:
        run: A run directory.
        source: A directory, an image, a video or an array file, in the format of examples.
    """
    if not (config_file := RunFiles(run).config).is_file():
        raise RceVisionError(f"{run} is not a run directory: it has no {config_file.name}")
    model = load_success_model(run)
    spec = load_run_config(config_file).env_spec._replace(image_size=model.image_size)
    names, observations = load_named_examples(source, spec, model.interface.sensors)
    return list(zip(names, model.predict_preprocessed(observations).tolist(), strict=True))
