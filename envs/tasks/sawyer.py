"""The paper's five Sawyer tasks, in Meta-World's scenes and with its initial state ranges."""

import numpy as np

from rce_vision.envs.simulation.sawyer import Vector
from rce_vision.envs.tasks.sawyer_base import CLOSED, OPEN, SawyerTask
from rce_vision.envs.tasks.state import SUBGOAL, ExpertActions
from rce_vision.envs.views import META_WORLD

_OBJECT_QPOS = slice(9, 12)
"""The free object's position within `qpos`."""


class DrawerOpen(SawyerTask):
    scene, camera = "drawer", META_WORLD["drawer-open-v3"].camera
    _TRAVEL = 0.16
    _SUCCESS_TRAVEL = 0.15

    def sample_initial_state(self, rng: np.random.Generator) -> None:
        self.model.body("drawer").pos[0] = rng.uniform(-0.1, 0.1)

    def get_object_position(self) -> Vector:
        return np.array(self.data.body("drawer_link").xpos - (0, 0.15, 0))

    def get_goal_distance(self) -> float:
        return float(self._TRAVEL + self.data.joint("goal_slidey").qpos[0])

    def is_success(self) -> bool:
        return self._TRAVEL - self.get_goal_distance() >= self._SUCCESS_TRAVEL

    def generate_expert_actions(self, rng: np.random.Generator) -> ExpertActions:
        handle_point = self.get_object_position() + rng.uniform(
            (-0.015, -0.02, -0.04), (0.015, -0.02, -0.01)
        )
        yield from self.move_to((*handle_point[:2], 0.155), OPEN, wait_steps=2)
        yield from self.move_to(handle_point, OPEN, wait_steps=2)
        yield SUBGOAL
        yield from self.move_to(handle_point - (0, 0.21, 0), OPEN, wait_steps=2)


class _Puck(SawyerTask):
    scene, camera = "push_v3", META_WORLD["push-v3"].camera

    def sample_initial_state(self, rng: np.random.Generator) -> None:
        self.data.qpos[_OBJECT_QPOS][:2] = rng.uniform((-0.1, 0.6), (0.1, 0.7))

    def get_object_position(self) -> Vector:
        return np.array(self.data.qpos[_OBJECT_QPOS])


def _generate_grasp_actions(
    task: SawyerTask, rng: np.random.Generator, depth: float = 0.012
) -> ExpertActions:
    point = task.get_object_position() + rng.uniform((-0.005, -0.005, -depth), (0.005, 0.005, 0))
    yield from task.move_to((*point[:2], 0.13), OPEN, wait_steps=1)
    yield from task.move_to(point, OPEN, wait_steps=1)
    yield SUBGOAL
    yield from task.move_to(point, CLOSED, wait_steps=2)
    yield SUBGOAL


class Push(_Puck):
    _GOAL = np.array([0.1, 0.85, 0.02])
    _HALF_WIDTH = 0.05

    def get_goal_distance(self) -> float:
        return float(np.linalg.norm(self.get_object_position() - self._GOAL))

    def is_success(self) -> bool:
        offset = np.abs(self.get_object_position() - self._GOAL)
        return bool(offset[:2].max() <= self._HALF_WIDTH and offset[2] <= 0.02)

    def generate_expert_actions(self, rng: np.random.Generator) -> ExpertActions:
        yield from _generate_grasp_actions(self, rng)
        goal = self._GOAL[:2] + 0.8 * rng.uniform(-self._HALF_WIDTH, self._HALF_WIDTH, 2)
        for _ in range(2):  # Friction holds the hand back.
            yield from self.move_object_to((*goal, 0.015), wait_steps=2)


class Lift(_Puck):
    _MIN_HEIGHT = 0.08
    _MAX_HEIGHT = 0.12

    def get_goal_distance(self) -> float:
        height = self.get_object_position()[2]
        return float(max(self._MIN_HEIGHT - height, height - self._MAX_HEIGHT, 0))

    def is_success(self) -> bool:
        return self.get_goal_distance() == 0

    def generate_expert_actions(self, rng: np.random.Generator) -> ExpertActions:
        yield from _generate_grasp_actions(self, rng)
        height = rng.uniform(self._MIN_HEIGHT + 0.005, self._MAX_HEIGHT - 0.005)
        yield from self.move_object_to((*self.get_object_position()[:2], height), wait_steps=2)


class BoxClose(SawyerTask):
    scene, camera = "box", META_WORLD["box-close-v3"].camera
    _LID_HEIGHT_ON_TABLE = 0.016
    _LID_HEIGHT_ON_BOX = 0.075
    _HANDLE_HEIGHT = 0.082

    def sample_initial_state(self, rng: np.random.Generator) -> None:
        lid = box = np.zeros(2)
        while np.linalg.norm(lid - box) < 0.25:
            lid, box = rng.uniform((-0.05, 0.5), (0.05, 0.55)), rng.uniform((-0.1, 0.7), (0.1, 0.8))
        self.model.body("boxbody").pos[:2] = box
        self.data.qpos[_OBJECT_QPOS] = (
            *lid,
            self._LID_HEIGHT_ON_TABLE - self.model.body("top_link").pos[2],
        )

    def get_object_position(self) -> Vector:
        lid = self.data.body("top_link")
        return np.array(lid.xpos + self._HANDLE_HEIGHT * lid.xmat[2::3])

    def _get_goal(self) -> Vector:
        return np.append(
            self.model.body("boxbody").pos[:2], self._LID_HEIGHT_ON_BOX + self._HANDLE_HEIGHT
        )

    def get_state(self) -> Vector:
        return np.concatenate(
            [super().get_state(), (self._get_goal() - self.get_object_position())[:2]]
        )

    def get_goal_distance(self) -> float:
        return float(np.linalg.norm(self._get_goal() - self.get_object_position()))

    def is_success(self) -> bool:
        """Meta-World's success criterion."""
        target = (*self._get_goal()[:2], 0.133)
        return bool(np.linalg.norm(self.data.body("top_link").xpos - target) < 0.08)

    def generate_expert_actions(self, rng: np.random.Generator) -> ExpertActions:
        yield from _generate_grasp_actions(self, rng, depth=0.04)
        yield from self.move_object_to((*self.get_object_position()[:2], 0.2), wait_steps=1)
        yield from self.move_object_to((*self._get_goal()[:2], 0.2), wait_steps=2)
        yield from self.move_object_to(self._get_goal(), wait_steps=2)


class BinPicking(SawyerTask):
    scene, camera = "bin_picking", META_WORLD["bin-picking-v3"].camera
    limits = (np.array([-0.5, 0.4, 0.07]), SawyerTask.limits[1])
    _GOAL = np.array([0.12, 0.7, 0.03])
    _HALF_WIDTH = 0.09
    _RIM_HEIGHT = 0.06

    def sample_initial_state(self, rng: np.random.Generator) -> None:
        self.data.qpos[_OBJECT_QPOS][:2] = rng.uniform((-0.19, 0.65), (-0.05, 0.75))

    def get_object_position(self) -> Vector:
        return np.array(self.data.qpos[_OBJECT_QPOS])

    def get_goal_distance(self) -> float:
        return float(np.linalg.norm(self.get_object_position() - self._GOAL))

    def is_success(self) -> bool:
        offset = np.abs(self.get_object_position() - self._GOAL)
        return bool(
            offset[:2].max() <= self._HALF_WIDTH
            and self.get_object_position()[2] <= self._RIM_HEIGHT
        )

    def generate_expert_actions(self, rng: np.random.Generator) -> ExpertActions:
        point = self.get_object_position() + rng.uniform(-0.005, 0.005, 3)
        point[1] = point[1].clip(0.675, 0.725)  # An open finger would land on the rim.
        goal = self._GOAL + rng.uniform((-0.05, -0.04, 0), (0.05, 0.04, 0))
        yield from self.move_to((*point[:2], 0.13), OPEN, wait_steps=1)
        yield from self.move_to(point, OPEN, wait_steps=1)
        yield SUBGOAL
        yield from self.move_to(point, CLOSED, wait_steps=2)
        yield from self.move_to((*point[:2], 0.14), CLOSED)
        yield SUBGOAL
        yield from self.move_to((*goal[:2], 0.14), CLOSED, wait_steps=1)
        yield from self.move_to(goal, CLOSED, wait_steps=1)
