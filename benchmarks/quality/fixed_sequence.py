"""An evolutionary search for the best open-loop action sequence."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rce_vision.envs.simulation.sawyer import Vector
from rce_vision.envs.tasks.base import Task

SEGMENT_COUNT = 5
POPULATION_SIZE = 200
ELITE_COUNT = 8
MUTANT_COUNT = 26
GENERATIONS = 5
# Each round tries the plans for this many episodes, then keeps the better third.
ROUNDS = (12, 30, 80)


def measure_success_rate(
    task: Task, act: Callable[[int], Vector], episodes: int, rng: np.random.Generator
) -> float:
    """`act` maps the step number to an action."""
    successes = 0
    for _ in range(episodes):
        task.reset(rng)
        for step in range(task.episode_steps):
            task.step(act(step))
        successes += task.is_success()
    return successes / episodes


@dataclass
class Plan:
    """Segments of constant action. A sweep, the strongest open-loop strategy, needs only a few."""

    actions: np.ndarray
    durations: np.ndarray
    successes: float = 0
    episodes: int = 0

    @classmethod
    def sample_sweeping_motion(cls, rng: np.random.Generator) -> Plan:
        actions = np.clip(rng.normal(0, 1.5, (SEGMENT_COUNT, 4)), -1, 1)
        actions[0, :2] = rng.choice([-1, 1], 2)  # Moving to a corner cancels the random start.
        actions[1, :2] = -actions[0, :2] * rng.permutation([1, rng.choice([0, rng.random()])])
        actions[2, :2] = -actions[0, :2] * (np.abs(actions[1, :2]) < 1)
        actions[:, 2] = -1
        actions[:, 3] = rng.choice([0.05, 0.1, 1])  # Half-closed fingers enclose the puck.
        return cls(actions, rng.integers((2, 1, 3, 1, 1), (7, 5, 8, 7, 7)))

    def mutate(self, rng: np.random.Generator) -> Plan:
        noise = rng.normal(0, 0.4, self.actions.shape) * (rng.random(self.actions.shape) < 0.25)
        duration_change = rng.choice([-1, 0, 1], SEGMENT_COUNT, p=[0.15, 0.7, 0.15])
        return Plan(
            np.clip(self.actions + noise, -1, 1), np.maximum(self.durations + duration_change, 1)
        )

    def get_action(self, step: int) -> Vector:
        segment = int(np.searchsorted(self.durations.cumsum(), step, side="right"))
        return np.array(self.actions[min(segment, SEGMENT_COUNT - 1)])


def search_plans(task: Task, rng: np.random.Generator) -> Plan:
    best = _run_successive_halving(
        task, [Plan.sample_sweeping_motion(rng) for _ in range(POPULATION_SIZE)], rng
    )[:ELITE_COUNT]
    for _ in range(GENERATIONS):
        mutants = [best[index % 3].mutate(rng) for index in range(MUTANT_COUNT)]
        best = _sort_plans(best + _run_successive_halving(task, mutants, rng))[:ELITE_COUNT]
    return _run_successive_halving(task, best, rng, rounds=(100, 300))[0]


def _run_successive_halving(
    task: Task, plans: list[Plan], rng: np.random.Generator, rounds: tuple[int, ...] = ROUNDS
) -> list[Plan]:
    """Give the better plans more episodes, so that sampling noise does not decide the ranking."""
    for episodes in rounds:
        for plan in plans:
            plan.successes += episodes * measure_success_rate(task, plan.get_action, episodes, rng)
            plan.episodes += episodes
        plans = _sort_plans(plans)[: len(plans) // 3 + 1]
    return plans


def _sort_plans(plans: list[Plan]) -> list[Plan]:
    return sorted(plans, key=lambda plan: -plan.successes / plan.episodes)
