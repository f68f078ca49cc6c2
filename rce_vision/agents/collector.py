"""Data collection: rounds of exploration episodes, one in each environment."""

import math
from collections.abc import Sequence

import numpy as np

from rce_vision.envs.observations import Actions, Observations
from rce_vision.envs.spec import ABSORBING_STEPS
from rce_vision.envs.vector import Commands, TimeSteps, VectorEnv
from rce_vision.inference.policy import RolloutPolicy
from rce_vision.replay.buffer import Episode
from rce_vision.settings.schema import Config
from rce_vision.utils.seeding import RandomStream

_NOISE_DECAY_FRACTION = 0.6


class Collector:
    """Runs a policy with temporally correlated Gaussian noise.

    Attributes:
        steps: The number of agent steps so far, over all environments.
    """

    def __init__(self, envs: VectorEnv, config: Config) -> None:
        self.steps = 0
        self.noise_rng = RandomStream.EXPLORATION.make_generator(config.seed)
        self.reset_rng = RandomStream.TRAINING_RESETS.make_generator(config.seed)
        self._envs = envs
        self._config = config

    def collect_round(self, policy: RolloutPolicy) -> list[Episode]:
        """Run one episode in each environment. Episodes are truncated at `config.steps`."""
        config, env_count = self._config, self._envs.size
        decay_steps = _NOISE_DECAY_FRACTION * config.steps
        noise_std = np.interp(self.steps, (0, decay_steps), (config.noise_start, config.noise_end))
        correlation = config.noise_correlation
        unit_noise = self.noise_rng.normal(size=(env_count, policy.network.action_size))

        seeds = self.reset_rng.integers(2**63, size=env_count).tolist()
        time_steps = self._step_envs(dict(enumerate(seeds)))
        observations = [[time_steps[index].observation] for index in range(env_count)]
        actions: list[list[Actions]] = [[] for _ in range(env_count)]
        running = list(range(env_count))
        while running := running[: config.steps - self.steps]:
            innovation = self.noise_rng.normal(size=unit_noise.shape)
            unit_noise = correlation * unit_noise + math.sqrt(1 - correlation**2) * innovation
            noise = (noise_std * unit_noise[running]).astype(np.float32)
            selected = self._select_actions(policy, [observations[i] for i in running], noise)
            time_steps = self._step_envs(dict(zip(running, selected, strict=True)))
            for index, action in zip(running, selected, strict=True):
                observations[index].append(time_steps[index].observation)
                actions[index].append(action)
                if time_steps[index].terminated:
                    absorbing = self.noise_rng.uniform(-1, 1, (ABSORBING_STEPS, len(action)))
                    observations[index] += observations[index][-1:] * ABSORBING_STEPS
                    actions[index] += list(absorbing.astype(np.float32))
            self.steps += len(running)
            running = [index for index in running if not time_steps[index].is_last]
        return [
            Episode(np.stack(observations[index]), np.stack(actions[index]))
            for index in range(env_count)
            if actions[index]
        ]

    def _select_actions(
        self, policy: RolloutPolicy, histories: Sequence[Sequence[Observations]], noise: Actions
    ) -> Actions:
        if self.steps < self._config.random_steps:
            return noise.clip(-1, 1)
        return policy.compute_actions(histories, noise)

    def _step_envs(self, commands: Commands) -> TimeSteps:
        return self._envs.step(commands)
