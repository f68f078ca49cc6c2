"""Meta-World's 50 tasks, with their own scenes, resets, success tests and scripted experts."""

import copy
import functools
import operator
import warnings
from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np
from metaworld.env_dict import ALL_V3_ENVIRONMENTS
from metaworld.policies import ENV_POLICY_MAP

from rce_vision.envs.simulation.goal_marker import GOAL_MARKER_GEOM, add_goal_marker
from rce_vision.envs.simulation.mesh_simplification import optimize_for_rendering
from rce_vision.envs.simulation.sawyer import (
    METERS_PER_ACTION,
    PHYSICS_STEPS,
    Vector,
    check_divergence,
    hide_pedestal,
)
from rce_vision.envs.tasks.base import Task
from rce_vision.envs.views import META_WORLD, GoalMarker, Rendering

_STEPS_PER_CHECK = 4
_MAX_SUCCESS_CHECKS = 10
_MIDDLE_FRACTIONS = (0.25, 0.75)
_LATE_FRACTIONS = (0.7, 1)
_STAGE_FRACTIONS = (0.02, 0.5)
_CENTERING_STEP_COUNTS = (2, 0)
_MAX_CENTERING_METERS = 0.09
"""A solved scene with a larger offset has a success test that measures another point."""
_SETTLING_STEPS = 2
_MAX_REWARD = 10
_FULL_STATE = mujoco.mjtState.mjSTATE_INTEGRATION


class MetaWorldTask(Task):
    action_repeat = 8
    episode_steps = 20

    def __init__(
        self, name: str, rendering: Rendering = "fast", goal_marker: GoalMarker = "sphere"
    ) -> None:
        self.camera, has_goal_marker = META_WORLD[name]
        self._goal_marker = goal_marker if has_goal_marker else None
        self._is_reach = name.startswith("reach")
        self._expert = ENV_POLICY_MAP[name]()
        self._env = _build_env(name, rendering, self._goal_marker)
        self.model, self.data = self._env.model, self._env.data
        self._initial_positions = self.model.body_pos.copy(), self.model.site_pos.copy()

    def reset(self, rng: np.random.Generator) -> None:
        env = self._env
        # Resets move bodies and sites in the model, some by adding to where the last one left them.
        self.model.body_pos, self.model.site_pos = self._initial_positions
        mujoco.mj_resetData(self.model, self.data)
        env.np_random = rng
        env.reset_model()
        env._target_pos = env._target_pos.copy()  # It can be a view of a site that then moves.
        if self._goal_marker:
            self.model.geom(GOAL_MARKER_GEOM).pos = env._target_pos
        mujoco.mj_forward(self.model, self.data)

    def step(self, action: Vector) -> None:
        self._simulate(action, self.action_repeat)

    def update_poses(self) -> None:
        mujoco.mj_forward(self.model, self.data)  # Some success tests read contact forces.

    def is_success(self) -> bool:
        return bool(self._env.evaluate_state(self._env._get_obs(), np.zeros(4))[1]["success"])

    def compute_dense_reward(self) -> float:
        action = np.append(np.zeros(3), self.data.ctrl[0])  # Rewards read only the grip.
        return float(self._env.evaluate_state(self._env._get_obs(), action)[0]) / _MAX_REWARD

    def set_example_state(self, rng: np.random.Generator) -> None:
        """Stop the expert in the middle of its success interval, and let the scene settle.

        The interval's start is marginal, and some experts continue until they undo their success.
        With the ring marker, an expert that stays successful is stopped late, because the object
        is then at the ring's center and the policy has the whole tolerance as its margin.
        """
        self.reset(rng)
        success_states = []
        for _ in range(self.episode_steps * self.action_repeat // _STEPS_PER_CHECK):
            self.run_expert(_STEPS_PER_CHECK)
            if self.is_success():
                success_states.append(self.get_simulator_state())
            elif success_states:
                break
            if len(success_states) == _MAX_SUCCESS_CHECKS:
                break
        if success_states:
            is_late = self._goal_marker == "ring" and self.is_success()
            fraction = rng.uniform(*(_LATE_FRACTIONS if is_late else _MIDDLE_FRACTIONS))
            self._settle_near_goal(success_states[int(len(success_states) * fraction)])

    def iterate_stage_states(self, rng: np.random.Generator) -> Iterator[None]:
        """The expert has just started to move the object, and then has moved it halfway."""
        self.reset(rng)
        states, positions = [], []
        for _ in range(self.episode_steps * self.action_repeat // _STEPS_PER_CHECK):
            self.run_expert(_STEPS_PER_CHECK)
            states.append(self.get_simulator_state())
            positions.append(self._get_object_positions())
            if self.is_success():
                displacements = np.linalg.norm(np.subtract(positions, positions[0]), axis=1)
                for fraction in _STAGE_FRACTIONS:
                    index = np.argmax(displacements >= fraction * displacements.max())
                    self.set_simulator_state(states[index])
                    yield
                return

    def run_expert(self, steps: int) -> None:
        """The experts' gains suit Meta-World's own steps, so no action is repeated."""
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # About those gains.
            for _ in range(steps):
                self._simulate(np.clip(self._expert.get_action(self._env._get_obs()), -1, 1), 1)

    def _settle_near_goal(self, expert_state: Vector) -> None:
        """Bring the scene to rest from `expert_state`: solved if possible, then nearest the goal.

        An expert's setpoint can be 30 cm beyond its hand, and several take the wrist to the goal,
        which leaves the fingertips 4.5 cm below it. Such examples are marginal: a policy that
        matches them fails. So one candidate resets the setpoint, and servos the object to the goal.
        """
        candidates = []
        for centering_steps in _CENTERING_STEP_COUNTS:
            self.set_simulator_state(expert_state)
            self.data.qvel = 0  # Otherwise a handle coasts out of its goal.
            if centering_steps:
                if np.linalg.norm(self._get_goal_offset()) > _MAX_CENTERING_METERS:
                    continue
                self.data.mocap_pos = self._env.get_endeff_pos()
            for _ in range(centering_steps):
                self._move_hand(self._get_goal_offset())
                self._move_hand(np.zeros(3))
            for _ in range(_SETTLING_STEPS):
                self._move_hand(np.zeros(3))
            rank = not self.is_success(), np.linalg.norm(self._get_goal_offset())
            candidates.append((rank, self.get_simulator_state()))
        self.set_simulator_state(min(candidates, key=operator.itemgetter(0))[1])

    def _move_hand(self, meters: Vector) -> None:
        self.step(np.append(meters / (METERS_PER_ACTION * self.action_repeat), self.data.ctrl[0]))

    def _get_object_positions(self) -> Vector:
        """Return the coordinates of what the task moves: one or two objects, or else the hand."""
        return np.array(self._env.tcp_center if self._is_reach else self._env._get_pos_objects())

    def _get_goal_offset(self) -> Vector:
        offset: Vector = self._env._target_pos - self._get_object_positions()[-3:]
        return offset

    def get_simulator_state(self) -> Vector:
        state = np.empty(mujoco.mj_stateSize(self.model, _FULL_STATE))
        mujoco.mj_getState(self.model, self.data, state, _FULL_STATE)
        return state

    def set_simulator_state(self, state: Vector) -> None:
        mujoco.mj_setState(self.model, self.data, state, _FULL_STATE)
        mujoco.mj_forward(self.model, self.data)

    def _simulate(self, action: Vector, repeat: int) -> None:
        """Meta-World's `step`, without the observation and reward that take most of its time."""
        self.data.ctrl = action[3], -action[3]
        for _ in range(repeat):
            self._env.set_xyz_action(action[:3])
            mujoco.mj_step(self.model, self.data, PHYSICS_STEPS)
            self.on_simulator_step()
        check_divergence(self.data)
        mujoco.mj_forward(self.model, self.data)


def _build_env(name: str, rendering: Rendering, goal_marker: GoalMarker | None) -> Any:
    def initialize(env: Any) -> tuple[mujoco.MjModel, mujoco.MjData]:
        model = copy.copy(_load_model(env.fullpath, rendering, goal_marker))
        return model, mujoco.MjData(model)

    env = type(name, (ALL_V3_ENVIRONMENTS[name],), {"_initialize_simulation": initialize})()
    # A new initial state at every reset, where Meta-World's own benchmarks have 50.
    env._set_task_called, env._freeze_rand_vec, env.seeded_rand_vec = True, False, True
    env._partially_observable = False  # Experts need the goal.
    return env


@functools.lru_cache(maxsize=3)
def _load_model(file: str, rendering: Rendering, goal_marker: GoalMarker | None) -> mujoco.MjModel:
    spec = mujoco.MjSpec.from_file(file)
    hide_pedestal(spec)
    if goal_marker:
        add_goal_marker(spec, goal_marker)
    if rendering == "fast":
        optimize_for_rendering(spec)
    return spec.compile()
