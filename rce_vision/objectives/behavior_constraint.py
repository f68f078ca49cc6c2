"""The actor's behavior constraint, which keeps it near a dataset's better actions.

Offline, no new data corrects the critic's errors on actions that the dataset lacks. The constraint
is the cloning term of TD3+BC (arXiv 2106.06860), with the exponential advantage weights of AWAC
(arXiv 2006.09359), so that the actions of unsuccessful episodes are not cloned.
"""

import torch
from torch import Tensor

_MIN_ADVANTAGE_STD = 1e-6
_MAX_LOG_WEIGHT = 3


@torch.no_grad()
def compute_advantage_weights(advantages: Tensor, temperature: float | None) -> Tensor:
    """Return weights with mean 1 for `advantages`, (batch,). They are uniform for no temperature.

    Advantages are standardized, so that one `temperature` suits every objective's scale.
    """
    if temperature is None:
        return torch.ones_like(advantages)
    std, mean = torch.std_mean(advantages, correction=0)
    log_weights = (advantages - mean) / (temperature * std.clamp(min=_MIN_ADVANTAGE_STD))
    return len(advantages) * log_weights.clamp(max=_MAX_LOG_WEIGHT).softmax(0)


def compute_cloning_loss(
    policy_actions: Tensor, logged_actions: Tensor, weights: Tensor | float = 1
) -> Tensor:
    """Return the weighted mean squared error of two sets of actions, (batch, action_size).

    `weights` is a scalar or (batch, 1).
    """
    return (weights * (policy_actions - logged_actions).square()).mean()
