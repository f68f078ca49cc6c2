"""A picklable description of an environment, from which any process can build it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from rce_vision.envs.perturbations import validate_perturbations
from rce_vision.envs.registry import Factory, ObservationType, get_task_spec
from rce_vision.envs.views import WRIST_CAMERA, GoalMarker, Rendering, Viewpoint
from rce_vision.errors import RceVisionError

if TYPE_CHECKING:
    from rce_vision.envs.base import BaseEnv
    from rce_vision.envs.task_env import TaskEnv

IMAGE_SIZES = range(32, 257)
MAX_EPISODE_STEPS = 5000
ABSORBING_STEPS = 3
"""In replay, a terminated episode repeats its last observation this often, under random actions.

The critic then learns that the state is absorbing, and values it by its appearance alone.
"""
_TIMING_LIMITS = {"action_repeat": 100, "episode_steps": MAX_EPISODE_STEPS}


class EnvSpec(NamedTuple):
    """Everything that determines an environment's observations and dynamics."""

    task: str
    """A registered task, a Gymnasium id, `module:function`, or the name of `factory`."""
    image_size: int = 64
    rendering: Rendering = "fast"
    cameras: tuple[str, ...] | None = None
    episode_steps: int | None = None
    """The maximum episode length of an external environment, in agent steps."""
    factory: Factory | None = None
    proprioception: tuple[str, ...] | None = None
    """The vectors to observe. When learning from state, None selects all of them."""
    env_kwargs: Mapping[str, Any] | None = None
    """Keyword arguments of an external environment's factory, or of `gymnasium.make`."""
    action_repeat: int = 1
    """Steps of an external environment in each agent step."""
    observation_type: ObservationType = "pixels"
    """What the policy sees of an external environment. A built-in task has a fixed type."""
    goal_marker: GoalMarker = "sphere"
    viewpoint: Viewpoint = "task"
    perturbations: tuple[str, ...] | None = None
    """Visual changes to a built-in pixel task, by their names in `PERTURBATIONS`."""

    @property
    def is_built_in(self) -> bool:
        """Whether the task is a `Task`, which generates its own examples."""
        return get_task_spec(self.task).generates_examples

    def validate_scene_settings(self) -> None:
        """Require known perturbations, and a task to which the scene settings apply."""
        validate_perturbations(self.perturbations or ())
        is_pixel_task = self.is_built_in and get_task_spec(self.task).observation_type == "pixels"
        if self.perturbations and not is_pixel_task:
            raise RceVisionError(f"perturbations need a built-in pixel task, not {self.task}")
        if self.viewpoint != "task" and not is_pixel_task:
            raise RceVisionError(f"viewpoint needs a built-in pixel task, not {self.task}")
        for name, value in (self.env_kwargs or {}).items() if self.is_built_in else ():
            if not (is_pixel_task and name in _TIMING_LIMITS):
                raise RceVisionError(
                    f"{self.task} is built in, so env_kwargs cannot set {name}; a pixel task "
                    f"accepts {' and '.join(_TIMING_LIMITS)}"
                )
            if type(value) is not int or not 1 <= value <= _TIMING_LIMITS[name]:
                raise RceVisionError(
                    f"{name} must be an integer from 1 to {_TIMING_LIMITS[name]}, not {value!r}"
                )

    def make(self) -> BaseEnv:
        """Build a new environment, which the caller must close."""
        from rce_vision.envs.external import ExternalEnvAdapter

        self.validate_scene_settings()
        return self.make_built_in() if self.is_built_in else ExternalEnvAdapter(self)

    def make_built_in(self) -> TaskEnv:
        from rce_vision.envs.pixel_env import PackedPixelEnv
        from rce_vision.envs.state_env import StateEnv

        if get_task_spec(self.task).observation_type == "state":
            return StateEnv(self.task, self.image_size, self.rendering)
        return PackedPixelEnv(
            self.task,
            self.image_size,
            self.rendering,
            proprioception=bool(self.proprioception),
            wrist_camera=WRIST_CAMERA in (self.cameras or ()),
            goal_marker=self.goal_marker,
            perturbations=self.perturbations or (),
            viewpoint=self.viewpoint,
            **self.env_kwargs or {},
        )
