"""Expert, random and open-loop success: `python -m benchmarks.quality.task_validity TASK`"""

import argparse

import numpy as np

from benchmarks.common.record import save_result
from benchmarks.quality.fixed_sequence import measure_success_rate, search_plans
from rce_vision.envs.registry import PUCK_TASKS, make_task
from rce_vision.envs.tasks.puck import PuckTask

EPISODES = 500
SEARCH_SEED = 0
REPORT_SEED = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=PUCK_TASKS)
    name = parser.parse_args().task
    task = make_task(name)
    assert isinstance(task, PuckTask)
    plan = search_plans(task, np.random.default_rng(SEARCH_SEED))
    rng = np.random.default_rng(REPORT_SEED)
    results = {
        "episodes": EPISODES,
        "expert": measure_success_rate(task, lambda _: task.get_expert_action(), EPISODES, rng),
        "random": measure_success_rate(task, lambda _: rng.uniform(-1, 1, 4), EPISODES, rng),
        "fixed_sequence": measure_success_rate(task, plan.get_action, EPISODES, rng),
        "sequence": [str(plan.get_action(step).round(2)) for step in range(task.episode_steps)],
    }
    save_result(f"soundness_{name}", results)


if __name__ == "__main__":
    main()
