"""The multilayer perceptron of the actor and the discriminator."""

from torch import nn


def build_mlp(input_dim: int, hidden_dim: int, output_layer: nn.Linear | int) -> nn.Sequential:
    """Build two hidden layers with layer normalization and ReLU, then a linear layer.

    Args:
        input_dim: Length of an input.
        hidden_dim: Width of each hidden layer.
        output_layer: The last layer, or its output length.
    """
    return nn.Sequential(
        *(nn.Linear(input_dim, hidden_dim), nn.LayerNorm(hidden_dim), nn.ReLU()),
        *(nn.Linear(hidden_dim, hidden_dim), nn.LayerNorm(hidden_dim), nn.ReLU()),
        nn.Linear(hidden_dim, output_layer) if isinstance(output_layer, int) else output_layer,
    )
