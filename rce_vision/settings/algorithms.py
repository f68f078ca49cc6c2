"""The algorithm registry. Built-in entry points are strings, so a lookup loads no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rce_vision.errors import RceVisionError, format_suggestion
from rce_vision.settings.components import EntryPoint
from rce_vision.utils.imports import is_code_reference
from rce_vision.utils.registry import Registry


@dataclass(frozen=True)
class AlgorithmSpec:
    """An algorithm's objective, default settings and requirements."""

    objective: EntryPoint
    family: str | None = None
    """Its section of `configs/methods.yaml`. A frozen variant has its base algorithm's."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Settings that override that section's."""
    min_batch_size: int = 1
    """Q-learning divides Q by its standard deviation over the batch, which needs two samples."""
    privileged_collector: str | None = None
    """For a reference that reads the simulator: the collector that labels its episodes."""
    requires_expert: bool = False
    requires_demonstrations: bool = False
    """Whether it imitates a dataset's actions, instead of learning from the success examples."""

    @property
    def is_privileged(self) -> bool:
        return self.privileged_collector is not None


_OBJECTIVES = "rce_vision.objectives"
_PRIVILEGED = "rce_vision.agents.privileged"
_LEARNED_REWARDS = {
    "vice": "vice:Vice",
    "dac": "dac:Dac",
    "oril": "oril:Oril",
    "purl": "oril:Purl",
}
_BASELINES = {"sqil": "sqil:Sqil", "vpace": "vpace:Vpace", **_LEARNED_REWARDS}
_TRUE_REWARD_COLLECTORS = {
    "privileged-reward": "RewardCollector",
    "privileged-dense-reward": "DenseRewardCollector",
}

ALGORITHMS = Registry(
    "algo",
    {
        "rce": AlgorithmSpec(f"{_OBJECTIVES}.rce:Rce", "rce"),
        "rce-robust": AlgorithmSpec(f"{_OBJECTIVES}.robust:RobustRce", "rce-robust"),
        **{
            name: AlgorithmSpec(f"{_OBJECTIVES}.{entry_point}", name, min_batch_size=2)
            for name, entry_point in _BASELINES.items()
        },
        **{
            f"{name}-frozen": AlgorithmSpec(
                f"{_OBJECTIVES}.frozen:Frozen{name.title()}", name, min_batch_size=2
            )
            for name in _LEARNED_REWARDS
        },
        "c-learning": AlgorithmSpec(f"{_OBJECTIVES}.c_learning:CLearning", min_batch_size=2),
        "valuedice": AlgorithmSpec(
            f"{_OBJECTIVES}.value_dice:ValueDice", min_batch_size=2, requires_demonstrations=True
        ),
        "bc": AlgorithmSpec(
            f"{_OBJECTIVES}.behavior_cloning:BehaviorCloning", requires_demonstrations=True
        ),
        **{
            name: AlgorithmSpec(
                f"{_PRIVILEGED}.true_reward:TrueReward",
                "privileged-reward",
                min_batch_size=2,
                privileged_collector=f"{_PRIVILEGED}.true_reward:{collector}",
            )
            for name, collector in _TRUE_REWARD_COLLECTORS.items()
        },
        "privileged-bc": AlgorithmSpec(
            f"{_PRIVILEGED}.behavior_cloning:ExpertCloning",
            "privileged-bc",
            privileged_collector=f"{_PRIVILEGED}.behavior_cloning:ExpertCollector",
            requires_expert=True,
        ),
    },
)


# Names of the built-in families, for benchmarks and tests.
BASELINES = tuple(_BASELINES)
FROZEN = tuple(f"{name}-frozen" for name in _LEARNED_REWARDS)
PRIVILEGED = tuple(name for name, spec in ALGORITHMS.items() if spec.is_privileged)
IMITATION = tuple(name for name, spec in ALGORITHMS.items() if spec.requires_demonstrations)
EXAMPLE_BASED_ALGORITHMS = tuple(name for name in ALGORITHMS if name not in PRIVILEGED + IMITATION)


def register_objective(name: str, objective_class: EntryPoint, **defaults: Any) -> None:
    """Make `name` a valid `algo` setting, in this process and in its sweep workers.

    Args:
        name: The algorithm's name.
        objective_class: A subclass of `rce_vision.Objective`, or `"module:Class"`. The
            keyword-only parameters of its constructor are set through `algo_options`.
        **defaults: Default settings for this algorithm, such as `n_step`.
    """
    ALGORITHMS.register(name, AlgorithmSpec(objective_class, defaults=defaults))


def get_algorithm_spec(name: str) -> AlgorithmSpec:
    """Return the spec of a registered algorithm or a code reference, and import nothing."""
    if is_code_reference(name):
        return AlgorithmSpec(name)
    if name not in ALGORITHMS:
        raise RceVisionError(
            f"unknown algo {name!r}; choose from: {', '.join(ALGORITHMS)}, module:Class, "
            f"or call register_objective first{format_suggestion(name, ALGORITHMS)}"
        )
    return ALGORITHMS[name]


def is_privileged(name: str) -> bool:
    """Whether the algorithm reads the simulator. Unregistered names do not."""
    return name in ALGORITHMS and ALGORITHMS[name].is_privileged


def requires_demonstrations(name: str) -> bool:
    """Whether the algorithm imitates a dataset's actions. Unregistered names do not."""
    return name in ALGORITHMS and ALGORITHMS[name].requires_demonstrations


def format_algorithm_name(name: str) -> str:
    """Return `name` for a table or a legend, marked if the algorithm needs demonstrations."""
    return f"{name} (needs demonstrations)" if requires_demonstrations(name) else name
