"""Score images, a video or states with a run's success model, and print CSV."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # Prefer this checkout.
    from rce_vision.cli.commands import run_command

    sys.exit(run_command("score", sys.argv[1:]))
