"""The baselines, and imperfect examples: `python -m benchmarks.quality.comparison [STUDY]`"""

from typing import Any

from benchmarks.common.studies import Study, run_selected_studies
from benchmarks.publishing import figures, tables
from benchmarks.publishing.study_tables import REFERENCES
from rce_vision.settings.algorithms import BASELINES, FROZEN

_REACHING: dict[str, Any] = {"tasks": ["random_position", "random_size"], "steps": 8000}
_CLEARING: dict[str, Any] = {"tasks": "clearing", "steps": 15_000, "eval_every": 3000}

STUDIES: dict[str, Study] = {
    "methods": [
        _REACHING | {"algos": ["rce", *BASELINES]},
        _CLEARING | {"algos": ["rce", *BASELINES, *FROZEN, *REFERENCES]},
    ],
    "methods_defaults": [{"tasks": "clearing", "algos": BASELINES, "eval_every": 10_000}],
    "imperfect": [
        _CLEARING | {"example_count": 10},
        _CLEARING | {"wrong_share": [0.1, 0.2]},
        _CLEARING | {"left_share": 0.9},
        _CLEARING | {"unreachable_share": 1},
        _CLEARING | {"most_doubted": 0},
        _CLEARING | {"most_doubted": 0, "wrong_share": 0.2},
        _CLEARING | {"algos": "rce-robust"},
        _CLEARING | {"algos": "rce-robust", "wrong_share": 0.1},
        _CLEARING | {"algos": "rce-robust", "left_share": 0.9},
    ],
    "imperfect_defaults": [
        {"tasks": "clearing", "example_count": 20},
        {"tasks": "clearing", "wrong_share": 0.1},
    ],
}

if __name__ == "__main__":
    run_selected_studies(STUDIES, __doc__)
    tables.main()
    figures.main()
