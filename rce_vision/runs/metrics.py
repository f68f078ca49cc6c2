"""`metrics.jsonl`: the log from which both the HTML report and the W&B run are generated."""

import itertools
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import pydantic

from rce_vision.errors import RceVisionError

Row = dict[str, Any]
"""Metric names and their numeric values, including `env_step` and `wall_s`."""


class _RowSchema(pydantic.BaseModel, strict=True, extra="allow"):
    """Only numbers are valid: `env_step` becomes a path, and W&B reads some dicts as files."""

    __pydantic_extra__: dict[str, float | bool]

    env_step: pydantic.NonNegativeInt
    wall_s: pydantic.FiniteFloat


def append_row(file: Path, row: Mapping[str, float]) -> None:
    """Append `row` as one line. If the write fails, the file is left unchanged."""
    size = file.stat().st_size
    try:
        with file.open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(row) + "\n")
    except OSError:
        os.truncate(file, size)  # On a full disk, part of the line may have been written.
        raise


def truncate_rows(file: Path, row_count: int) -> None:
    """Truncate `file` to its first `row_count` rows. A resumed run writes the later ones again.

    Raises:
        RceVisionError: If `file` has fewer valid rows. It is then left unchanged.
    """
    file.touch()
    with file.open("r+b") as stream:
        found_count = sum(1 for _ in itertools.islice(read_new_rows(stream), row_count))
        if found_count < row_count:
            raise RceVisionError(
                f"{file} has {found_count} complete rows, but the run had written {row_count}; "
                "restore that file to resume"
            )
        stream.truncate()


def read_rows(file: Path) -> list[Row]:
    """Return every complete row of `file`."""
    with file.open("rb") as stream:
        return list(read_new_rows(stream))


def read_new_rows(stream: BinaryIO) -> Iterator[Row]:
    """Yield the rows after the current position, leaving an incomplete last line unread.

    Raises:
        RceVisionError: If a line is not a JSON object of numbers with `env_step` and `wall_s`.
    """
    while (line := stream.readline()).endswith(b"\n"):
        try:
            row = json.loads(line)
            _RowSchema.model_validate(row)
        except ValueError as error:
            raise RceVisionError(f"{stream.name} has a damaged row: {line[:60]!r}") from error
        yield row
    stream.seek(-len(line), os.SEEK_CUR)
