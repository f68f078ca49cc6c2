"""The sources of a run's examples, failures and stages, and the copies in its directory."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rce_vision.datasets.dataset import Dataset
from rce_vision.envs.interface import EnvInterface
from rce_vision.envs.observations import Observations
from rce_vision.errors import RceVisionError
from rce_vision.examples.discovery import list_stage_paths
from rce_vision.examples.generation import generate_examples, generate_stage_examples, save_examples
from rce_vision.examples.io import load_examples, load_stored_examples, save_observations
from rce_vision.runs.directory import RunFiles
from rce_vision.settings.algorithms import requires_demonstrations
from rce_vision.settings.schema import Config, ExampleSetName
from rce_vision.training.run_spec import RunSpec, get_source_paths
from rce_vision.utils.filesystem import flush_to_disk


def gather_examples(
    run_spec: RunSpec, interface: EnvInterface, dataset: Dataset | None, *, quiet: bool
) -> Observations:
    """Load the caller's examples or a resumed run's copy, or else generate them.

    If the task cannot generate any, the final observations of demonstrations are the examples.
    """
    if (examples := _load_set("examples", run_spec, interface, quiet)) is not None:
        return examples
    config = run_spec.config
    spec, count = config.env_spec, config.example_count
    if dataset and not spec.is_built_in and requires_demonstrations(config.algo):
        return np.array(dataset.observations[dataset.episode_offsets[1 : count + 1] - 1])
    if not config.has_env:
        raise RceVisionError(
            "give success examples with --examples; make-examples --dataset can select them from "
            "the dataset's episodes"
        )
    return generate_examples(
        spec, count, config.seed, config.corruption, workers=config.workers, quiet=quiet
    )


def gather_failures(
    run_spec: RunSpec, interface: EnvInterface, examples: Observations, *, quiet: bool
) -> Observations | None:
    """Load the caller's failures or a resumed run's copy. Return None if the run has none.

    Raises:
        RceVisionError: If a failure is also one of `examples`.
    """
    failures = _load_set("failures", run_spec, interface, quiet)
    if failures is not None:
        _validate_disjoint(failures, examples, "failures")
    return failures


def gather_stages(
    run_spec: RunSpec, interface: EnvInterface, examples: Observations, *, quiet: bool
) -> list[Observations]:
    """Load the caller's stage examples or a resumed run's copy, or else generate them.

    Raises:
        RceVisionError: If the caller's differ from the copy, or one is also in `examples`.
    """
    config, sensors = run_spec.config, interface.sensors
    spec, stored = config.env_spec, []
    if not (config.stages or config.stage_examples):
        return []
    if run_spec.is_resumed and run_spec.output_directory:
        copy = RunFiles(run_spec.output_directory).stages
        paths = list_stage_paths(copy) if copy.exists() else []
        stored = [load_stored_examples(path, spec, sensors) for path in paths]
    if config.stage_examples:
        return stored or generate_stage_examples(spec, config.stage_examples, config.seed)
    if not run_spec.stages:  # A stored config never selects an outside path.
        if stored:
            return stored
        raise RceVisionError(
            f"the run has no copy of its stages, so give --stages {str(config.stages)!r} again"
        )
    stages = [
        load_examples(path, spec, sensors, noun="stage example", quiet=quiet)
        for path in list_stage_paths(run_spec.stages)
    ]
    _validate_disjoint(np.concatenate(stages), examples, "stages")
    if stored and [each.tobytes() for each in stored] != [each.tobytes() for each in stages]:
        raise RceVisionError(
            f"the stages in {run_spec.stages} differ from those that the run started with; "
            "omit --stages to resume, or start a new run with --init-from"
        )
    return stages


def store_examples(
    examples: Observations,
    failures: Observations | None,
    stages: Sequence[Observations],
    interface: EnvInterface,
    config: Config,
    files: RunFiles,
) -> None:
    """Copy each set into the run directory, atomically, unless it is there already."""
    stage_sets = {str(number): stage for number, stage in enumerate(stages, start=1)}
    contents = {
        files.examples: {"": examples},
        files.failures: {} if failures is None else {"": failures},
        files.stages: stage_sets,
    }
    partial = files.resume_directory / "partial-examples"
    for directory, sets in contents.items():
        if not sets or directory.exists():
            continue
        shutil.rmtree(partial, ignore_errors=True)
        for name, observations in sets.items():
            if observations is examples and not config.examples and config.env_spec.is_built_in:
                save_examples(examples, partial, config.env_spec, config.seed, config.corruption)
            else:
                save_observations(observations, partial / name, interface, config.image_size)
        for file in partial.rglob("*"):
            flush_to_disk(file)
        partial.rename(directory)


def _validate_disjoint(observations: Observations, examples: Observations, name: str) -> None:
    """Examples are read recursively, so they would include a set inside their directory."""
    example_bytes = {example.tobytes() for example in examples}
    if count := sum(observation.tobytes() in example_bytes for observation in observations):
        raise RceVisionError(
            f"{count} of the {len(observations)} {name} are also success examples; remove them "
            f"from one set, and keep the {name} directory outside the examples directory"
        )


def _load_set(
    name: ExampleSetName, run_spec: RunSpec, interface: EnvInterface, quiet: bool
) -> Observations | None:
    config, source = run_spec.config, getattr(run_spec, name)
    if source is not None:
        sources: Sequence[Path] = get_source_paths(source) or [source]
        return np.concatenate(
            [
                load_examples(each, config.env_spec, interface.sensors, noun=name[:-1], quiet=quiet)
                for each in sources
            ]
        )
    if run_spec.is_resumed and run_spec.output_directory:
        copy = getattr(RunFiles(run_spec.output_directory), name)
        if copy.exists() and (name == "examples" or config.failures):
            return load_stored_examples(copy, config.env_spec, interface.sensors)
        if paths := config.get_paths(name):  # A stored config never selects an outside path.
            raise RceVisionError(
                f"{copy} is missing, so give the {name} again with --{name}; "
                f"they were {', '.join(repr(str(path)) for path in paths)}"
            )
    return None
