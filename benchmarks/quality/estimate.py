"""Estimated against true success: `python -m benchmarks.quality.estimate [RUN ...]`

Each RUN is a finished run of a built-in task. A model is fitted to its stored data, and scores the
final frames in its gallery. A second one also gets 20 of those as examples and failures, and scores
the rest. With `--train`, or with no arguments, tasks are trained here and measured along the run,
beside a random policy. Earlier results of other cases are kept.
"""

import argparse
import contextlib
import runpy
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import rce_vision
from benchmarks.common.gallery import LABELED_FRAME_COUNT, list_labeled_frames
from benchmarks.common.record import update_result
from benchmarks.quality.learning import EPISODES, SEEDS
from benchmarks.quality.meta_world import RandomPolicy
from benchmarks.quality.unflagged_envs import make_dot, make_reacher, read_first_snippet
from rce_vision.envs.base import BaseEnv
from rce_vision.envs.observations import Observations
from rce_vision.envs.registry import PUCK_TASKS
from rce_vision.evaluation.rollout import PolicyProtocol, evaluate
from rce_vision.examples.io import load_examples
from rce_vision.inference.policy import RolloutPolicy
from rce_vision.runs.directory import RunFiles
from rce_vision.success.estimate import estimate_success_rate
from rce_vision.success.fitting import fit_success_model
from rce_vision.success.loading import RunData, load_run_data
from rce_vision.success.model import SuccessModel
from rce_vision.training.success_fitter import SuccessModelFitter
from rce_vision.training.trainer import Callback, Trainer

RESULT_NAME = "success_model"
SEED = SEEDS[1]  # A run of the first seed informed the confirmation rule.
MEASUREMENTS_PER_RUN = 5
TRAINED_CASES: dict[str, dict[str, Any]] = {
    **{task: {"env": task} for task in PUCK_TASKS},
    "tutorial": {"env": make_dot, "examples": "photos", "steps": 5000},
    "Reacher-v5": {
        "env": make_reacher,
        "examples": "reacher.npy",
        "observation_type": "state",
        "action_repeat": 2,
        "steps": 10_000,
    },
}
_EXAMPLE_PAGES = {"tutorial": "tutorial.md", "Reacher-v5": "mujoco.md"}

Measurement = dict[str, Any]


def measure_policy(
    env: BaseEnv, policy: PolicyProtocol | None, model: SuccessModel, env_step: int
) -> Measurement:
    """Evaluate `policy`, or a random one if it is None, by the flag and by `model`."""
    final_observations: list[Observations] = []
    result = evaluate(
        env,
        policy or RandomPolicy(env.interface.action_size, SEED),
        EPISODES,
        SEED,
        on_episode_end=lambda observations, _: final_observations.append(observations[-1].copy()),
    )
    assert result.success is not None
    probabilities = model.predict_preprocessed(np.stack(final_observations))
    labels = {"env_step": env_step, "is_random": not policy}
    return labels | compare_estimate(model, probabilities, result.success)


def compare_estimate(model: SuccessModel, probabilities: np.ndarray, success: float) -> Measurement:
    rate, low, high, abstention = estimate_success_rate(
        probabilities, model.recall, model.abstention
    )
    return {
        "episodes": len(probabilities),
        "success": round(success, 3),
        "estimated_success": rate and round(rate, 3),
        "estimated_success_low": round(low, 3),
        "estimated_success_high": round(high, 3),
        "abstention": abstention,
    }


class _MeasureAlongRun(Callback):
    def __init__(self) -> None:
        self.measurements: list[Measurement] = []
        self.fit_cpu_seconds = 0.0

    def on_step(self, trainer: Trainer) -> None:
        if trainer.has_crossed_interval(trainer.config.steps // MEASUREMENTS_PER_RUN):
            (fitter,) = (item for item in trainer.callbacks if isinstance(item, SuccessModelFitter))
            start_time = time.process_time()
            model = fitter.update_model(trainer)
            self.fit_cpu_seconds = round(time.process_time() - start_time, 2)
            policy = RolloutPolicy(trainer.agent.ema_policy)
            for measured in (policy,) if self.measurements else (None, policy):
                self.measurements.append(
                    measure_policy(trainer.eval_env, measured, model, trainer.step)
                )


def measure_training(case: str) -> dict[str, Any]:
    callback = _MeasureAlongRun()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        if page := _EXAMPLE_PAGES.get(case):
            Path("examples.py").write_text(read_first_snippet(page))
            runpy.run_path("examples.py", run_name="__main__")
        settings: dict[str, Any] = {"eval_every": 10**9, "final_eval_episodes": 1}
        settings |= TRAINED_CASES[case]
        rce_vision.train(out="run", seed=SEED, quiet=True, callbacks=[callback], **settings)
    return {
        "task": case,
        "seed": SEED,
        "fit_cpu_seconds": callback.fit_cpu_seconds,
        "measurements": callback.measurements,
    }


def measure_finished_run(run: Path) -> dict[str, Any]:
    files, count = RunFiles(run), LABELED_FRAME_COUNT
    data = load_run_data(files)
    paths, flags = zip(*list_labeled_frames(files), strict=True)
    spec, sensors, is_solved = data.config.env_spec, data.interface.sensors, np.array(flags)
    frames = np.concatenate([load_examples(path, spec, sensors) for path in paths])
    successes, failures = frames[:count][is_solved[:count]], frames[:count][~is_solved[:count]]
    corrected = data._replace(
        examples=np.concatenate([data.examples, successes]),
        failures=failures if len(failures) else None,
    )

    def measure_fit(fitted: RunData, start: int) -> list[Measurement]:
        model = fit_success_model(*fitted)
        probabilities = model.predict_preprocessed(frames[start:])
        return [compare_estimate(model, probabilities, float(is_solved[start:].mean()))]

    return {
        "task": data.config.task,
        "seed": data.config.seed,
        "measurements": measure_fit(data, 0),
        "corrected_measurements": measure_fit(corrected, count),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, metavar="RUN")
    parser.add_argument("--train", nargs="+", choices=TRAINED_CASES)
    options = parser.parse_args()
    for run in options.runs:
        update_result(RESULT_NAME, run.resolve().name, measure_finished_run(run))
    cases: Sequence[str] = options.train or (() if options.runs else list(TRAINED_CASES))
    for case in cases:
        update_result(RESULT_NAME, case, measure_training(case))


if __name__ == "__main__":
    main()
