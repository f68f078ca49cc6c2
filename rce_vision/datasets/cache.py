"""The disk cache of converted datasets. Deleting it loses nothing."""

import contextlib
import hashlib
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import filelock
import numpy as np
import platformdirs
import pydantic

from rce_vision.datasets.dataset import Dataset
from rce_vision.envs.interface import EnvInterface
from rce_vision.errors import RceVisionError
from rce_vision.utils.filesystem import flush_to_disk, write_atomically
from rce_vision.utils.serialization import open_array, read_versioned_json

FORMAT_VERSION = 1
"""Part of every cache key. Raise it when the conversion changes."""


class _Manifest(pydantic.BaseModel):
    format_version: int = FORMAT_VERSION
    source: str
    source_signature: str
    fingerprint: str


def get_cache_directory() -> Path:
    return platformdirs.user_cache_path("rce-vision") / "datasets"


class CacheEntry:
    """One conversion of one dataset. It is replaced when any of the dataset's files changes."""

    def __init__(
        self, source: Path, files: Iterable[Path], interface: EnvInterface, options: str
    ) -> None:
        """`options` must describe everything else that determines the conversion."""
        self._source = source.resolve()
        self._interface = interface
        key = repr((FORMAT_VERSION, str(self._source), interface.model_dump_json(), options))
        self.directory = get_cache_directory() / hashlib.sha256(key.encode()).hexdigest()[:32]
        self._manifest_file = self.directory / "manifest.json"
        signature = hashlib.sha256()
        for file in sorted(files):
            # A tool can preserve a file's modification time, but not its status change time.
            status = file.stat()
            times = status.st_mtime_ns, status.st_ctime_ns
            signature.update(repr((file.relative_to(source).parts, status.st_size, times)).encode())
        self._source_signature = signature.hexdigest()

    def load(self, populate: Callable[[], str]) -> Dataset:
        """Memory-map the entry. Of several processes, only one populates it.

        Args:
            populate: Called if the entry is missing, stale or corrupt. It must write
                `episode_offsets`, `actions` and `observations` with `write_array`, and return
                their fingerprint.
        """
        self.directory.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.directory.with_suffix(".lock")):
            with contextlib.suppress(RceVisionError, FileNotFoundError):
                manifest = read_versioned_json(self._manifest_file, _Manifest, FORMAT_VERSION)
                if manifest.source_signature == self._source_signature:
                    return self._open_arrays(manifest.fingerprint)
            # Unlinking leaves the memory maps of running processes intact; truncating would not.
            shutil.rmtree(self.directory, ignore_errors=True)
            self.directory.mkdir()
            try:
                manifest = _Manifest(
                    source=str(self._source),
                    source_signature=self._source_signature,
                    fingerprint=populate(),
                )
                with write_atomically(self._manifest_file) as partial_file:
                    partial_file.write_text(manifest.model_dump_json(), encoding="utf-8")
            except BaseException:
                shutil.rmtree(self.directory)
                raise
            return self._open_arrays(manifest.fingerprint)

    def write_array(self, name: str, row_count: int, batches: Iterable[np.ndarray]) -> bytes:
        """Stream `batches`, which total `row_count` rows, to a `.npy` file, and return its hash."""
        path, digest = self.directory / f"{name}.npy", hashlib.sha256()
        with path.open("wb") as file:
            for batch in batches:
                if not file.tell():
                    self._validate_free_space(row_count * batch[:1].nbytes)
                    header = {
                        "descr": np.lib.format.dtype_to_descr(batch.dtype),
                        "fortran_order": False,
                        "shape": (row_count, *batch.shape[1:]),
                    }
                    np.lib.format.write_array_header_2_0(file, header)
                digest.update(data := batch.tobytes())
                file.write(data)
        flush_to_disk(path)
        return digest.digest()

    def _validate_free_space(self, byte_count: int) -> None:
        if byte_count > (free_bytes := shutil.disk_usage(self.directory).free):
            raise RceVisionError(
                f"caching {self._source} needs {byte_count / 1e9:.1f} GB, but "
                f"{self.directory.parent} has {free_bytes / 1e9:.1f} GB free; delete its old "
                "entries, or set XDG_CACHE_HOME to a directory on a larger disk"
            )

    def _open_arrays(self, fingerprint: str) -> Dataset:
        observations, actions, episode_offsets = (
            open_array(self.directory / f"{name}.npy")
            for name in ("observations", "actions", "episode_offsets")
        )
        return Dataset(
            self._interface, observations, actions, np.array(episode_offsets), fingerprint
        )
