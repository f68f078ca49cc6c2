import pytest
import torch

from tests.helpers import make_agent_with_replay


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize("preset", [None, "paper"])
def test_critic_loss_trains_the_encoder_and_actor_loss_trains_only_the_actor(preset):
    agent = make_agent_with_replay(preset)
    modules = {"encoder": agent.policy.encoder, "actor": agent.policy.actor, "critic": agent.critic}

    def get_trained_modules(loss):
        for module in modules.values():
            module.zero_grad()
        loss.backward(retain_graph=True)
        has_gradient = {
            name: [
                parameter.grad is not None and parameter.grad.any()
                for parameter in module.parameters()
            ]
            for name, module in modules.items()
        }
        assert all(all(flags) or not any(flags) for flags in has_gradient.values())
        return {name for name, flags in has_gradient.items() if any(flags)}

    critic_loss, actor_loss, _ = agent.compute_losses(next(agent.sample_batches(1)))
    assert get_trained_modules(critic_loss) == {"encoder", "critic"}
    assert get_trained_modules(actor_loss) == {"actor"}


def test_ema_policy_follows_the_online_policy_at_its_rate():
    agent = make_agent_with_replay(policy_average_rate=0.25)
    before = agent.policy.encoder.patch_weight.detach().clone()
    agent.run_updates(1, step=0)
    after = agent.policy.encoder.patch_weight.detach()
    assert not after.equal(before)
    torch.testing.assert_close(agent.ema_policy.encoder.patch_weight, before.lerp(after, 0.25))
