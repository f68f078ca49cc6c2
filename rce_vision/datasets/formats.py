"""Detection of a dataset's format. Each format's libraries are an optional extra."""

import importlib.util
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from rce_vision.datasets.reader import DatasetReader
from rce_vision.errors import RceVisionError


class DatasetFormat(NamedTuple):
    extra: str
    modules: tuple[str, ...]
    metadata_file: str
    """The relative path that identifies the format."""
    reader_class: str

    def validate_installed(self) -> None:
        if not all(map(importlib.util.find_spec, self.modules)):
            raise RceVisionError(
                f"this needs the `{self.extra}` extra: pip install '.[{self.extra}]'"
            )


MINARI = DatasetFormat(
    "minari", ("minari", "h5py", "pyarrow"), "data/metadata.json", "minari_reader:MinariReader"
)
LEROBOT = DatasetFormat(
    "lerobot", ("av", "pyarrow"), "meta/info.json", "lerobot_reader:LeRobotReader"
)


def open_reader(path: Path) -> DatasetReader:
    """Open the dataset whose root directory is `path`. The caller must close the reader."""
    for dataset_format in (MINARI, LEROBOT):
        if (path / dataset_format.metadata_file).is_file():
            dataset_format.validate_installed()
            reader: DatasetReader = resolve_name(f"{__package__}.{dataset_format.reader_class}")(
                path
            )
            return reader
    raise RceVisionError(
        f"there is no dataset at {path}: expected a directory with {MINARI.metadata_file} (Minari) "
        f"or {LEROBOT.metadata_file} (LeRobot)"
    )
