"""Default settings for an external environment, which depend on its episode length."""

import logging
from typing import Any

from rce_vision.envs.external import ExternalEnvAdapter
from rce_vision.envs.probing import DEFAULT_EPISODE_STEPS, has_shared_state, infer_time_limit
from rce_vision.envs.spec import MAX_EPISODE_STEPS, EnvSpec
from rce_vision.errors import get_first_line
from rce_vision.settings.loading import read_packaged_config

_logger = logging.getLogger(__name__)


def infer_env_defaults(spec: EnvSpec, *, infer_env_count: bool = True) -> dict[str, Any]:
    """Build the environment, which also validates it, and return its default settings.

    Args:
        spec: An external environment.
        infer_env_count: Whether to infer `envs`, which can create a second instance.
    """
    with ExternalEnvAdapter(spec) as env:
        time_limit = spec.episode_steps or infer_time_limit(env)
    if not time_limit:
        _logger.warning(
            "%s shows no time limit, so episodes end after %d steps. episode_steps changes that.",
            spec.task,
            DEFAULT_EPISODE_STEPS,
        )
    steps = min(time_limit or DEFAULT_EPISODE_STEPS, MAX_EPISODE_STEPS)
    # Updates wait for complete episodes, so long ones run one at a time.
    env_count = _clip(100 // steps, 1, 4) if infer_env_count else 1
    if env_count > 1 and (reason := _get_single_instance_reason(spec)):
        _logger.warning("%s trains with envs=1, because %s.", spec.task, reason)
        env_count = 1
    return {
        "cameras": env.interface.cameras or None,
        "episode_steps": steps,
        "gamma": round(1 - 3 / _clip(steps, 20, 150), 3),
        "n_step": _clip(steps // 4, 3, 10),
        "noise_correlation": round(1 - 40 / _clip(steps, 200, 800), 2),
        "envs": env_count,
        "eval_every": max(2000, 20 * steps),
        "eval_episodes": _clip(400 // steps, 4, 20),
        "final_eval_episodes": _clip(5000 // steps, 20, 100),
    }


def scale_offline_horizon(episode_steps: int) -> dict[str, Any]:
    """Stretch the offline `n_step` to a quarter of a long episode, at the same total discount."""
    defaults = read_packaged_config("offline")
    base_n_step, base_gamma = int(defaults["n_step"]), float(defaults["gamma"])
    n_step = max(base_n_step, episode_steps // 4)
    return {"n_step": n_step, "gamma": round(base_gamma ** (base_n_step / n_step), 5)}


def _get_single_instance_reason(spec: EnvSpec) -> str | None:
    try:
        with ExternalEnvAdapter(spec) as env, ExternalEnvAdapter(spec) as other_env:
            return "its instances share state" if has_shared_state(env, other_env) else None
    except Exception as error:  # An error that has another cause recurs with one instance.
        return f"two instances raise {type(error).__name__}: {get_first_line(error)}"


def _clip(value: int, low: int, high: int) -> int:
    return max(low, min(value, high))
