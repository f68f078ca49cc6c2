"""The scripted experts of all built-in tasks, as a stream of one action for each agent step."""

import itertools
from collections.abc import Iterator

import numpy as np

from rce_vision.envs.simulation.sawyer import METERS_PER_ACTION, Vector
from rce_vision.envs.tasks.base import Task
from rce_vision.envs.tasks.meta_world import MetaWorldTask
from rce_vision.envs.tasks.state import SUBGOAL, StateTask
from rce_vision.errors import RceVisionError


def iterate_expert_actions(task: Task, rng: np.random.Generator) -> Iterator[Vector]:
    """Yield actions without end. Each can depend on the state of `task` when it is requested."""
    if isinstance(task, StateTask):
        for item in task.generate_expert_actions(rng):
            if item is not SUBGOAL:
                yield (action := item)
        yield from itertools.repeat(action)
    elif isinstance(task, MetaWorldTask):
        while True:
            yield _compute_lookahead_action(task)
    elif hasattr(task, "get_expert_action"):
        while True:
            yield task.get_expert_action()
    else:
        raise RceVisionError(f"{type(task).__name__} has no get_expert_action method")


def _compute_lookahead_action(task: MetaWorldTask) -> Vector:
    """Return the action that moves the hand's target as far as the expert would in one agent step.

    Meta-World's experts overshoot if their own action is repeated.
    """
    data, state = task.data, task.get_simulator_state()
    start = data.mocap_pos[0].copy()
    task.run_expert(task.action_repeat)
    displacement = data.mocap_pos[0] - start
    action = np.append(displacement / (METERS_PER_ACTION * task.action_repeat), data.ctrl[0])
    task.set_simulator_state(state)
    return action
