"""Short rollouts that measure what an external environment does not declare."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rce_vision.envs.base import BaseEnv
from rce_vision.envs.external import ExternalEnvAdapter
from rce_vision.envs.observations import Actions, Observations, to_float_rows

DEFAULT_EPISODE_STEPS = 100

_MAX_PROBE_STEPS = 1000
_ACTION_PATTERNS = ("random", "zero", "constant")
"""A time limit ends an episode at the same step under all of these. Leaving an arena does not."""
_SHARING_TRIALS = 8
_MIN_SHARING_MATCHES = 6
"""Independent instances reach this by chance with a probability of about 1e-4."""
_SHARING_STEPS = 3


class _Episode(NamedTuple):
    length: int
    terminated: bool
    truncated: bool


def infer_time_limit(env: ExternalEnvAdapter) -> int | None:
    """Return the time limit in agent steps, or None if the environment shows none."""
    declared_limit = _get_declared_limit(env)
    episodes: list[_Episode] = []
    for episode in _run_probe_episodes(env):
        episodes.append(episode)
        truncations = [episode.length for episode in episodes if episode.truncated]
        longest = max(episode.length for episode in episodes)
        # A truncation before the longest episode's end is not a time limit.
        if declared_limit and (longest >= declared_limit or set(truncations) - {longest}):
            break
        if truncations.count(longest) >= max(len(_ACTION_PATTERNS), len(truncations) / 4):
            return math.ceil(longest / env.action_repeat)
    limit = declared_limit or _estimate_undeclared_limit(episodes)
    return math.ceil(limit / env.action_repeat) if limit else None


def has_shared_state(env: BaseEnv, other_env: BaseEnv) -> bool:
    """Whether `other_env` changes what `env` observes, as with PyBullet's default client.

    Each trial starts `env` from one seed, moves `other_env` to a new state, and steps `env` once.
    If they share a simulator, that observation is nearest to the same trial's state. The test
    does not require determinism, so sensor noise and unseeded resets do not affect it.
    """
    rng = np.random.default_rng(0)
    zero_action = np.zeros(env.interface.action_size, np.float32)
    observed, expected_if_shared = [], []
    for trial in range(_SHARING_TRIALS):
        env.reset(seed=0)
        action = rng.uniform(-1, 1, zero_action.shape).astype(np.float32)
        expected_if_shared.append(_move_to_new_state(other_env, trial + 1, action))
        observed.append(env.step(zero_action)[0])
    first, second = (
        to_float_rows(np.stack(observations)).reshape(_SHARING_TRIALS, -1).astype(np.float32)
        for observations in (observed, expected_if_shared)
    )
    distances = np.array([np.abs(second - row).sum(axis=1) for row in first])
    same_trial = distances.diagonal().copy()
    np.fill_diagonal(distances, np.inf)
    # Either direction suffices: fast dynamics blur the first, and a common offset the second.
    match_counts = [(same_trial < distances.min(axis=axis)).sum() for axis in (0, 1)]
    return bool(max(match_counts) >= _MIN_SHARING_MATCHES)


def _move_to_new_state(env: BaseEnv, seed: int, action: Actions) -> Observations:
    observation, _ = env.reset(seed=seed)
    for _ in range(_SHARING_STEPS):
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            return env.reset(seed=seed)[0]
    return observation


def _get_declared_limit(env: ExternalEnvAdapter) -> int | None:
    """Return the tightest declared limit, in calls to the outermost `step`."""
    raw_env = env.raw_env
    limits = [raw_env.horizon] if raw_env.horizon else []
    # ManiSkill replaces TimeLimit with its own wrapper, which has the same attribute.
    for wrapper in raw_env.get_wrappers():
        if max_steps := vars(wrapper).get("_max_episode_steps"):
            # A wrapper further out may repeat each action.
            raw_env.reset(0)
            start = vars(wrapper).get("_elapsed_steps", 0)
            raw_env.step(env.interface.scale_action(np.zeros(env.interface.action_size)))
            repeat = max(1, vars(wrapper).get("_elapsed_steps", 0) - start)
            limits.append(math.ceil(max_steps / repeat))
    return min(limits, default=None)


def _run_probe_episodes(env: ExternalEnvAdapter) -> Iterator[_Episode]:
    """Run episodes, without rendering, until the step budget ends the last one."""
    rng, remaining_steps = np.random.default_rng(0), _MAX_PROBE_STEPS
    for seed, pattern in enumerate(itertools.cycle(_ACTION_PATTERNS)):
        env.raw_env.reset(seed)
        action = rng.uniform(-1, 1, env.interface.action_size) * (pattern != "zero")
        for length in range(1, remaining_steps + 1):
            if pattern == "random":
                action = rng.uniform(-1, 1, action.shape)
            result = env.raw_env.step(env.interface.scale_action(action))
            if result.terminated or result.truncated or length == remaining_steps:
                yield _Episode(length, result.terminated, result.truncated)
                break
        if not (remaining_steps := remaining_steps - length):
            return


def _estimate_undeclared_limit(episodes: list[_Episode]) -> int | None:
    lengths = [episode.length for episode in episodes if episode.terminated or episode.truncated]
    longest = max(lengths, default=0)
    # Some environments report their time limit as a termination.
    is_fixed = len(lengths) > 1 and min(lengths) == longest >= episodes[-1].length
    # The default must not cut episodes that are known to last longer.
    return longest if is_fixed or longest > DEFAULT_EPISODE_STEPS else None
