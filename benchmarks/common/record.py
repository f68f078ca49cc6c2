"""Result files, each with the machine and libraries that produced it."""

import json
import os
import platform
import subprocess
import threading
from importlib.metadata import version
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
RESULTS = ROOT / "benchmarks" / "results"
_LIBRARIES = ("torch", "mujoco", "metaworld", "gymnasium", "numpy")
_update_lock = threading.Lock()


def save_result(name: str, results: dict[str, Any]) -> None:
    import torch  # Late, so that no measured process inherits it.

    processor = subprocess.getoutput("lscpu | sed -n 's/^Model name: *//p'")
    machine = {
        "processor": processor,
        "cores": os.cpu_count(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "system": platform.system(),
        "python": platform.python_version(),
        **{library: version(library) for library in _LIBRARIES},
    }
    text = json.dumps(results | {"machine": machine}, indent=1)
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(text + "\n")
    print(text)


def load_result(name: str) -> Any:
    return json.loads((RESULTS / f"{name}.json").read_text())


def update_result(name: str, key: str, row: dict[str, Any]) -> None:
    """Add one run to a result file as soon as it finishes, replacing any run with that `key`."""
    with _update_lock:
        previous = load_result(name)["runs"] if (RESULTS / f"{name}.json").exists() else {}
        save_result(name, {"runs": previous | {key: row}})
