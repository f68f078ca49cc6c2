"""The entry point of `rce-vision` and `scripts/`.

Each command imports its slow modules late, so help and usage errors never wait for torch.
"""

import sys
from collections.abc import Sequence

import click

from rce_vision.cli import datasets, evaluation, examples, sweeps, training
from rce_vision.cli.options import (
    PROGRAM,
    version_option,
)
from rce_vision.cli.parsing import normalize_name
from rce_vision.errors import needs_traceback

_ERROR_STATUS = 2
_INTERRUPTED_STATUS = 130


@click.group(
    commands=[
        command
        for module in (datasets, evaluation, examples, sweeps, training)
        for command in vars(module).values()
        if isinstance(command, click.Command)
    ],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "token_normalize_func": normalize_name,
        "show_default": True,
        "max_content_width": 120,
    },
)
@version_option
def cli() -> None:
    """Reinforcement learning from examples of success."""


def run_command(name: str, arguments: Sequence[str]) -> int:
    """Run `rce-vision NAME ARGUMENTS...`.

    Returns:
        The exit status: 0, 2 after a one-line error, or 130 after Ctrl-C.

    Raises:
        SystemExit: With status 1, if `check-examples` has warnings or a `sweep` run fails.
    """
    try:
        # `cli.main` would swallow an EOFError or a BrokenPipeError from a user's environment.
        with cli.make_context(PROGRAM, [name, *arguments]) as context:
            cli.invoke(context)
    except click.exceptions.Exit as exit_request:
        return exit_request.exit_code
    except click.ClickException as error:
        print(f"error: {error.format_message()}", file=sys.stderr)
        return _ERROR_STATUS
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return _INTERRUPTED_STATUS
    except Exception as error:
        if needs_traceback(error):
            raise
        print(f"error: {str(error) or type(error).__name__}", file=sys.stderr)
        return _ERROR_STATUS
    return 0


def main() -> int:
    """Run the `rce-vision` entry point, and return its exit status."""
    name, *arguments = sys.argv[1:] or ["--help"]
    return run_command(name, arguments)
