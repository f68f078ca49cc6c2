"""The clearing task: get the puck off the table."""

import mujoco
import numpy as np

from rce_vision.envs.simulation.sawyer import HAND_HIGH, HAND_LOW, Vector
from rce_vision.envs.tasks.puck import PuckTask
from rce_vision.envs.views import Camera

TABLE_CENTER = np.array([0, 0.65])
TABLE_HALF_WIDTH = 0.2
_START_HALF_EXTENT = np.array([0.14, 0.14])
_FALLEN_HEIGHT = -0.05
_DROP_DISTANCE = TABLE_HALF_WIDTH + 0.06
_FALL_SECONDS = 0.5
_UNREACHABLE_HEIGHT_RANGE = (0.3, 0.35)


class Clearing(PuckTask):
    # From higher up, the arm can hide the puck, which looks just like an empty table.
    camera = Camera(lookat=(0, 0.65, 0.07), distance=0.8, azimuth=270, elevation=-22, fovy=40)
    action_repeat = 8
    episode_steps = 12  # With many more, an open-loop sweep of the table would succeed.

    @staticmethod
    def edit_scene(spec: mujoco.MjSpec) -> None:
        spec.delete(spec.body("RetainingWall"))
        table = spec.body("tablelink")
        table.pos = (*TABLE_CENTER, 0)
        top, legs, collider = table.geoms
        spec.delete(legs)
        collider.size[:2] = TABLE_HALF_WIDTH
        top.pos, top.size = collider.pos, collider.size

    def place_puck(self, rng: np.random.Generator) -> None:
        self.sim.place_puck(TABLE_CENTER + rng.uniform(-_START_HALF_EXTENT, _START_HALF_EXTENT))

    def set_example_state(self, rng: np.random.Generator) -> None:
        hand, grip = rng.uniform(HAND_LOW, HAND_HIGH), rng.uniform(-1, 1)
        self.sim.reset(hand, grip)
        direction = rng.normal(size=2)
        self.sim.place_puck(TABLE_CENTER + _DROP_DISTANCE * direction / np.abs(direction).max())
        self.sim.move_hand(hand, grip, _FALL_SECONDS)

    def set_unreachable_pose(self, rng: np.random.Generator) -> None:
        """As if the arm was parked high up while a person cleared the table."""
        self.sim.force_hand_pose(
            height_offset=rng.uniform(*_UNREACHABLE_HEIGHT_RANGE) - self.sim.hand_target[2]
        )

    def is_success(self) -> bool:
        return bool(self.sim.puck_center[2] < _FALLEN_HEIGHT)

    def get_expert_action(self) -> Vector:
        """Align the hand on the near side of the puck, then push through it along x."""
        if self.is_success():
            return np.zeros(4)
        puck, fingertips = self.sim.puck_center, self.sim.fingertip_center
        offset = (puck - fingertips)[:2]
        push_sign = 1 if offset[0] > 0 else -1
        is_aligned = abs(offset[0]) > 0.025 and abs(offset[1]) < 0.025
        is_clear = fingertips[2] < 0.03 or abs(offset[0]) > 0.06
        x = puck[0] + push_sign * (0.2 if is_aligned and is_clear else -0.08)
        would_hit_puck = not is_aligned and abs(offset[0]) < 0.05
        height = 0.12 if would_hit_puck else HAND_LOW[2]
        action = self.get_action_towards(np.array([x, puck[1], height]), grip=0)
        action[2] = np.clip((height - self.sim.hand_target[2]) / 0.08, -1, 1)
        gap = self.sim.finger_gap
        action[3] = np.clip((gap - 0.04) * 15, 0.03, 1)
        return action
