"""Generation of success examples for the built-in tasks."""

import functools
import itertools
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from rce_vision.envs.interface import STATES
from rce_vision.envs.observations import Observations
from rce_vision.envs.spec import EnvSpec
from rce_vision.envs.tasks.corruption import CorruptionConfig, ExampleSpec
from rce_vision.envs.vector import VectorEnv
from rce_vision.errors import RceVisionError
from rce_vision.examples.discovery import validate_count
from rce_vision.examples.io import save_observations, write_contact_sheet
from rce_vision.examples.manifest import MANIFEST_FILENAME, build_manifest
from rce_vision.utils.filesystem import populate_directory
from rce_vision.utils.processes import get_usable_core_count
from rce_vision.utils.progress import track_progress
from rce_vision.utils.seeding import RandomStream
from rce_vision.utils.visualization import split_cameras

if TYPE_CHECKING:
    from rce_vision.envs.task_env import TaskEnv

_UNCORRUPTED = CorruptionConfig()
_RENDERED_STATE_COUNT = 10
_RENDERED_STATE_SIZE = 128
_RENDERED_STATE_COLUMNS = 5
_TIMED_EXAMPLE_COUNT = 4
_MIN_SECONDS_PER_WORKER = 4
"""A worker takes about half of this to start."""
_EXAMPLES_PER_COMMAND = 4

type _Request = tuple[np.random.Generator, ExampleSpec]
"""Each example has its own generator, so that any process can sample it."""


def generate_examples(
    spec: EnvSpec,
    count: int,
    seed: int,
    corruption: CorruptionConfig = _UNCORRUPTED,
    *,
    workers: int | Literal["auto"] = "auto",
    quiet: bool = True,
) -> Observations:
    """Sample `count` observations of the solved task. The positional arguments determine them.

    Slow examples are divided among up to `workers` processes, by default one for each core.

    Raises:
        RceVisionError: If the task is not built in, or `count` is out of range.
    """
    if not spec.is_built_in:
        raise RceVisionError(
            f"only built-in tasks generate their own examples; give some for {spec.task}"
        )
    validate_count(count, "the requested count")
    max_workers = get_usable_core_count() if workers == "auto" else workers
    examples = _iterate_examples(spec, _make_requests(count, seed, corruption), max_workers)
    return np.stack(list(track_progress(examples, "Generating examples", count, quiet=quiet)))


def render_state_examples(
    spec: EnvSpec, count: int, seed: int, corruption: CorruptionConfig = _UNCORRUPTED
) -> np.ndarray:
    """Render the first states that `generate_examples` returns, with shape (n, size, size, 3)."""
    requests = _make_requests(count, seed, corruption)[:_RENDERED_STATE_COUNT]
    with spec.make_built_in() as env:
        examples = itertools.starmap(env.sample_example, requests)
        return np.stack([env.render_image(_RENDERED_STATE_SIZE) for _ in examples])


def generate_stage_examples(spec: EnvSpec, count: int, seed: int) -> list[Observations]:
    """Sample `count` observations of each stage of a state task or a Meta-World task."""
    rng = RandomStream.SUBGOALS.make_generator(seed)
    with spec.make_built_in() as env:
        episodes = [env.sample_stages(rng) for _ in range(count)]
    return list(map(np.stack, zip(*episodes, strict=True)))


def save_examples(
    examples: Observations,
    directory: Path,
    spec: EnvSpec,
    seed: int,
    corruption: CorruptionConfig = _UNCORRUPTED,
) -> None:
    """Write the result of `generate_examples`, with a manifest, to a new or empty directory.

    After an interruption or an error, `directory` can be used again.
    """
    with populate_directory(directory, MANIFEST_FILENAME) as staging_directory:
        with spec.make() as env:
            save_observations(examples, staging_directory, env.interface, spec.image_size)
        if env.interface.cameras:
            images = split_cameras(env.observation_spec.get_images(examples))
            arrays = dict(zip(env.interface.cameras, images, strict=True))
        else:
            arrays = {STATES: examples}
            rendered = render_state_examples(spec, len(examples), seed, corruption)
            write_contact_sheet(rendered, staging_directory, _RENDERED_STATE_COLUMNS)
        manifest = build_manifest(arrays, spec, seed, corruption).model_dump_json(indent=2)
        (staging_directory / MANIFEST_FILENAME).write_text(manifest + "\n", encoding="utf-8")


def _make_requests(count: int, seed: int, corruption: CorruptionConfig) -> list[_Request]:
    generators = RandomStream.EXAMPLES.make_generator(seed).spawn(count)
    specs = corruption.sample_example_specs(count, RandomStream.CORRUPTION.make_generator(seed))
    return list(zip(generators, specs, strict=True))


def _iterate_examples(
    spec: EnvSpec, requests: Sequence[_Request], max_workers: int
) -> Iterator[Observations]:
    """Time the first examples in this process, and start as many workers as the rest repay."""
    timed_requests = requests[1 : 1 + _TIMED_EXAMPLE_COUNT]
    remaining_requests = requests[1 + _TIMED_EXAMPLE_COUNT :]
    with spec.make_built_in() as env:
        yield env.sample_example(*requests[0])  # This also starts the renderer.
        start_time = time.monotonic()
        yield from itertools.starmap(env.sample_example, timed_requests)
        seconds = (time.monotonic() - start_time) / _TIMED_EXAMPLE_COUNT * len(remaining_requests)
        worker_count = min(max_workers, int(seconds / _MIN_SECONDS_PER_WORKER))
        if worker_count < 2:
            yield from itertools.starmap(env.sample_example, remaining_requests)
            return
    batches = itertools.batched(remaining_requests, _EXAMPLES_PER_COMMAND, strict=False)
    commands = (functools.partial(_sample_batch, batch) for batch in batches)
    with VectorEnv(spec, worker_count, worker_count) as envs:
        for round_commands in itertools.batched(commands, worker_count, strict=False):
            for time_step in envs.step(dict(enumerate(round_commands))).values():
                yield from time_step.observation


def _sample_batch(requests: Sequence[_Request], env: TaskEnv) -> Observations:
    return np.stack(list(itertools.starmap(env.sample_example, requests)))
