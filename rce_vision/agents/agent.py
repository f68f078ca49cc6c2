"""The actor-critic learner. It sees observations, its own actions and the examples only."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rce_vision.agents.batch_sampler import Batch, BatchSampler
from rce_vision.agents.cuda_graph import CudaGraphFunction
from rce_vision.agents.optimizer import Optimizer
from rce_vision.agents.reward_shaping import RewardShaping
from rce_vision.envs.observations import Observations, ObservationSpec
from rce_vision.networks.critic import TwinCritic
from rce_vision.networks.policy import PolicyNetwork
from rce_vision.objectives.base import LossInputs, Metrics, Objective
from rce_vision.objectives.behavior_constraint import (
    compute_advantage_weights,
    compute_cloning_loss,
)
from rce_vision.replay.dataset_stream import LoggedEpisodes
from rce_vision.settings.algorithms import get_algorithm_spec
from rce_vision.settings.components import load_class, validate_options
from rce_vision.settings.schema import Config
from rce_vision.utils.observation_batch import ObservationBatch
from rce_vision.utils.torch_runtime import uses_bfloat16

_STATE_SAMPLE_COUNT = 2000
_HISTORY_DROPOUT_RATE = 0.25
_LEARNING_RATE_DECAY_INTERVAL = (0.5, 0.95)


class Agent:
    """The networks and their update. Initial weights and update noise use torch's global RNG.

    Args:
        config: The run's settings.
        examples: The success examples to train on.
        observation_spec: The layout of observations and examples.
        action_size: Length of an action.
        device: Where the networks, the replay buffer and the updates are.
        stages: Examples of each stage on the way to success, in order.
        failures: Observations in which the task is not solved.
        logged_episodes: The episodes of `config.dataset` to train on.
    """

    def __init__(
        self,
        config: Config,
        examples: Observations,
        observation_spec: ObservationSpec,
        action_size: int,
        device: torch.device,
        stages: Sequence[Observations] = (),
        failures: Observations | None = None,
        logged_episodes: LoggedEpisodes | None = None,
    ) -> None:
        self.config = config
        self.device = device
        self._uses_bfloat16 = uses_bfloat16(config.precision, device)
        _, camera_count, state_dim = observation_spec
        # With cameras, stages go to the keypoint reward. Otherwise they go to the density reward.
        image_stages, state_stages = (stages, ()) if camera_count else ((), stages)
        subgoals = np.concatenate([np.empty((0, state_dim)), *state_stages])
        self._subgoal_states = torch.tensor(subgoals, dtype=torch.float32, device=device)

        objective_class = load_class(get_algorithm_spec(config.algo).objective, Objective)
        options = validate_options(objective_class, config.algo_options, "algo_options")
        self.policy = PolicyNetwork(config, action_size, camera_count, state_dim)
        self.policy.fit_encoders(examples)
        self.critic = TwinCritic(
            self.policy.stacked_feature_dim,
            config.hidden_size,
            action_size,
            objective_class.initial_output,
        ).requires_grad_(objective_class.trains_critic)
        self.objective: Objective = objective_class(config, self.policy, **options)
        self.reward_shaping = RewardShaping(config, self.policy, len(image_stages))
        self.ema_policy = copy.deepcopy(self.policy).requires_grad_(False)
        self.target_critic = copy.deepcopy(self.critic).requires_grad_(False)
        names = ("policy", "ema_policy", "critic", "target_critic", "objective")
        networks = {name: getattr(self, name) for name in names} | self.reward_shaping.networks
        self._networks = nn.ModuleDict(networks).to(device)
        self._moving_averages = [
            (*_pair_trainable_parameters(self.target_critic, self.critic), config.tau),
            (*_pair_trainable_parameters(self.ema_policy, self.policy), config.policy_average_rate),
        ]

        self.sampler = BatchSampler(
            config,
            examples,
            self.policy,
            device,
            self.objective.label_dim,
            failures,
            logged_episodes,
            image_stages,
        )
        self.replay = self.sampler.replay
        # A tensor, so that a captured CUDA graph sees it change.
        self._learning_rate = torch.tensor(config.learning_rate, device=device)
        parameters = self._networks.named_parameters()
        trainable = {name: parameter for name, parameter in parameters if parameter.requires_grad}
        self.optimizer = Optimizer(config.optimiser, trainable, self._learning_rate)
        self.run_gradient_step: Callable[[Batch], Metrics] = self.take_gradient_step
        if device.type == "cuda":
            self.run_gradient_step = CudaGraphFunction(self.take_gradient_step, device)

    def load_pretrained_weights(self) -> None:
        """Load the weights that `encoder_options` names, at the start of a new run."""
        for encoder in self.policy.encoders:
            encoder.load_pretrained_weights()
        self.ema_policy.load_state_dict(self.policy.state_dict())

    def run_updates(self, count: int, step: int) -> Metrics:
        """Run `count` updates at agent step `step`, and return each metric with shape (count,)."""
        config, progress = self.config, step / self.config.steps
        self.sampler.seek_dataset(config.count_updates(step))
        # With an earlier run's replay, the shaping schedules continue from their end.
        shaping_progress = 1 if config.reuse_replay else progress
        if self.policy.state_normalizer:
            self._fit_state_statistics(shaping_progress)
        self.reward_shaping.set_progress(shaping_progress)
        self.objective.on_update_start(step, self.policy)
        scale = np.interp(
            progress, _LEARNING_RATE_DECAY_INTERVAL, (1, config.final_learning_rate_scale)
        )
        self._learning_rate.fill_(config.learning_rate * float(scale))
        history = [self.update(batch) for batch in self.sample_batches(count, step)]
        return {name: torch.stack([metrics[name] for metrics in history]) for name in history[0]}

    def sample_batches(self, count: int, step: int = 0) -> Iterator[Batch]:
        horizons = [self.objective.sample_horizons(self.sampler.rng, step) for _ in range(count)]
        priority_indices = self.reward_shaping.find_priority_indices(self.replay)
        return self.sampler.sample(np.stack(horizons), priority_indices)

    def update(self, batch: Batch) -> Metrics:
        metrics = self.run_gradient_step(batch)
        self.optimizer.update_preconditioner()
        return metrics

    def take_gradient_step(self, batch: Batch) -> Metrics:
        """The part of `update` that a CUDA graph captures."""
        critic_loss, actor_loss, metrics = self.compute_losses(batch)
        self.optimizer.zero_grad()
        # The two losses reach disjoint parameters, so one backward pass serves both.
        (critic_loss + actor_loss).backward()
        self.optimizer.step()
        with torch.no_grad():
            for targets, sources, rate in self._moving_averages:
                if targets:
                    torch._foreach_lerp_(targets, sources, rate)
        metrics = {"train/classifier_loss": critic_loss, "train/actor_loss": actor_loss} | metrics
        return {name: value.detach() for name, value in metrics.items()}

    def compute_losses(self, batch: Batch) -> tuple[Tensor, Tensor, Metrics]:
        """Return the critic's loss, which also trains the encoder, the actor's, and metrics."""
        policy, batch_size, stack = self.policy, len(batch.actions), self.config.frame_stack
        # The encoder stays in float32, because keypoints have sub-pixel precision.
        with torch.no_grad():
            next_encoding = policy.encode_with_keypoints(batch.next_observations)
            next_stacked_features = self._stack_features(next_encoding.features)
        encoding = policy.encode_with_keypoints(
            ObservationBatch.concatenate([batch.observations, batch.examples])
        )
        self.reward_shaping.accumulate_statistics(encoding, batch)
        replay_features, example_features = encoding.features.tensor_split([batch_size * stack])
        example_features = self.objective.augment_examples(example_features)
        features = torch.cat(
            [self._stack_features(replay_features), policy.pad_features(example_features)]
        )

        with self._autocast():
            next_target_outputs = self._compute_target_outputs(next_stacked_features)
            policy_actions, action_penalty = policy.actor.sample(features.detach())
            # Examples have no actions, so they take the policy's.
            outputs = self.critic(
                features, torch.cat([batch.actions, policy_actions[batch_size:].detach()])
            )
            policy_outputs = self.critic(
                features[:batch_size].detach(), policy_actions[:batch_size], frozen=True
            )

        replay_outputs, example_outputs = outputs.tensor_split([batch_size], dim=1)
        next_features = next_stacked_features[:, : policy.feature_dim]
        inputs = LossInputs(
            replay_outputs=replay_outputs,
            example_outputs=example_outputs,
            next_target_outputs=next_target_outputs.unflatten(1, (-1, batch_size)),
            n_steps=batch.n_steps,
            compute_example_target_outputs=lambda: self._compute_target_outputs(
                features[batch_size:]
            ),
            replay_features=features[:batch_size, : policy.feature_dim],
            example_features=example_features,
            next_features=next_features,
            next_observations=batch.next_observations.map_tensors(lambda tensor: tensor[::stack]),
            shaping_reward=self.reward_shaping.compute_reward(next_encoding, batch.n_steps),
            stacked_features=features[:batch_size],
            next_stacked_features=next_stacked_features,
            actions=batch.actions,
            critic=self.critic,
            labels=batch.labels,
        )
        critic_loss, metrics = self.objective.compute_loss(inputs)
        if batch.failures:
            failure_loss = self._compute_failure_loss(batch.failures)
            critic_loss = critic_loss + self.config.failure_weight * failure_loss
            metrics = metrics | {"train/failure_loss": failure_loss}
        critic_loss, shaping_metrics = self.reward_shaping.add_loss(critic_loss, inputs)
        actor_loss = self.objective.compute_actor_loss(policy_outputs, action_penalty, inputs)
        is_constrained = self.config.dataset and self.config.cloning_weight
        if is_constrained and self.objective.uses_behavior_constraint:
            cloning_loss = self._compute_cloning_loss(inputs, policy_outputs)
            actor_loss = actor_loss + self.config.cloning_weight * cloning_loss
            metrics = metrics | {"train/cloning_loss": cloning_loss}
        mean_outputs = {
            "train/replay_logit": replay_outputs.detach().mean(),
            "train/example_logit": example_outputs.detach().mean(),
        }
        return critic_loss, actor_loss, mean_outputs | metrics | shaping_metrics

    def state_dict(self) -> dict[str, Tensor]:
        """Return the live tensors that updates depend on, apart from the sampler's state."""
        state = self._networks.state_dict(prefix="networks/")
        state |= {f"optimizer/{key}": value for key, value in self.optimizer.state_dict().items()}
        state["generator/cpu"] = torch.get_rng_state()
        if self.device.type == "cuda":
            state["generator/cuda"] = torch.cuda.get_rng_state(self.device)
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore the result of `state_dict`, which may come from another kind of device."""
        for key, tensor in self.state_dict().items():
            if not key.startswith("generator/"):
                if state[key].shape != tensor.shape:
                    raise ValueError(f"{key} has shape {state[key].shape}, not {tensor.shape}")
                tensor.copy_(state[key])
        torch.set_rng_state(state["generator/cpu"])
        if self.device.type == "cuda" and "generator/cuda" in state:
            torch.cuda.set_rng_state(state["generator/cuda"], self.device)

    def _compute_cloning_loss(self, inputs: LossInputs, policy_outputs: Tensor) -> Tensor:
        """Return the advantage-weighted cloning loss on the batch's rows from the dataset."""
        count = self.config.dataset_batch_size
        # The gain in value along the logged episode is more reliable than Q's action gradient.
        advantages = (inputs.next_target_outputs.mean((0, 1)) - policy_outputs.mean(0))[:count]
        weights = compute_advantage_weights(advantages, self.config.advantage_temperature)
        actions = self.policy.actor.act(inputs.stacked_features[:count], 0)
        return compute_cloning_loss(actions, inputs.actions[:count], weights[:, None])

    def _compute_failure_loss(self, failures: ObservationBatch) -> Tensor:
        """Like the examples, failures have no actions, so they take the policy's."""
        features = self.policy.encode(failures)
        padded = self.policy.pad_features(features)
        with self._autocast():
            outputs = self.critic(padded, self.policy.actor.sample(padded)[0].detach())
        loss = self.objective.compute_failure_loss(outputs, features)
        return loss + self.reward_shaping.compute_failure_loss(features)

    def _fit_state_statistics(self, progress: float) -> None:
        """Fit the normalizer once, at the first update, and the shaping reward every time."""
        normalizer, storage = self.policy.state_normalizer, self.sampler.example_storage
        example_states = storage.subsample_states(storage.capacity, _STATE_SAMPLE_COUNT)
        replay_states = self.sampler.subsample_states(_STATE_SAMPLE_COUNT)
        if normalizer and not normalizer.is_fitted:
            normalizer.fit(torch.cat([example_states, self._subgoal_states]), replay_states)
            self.ema_policy.load_state_dict(self.policy.state_dict())
        self.reward_shaping.fit(example_states, self._subgoal_states, replay_states, progress)

    def _stack_features(self, features: Tensor) -> Tensor:
        """Stack features, and drop the history of some samples, since examples have none.

        Otherwise zero motion alone would separate the examples from every real success.
        """
        stacked = self.policy.stack_features(features)
        if self.config.frame_stack == 1:
            return stacked
        without_history = self.policy.pad_features(features[:: self.config.frame_stack])
        is_dropped = torch.rand_like(stacked[:, :1]) < _HISTORY_DROPOUT_RATE
        return torch.where(is_dropped, without_history, stacked)

    @torch.no_grad()
    def _compute_target_outputs(self, features: Tensor) -> Tensor:
        with self._autocast():
            outputs: Tensor = self.target_critic(features, self.policy.actor.sample(features)[0])
        return outputs

    def _autocast(self) -> contextlib.AbstractContextManager[object]:
        if not self._uses_bfloat16:
            return contextlib.nullcontext()
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)


def _pair_trainable_parameters(
    target: nn.Module, source: nn.Module
) -> tuple[list[Tensor], list[Tensor]]:
    pairs = zip(target.parameters(), source.parameters(), strict=True)
    trainable = [pair for pair in pairs if pair[1].requires_grad]
    return [pair[0] for pair in trainable], [pair[1] for pair in trainable]
