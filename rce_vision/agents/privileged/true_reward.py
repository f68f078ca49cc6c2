"""The baselines' Q-learning with a true reward: the success flag, or the task's dense reward."""

import numpy as np

from rce_vision.agents.privileged.collector import PrivilegedCollector
from rce_vision.envs.tasks.base import Task
from rce_vision.networks.policy import PolicyNetwork
from rce_vision.objectives.base import LossInputs, LossOutputs
from rce_vision.objectives.q_learning import QLearning, compute_squared_error
from rce_vision.settings.schema import Config


def _get_max_horizon(config: Config) -> int:
    return 2 * config.n_step


class RewardCollector(PrivilegedCollector):
    """Labels each step with its discounted returns over 1, 2, ... steps."""

    def read_simulator(self, task: Task) -> np.ndarray:
        return np.array(task.is_success(), float)

    def compute_labels(self, simulator_values: np.ndarray) -> np.ndarray:
        horizon = _get_max_horizon(self._config)
        rewards = np.pad(simulator_values[1:], (0, horizon - 1))
        windows = np.lib.stride_tricks.sliding_window_view(rewards, horizon)
        returns: np.ndarray = (windows * self._config.gamma ** np.arange(horizon)).cumsum(1)
        return returns


class DenseRewardCollector(RewardCollector):
    def read_simulator(self, task: Task) -> np.ndarray:
        return np.array(task.compute_dense_reward())


class TrueReward(QLearning):
    def __init__(self, config: Config, policy: PolicyNetwork) -> None:
        super().__init__(config, policy)
        self.label_dim = _get_max_horizon(config)

    def compute_loss(self, inputs: LossInputs) -> LossOutputs:
        assert inputs.labels is not None
        returns = inputs.labels.T.gather(0, inputs.n_steps - 1)
        scaled_return = (1 - self.config.gamma) * returns.mean(0)  # As the learned rewards are.
        target = scaled_return + self.compute_td_target(inputs, reward=0)
        return compute_squared_error(inputs.replay_outputs, target), {}
