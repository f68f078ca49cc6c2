"""A minimal environment with configurable observation and action spaces."""

import gymnasium
import numpy as np
from gymnasium import spaces

RGB = spaces.Box(0, 255, (30, 40, 3), np.uint8)
STATE = spaces.Box(-np.inf, np.inf, (5,))
TWO_CAMERAS = spaces.Dict(
    front=RGB, arm=spaces.Dict(wrist=spaces.Box(0, 1, (1, 50, 36))), joints=STATE
)


class Toy(gymnasium.Env):
    """A bright square, which the first and last components of an action move."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}  # noqa: RUF012

    def __init__(
        self,
        observation_space=RGB,
        action_space=None,
        terminal_step=None,
        info=None,
        render_mode=None,
    ):
        self.observation_space = observation_space
        self.action_space = action_space or spaces.Box(-1, 1, (2,))
        self.terminal_step, self.info, self.render_mode = terminal_step, info or {}, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.steps = self.np_random.uniform(0, 0.8, 2), 0
        return self.observe(self.observation_space), {}

    def step(self, action):
        assert self.action_space.contains(action)
        low, high = self.action_space.low, self.action_space.high
        velocity = ((action - low) / (high - low) - 0.5).ravel()[[0, -1]]
        self.position, self.steps = (self.position + 0.3 * velocity).clip(0, 0.8), self.steps + 1
        terminated = self.steps == self.terminal_step
        return self.observe(self.observation_space), None, terminated, self.steps == 8, self.info

    def render(self):
        return self.observe(RGB) if self.render_mode else None

    def observe(self, space):
        if isinstance(space, spaces.Dict):
            return {key: self.observe(subspace) for key, subspace in space.items()}
        if len(space.shape) < 2:
            return np.zeros(space.shape, space.dtype)
        height, width = (side for side in space.shape if side > 4)
        rows, columns = (np.linspace(0, 1, side) for side in (height, width))
        square = np.outer(
            abs(rows - self.position[0] - 0.1) < 0.1, abs(columns - self.position[1] - 0.1) < 0.1
        )
        intensities = np.where(square, 1, 0.3 * columns)
        if len(space.shape) == 3:
            is_channels_first = space.shape[0] <= 4
            gains = np.linspace(1, 0.4, min(space.shape))
            intensities = np.stack(
                [gain * intensities for gain in gains], 0 if is_channels_first else 2
            )
        return (space.low + intensities * (space.high - space.low)).astype(space.dtype)


class StateToy(Toy):
    """Observes its position in every vector. It renders only if `has_renderer`."""

    def __init__(self, observation_space=None, has_renderer=True, **kwargs):
        super().__init__(observation_space or spaces.Box(0, 1, (2,)), **kwargs)
        self.has_renderer = has_renderer

    def render(self):
        if not self.has_renderer:
            raise OSError("no display")
        return super().render()

    def observe(self, space):
        is_vector = space.shape is not None and len(space.shape) < 2
        return np.resize(self.position, space.shape) if is_vector else super().observe(space)


def sample_observations(env, count=10):
    """Return initial observations, or rendered images if the environment has a render mode."""
    observations = (env.reset(seed=seed)[0] for seed in range(count))
    return [env.render() if env.render_mode else observation for observation in observations]


def make_toy():
    return Toy()


def make_two_camera_toy():
    """`stored/v2` was trained on this, so its images must not change."""
    return Toy(TWO_CAMERAS, spaces.Box(0, 5, (2,)), terminal_step=6)
