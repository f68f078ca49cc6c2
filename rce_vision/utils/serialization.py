"""Validated reading of NumPy files (without pickle) and versioned JSON files."""

import contextlib
import json
import math
import tokenize
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pydantic

from rce_vision.errors import (
    RceVisionError,
    format_validation_error,
    get_first_line,
    validate_version,
)


class CorruptFileError(RceVisionError):
    """A file is missing, truncated or corrupt."""


class _Header(pydantic.BaseModel):
    format_version: int


def open_array(file: Path) -> np.ndarray:
    """Memory-map a `.npy` file, read-only."""
    try:
        return np.lib.format.open_memmap(file, mode="r")  # It rejects pickled objects.
    except (ValueError, SyntaxError, tokenize.TokenError) as error:
        raise RceVisionError(f"cannot read the array {file}: {error}") from error


@contextlib.contextmanager
def open_archive(file: Path, max_bytes: float = math.inf) -> Iterator[Mapping[str, np.ndarray]]:
    """Open a `.npz` file, after verifying its checksums and its uncompressed size.

    Raises:
        CorruptFileError: If `file` is missing or corrupt, or the block raises `LookupError` or
            `ValueError`, as it does for a missing array or a wrong shape.
        RceVisionError: If the uncompressed size exceeds `max_bytes`.
    """
    if not file.exists():
        raise CorruptFileError(f"{file} is missing")
    with file.open("rb") as stream:
        try:
            archive = np.lib.npyio.NpzFile(stream, allow_pickle=False)
            assert archive.zip
            size = sum(entry.file_size for entry in archive.zip.infolist())
            # NumPy would parse a damaged header before the checksum is reached.
            is_intact = size > max_bytes or archive.zip.testzip() is None
        except Exception:  # A damaged index fails in many ways.
            is_intact = False
        if not is_intact:
            raise CorruptFileError(f"{file} is truncated or damaged")
        if size > max_bytes:
            raise RceVisionError(f"{file} decompresses to more than {max_bytes / 1e6:.0f} MB")
        try:
            yield archive
        except (LookupError, ValueError) as error:
            raise CorruptFileError(f"{file} is damaged ({get_first_line(error)})") from error


def read_versioned_json[Record: pydantic.BaseModel](
    file: Path, model_class: type[Record], newest_version: int
) -> Record:
    """Parse a JSON file whose `format_version` is at most `newest_version`."""
    try:
        fields = json.loads(file.read_bytes())
        if isinstance(fields, dict):
            validate_version(file, _Header.model_validate(fields).format_version, newest_version)
        return model_class.model_validate(fields)
    except pydantic.ValidationError as error:
        raise RceVisionError(f"{file}: {format_validation_error(error)}") from error
    except (ValueError, RecursionError) as error:
        raise RceVisionError(f"{file} is damaged or unfinished: {error}") from error
