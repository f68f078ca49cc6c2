"""Distillation of a trained policy into one that tolerates other lighting and other surfaces.

Augmentation this strong destabilizes Q-learning. So, as in SECANT, reinforcement learning sees
ordinary images, and a student then imitates its policy on augmented copies of them.
"""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch.nn import functional

from rce_vision.agents.agent import Agent
from rce_vision.agents.optimizer import Optimizer
from rce_vision.augmentation.scene import SceneAugmentation
from rce_vision.networks.policy import PolicyNetwork
from rce_vision.utils import torch_runtime
from rce_vision.utils.seeding import RandomStream

_AUGMENTED_FRACTION = 0.75
_BATCH_SIZE = 64
_LEARNING_RATE = 0.003
_WARMUP_UPDATES = 50
_UPDATES_PER_ROUND = 25


@contextlib.contextmanager
def use_distilled_policy(agent: Agent, display_status: Callable[[str], None]) -> Iterator[None]:
    """Within the block, `agent.ema_policy` has the student's weights, if the run distills one.

    Snapshots must be saved outside the block, so that a longer run continues from the teacher.
    """
    if not agent.config.distillation_updates:
        yield
        return
    display_status("distilling the policy")
    teacher_state = copy.deepcopy(agent.ema_policy.state_dict())
    agent.ema_policy.load_state_dict(distill_policy(agent).state_dict())
    try:
        yield
    finally:
        agent.ema_policy.load_state_dict(teacher_state)


def distill_policy(agent: Agent) -> PolicyNetwork:
    """Return a copy of `agent.ema_policy`, trained to repeat its actions on augmented replay."""
    config, teacher, update_count = (
        agent.config,
        agent.ema_policy,
        agent.config.distillation_updates,
    )
    student = copy.deepcopy(agent.policy)  # Its parameters say which ones are trainable.
    student.load_state_dict(teacher.state_dict())
    learning_rate = torch.tensor(_LEARNING_RATE, device=agent.device)
    trainable = {name: value for name, value in student.named_parameters() if value.requires_grad}
    optimizer = Optimizer("soap", trainable, learning_rate)
    augmentation = SceneAugmentation(_AUGMENTED_FRACTION)
    rng = RandomStream.DISTILLATION.make_generator(config.seed)
    agent.sampler.seek_dataset(config.count_updates(config.steps))

    def run_updates(indices: tuple[int, ...]) -> None:
        horizons = np.ones((len(indices), 1, _BATCH_SIZE), np.int64)
        for index, batch in zip(indices, agent.replay.sample(horizons, rng), strict=True):
            scale = min(1, (index + 1) / _WARMUP_UPDATES, 2 * (1 - index / update_count))
            learning_rate.fill_(_LEARNING_RATE * scale)
            with torch.no_grad():
                targets = teacher(batch.observations)
            actions = student(augmentation(batch.observations, config.frame_stack))
            optimizer.zero_grad()
            functional.mse_loss(actions, targets).backward()
            optimizer.step()
            optimizer.update_preconditioner()

    with (
        torch_runtime.use_seed(int(rng.integers(2**63)), agent.device),
        ThreadPoolExecutor(1, "updates", torch_runtime.prepare_update_thread) as executor,
    ):
        # In rounds, so that an interrupt waits for one round only.
        for indices in itertools.batched(range(update_count), _UPDATES_PER_ROUND, strict=False):
            executor.submit(run_updates, indices).result()
    return student
