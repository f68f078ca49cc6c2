"""Step and render time, against stock Meta-World: `python -m benchmarks.speed.rendering`"""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from benchmarks.common.record import save_result

SIZES = (64, 84, 128)
ROUNDS = 5


def _time_step_ms(reset: Callable[[], Any], step: Callable[[], Any], steps: int) -> float:
    """The median, over rounds, of a round's mean time for a step."""
    rounds = []
    for _ in range(ROUNDS):
        elapsed = 0.0
        for index in range(steps):
            if index % 12 == 0:
                reset()
            start = time.perf_counter()
            step()
            elapsed += time.perf_counter() - start
        rounds.append(1000 * elapsed / steps)
    return round(statistics.median(rounds), 2)


def _time_stock_env(size: int) -> float:
    os.environ["MUJOCO_GL"] = "egl"
    import metaworld

    benchmark = metaworld.MT1("push-v3", seed=0)
    env = benchmark.train_classes["push-v3"](
        render_mode="rgb_array", camera_name="corner", width=size, height=size
    )
    env.set_task(benchmark.train_tasks[0])
    env.action_space.seed(0)
    elapsed = _time_step_ms(
        env.reset, lambda: (env.step(env.action_space.sample()), env.render()), 12
    )
    env.close()
    return elapsed


def _time_task(task: str, size: int) -> float:
    import gymnasium

    from rce_vision.envs.registry import get_env_id

    with closing(gymnasium.make(get_env_id(task), image_size=size)) as env:
        env.reset(seed=0)
        env.action_space.seed(0)
        return _time_step_ms(env.reset, lambda: env.step(env.action_space.sample()), 120)


def main() -> None:
    from rce_vision.envs.registry import PUCK_TASKS

    results = {}
    # A fresh process for each, because Mesa's thread setting lasts as long as the process.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for size in SIZES:
            stock = pool.apply(_time_stock_env, (size,))
            ours = {task: pool.apply(_time_task, (task, size)) for task in PUCK_TASKS}
            speed_up = {task: round(stock / elapsed, 1) for task, elapsed in ours.items()}
            results[f"{size}px"] = {"stock_ms": stock, "ours_ms": ours, "speed_up": speed_up}
    save_result("rendering", {"sizes": results})


if __name__ == "__main__":
    main()
