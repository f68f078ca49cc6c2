"""Policies with NumPy inputs and outputs."""

import collections
import copy
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rce_vision.envs.interface import EnvInterface
from rce_vision.envs.observations import Actions, Observations
from rce_vision.envs.simulation import gl
from rce_vision.errors import RceVisionError
from rce_vision.inference.checkpoint import load_checkpoint
from rce_vision.networks.policy import PolicyNetwork
from rce_vision.utils.observation_batch import ObservationBatch

_NO_NOISE = np.zeros(1, np.float32)


class RolloutPolicy:
    """A CPU copy of a network, from preprocessed observations to actions in [-1, 1].

    For a few small observations, the CPU has lower latency than a GPU.
    """

    def __init__(self, network: PolicyNetwork) -> None:
        self.network = copy.deepcopy(network).cpu().requires_grad_(False)
        self._tensors = list(self.network.state_dict().values())
        self._frame_stack = network.config.frame_stack
        self._history = collections.deque[Observations](maxlen=self._frame_stack)

    def reset(self) -> None:
        self._history.clear()

    def act(self, observation: Observations) -> Actions:
        self._history.append(observation)
        action: Actions = self.compute_actions([self._history])[0]
        return action

    def compute_actions(
        self, histories: Sequence[Sequence[Observations]], noise: Actions = _NO_NOISE
    ) -> Actions:
        """Return one action for each episode, (episodes, action_size).

        Args:
            histories: Each episode's observations, oldest first. The first one is repeated if
                there are fewer than `frame_stack`.
            noise: Exploration noise, broadcast to the shape of the result.
        """
        ages = range(1, self._frame_stack + 1)
        stacks = np.stack(
            [history[-min(age, len(history))] for history in histories for age in ages]
        )
        with torch.inference_mode():
            observations = ObservationBatch.from_numpy(stacks)
            actions: Tensor = self.network(observations, torch.from_numpy(noise))
        return actions.numpy()

    def is_finite(self) -> bool:
        return all(tensor.isfinite().all() for tensor in self._tensors)

    def copy_weights(self, network: PolicyNetwork) -> None:
        for target, source in zip(self._tensors, network.state_dict().values(), strict=True):
            target.copy_(source)


class _EpisodeState:
    """The frame stack and the repeated action of one environment."""

    def __init__(self, frame_stack: int) -> None:
        self.history = collections.deque[Observations](maxlen=frame_stack)
        self.action = np.empty(0)
        self.step_count = 0


class Policy:
    """Maps an environment's own observations to actions in its own range.

    A policy that was trained with `action_repeat` returns each action that many times, so it runs
    in the unwrapped environment.
    """

    def __init__(
        self, network: PolicyNetwork, interface: EnvInterface, action_repeat: int = 1
    ) -> None:
        self._policy = RolloutPolicy(network)
        self._interface = interface
        self._config = network.config
        self._action_repeat = action_repeat
        self._episodes: dict[int, _EpisodeState] = {}

    def reset(self, indices: Iterable[int] | None = None) -> None:
        """Start a new episode in every environment, or in those at `indices` of a batch."""
        for index in list(self._episodes) if indices is None else indices:
            self._episodes.pop(index, None)

    def act(self, observation: Any) -> np.ndarray:
        """Return the action for one observation, or for `env.render()` if trained on that."""
        action: np.ndarray = self.act_batch([observation])[0]
        return action

    def act_batch(self, observations: Sequence[Any] | np.ndarray | Mapping[str, Any]) -> np.ndarray:
        """Return (batch, *action_shape) for a batch of parallel environments.

        Args:
            observations: A sequence of observations, or a Gymnasium vector environment's batch:
                an array or a dict of arrays, each with a leading batch axis.
        """
        preprocessed = preprocess_batch(observations, self._interface, self._config.image_size)
        episodes = [
            self._episodes.setdefault(index, _EpisodeState(self._config.frame_stack))
            for index in range(len(preprocessed))
        ]
        episodes_needing_action = []
        for episode, observation in zip(episodes, preprocessed, strict=True):
            if episode.step_count % self._action_repeat == 0:
                episode.history.append(observation)
                episodes_needing_action.append(episode)
            episode.step_count += 1
        if episodes_needing_action:
            actions = self._policy.compute_actions(
                [episode.history for episode in episodes_needing_action]
            )
            for episode, action in zip(episodes_needing_action, actions, strict=True):
                episode.action = self._interface.scale_action(action)
        return np.stack([episode.action for episode in episodes])


def preprocess_batch(observations: Any, interface: EnvInterface, image_size: int) -> Observations:
    """Convert a sequence of an environment's observations, or a vector environment's batch."""
    if not (batch := _split_batch(observations)):
        raise RceVisionError("observations must hold at least one observation")
    return np.stack([interface.preprocess_observation(item, image_size) for item in batch])


def _split_batch(observations: Any) -> list[Any]:
    if not isinstance(observations, Mapping):
        return list(observations)
    columns = {key: _split_batch(value) for key, value in observations.items()}
    if len(sizes := set(map(len, columns.values()))) > 1:
        raise RceVisionError(
            f"the entries of observations have unequal batch sizes: {sorted(sizes)}"
        )
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def load_policy(run: str | Path, *, encoder: str | None = None) -> Policy:
    """Load a run's latest policy, which is the final one if the run finished.

    Args:
        run: A run directory, or its `policy.safetensors`.
        encoder: The `module:Class` of a custom encoder, if the run used one that is not registered.
    """
    gl.configure_headless_rendering()  # The caller's next step is usually `env.render()`.
    network, interface, run_metadata = load_checkpoint(Path(run).expanduser(), encoder)
    return Policy(network, interface, run_metadata.action_repeat)
