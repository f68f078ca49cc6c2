"""Frame-accurate decoding of a time range of an MP4 file."""

from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from rce_vision.errors import RceVisionError


class VideoFile:
    """An open MP4 file. Opening parses its whole index, so episodes that share it reuse it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Format detection would also accept a playlist, which can refer to other files and URLs.
        self._container = av.open(path.absolute(), format="mp4")
        self._reformatter = VideoReformatter()

    def decode_frames(
        self, start_time: float, frame_count: int, fps: float
    ) -> Iterator[np.ndarray]:
        """Yield the (height, width, 3) RGB frames at `start_time + index / fps` seconds.

        Raises:
            RceVisionError: If no frame is within half a period of one of these times.
        """
        stream = self._container.streams.video[0]
        assert stream.time_base
        self._container.seek(round(start_time / stream.time_base), stream=stream)
        frames = ((frame.time or 0, frame) for frame in self._container.decode(stream))
        tolerance = 0.5 / fps
        for index in range(frame_count):
            time = start_time + index / fps
            later_frames = (item for item in frames if item[0] > time - tolerance)
            frame_time, frame = next(later_frames, (0, None))
            if frame is None or frame_time > time + tolerance:
                raise RceVisionError(f"{self.path} has no frame at {time:.3f} s (frame {index})")
            yield self._reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()

    def close(self) -> None:
        self._container.close()
