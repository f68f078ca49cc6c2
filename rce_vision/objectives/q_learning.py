"""The base class of the baselines, whose critics regress Q onto temporal-difference targets."""

from torch import Tensor

from rce_vision.objectives.base import LossInputs, Objective

_MIN_Q_STD = 1e-4


def compute_squared_error(outputs: Tensor, target: Tensor | float) -> Tensor:
    """Return the mean squared error of `outputs`, (2, batch), summed over both critics."""
    return (outputs - target).square().mean(-1).sum()


class QLearning(Objective):
    """Off-policy Q-learning with n-step targets. A subclass implements `compute_loss`."""

    def compute_td_target(self, inputs: LossInputs, reward: Tensor | float) -> Tensor:
        """Return the n-step target, (batch,), averaged over the horizons.

        Args:
            inputs: The forward passes of the batch. Its shaping reward is added to the target.
            reward: A scalar or (horizons, batch), received at each of the `n_steps` steps.
        """
        discounts = self.config.gamma**inputs.n_steps
        discount_sums = (1 - discounts) / (1 - self.config.gamma)
        next_q = self.reduce_critics(inputs.next_target_outputs)
        return (discount_sums * reward + inputs.shaping_reward + discounts * next_q).mean(0)

    def compute_actor_value(self, outputs: Tensor) -> Tensor:
        """Divide Q by its std over the batch, so that `actor_penalty` suits any reward scale."""
        q_std = outputs.detach().std(correction=0).clamp(min=_MIN_Q_STD)
        return self.config.value_weight * outputs / q_std
