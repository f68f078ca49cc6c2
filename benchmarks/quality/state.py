"""The seven tasks that are learned from state: `python -m benchmarks.quality.state [STUDY]`"""

from benchmarks.common.studies import Study, run_selected_studies
from benchmarks.publishing import figures, tables
from rce_vision.envs.registry import ADROIT_TASKS, STATE_TASKS
from rce_vision.settings.algorithms import BASELINES

SEEDS = range(101, 104)
"""Seed 100 had a say in `max_odds`, so it does not count as unseen."""
BEST_BASELINE = "sqil"
"""The baseline with the best mean in `state_screen`."""
HARD_TASKS = ["sawyer_bin_picking", *ADROIT_TASKS]
EASY_TASKS = [task for task in STATE_TASKS if task not in HARD_TASKS]

STUDIES: dict[str, Study] = {
    "state_screen": [
        {
            "tasks": ["sawyer_push", "sawyer_lift"],
            "algos": BASELINES,
            "seeds": 0,
            "steps": 16_000,
            "eval_every": 16_000,
            "final_eval_episodes": 50,
        }
    ],
    "state": [{"tasks": EASY_TASKS, "algos": ["rce", BEST_BASELINE], "seeds": SEEDS}],
    "state_hard": [{"tasks": HARD_TASKS, "algos": ["rce", BEST_BASELINE], "seeds": SEEDS}],
    "state_longer": [{"tasks": "door", "steps": 37_500, "seeds": SEEDS}],
    "state_plain": [{"tasks": "sawyer_drawer_open", "nearness": 0, "seeds": SEEDS}],
}

if __name__ == "__main__":
    run_selected_studies(STUDIES, __doc__)
    tables.main()
    figures.main()
