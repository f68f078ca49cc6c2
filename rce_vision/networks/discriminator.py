"""The network that distinguishes examples from replay, for algorithms that learn a reward."""

from torch import nn

from rce_vision.networks.mlp import build_mlp
from rce_vision.networks.policy import PolicyNetwork


def build_discriminator(policy: PolicyNetwork) -> nn.Module:
    """Map features of single observations, (batch, feature_dim), to logits, (batch,)."""
    return build_mlp(policy.feature_dim, policy.config.hidden_size, 1).append(nn.Flatten(0))
