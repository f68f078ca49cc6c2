"""Write scripted play or a run's replay as a Minari dataset."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # Prefer this checkout.
    from rce_vision.cli.commands import run_command

    sys.exit(run_command("make-dataset", sys.argv[1:]))
