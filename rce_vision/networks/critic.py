"""The twin critic. Its output is a logit of future success for RCE, and Q for the baselines."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

CRITIC_COUNT = 2


class TwinCritic(nn.Module):
    """Two independent MLPs, evaluated together as batched matrix products."""

    def __init__(
        self, feature_size: int, hidden_size: int, action_size: int, initial_output: float
    ) -> None:
        super().__init__()
        sizes = (feature_size + action_size, hidden_size, hidden_size, 1)
        self.weights = nn.ParameterList(
            torch.empty(CRITIC_COUNT, fan_in, fan_out).uniform_(-(fan_in**-0.5), fan_in**-0.5)
            for fan_in, fan_out in itertools.pairwise(sizes)
        )
        self.biases = nn.ParameterList(torch.zeros(CRITIC_COUNT, 1, size) for size in sizes[1:])
        self.biases[-1].data.fill_(initial_output)
        # Iterating over a list is much faster than over a ParameterList.
        self._layers = list(zip(self.weights, self.biases, strict=True))

    def forward(self, features: Tensor, actions: Tensor, *, frozen: bool = False) -> Tensor:
        """Return both outputs, (2, batch). If `frozen`, gradients reach only the inputs."""
        hidden = torch.cat([features, actions], dim=1).expand(CRITIC_COUNT, -1, -1)
        for depth, (weight, bias) in enumerate(self._layers):
            if depth:
                hidden = functional.layer_norm(hidden, hidden.shape[-1:]).relu_()
            if frozen:
                weight, bias = weight.detach(), bias.detach()
            hidden = torch.baddbmm(bias, hidden, weight)
        return hidden.squeeze(-1).float()
