"""The progress of a run."""

import pydantic
from pydantic import NonNegativeInt

from rce_vision.evaluation.rollout import EvaluationResult


class TrainingState(pydantic.BaseModel):
    """The counters that a snapshot stores. Field aliases are the stored keys."""

    model_config = pydantic.ConfigDict(validate_by_name=True, serialize_by_alias=True)

    wandb_identity: dict[str, str] = pydantic.Field(alias="dashboard")
    examples_sha256: str
    failures_sha256: str | None = None
    dataset_fingerprint: str | None = None
    env_step: NonNegativeInt = 0
    updates: NonNegativeInt = 0
    row_count: NonNegativeInt = pydantic.Field(default=0, alias="rows")
    """The number of rows in `metrics.jsonl`."""
    wall_s: float = 0
    unlogged_updates: NonNegativeInt = 0
    unlogged_sums: dict[str, float] = {}
    """For each training metric, its sum over the updates since the last logged row."""
    is_finished: bool = False
    final_evaluation: EvaluationResult | None = None
