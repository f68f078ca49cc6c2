"""Resolution of an environment's name to a factory, and the call of that factory."""

import difflib
import functools
import inspect
import traceback
from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any

import gymnasium

from rce_vision.envs.registry import PUCK_TASKS, STATE_TASKS, TASKS, Factory
from rce_vision.errors import RceVisionError, get_first_line
from rce_vision.utils.imports import is_code_reference, load_namespace

PIXEL_CHOICES = (
    f"{', '.join(PUCK_TASKS)}, a Meta-World task such as drawer-close-v3, a Gymnasium id, "
    "or module:function"
)
STATE_CHOICES = ", ".join(STATE_TASKS)
CHOICES = f"{PIXEL_CHOICES}; or from state, {STATE_CHOICES}"


def get_env_name(env: object) -> str:
    """Return the value of the `task` setting for an `env` argument."""
    if isinstance(env, str):
        return next((task for task in TASKS if TASKS[task].env_id == env), env)
    if not callable(env):
        raise RceVisionError(
            f"env must be a name, or a function that makes a new environment, not a "
            f"{type(env).__name__}; a run creates and closes its own instances"
        )
    function = env.func if isinstance(env, functools.partial) else env
    return f"{function.__module__}:{getattr(function, '__qualname__', type(function).__name__)}"


def validate_env_name(name: object) -> None:
    """Raise an error that suggests similar names if `name` is unknown. It imports nothing."""
    if isinstance(name, str) and (
        name in TASKS or is_code_reference(name) or name in gymnasium.registry
    ):
        return
    matches = difflib.get_close_matches(str(name), [*TASKS, *gymnasium.registry], n=3, cutoff=0.7)
    hint = f" (did you mean {' or '.join(matches)}?)" if matches else ""
    raise RceVisionError(f"unknown task {name!r}; choose from: {CHOICES}{hint}")


def find_factory(name: str) -> Factory | str:
    """Return a factory or a Gymnasium id. For `module:Id-v0`, import the registering module."""
    if name in TASKS:
        return TASKS[name].load_entry_point()
    if not is_code_reference(name):
        return name
    source, _, attribute = name.rpartition(":")
    factory: Factory | None = load_namespace(source).get(attribute)
    if callable(factory):
        return factory
    if attribute in gymnasium.registry:
        return attribute
    raise RceVisionError(f"{source} has no function {attribute!r}, and registers no such id")


def create_env(
    name: str, source: Factory | str, env_kwargs: Mapping[str, Any]
) -> gymnasium.Env[Any, Any]:
    """Call a factory, or `gymnasium.make` for an id. The user's exceptions propagate unchanged.

    Args:
        name: The environment's name in error messages.
        source: The result of `find_factory`.
        env_kwargs: Keyword arguments of the factory or of `gymnasium.make`.
    """
    if callable(source) and (problem := get_call_error(source, **env_kwargs)):
        arguments = f"env_kwargs {dict(env_kwargs)}" if env_kwargs else "no arguments"
        raise RceVisionError(f"{name} must be callable with {arguments}: {problem}")
    try:
        env: object = (
            source(**env_kwargs)
            if callable(source)
            else gymnasium.make(source, **{"disable_env_checker": True, **env_kwargs})
        )
    except Exception as error:
        if cause := _explain_creation_error(error, source, env_kwargs):
            raise RceVisionError(f"cannot make {name}: {cause}") from error
        raise
    if not isinstance(env, gymnasium.Env):
        raise RceVisionError(f"{name} must return one gymnasium.Env, not a {type(env).__name__}")
    return env


def get_call_error(function: Callable[..., Any], /, **kwargs: Any) -> str | None:
    """Return why the signature of `function` does not accept `kwargs`, or None if it does."""
    try:
        inspect.signature(function).bind(**kwargs)
    except TypeError as error:
        return str(error)
    return None


def _explain_creation_error(
    error: Exception, source: Factory | str, env_kwargs: Mapping[str, Any]
) -> str | None:
    """Return the cause of an error that is in the settings or the installation, not the code."""
    if isinstance(error, gymnasium.error.Error) and isinstance(source, str):
        return get_first_line(error)
    for key in env_kwargs:
        if isinstance(error, TypeError) and f"unexpected keyword argument {key!r}" in str(error):
            return f"it does not accept {key!r} from env_kwargs"
    origin = traceback.extract_tb(error.__traceback__)[-1]
    is_in_robotics = "gymnasium_robotics" in origin.filename
    if isinstance(error, AssertionError) and is_in_robotics and "joint_type" in (origin.line or ""):
        return (
            f"gymnasium-robotics {version('gymnasium-robotics')} compares joint types with NumPy "
            f"integers, which the enums of MuJoCo {version('mujoco')} never equal. "
            "MuJoCo 3.11 is the last version that works: pip install 'mujoco==3.11.0'"
        )
    return None
