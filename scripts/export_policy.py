"""Save a run's policy, with its preprocessing, for torch.export.load."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # This checkout's code runs.
    from rce_vision.cli.commands import run_command

    sys.exit(run_command("export-policy", sys.argv[1:]))
