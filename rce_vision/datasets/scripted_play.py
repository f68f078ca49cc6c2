"""Scripted play on a built-in task: a noisy expert, for whole episodes or for parts of them."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rce_vision.datasets.experts import iterate_expert_actions
from rce_vision.datasets.minari_writer import write_minari_dataset
from rce_vision.envs.observations import Actions, Observations
from rce_vision.envs.spec import EnvSpec
from rce_vision.envs.task_env import TaskEnv
from rce_vision.errors import RceVisionError
from rce_vision.utils.progress import track_progress
from rce_vision.utils.seeding import RandomStream

_MAX_ATTEMPTS = 100
_NOISE_CORRELATION = 0.7
_RANDOM_ACTION_STD = 0.7


def record_scripted_play(
    spec: EnvSpec,
    directory: Path,
    *,
    episode_count: int,
    solved_fraction: float,
    noise_std: float,
    seed: int,
    quiet: bool = True,
) -> list[int]:
    """Write a Minari dataset of scripted play. The arguments determine its content.

    In a solved episode, the expert acts throughout. In an unsolved one, it acts for a random
    interval of steps, and the other actions are random. An episode with the wrong outcome at its
    last step is sampled again.

    Args:
        spec: A built-in task and its sensors.
        directory: A new or empty directory.
        episode_count: The number of episodes.
        solved_fraction: The fraction that ends solved; their count is rounded down.
        noise_std: The standard deviation of the correlated noise on the expert's actions.
        seed: Seeds the initial states, the noise and the order of the episodes.
        quiet: Hide the progress bar.

    Returns:
        The indices of the solved episodes. The metadata lists them as `solved_episodes`.
    """
    if not spec.is_built_in:
        raise RceVisionError(
            f"only built-in tasks have a scripted expert, and {spec.task} is not one"
        )
    if not (episode_count >= 1 and 0 <= solved_fraction <= 1 and 0 <= noise_std < math.inf):
        raise RceVisionError(
            "expected at least 1 episode, a solved fraction from 0 to 1 and a finite noise of at "
            f"least 0, not {episode_count}, {solved_fraction} and {noise_std}"
        )
    rng = RandomStream.SCRIPTED_PLAY.make_generator(seed)
    solved_count = int(round(solved_fraction * episode_count, 6))
    is_solved = rng.permutation(episode_count) < solved_count
    solved_indices: list[int] = np.flatnonzero(is_solved).tolist()
    metadata = {
        "algorithm_name": "scripted play",
        "description": f"{spec.task}, with action noise {noise_std:g} and seed {seed}",
        "solved_episodes": solved_indices,
    }
    with spec.make_built_in() as env:
        env.is_evaluating = False
        outcomes = track_progress(is_solved, "Recording episodes", episode_count, quiet=quiet)
        episodes = (_sample_episode(env, bool(outcome), noise_std, rng) for outcome in outcomes)
        write_minari_dataset(directory, episodes, env.interface, spec.image_size, metadata)
    return solved_indices


def _sample_episode(
    env: TaskEnv, is_solved: bool, noise_std: float, rng: np.random.Generator
) -> tuple[Observations, Actions]:
    step_count = env.episode_steps
    for _ in range(_MAX_ATTEMPTS):
        expert_steps = range(step_count)
        if not is_solved:  # Half of the intervals start with the episode.
            start = max(0, int(rng.integers(-step_count, step_count)))
            expert_steps = range(start, rng.integers(start, step_count, endpoint=True))
        observations, actions = [env.reset(seed=int(rng.integers(2**63)))[0]], []
        expert = iterate_expert_actions(env.task, rng)
        for step, noise in zip(
            range(step_count), _iterate_noise(env.task.action_size, rng), strict=False
        ):
            if step in expert_steps:
                action = next(expert).clip(-1, 1) + noise_std * noise
            else:
                action = _RANDOM_ACTION_STD * noise
            actions.append(action.clip(-1, 1).astype(np.float32))
            observations.append(env.step(actions[-1])[0])
        if env.task.is_success() == is_solved:
            return np.stack(observations), np.stack(actions)
    outcome, hint = ("solved", "lower the noise") if is_solved else ("unsolved", "raise the noise")
    raise RceVisionError(
        f"no episode ended {outcome} in {_MAX_ATTEMPTS} attempts with noise {noise_std:g}; {hint}"
    )


def _iterate_noise(size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield a stationary first-order autoregressive process with unit variance."""
    noise = rng.normal(size=size)
    while True:
        yield noise
        innovation = math.sqrt(1 - _NOISE_CORRELATION**2) * rng.normal(size=size)
        noise = _NOISE_CORRELATION * noise + innovation
