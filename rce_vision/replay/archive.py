"""The replay buffer on disk, as chunks that are each written once."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from rce_vision.replay.buffer import Episode, ReplayBuffer
from rce_vision.utils.filesystem import write_atomically
from rce_vision.utils.serialization import open_archive

ChunkRange = tuple[int, int]
"""The values of `ReplayBuffer.total_added` before and after a chunk's episodes."""
_COMPRESSION_LEVEL = 1


class ReplayArchive:
    def __init__(self, directory: Path, replay: ReplayBuffer) -> None:
        self._directory = directory
        self._replay = replay
        self._chunks: list[ChunkRange] = []
        self._pending_observations: list[bytes] = []
        self._pending_actions: list[np.ndarray] = []
        self._executor = ThreadPoolExecutor(1, "compression")
        self._compression: Future[None] | None = None

    def compress_episodes(self, episodes: Sequence[Episode]) -> None:
        """Queue episodes for the next chunk. Add them to replay before calling `write_chunk`.

        A background thread reads them, so the caller must not modify them.
        """
        self._wait_for_compression()  # This bounds the memory of uncompressed episodes.
        self._compression = self._executor.submit(self._append_pending_episodes, episodes)

    def write_chunk(self) -> list[ChunkRange]:
        """Store the queued episodes, and return the chunks that now make up the buffer."""
        self._wait_for_compression()
        if self._pending_observations:
            chunk = (self._chunks[-1][1] if self._chunks else 0, self._replay.total_added)
            with write_atomically(self._get_file(chunk)) as partial:
                np.savez(
                    partial,
                    frames=np.frombuffer(b"".join(self._pending_observations), np.uint8),
                    sizes=[len(compressed) for compressed in self._pending_observations],
                    actions=np.concatenate(self._pending_actions),
                    steps=[len(actions) for actions in self._pending_actions],
                )
            self._pending_observations, self._pending_actions = [], []
            oldest = self._replay.total_added - self._replay.capacity
            self._chunks = [
                stored_chunk for stored_chunk in (*self._chunks, chunk) if stored_chunk[1] > oldest
            ]
        return self._chunks

    def restore(
        self, chunks: Sequence[ChunkRange], preprocess: Callable[[Episode], Episode]
    ) -> None:
        """Add the episodes of `chunks` to the buffer, at their original indices."""
        self._replay.total_added = chunks[0][0] if chunks else 0
        for episode in self.read_episodes(chunks):
            self._replay.add(preprocess(episode))
        self._chunks = list(chunks)

    def validate_chunks(self, chunks: Iterable[ChunkRange]) -> None:
        """Raise `CorruptFileError` if a chunk's file is missing or fails its checksum."""
        for chunk in chunks:
            with open_archive(self._get_file(chunk)):
                pass

    def read_episodes(self, chunks: Sequence[ChunkRange]) -> Iterator[Episode]:
        """Yield the episodes of `chunks`, oldest first, as the environment produced them."""
        for chunk in chunks:
            with open_archive(self._get_file(chunk)) as stored:
                compressed = np.split(stored["frames"], stored["sizes"].cumsum()[:-1])
                actions = np.split(stored["actions"], stored["steps"].cumsum()[:-1])
                yield from self._decompress_episodes(compressed, actions)

    def delete_unused_chunks(self, used_chunks: Iterable[ChunkRange]) -> None:
        used_files = set(map(self._get_file, used_chunks))
        for file in set(self._directory.glob("*replay-*.npz")) - used_files:
            file.unlink()

    def _wait_for_compression(self) -> None:
        if self._compression:
            self._compression.result()

    def _append_pending_episodes(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            # Consecutive observations are mostly equal. Deltas wrap around, so they are lossless.
            flat = np.frombuffer(episode.observations.tobytes(), np.uint8)
            rows = flat.reshape(len(episode.observations), -1)
            deltas = rows.copy()
            deltas[1:] -= rows[:-1]
            self._pending_observations.append(zlib.compress(deltas.data, _COMPRESSION_LEVEL))
            labels = [] if episode.labels is None else [episode.labels]
            self._pending_actions.append(np.hstack([episode.actions, *labels]))

    def _decompress_episodes(
        self, compressed: Sequence[np.ndarray], actions: Sequence[np.ndarray]
    ) -> Iterator[Episode]:
        replay = self._replay
        for stream, columns in zip(compressed, actions, strict=True):
            deltas = np.frombuffer(zlib.decompress(stream.data), np.uint8)
            rows = deltas.reshape(len(columns) + 1, -1).cumsum(0, dtype=np.uint8)
            yield Episode(
                replay.observation_spec.from_bytes(rows),
                columns[:, : replay.action_size],
                columns[:, -replay.label_dim :] if replay.label_dim else None,
            )

    def _get_file(self, chunk: ChunkRange) -> Path:
        return self._directory / f"replay-{chunk[0]:09d}-{chunk[1]:09d}.npz"
