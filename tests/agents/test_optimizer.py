import pytest
import torch

from rce_vision.agents.optimizer import Optimizer


def make_regression(shape):
    """Return a weight, and its loss function on strongly correlated inputs."""
    torch.manual_seed(0)
    weight, target = torch.zeros(shape, requires_grad=True), torch.randn(shape)
    inputs = torch.randn(200, 1) + 0.03 * torch.randn(200, 12)
    return weight, lambda: ((weight - target).view(-1, 12) @ inputs.T).square().mean()


def optimize(algorithm, weight, loss, steps):
    optimizer = Optimizer(algorithm, {"weight": weight}, torch.tensor(0.02))
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        optimizer.update_preconditioner()
    return loss().item()


def test_adam_matches_torch_adam():
    (actual, actual_loss), (expected, expected_loss) = (
        make_regression((5, 12)),
        make_regression((5, 12)),
    )
    optimize("adam", actual, actual_loss, 30)
    reference = torch.optim.Adam([expected], 0.02)
    for _ in range(30):
        reference.zero_grad()
        expected_loss().backward()
        reference.step()
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("shape", [(5, 12), (2, 5, 12), (5, 2, 2, 3)])
def test_soap_beats_adam_on_correlated_inputs(shape):
    adam, soap = (
        optimize(algorithm, *make_regression(shape), 400) for algorithm in ("adam", "soap")
    )
    assert soap < adam / 5
