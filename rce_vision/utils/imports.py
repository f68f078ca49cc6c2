"""Code references: `module:attribute` or `path/to/file.py:attribute`."""

import functools
import importlib
import runpy
import sys
from pathlib import Path
from typing import Any

from rce_vision.errors import RceVisionError


def is_code_reference(name: str) -> bool:
    """Whether resolving `name` imports code. A stored run's references are never resolved."""
    return ":" in name


def contains_string(value: object) -> bool:
    """Whether JSON data holds a string. In keyword arguments, one could name a file or a module."""
    if isinstance(value, dict):
        value = list(value.values())
    return any(map(contains_string, value)) if isinstance(value, list) else isinstance(value, str)


def import_attribute(reference: str) -> Any:
    """Return the object that a code reference names."""
    source, _, attribute = reference.rpartition(":")
    namespace = load_namespace(source)
    if attribute not in namespace:
        raise RceVisionError(f"{source} has no attribute {attribute!r}")
    return namespace[attribute]


@functools.cache
def load_namespace(source: str) -> dict[str, Any]:
    """Import a module or execute a `.py` file, once, and return its globals."""
    if source.startswith("rce_vision."):
        return vars(importlib.import_module(source))
    is_file = source.endswith(".py")
    file = Path(source).expanduser()
    directory = str(file.parent.absolute() if is_file else Path.cwd())
    if directory not in sys.path:  # As `python FILE` and `python -m MODULE` do.
        sys.path.insert(0, directory)
    if is_file:
        if not file.is_file():
            raise RceVisionError(f"there is no Python file at {file}")
        return runpy.run_path(str(file))
    if source == "__main__":
        raise RceVisionError("instead of __main__, give the script's path, as in mine.py:make_env")
    if not all(part.isidentifier() for part in source.split(".")):
        raise RceVisionError(f"{source!r} is neither a module name nor a .py file")
    try:
        return vars(importlib.import_module(source))
    except ModuleNotFoundError as error:
        raise RceVisionError(f"cannot import {source}: {error}") from error
