import numpy as np
import pytest
import torch

from rce_vision import RceVisionError
from rce_vision.agents.agent import Agent
from rce_vision.agents.privileged.behavior_cloning import ExpertCollector
from rce_vision.agents.privileged.true_reward import DenseRewardCollector, RewardCollector
from rce_vision.envs.observations import ObservationSpec
from rce_vision.envs.vector import VectorEnv
from rce_vision.inference.policy import RolloutPolicy
from rce_vision.networks.policy import PolicyNetwork
from rce_vision.replay.buffer import Episode
from rce_vision.settings.loading import resolve_config
from rce_vision.utils.observation_batch import ObservationBatch
from tests.helpers import run_python

IMAGES = np.random.default_rng(0).integers(256, size=(5, 32, 32, 3), dtype=np.uint8)
ACTIONS = np.random.default_rng(0).uniform(-0.8, 0.8, (4, 4)).astype(np.float32)


class ExpertRewardCollector(RewardCollector):
    def _select_actions(self, policy, histories, noise):
        return np.stack([task.get_expert_action() for task in self._tasks])


def collect_round(collector_class, **settings):
    config = resolve_config(task="random_position", envs=2, gamma=0.5, n_step=2, **settings)
    with VectorEnv(config.env_spec, 2, 0) as envs:
        collector = collector_class(envs, config)
        return collector.collect_round(RolloutPolicy(PolicyNetwork(config, 4))), collector._tasks


def make_agent(episode, **settings):
    config = resolve_config(
        task="clearing", image_size=32, batch_size=8, example_batch_size=1, shift=0, **settings
    )
    torch.manual_seed(0)
    agent = Agent(config, IMAGES, ObservationSpec(32), 4, torch.device("cpu"))
    agent.replay.add(episode)
    return agent


def test_each_step_is_labeled_with_its_true_returns():
    for episode in collect_round(ExpertRewardCollector)[0]:
        rewards = list(episode.labels[:, 0])
        assert (rewards[0], rewards[-1]) == (0, 1)
        for step, horizon in np.ndindex(episode.labels.shape):
            future = rewards[step : step + horizon + 1]
            assert episode.labels[step, horizon] == sum(r * 0.5**k for k, r in enumerate(future))


def test_the_dense_reward_is_meta_worlds_own_and_is_higher_when_solved():
    config = resolve_config(task="drawer-open-v3", envs=1)
    with VectorEnv(config.env_spec, 1, 0) as envs:
        collector = DenseRewardCollector(envs, config)
        [episode] = collector.collect_round(RolloutPolicy(PolicyNetwork(config, 4)))
        [task] = collector._tasks
        assert 0 < episode.labels[:, 0].min() < episode.labels[:, 0].max() < 0.5
        task.set_example_state(np.random.default_rng(0))
        assert task.compute_dense_reward() > 0.8


def test_true_reward_converges_to_the_value_of_a_constant_reward():
    episode = Episode(IMAGES, ACTIONS, labels=np.tile([1, 1.5, 1.75, 1.875], (4, 1)))
    agent = make_agent(episode, algo="privileged-reward", gamma=0.5, n_step=2, tau=1)
    values = agent.run_updates(150, 0)["train/replay_logit"]
    assert values[-20:].mean().item() == pytest.approx(1, abs=0.1)


def test_the_expert_solves_the_task_and_labels_have_no_noise():
    noiseless, tasks = collect_round(ExpertCollector, noise_start=0)
    assert all(task.is_success() for task in tasks)
    noisy, _ = collect_round(ExpertCollector, noise_start=1)
    assert np.array_equal(noisy[0].labels[0], noiseless[0].labels[0])
    assert not np.array_equal(noisy[0].observations[1], noiseless[0].observations[1])


def test_behavior_cloning_fits_the_labels():
    agent = make_agent(Episode(IMAGES, -ACTIONS, labels=ACTIONS), algo="privileged-bc")
    agent.run_updates(120, 0)
    predicted = agent.policy(ObservationBatch.from_numpy(IMAGES[:4])).detach().numpy()
    assert predicted == pytest.approx(ACTIONS, abs=0.1)


@pytest.mark.parametrize(
    ("algo", "task"), [("privileged-reward", "Pendulum-v1"), ("privileged-bc", "reach-v3")]
)
def test_a_reference_is_rejected_for_a_task_without_its_labels(algo, task):
    with pytest.raises(RceVisionError, match=f"{algo} needs"):
        resolve_config(task=task, algo=algo)


def test_training_does_not_import_the_privileged_package():
    code = "from rce_vision import train; import sys; print('privileged' in str(list(sys.modules)))"
    assert run_python("-c", code).stdout == "False\n"
