import json

from rce_vision.runs.directory import RunFiles
from rce_vision.sweeps.plan import add_to_plan, expand_grid
from rce_vision.sweeps.results import SweepResults


def plan_sweep(directory, source=None, **choices):
    """Record a grid in `directory` without running it, and return its jobs."""
    return add_to_plan(directory, expand_grid(source, choices))


def write_evaluations(directory, job, metrics_by_step):
    """Create a job's run directory, with only its evaluation rows."""
    files = RunFiles(directory / job.name)
    files.path.mkdir(parents=True)
    rows = [
        {"env_step": step, "wall_s": 1, "eval/episodes": 5}
        | {f"eval/{name}": value for name, value in metrics.items()}
        for step, metrics in metrics_by_step.items()
    ]
    files.metrics.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return files


def read_results(directory):
    return SweepResults(directory).list_results()
