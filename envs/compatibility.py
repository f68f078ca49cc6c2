"""One calling convention for external environments, which deviate from Gymnasium's in many ways."""

import inspect
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from rce_vision.envs.conversion import to_numpy
from rce_vision.envs.resolution import create_env, find_factory, get_call_error
from rce_vision.envs.simulation.gl import configure_headless_rendering
from rce_vision.envs.simulation.gl_isolation import ContextTracker
from rce_vision.envs.spec import EnvSpec
from rce_vision.errors import RceVisionError

_SUCCESS_KEYS = ("success", "is_success")

# The instances that are open, or whose resources `close` has released. They need not be hashable.
_unavailable_envs: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()


class StepResult(NamedTuple):
    observation: Any
    success: bool | None
    terminated: bool = False
    truncated: bool = False


class CompatibleEnv:
    """Owns one instance of an external environment. It discards rewards and converts no sensor."""

    _is_open: bool

    def __init__(self, spec: EnvSpec) -> None:
        configure_headless_rendering()  # Before the user's module can import MuJoCo.
        self.name = spec.task
        self._source = spec.factory or find_factory(spec.task)
        self._env_kwargs = dict(spec.env_kwargs or {})
        self._open()

    def validate_api(self) -> None:
        """Reject the wrappers and signatures that cannot be adapted."""
        wrappers = self.get_wrappers()
        if any(
            isinstance(wrapper, gymnasium.wrappers.FrameStackObservation) for wrapper in wrappers
        ):
            raise RceVisionError(f"take FrameStackObservation off {self.name}; set frame_stack")
        # Wrappers pass a seed on. robosuite's `unwrapped` is not a Gymnasium environment.
        innermost = wrappers[-1].env if wrappers else self._env
        if get_call_error(innermost.reset, seed=0):
            raise RceVisionError(f"{self.name}: reset must take a `seed` keyword")

    def get_wrappers(self) -> list[Any]:
        """Return the Gymnasium wrappers, outermost first."""
        return list(_iterate_wrappers(self._env))

    def get_space(self, attribute: str) -> gymnasium.Space[Any]:
        space = getattr(self._env, attribute, None)
        if not isinstance(space, gymnasium.Space):
            raise RceVisionError(f"{self.name} has no Gymnasium space as its {attribute}")
        return space

    @property
    def horizon(self) -> int | None:
        """The time limit of a robosuite environment, which reports it as a termination."""
        base = self._env.unwrapped
        return None if getattr(base, "ignore_done", True) else getattr(base, "horizon", None)

    @property
    def render_mode(self) -> str | None:
        return getattr(self._env, "render_mode", None)

    def enable_rendering(self, *, may_recreate: bool) -> None:
        """Select the `rgb_array` mode, if the environment supports it and has no other mode.

        Args:
            may_recreate: Whether an id may be made again, so that its constructor gets the mode.
        """
        base: Any = self._env.unwrapped
        metadata = self._env.metadata or {}  # robosuite's is None.
        if "rgb_array" not in metadata.get("render_modes", ()) or self.render_mode == "rgb_array":
            return
        is_id = isinstance(self._source, str) and "render_mode" not in self._env_kwargs
        parameters = inspect.signature(type(base)).parameters.keys()
        if may_recreate and is_id and parameters & {"render_mode", "kwargs"}:
            self.close()
            self._env_kwargs["render_mode"] = "rgb_array"
            self._open()
        elif self.render_mode is None:
            base.render_mode = "rgb_array"

    def reset(self, seed: int) -> StepResult:
        base: Any = self._env.unwrapped
        if hasattr(base, "ignore_done") and hasattr(base, "rng"):
            # robosuite's wrapper seeds only NumPy's global generator, which robosuite does not
            # use. Its samplers hold references to this one, so it is seeded in place.
            base.rng.bit_generator.state = type(base.rng.bit_generator)(seed).state
        with self._gl_tracker:
            result = self._env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise RceVisionError(f"{self.name}: reset must return (observation, info)")
        return StepResult(result[0], self._read_success(result[1]))

    def step(self, action: np.ndarray) -> StepResult:
        with self._gl_tracker:
            result = self._env.step(action)
        if not (isinstance(result, tuple | list) and len(result) == 5):
            raise RceVisionError(
                f"{self.name}: step must return (observation, reward, terminated, truncated, info)"
            )
        observation, _, terminated, truncated, info = result
        terminated = self._to_bool(terminated, "terminated")
        truncated = self._to_bool(truncated, "truncated")
        if terminated and self.horizon:  # robosuite has no other termination.
            terminated, truncated = False, True
        return StepResult(observation, self._read_success(info), terminated, truncated)

    def render(self) -> Any:
        """Return the result of `render()`, or None if it is not implemented or opens a window."""
        if self.render_mode == "human":
            return None
        try:
            with self._gl_tracker:
                return self._env.render()
        except NotImplementedError:
            return None
        except gymnasium.error.DependencyNotInstalled as error:
            raise RceVisionError(f"{self.name} cannot render: {error}") from error

    def close(self) -> None:
        if not self._is_open:
            return
        self._is_open, base = False, self._env.unwrapped
        if type(base).close is gymnasium.Env.close:  # It releases nothing, so it can be reused.
            del _unavailable_envs[id(base)]
        with self._gl_tracker:
            self._env.close()

    def _open(self) -> None:
        self._gl_tracker = ContextTracker()
        with self._gl_tracker:
            env = create_env(self.name, self._source, self._env_kwargs)
        if id(env.unwrapped) in _unavailable_envs:
            raise RceVisionError(
                f"{self.name} returned the same environment twice; each call must make a new one. "
                "With envs=1, a run closes one instance before it makes the next"
            )
        _unavailable_envs[id(env.unwrapped)] = env.unwrapped
        self._env, self._is_open = env, True

    def _read_success(self, info: dict[str, Any] | None) -> bool | None:
        key = next((key for key in _SUCCESS_KEYS if key in (info or {})), None)
        return self._to_bool(info[key], f"info[{key!r}]") if info and key else None

    def _to_bool(self, value: Any, description: str) -> bool:
        flags = to_numpy(value)
        if flags.size != 1:
            raise RceVisionError(
                f"{self.name}: {description} must be one flag, but has shape {flags.shape}; "
                "make a batched simulator with one environment"
            )
        return bool(flags.item())


def _iterate_wrappers(env: gymnasium.Env[Any, Any]) -> Iterator[gymnasium.Env[Any, Any]]:
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
