"""Default against robust policies on `clearing`: `python -m benchmarks.quality.robustness`

The `robust` preset leaves reinforcement learning unchanged, so its teacher, which the snapshot
stores, is the default run's policy. An interrupted benchmark resumes its runs.
"""

import copy
import os
from pathlib import Path
from typing import Any

import torch

import rce_vision
from benchmarks.common.record import ROOT, save_result
from rce_vision.envs.perturbations import PERTURBATIONS
from rce_vision.envs.spec import EnvSpec
from rce_vision.evaluation.robustness import evaluate_perturbations
from rce_vision.evaluation.rollout import evaluate
from rce_vision.inference.checkpoint import load_checkpoint
from rce_vision.inference.policy import RolloutPolicy
from rce_vision.networks.policy import PolicyNetwork
from rce_vision.runs.directory import RunFiles
from rce_vision.settings.migrations import get_stored_key
from rce_vision.training.snapshots import open_snapshot

TASK = "clearing"
SEEDS = (100, 101)
EPISODES = 50


def load_teacher(run: Path, student: PolicyNetwork) -> PolicyNetwork:
    teacher = copy.deepcopy(student)
    with open_snapshot(RunFiles(run).list_snapshots()[-1]) as (_, arrays):
        keys = {key: get_stored_key(f"networks/ema_policy.{key}") for key in teacher.state_dict()}
        teacher.load_state_dict({key: torch.tensor(arrays[name]) for key, name in keys.items()})
    return teacher


def measure_policy(network: PolicyNetwork, seed: int) -> dict[str, float | None]:
    spec, policy = EnvSpec(TASK), RolloutPolicy(network)
    with spec.make() as env:
        results = {"none": evaluate(env, policy, EPISODES, seed)}
    results |= evaluate_perturbations(spec, policy, PERTURBATIONS, EPISODES, seed)
    return {name: result.success for name, result in results.items()}


def measure_seed(seed: int) -> dict[str, Any]:
    run = ROOT / "runs" / "benchmarks" / "robustness" / f"seed{seed}"
    # The run's own evaluations do not affect its weights, and are not used here.
    settings: dict[str, Any] = {"eval_every": 10**6, "final_eval_episodes": 5}
    rce_vision.train(TASK, out=run, config="robust", seed=seed, resume=True, **settings)
    student = load_checkpoint(run).network
    policies = {"default": load_teacher(run, student), "robust": student}
    return {"seed": seed} | {name: measure_policy(policies[name], seed) for name in policies}


if __name__ == "__main__":
    os.environ["WANDB_MODE"] = "disabled"
    torch.set_num_threads(1)
    runs = []
    for seed in SEEDS:
        runs.append(measure_seed(seed))
        save_result("robustness", {"task": TASK, "episodes": EPISODES, "runs": runs})
