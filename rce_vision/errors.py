"""Errors that the command line shows as one line, with no traceback."""

import difflib
import re
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pydantic

_INTERNAL_PACKAGES = sys.stdlib_module_names | {
    *("rce_vision", "click", "filelock", "imageio", "imageio_ffmpeg"),
    *("matplotlib", "numpy", "PIL", "safetensors", "torch", "yaml"),
}
"""This package, and the libraries through which it runs commands and accesses files."""


class RceVisionError(Exception):
    """A problem that the user can fix; the message names the cause."""


def needs_traceback(error: BaseException) -> bool:
    """Whether `error` must be shown with its traceback, instead of as one line.

    One line is enough for an `RceVisionError`, and for a disk, permission or memory error in this
    package's own operations. The same exception types need a traceback when they pass through a
    user's code, such as an environment's `step`.
    """
    if isinstance(error, RceVisionError):
        return False
    # An exception from an environment worker carries the worker's traceback as a note.
    if not isinstance(error, OSError | MemoryError) or hasattr(error, "__notes__"):
        return True
    specs = (frame.f_globals.get("__spec__") for frame, _ in traceback.walk_tb(error.__traceback__))
    return not all(spec and spec.name.partition(".")[0] in _INTERNAL_PACKAGES for spec in specs)


def format_suggestion(given: object, choices: Iterable[str]) -> str:
    """Return ` (did you mean X?)` for the choice closest to `given`, or "" if none is close."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(str(given).lower(), by_lowercase, n=1)
    return f" (did you mean {by_lowercase[matches[0]]}?)" if matches else ""


def make_choice_error(kind: str, given: object, choices: Iterable[str]) -> RceVisionError:
    """Return an error that lists the valid `choices` for a `kind`, and suggests the closest."""
    choices = list(choices)
    return RceVisionError(
        f"unknown {kind} {given!r}; choose from: {', '.join(choices)}"
        f"{format_suggestion(given, choices)}"
    )


def format_validation_error(error: pydantic.ValidationError) -> str:
    """Return the first validation failure as one line, with the field's name and value."""
    failure = error.errors()[0]
    message = failure["msg"].removeprefix("Value error, ")
    if not failure["loc"]:
        return message
    suffix = "" if failure["type"] == "missing" else f" (got {failure['input']!r})"
    if failure["type"] == "literal_error":
        choices = re.findall(r"'(.*?)'", failure["ctx"]["expected"])
        suffix += format_suggestion(failure["input"], choices)
    return f"{failure['loc'][0]}: {message[0].lower()}{message[1:]}{suffix}"


def get_first_line(error: BaseException) -> str:
    """Return the first line of an exception's message."""
    return str(error).partition("\n")[0]


def validate_version(file: Path, found: object, newest: int) -> None:
    """Raise `RceVisionError` unless the format version `found` in `file` is from 1 to `newest`."""
    if found not in range(1, newest + 1):
        raise RceVisionError(
            f"{file} has format version {found!r}, and this release reads up to version {newest}"
        )
