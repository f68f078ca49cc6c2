import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from rce_vision.networks.actors import GaussianActor


def test_gaussian_actor_penalty_is_the_log_probability():
    torch.manual_seed(0)
    actor, features = GaussianActor(5, 16, 3).double(), torch.randn(20, 5).double()
    actions, penalty = actor.sample(features)
    mean, log_std = actor.layers(features).chunk(2, dim=-1)
    reference = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform())
    torch.testing.assert_close(penalty, reference.log_prob(actions).sum(-1))
