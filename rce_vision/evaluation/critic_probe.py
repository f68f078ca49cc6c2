"""The critic's outputs and input gradients on single observations, for diagnostics."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rce_vision.envs.observations import Observations
from rce_vision.networks.critic import TwinCritic
from rce_vision.networks.policy import PolicyNetwork
from rce_vision.utils.observation_batch import ObservationBatch

_BATCH_SIZE = 128


@dataclass(frozen=True)
class CriticProbe:
    """Evaluates the critic at the policy's noiseless action, with no frame history."""

    policy: PolicyNetwork
    critic: TwinCritic
    reduce_critics: Callable[[Tensor], Tensor]
    device: torch.device

    @torch.no_grad()
    def predict_logits(self, observations: Observations) -> np.ndarray:
        """Return one logit for each observation."""
        chunks = np.split(observations, range(_BATCH_SIZE, len(observations), _BATCH_SIZE))
        batches = (ObservationBatch.from_numpy(chunk, self.device) for chunk in chunks)
        return torch.cat([self._run_networks(batch)[0] for batch in batches]).cpu().numpy()

    def compute_input_gradients(self, observations: Observations) -> tuple[np.ndarray, np.ndarray]:
        """Return gradients with respect to the images.

        Returns:
            The logit's, (1, count, *image_shape), and the action's, (action_size, count,
            *image_shape).
        """
        batch = ObservationBatch.from_numpy(observations, self.device)
        assert batch.images is not None
        images = batch.images.float().requires_grad_()
        logits, actions = self._run_networks(batch._replace(images=images))
        gradients = torch.stack(
            [
                torch.autograd.grad(output.sum(), images, retain_graph=True)[0]
                for output in (logits, *actions.T)
            ]
        ).cpu()
        return gradients[:1].numpy(), gradients[1:].numpy()

    def _run_networks(self, observations: ObservationBatch) -> tuple[Tensor, Tensor]:
        features = self.policy.pad_features(self.policy.encode(observations))
        actions = self.policy.actor.act(features, 0)
        return self.reduce_critics(self.critic(features, actions)), actions
