"""State throughput against SB3's SAC: `python -m benchmarks.speed.state_speed`

Both have the same task, number of environments, hidden layers, batch and updates for each step.
The clock runs over steps in which both are learning, nothing is evaluated, and W&B is off.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable

from benchmarks.common.launch import run_python, run_training
from benchmarks.common.record import save_result
from rce_vision.envs.registry import get_env_id
from rce_vision.settings.loading import resolve_config

TASK = "sawyer_push"
SEED = 100
REPEATS = 3
FIRST_STEP = 2000
LAST_STEP = 8000


def time_sac(is_parallel: bool) -> float:
    import gymnasium
    import torch
    from stable_baselines3 import SAC
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import SubprocVecEnv

    config = resolve_config(task=TASK)
    torch.set_num_threads(1)  # At this size, a second thread only waits.
    torch.set_flush_denormal(True)
    envs = make_vec_env(
        lambda: gymnasium.make(f"rce_vision.envs:{get_env_id(TASK)}"),
        config.envs,
        vec_env_cls=SubprocVecEnv if is_parallel else None,
    )
    model = SAC(
        "MlpPolicy",
        envs,
        learning_starts=config.random_steps,
        batch_size=config.batch_size,
        gradient_steps=round(config.updates_per_step * config.envs),
        policy_kwargs={"net_arch": [config.hidden_size] * 2, "optimizer_kwargs": {"fused": True}},
        seed=SEED,
        device="cpu",
    ).learn(FIRST_STEP)
    start = time.monotonic()
    model.learn(LAST_STEP - FIRST_STEP, reset_num_timesteps=False)
    return (LAST_STEP - FIRST_STEP) / (time.monotonic() - start)


def time_rce() -> float:
    run = run_training(
        "state_speed",
        ("scripts/train_state.py",),
        logs_to_wandb=False,
        task=TASK,
        seed=SEED,
        steps=LAST_STEP,
        eval_every=LAST_STEP,
        final_eval_episodes=1,
        device="cpu",
    )
    first, *_, last = (r for r in run.rows if "train/updates" in r and r["env_step"] >= FIRST_STEP)
    return float((last["env_step"] - first["env_step"]) / (last["wall_s"] - first["wall_s"]))


def _make_sac_subprocess(kind: str) -> Callable[[], float]:
    return lambda: float(run_python("-m", "benchmarks.speed.state_speed", "--sac", kind).output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sac", choices=("DummyVecEnv", "SubprocVecEnv"), help="Time it alone.")
    if kind := parser.parse_args().sac:
        print(time_sac(is_parallel=kind == "SubprocVecEnv"))
        return
    learners = {"`train_state.py`": time_rce}
    learners |= {
        f"SAC, `{kind}`": _make_sac_subprocess(kind) for kind in ("DummyVecEnv", "SubprocVecEnv")
    }
    # Interleaved, so that a change in the machine's speed affects all learners equally.
    rounds = [[round(measure()) for measure in learners.values()] for _ in range(REPEATS)]
    rates = dict(zip(learners, zip(*rounds, strict=True), strict=True))
    rce_rate, *peers = map(statistics.median, rates.values())
    results = {"steps_per_s": rates, "speed_up": round(rce_rate / max(peers), 2)}
    save_result("state_speed", results | {"cores": len(os.sched_getaffinity(0))})


if __name__ == "__main__":
    main()
