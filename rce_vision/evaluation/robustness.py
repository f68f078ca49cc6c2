"""The success rate of a policy under visual changes to a built-in task."""

from collections.abc import Iterable, Iterator

from rce_vision.envs.spec import EnvSpec
from rce_vision.evaluation.rollout import EvaluationResult, PolicyProtocol, evaluate


def evaluate_perturbations(
    spec: EnvSpec, policy: PolicyProtocol, names: Iterable[str], episodes: int, seed: int
) -> Iterator[tuple[str, EvaluationResult]]:
    """Yield each name with the result of adding that perturbation to those of `spec`.

    Every evaluation has the same initial states. A name such as `a,b` applies two at once.
    """
    for name in names:
        perturbations = (*(spec.perturbations or ()), *name.split(","))
        with spec._replace(perturbations=perturbations).make() as env:
            yield name, evaluate(env, policy, episodes, seed)
