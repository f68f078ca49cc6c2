"""What each feature costs: `python -m benchmarks.speed.features [NAME ...]`

Each is a short run of a training script on one core, with W&B off. The training rate is measured
over steps in which it updates and does not evaluate. Everything else in the run is overhead.
"""

import argparse
from typing import Any

from benchmarks.common.launch import map_over_cores, run_python, run_training
from benchmarks.common.record import update_result

_RANDOM_STEPS = 48
_SETTINGS: dict[str, Any] = {
    "task": "clearing",
    "device": "cpu",
    "steps": 800,
    "random_steps": _RANDOM_STEPS,
    "eval_every": 10**6,
    "final_eval_episodes": 1,
}
FEATURES: dict[str, dict[str, Any]] = {
    "default": {},
    "two cameras": {"cameras": "pixels,wrist"},
    "proprioception": {"proprioception": "hand"},
    "two frames": {"frame_stack": 2},
    "roughen": {"roughen": True},
    "jitter": {"colour_jitter": 0.2, "affine_jitter": 0.1},
    "84 pixels": {"image_size": 84},
    "128 pixels": {"image_size": 128},
    "frozen ResNet": {"encoder": "resnet18", "encoder_options": "{frozen: true}"},
    "manipulation": {"task": "push-v3", "config": "manipulation"},
    **{algo: {"algo": algo} for algo in ("sqil", "vpace", "vice", "dac", "purl")},
    **{task: {"task": task, "steps": 4000} for task in ("sawyer_push", "door")},
}
_STATE_FEATURES = ("sawyer_push", "door")


def measure_feature(name: str) -> None:
    script = f"scripts/train_{'state' if name in _STATE_FEATURES else 'pixels'}.py"
    settings = _SETTINGS | FEATURES[name]
    run = run_training("feature", (script,), logs_to_wandb=False, **settings)
    first, *_, last = (row for row in run.rows if "train/updates" in row)
    step_seconds = (last["wall_s"] - first["wall_s"]) / (last["env_step"] - first["env_step"])
    row = {
        "steps_per_s": round(1 / step_seconds),
        "overhead_seconds": round(run.usage.seconds - settings["steps"] * step_seconds, 1),
        "peak_memory_gb": run.usage.peak_memory_gb,
    }
    if name == "default":
        usage = run_python(script, "--out", run.directory, "--resume", logs_to_wandb=False)
        row["resume_seconds"] = usage.seconds
    update_result("features", name, row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=FEATURES, metavar="NAME")
    map_over_cores(measure_feature, parser.parse_args().names or FEATURES)


if __name__ == "__main__":
    main()
