"""Actors, which map features to actions in [-1, 1]."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from rce_vision.networks.mlp import build_mlp

_SMOOTHING_STD = 0.2
_SMOOTHING_LIMIT = 0.3
_LOG_STD_RANGE = (-10, 2)


class Actor(nn.Module, ABC):
    outputs_per_action: ClassVar[int]

    def __init__(self, feature_size: int, hidden_size: int, action_size: int) -> None:
        super().__init__()
        output = nn.Linear(hidden_size, self.outputs_per_action * action_size)
        output.weight.data *= 0.1
        self.layers = build_mlp(feature_size, hidden_size, output)

    @abstractmethod
    def act(self, features: Tensor, noise: Tensor | float) -> Tensor:
        """Return (batch, action_size) actions to execute. Zero `noise` gives the mode."""

    @abstractmethod
    def sample(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return reparameterized action samples for an update, and a (batch,) penalty on them."""


class DeterministicActor(Actor):
    outputs_per_action = 1

    def act(self, features: Tensor, noise: Tensor | float) -> Tensor:
        return (torch.tanh(self.layers(features)) + noise).clamp(-1, 1)

    def sample(self, features: Tensor) -> tuple[Tensor, Tensor]:
        pre_tanh = self.layers(features).to(features.dtype)
        noise = _SMOOTHING_STD * torch.randn_like(pre_tanh)
        actions = pre_tanh.tanh() + noise.clamp(-_SMOOTHING_LIMIT, _SMOOTHING_LIMIT)
        # Gradients pass through the clamp, so that a saturated action can recover.
        clamped = actions + (actions.clamp(-1, 1) - actions).detach()
        return clamped, pre_tanh.square().mean(-1)


class GaussianActor(Actor):
    outputs_per_action = 2

    def act(self, features: Tensor, noise: Tensor | float) -> Tensor:
        mean, log_std = self._compute_distribution(features)
        return torch.tanh(mean + log_std.exp() * noise)

    def sample(self, features: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = self._compute_distribution(features)
        noise = torch.randn_like(mean)
        pre_tanh = mean + log_std.exp() * noise
        log_density = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_std
        log_tanh_jacobian = 2 * (math.log(2) - pre_tanh - functional.softplus(-2 * pre_tanh))
        return pre_tanh.tanh(), (log_density - log_tanh_jacobian).sum(-1)

    def _compute_distribution(self, features: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = self.layers(features).to(features.dtype).chunk(2, dim=-1)
        return mean, log_std.clamp(*_LOG_STD_RANGE)


ACTORS: dict[str, type[Actor]] = {"deterministic": DeterministicActor, "gaussian": GaussianActor}
