"""The task registry. Built-in entry points are strings, so a lookup loads no MuJoCo."""

import importlib.util
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, get_args

import gymnasium

from rce_vision.envs.views import META_WORLD, VIEWPOINTS, Camera, GoalMarker, Rendering, Viewpoint
from rce_vision.errors import RceVisionError, make_choice_error
from rce_vision.utils.imports import import_attribute
from rce_vision.utils.registry import Registry

if TYPE_CHECKING:
    from rce_vision.envs.tasks.base import Task

Factory = Callable[..., gymnasium.Env[Any, Any]]
ObservationType = Literal["pixels", "state"]

HAND = "hand"
"""The pixel tasks' proprioception: the point between the fingertips, and their distance apart."""


@dataclass(frozen=True)
class TaskSpec:
    """How to build a task, its default settings and its capabilities."""

    name: str
    entry_point: str | Callable[..., Any]
    """A `Task` class if `generates_examples`, and otherwise an environment factory."""
    observation_type: ObservationType = "pixels"
    generates_examples: bool = True
    env_id: str | None = None
    """The id under which Gymnasium knows the task."""
    config_name: str | None = None
    """The file in `configs/` that holds its default settings, without the suffix."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Settings that override that file's."""
    task_kwargs: Mapping[str, Any] = field(default_factory=dict)
    has_expert: bool = False
    """Whether `get_expert_action` gives an action for each agent step."""
    supports_pose_corruption: bool = False
    """Whether examples can have an unreachable or one-sided arm pose."""
    extra: tuple[str, str] | None = None
    """The package extra that it needs, and the distribution in that extra."""

    def load_entry_point(self) -> Callable[..., Any]:
        entry_point = self.entry_point
        return import_attribute(entry_point) if isinstance(entry_point, str) else entry_point

    def validate_installed(self) -> None:
        if self.extra and not importlib.util.find_spec(self.extra[1].replace("-", "_")):
            extra = self.extra[0]
            raise RceVisionError(f"{self.name} needs the `{extra}` extra: pip install '.[{extra}]'")

    def register_with_gymnasium(self) -> None:
        if self.env_id and self.env_id not in gymnasium.registry:
            is_state = self.observation_type == "state"
            adapter = "state_env:StateEnv" if is_state else "pixel_env:PixelEnv"
            entry_point = f"rce_vision.envs.{adapter}"
            gymnasium.register(self.env_id, entry_point, kwargs={"task": self.name})


def _make_built_in_spec(name: str, entry_point: str, **fields: Any) -> TaskSpec:
    defaults: dict[str, Any] = {"env_id": f"rce_vision/{name}-v0", "config_name": name}
    return TaskSpec(name, f"rce_vision.envs.tasks.{entry_point}", **defaults | fields)


_PUCK_SPECS = [
    _make_built_in_spec(name, entry_point, has_expert=True, supports_pose_corruption=True)
    for name, entry_point in {
        "clearing": "clearing:Clearing",
        "random_position": "reaching:RandomPosition",
        "random_size": "reaching:RandomSize",
    }.items()
]
_META_WORLD_SPECS = [
    _make_built_in_spec(
        name,
        "meta_world:MetaWorldTask",
        env_id=f"rce_vision/{name}",
        config_name="meta_world",
        task_kwargs={"name": name},
    )
    for name in META_WORLD
]
_SAWYER_SPECS = [
    _make_built_in_spec(name, f"sawyer:{class_name}", observation_type="state")
    for name, class_name in {
        "sawyer_drawer_open": "DrawerOpen",
        "sawyer_push": "Push",
        "sawyer_lift": "Lift",
        "sawyer_box_close": "BoxClose",
        "sawyer_bin_picking": "BinPicking",
    }.items()
]
_ADROIT_SPECS = [
    _make_built_in_spec(
        name,
        f"adroit:{name.title()}",
        observation_type="state",
        # Without the prefix, Gymnasium treats Meta-World's hammer-v3 as a newer hammer-v0.
        env_id=f"rce_vision/adroit_{name}-v0",
        extra=("adroit", "gymnasium-robotics"),
    )
    for name in ("door", "hammer")
]

TASKS = Registry(
    "task",
    {spec.name: spec for spec in _PUCK_SPECS + _META_WORLD_SPECS + _SAWYER_SPECS + _ADROIT_SPECS},
)

# Names of the built-in families, for help texts, benchmarks and tests.
PUCK_TASKS = tuple(spec.name for spec in _PUCK_SPECS)
SAWYER_TASKS = tuple(spec.name for spec in _SAWYER_SPECS)
ADROIT_TASKS = tuple(spec.name for spec in _ADROIT_SPECS)
STATE_TASKS = (*SAWYER_TASKS, *ADROIT_TASKS)


def register_task(
    name: str,
    entry_point: str | Callable[..., Any],
    *,
    observation_type: ObservationType = "pixels",
    **defaults: Any,
) -> None:
    """Make `name` a valid task for `train` and `sweep`, in this process and in its workers.

    Args:
        name: The task's name.
        entry_point: A function or class that returns a Gymnasium environment; or a subclass of
            `rce_vision.envs.tasks.base.Task`, which generates its own examples and gets the
            Gymnasium id `rce_vision/NAME-v0`; or `"module:attribute"` for either.
        observation_type: Whether the policy learns from images or from the state vector.
        **defaults: Default settings for this task, such as `steps` or `examples`.
    """
    if observation_type not in get_args(ObservationType):
        raise make_choice_error("observation_type", observation_type, get_args(ObservationType))
    loaded = import_attribute(entry_point) if isinstance(entry_point, str) else entry_point
    if not callable(loaded):
        raise RceVisionError(f"entry_point must be a function or a class, not {loaded!r}")
    generates_examples = hasattr(loaded, "set_example_state")
    spec = TaskSpec(
        name,
        loaded,
        observation_type,
        generates_examples,
        env_id=f"rce_vision/{name}-v0" if generates_examples else None,
        config_name=None if generates_examples else "own",
        defaults=defaults,
        has_expert=hasattr(loaded, "get_expert_action"),
    )
    TASKS.register(name, spec)
    spec.register_with_gymnasium()


def get_task_spec(name: str) -> TaskSpec:
    """Return a registered task's spec, or that of a Gymnasium id or a code reference."""
    return TASKS.get(name) or TaskSpec(name, name, generates_examples=False, config_name="own")


def make_task(name: str, rendering: Rendering = "fast", goal_marker: GoalMarker = "sphere") -> Task:
    """Build a task that generates examples. `goal_marker` applies only if it has one."""
    spec = get_task_spec(name)
    if not spec.generates_examples:
        choices = [task for task in TASKS if TASKS[task].generates_examples]
        raise make_choice_error("task", name, choices)
    spec.validate_installed()
    marker_kwargs = {"goal_marker": goal_marker} if has_goal_marker(name) else {}
    task: Task = spec.load_entry_point()(rendering=rendering, **spec.task_kwargs, **marker_kwargs)
    return task


def has_goal_marker(task: str) -> bool:
    return task in META_WORLD and META_WORLD[task].has_goal_marker


def get_camera(task: str, viewpoint: Viewpoint = "task") -> Camera:
    """Return the fixed camera of a task that generates examples, without building the task."""
    if viewpoint != "task":
        return VIEWPOINTS[viewpoint]
    if task in META_WORLD:
        return META_WORLD[task].camera
    task_class: Any = TASKS[task].load_entry_point()
    camera: Camera = task_class.camera
    return camera


def get_env_id(task: str) -> str:
    return TASKS[task].env_id or task
