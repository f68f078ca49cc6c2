"""The two reaching tasks: bring the point between the fingertips to the puck."""

import dataclasses

import mujoco
import numpy as np

from rce_vision.envs.simulation.sawyer import FINGER_LENGTH, PUCK_HEIGHT, PUCK_RADIUS, Vector
from rce_vision.envs.tasks.puck import PuckTask
from rce_vision.envs.views import Camera

SUCCESS_DISTANCE = 0.05
_PUCK_LOW = (-0.18, 0.52)
_PUCK_HIGH = (0.18, 0.78)
_EXAMPLE_JITTER = 0.015
_HOVER_HEIGHT = 0.15

# Examples come from the middle of the two gaps in the radii that episodes use.
EPISODE_RADII = ((0.015, 0.022), (0.028, 0.037), (0.043, 0.050))
EXAMPLE_RADII = ((0.0235, 0.0265), (0.0385, 0.0415))
HEIGHTS = (0.02, 0.05)


class RandomPosition(PuckTask):
    # Close and from a corner: apparent size gives depth, and neither finger hides the other.
    camera = Camera(lookat=(0, 0.65, 0.07), distance=0.7, azimuth=225, elevation=-45, fovy=50)
    action_repeat = 4
    episode_steps = 15

    def place_puck(self, rng: np.random.Generator) -> None:
        self.sim.place_puck(rng.uniform(_PUCK_LOW, _PUCK_HIGH))

    def set_example_state(self, rng: np.random.Generator) -> None:
        puck = rng.uniform(_PUCK_LOW, _PUCK_HIGH)
        hand_xy = puck + rng.uniform(-_EXAMPLE_JITTER, _EXAMPLE_JITTER, size=2)
        grip = rng.uniform(-1, 1)
        self.sim.reset(hand=(*hand_xy, _HOVER_HEIGHT), grip=grip)
        self.sim.place_puck(puck)
        # Simulating the descent gives only poses that the arm can reach.
        height = self.sim.puck_center[2] + FINGER_LENGTH + rng.uniform(0, _EXAMPLE_JITTER)
        self.sim.move_hand((*hand_xy, height), grip, seconds=0.3)

    def is_success(self) -> bool:
        distance = np.linalg.norm(self.sim.fingertip_center - self.sim.puck_center)
        return bool(distance <= SUCCESS_DISTANCE)

    def get_expert_action(self) -> Vector:
        puck = self.sim.puck_center
        horizontal_distance = np.linalg.norm((self.sim.fingertip_center - puck)[:2])
        clearance = 0.01 if horizontal_distance < 0.03 else 0.06
        return self.get_action_towards(puck + np.array([0, 0, FINGER_LENGTH + clearance]), grip=-1)


class RandomSize(RandomPosition):
    # More from the side, so that a small puck shows between the fingers.
    camera = dataclasses.replace(RandomPosition.camera, azimuth=205)

    @staticmethod
    def edit_scene(spec: mujoco.MjSpec) -> None:
        spec.geom("objGeom").size = (np.max(EPISODE_RADII), max(HEIGHTS) / 2, 0)

    def reset(self, rng: np.random.Generator) -> None:
        # The parked puck shares a solver with the arm, so its previous size would affect the arm.
        self.sim.resize_puck(PUCK_RADIUS, PUCK_HEIGHT)
        super().reset(rng)

    def place_puck(self, rng: np.random.Generator) -> None:
        self._resize_puck(rng, EPISODE_RADII)
        super().place_puck(rng)

    def set_example_state(self, rng: np.random.Generator) -> None:
        self._resize_puck(rng, EXAMPLE_RADII)
        super().set_example_state(rng)

    def _resize_puck(
        self, rng: np.random.Generator, radii: tuple[tuple[float, float], ...]
    ) -> None:
        interval = radii[rng.integers(len(radii))]
        self.sim.resize_puck(radius=rng.uniform(*interval), height=rng.uniform(*HEIGHTS))
