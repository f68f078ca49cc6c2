"""Revert each change to the paper's settings: `python -m benchmarks.quality.ablation`"""

import argparse
from typing import Any

from benchmarks.common.launch import map_over_cores, run_training
from benchmarks.common.record import load_result, save_result
from rce_vision.settings.loading import resolve_config

STEPS = {"random_size": 10_000, "clearing": 15_000}  # Half of each default.
# Short runs of `clearing` vary too much by seed to show any but the largest effects.
CLEARING_ROWS = ("Nothing", "Correlated noise", "All of these")
SEED = 110
EPISODES = 200
# Each modification, and the settings that revert it to the `paper` preset's values.
MODIFICATIONS = {
    "Bounded odds": ("max_odds",),
    "Short horizon": ("gamma", "n_step"),
    "One sampled horizon for each row": ("n_step_mix",),
    "Actor climbs the logit": ("actor_maximises",),
    "Action penalty": ("actor_penalty",),
    "Deterministic actor": ("actor", "actor_penalty", "noise_start", "noise_end"),
    "Correlated noise": ("noise_correlation",),
    "SOAP": ("optimiser",),
    "Wide shifts": ("shift",),
    "Faster learning and target rates": ("learning_rate", "tau"),
    "Averaged weights and falling rate": ("policy_average_rate", "final_learning_rate_scale"),
}


def measure_ablation(task: str, reverted: tuple[str, ...]) -> dict[str, float]:
    paper = resolve_config("paper", task=task)
    settings: dict[str, Any] = {name: getattr(paper, name) for name in reverted}
    run = run_training(
        "ablation",
        task=task,
        seed=SEED,
        steps=STEPS[task],
        eval_every=STEPS[task],
        final_eval_episodes=EPISODES,
        **settings,
    )
    final = run.evaluations[-1]
    names = ("success", "episode_logit", "example_logit", "held_out_logit", "rank_correlation")
    return {name: round(final[key], 3) for name in names if (key := f"eval/{name}") in final}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=STEPS, help="Measure only this task's column again.")
    selected_task = parser.parse_args().task
    rows = {"Nothing": (), **MODIFICATIONS, "All of these": sum(MODIFICATIONS.values(), ())}
    jobs = [(row, "random_size") for row in rows]
    jobs += [(row, "clearing") for row in CLEARING_ROWS]
    jobs = [job for job in jobs if selected_task in (None, job[1])]
    previous = load_result("ablation")["undone"] if selected_task else {}
    reverted = {row: previous.get(row, {}) for row in rows}
    results = map_over_cores(lambda job: measure_ablation(job[1], rows[job[0]]), jobs)
    for (row, task), metrics in zip(jobs, results, strict=True):
        reverted[row][task] = metrics
    save_result(
        "ablation", {"seed": SEED, "steps": STEPS, "episodes": EPISODES, "undone": reverted}
    )


if __name__ == "__main__":
    main()
