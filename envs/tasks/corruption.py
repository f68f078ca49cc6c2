"""Corrupted example sets, which violate RCE's assumption that the agent can reach the examples."""

from typing import Annotated, NamedTuple

import numpy as np
import pydantic

from rce_vision.envs.registry import PUCK_TASKS, get_task_spec
from rce_vision.errors import RceVisionError

Fraction = Annotated[float, pydantic.Field(ge=0, le=1)]


class ExampleSpec(NamedTuple):
    """The requested corruption of one example."""

    is_mislabeled: bool = False
    is_unreachable: bool = False
    is_left_side: bool | None = None


class CorruptionConfig(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, use_attribute_docstrings=True)

    wrong_share: Annotated[Fraction, pydantic.Field(lt=1)] = 0
    """Fraction of the generated examples in which the task is not solved."""
    unreachable_share: Fraction = 0
    """Fraction of the solved examples with the arm in a pose that no action can reach."""
    left_share: Fraction | None = None
    """Fraction of the solved examples with the hand on the robot's left; by default, any."""

    @property
    def corruption(self) -> CorruptionConfig:
        return CorruptionConfig(
            **{name: getattr(self, name) for name in CorruptionConfig.model_fields}
        )

    def validate_for_task(self, task: str) -> None:
        for name in self.corruption.model_dump(exclude_defaults=True):
            if name == "wrong_share" and not get_task_spec(task).generates_examples:
                raise RceVisionError(
                    f"{name} needs a built-in task, which generates its own examples"
                )
            if name != "wrong_share" and not get_task_spec(task).supports_pose_corruption:
                raise RceVisionError(f"{name} needs one of these tasks: {', '.join(PUCK_TASKS)}")

    def sample_example_specs(self, count: int, rng: np.random.Generator) -> list[ExampleSpec]:
        """Meet each fraction to the nearest example, at independently sampled indices."""

        def sample_mask(fraction: float, size: int) -> list[bool]:
            return [bool(rank < round(fraction * size)) for rank in rng.permutation(size)]

        is_mislabeled = sample_mask(self.wrong_share, count)
        solved_count = count - sum(is_mislabeled)
        sides = (
            [None] * solved_count
            if self.left_share is None
            else sample_mask(self.left_share, solved_count)
        )
        poses = zip(sample_mask(self.unreachable_share, solved_count), sides, strict=True)
        return [
            ExampleSpec(True) if mislabeled else ExampleSpec(False, *next(poses))
            for mislabeled in is_mislabeled
        ]
