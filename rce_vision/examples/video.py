"""Decoding of a video to upright SDR frames with square pixels."""

import contextlib
import logging
import math
import re
import subprocess
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import imageio_ffmpeg
from PIL import Image

from rce_vision.errors import RceVisionError, get_first_line

MAX_SECONDS = 600
MAX_FRAMES = 500

# ffmpeg detects formats by content, so a playlist with a video's suffix would make it open the
# files or URLs that it lists. These demuxers read only the input file.
_DEMUXERS = "mov,matroska,avi,gif,mpegts,mpeg,flv,asf,ogg,h264,hevc,m4v,mjpeg"
_INPUT_OPTIONS = ["-protocol_whitelist", "file", "-format_whitelist", _DEMUXERS]
_MIN_READABLE_FRACTION = 0.7  # Some containers only estimate their duration.
_SQUARE_PIXEL_FILTER = "scale='round(iw*clip(sar,1,4))':'round(ih*clip(1/sar,1,4))'"
_TONE_MAPPING_FILTER = (
    "zscale=t=linear:npl=203,format=gbrpf32le,zscale=p=bt709,tonemap=clip:desat=0,"
    "zscale=t=bt709:m=bt709,format=yuv444p"
)

# It warns whenever ffmpeg rotates or scales a video.
logging.getLogger("imageio_ffmpeg").addFilter(
    lambda record: "frame size" not in record.getMessage()
)


class _VideoInfo(NamedTuple):
    frame_count: int
    is_hdr: bool


def read_video_frames(file: Path) -> Iterator[tuple[int, Image.Image]]:
    """Yield every nth frame with its index, for the smallest n that gives at most `MAX_FRAMES`.

    Raises:
        RceVisionError: If `file` is not a video, is truncated, or is longer than `MAX_SECONDS`.
    """
    info = _probe_video(file)
    frame_step = math.ceil(info.frame_count / MAX_FRAMES)
    filters = [
        f"framestep={frame_step}",
        *([_TONE_MAPPING_FILTER] if info.is_hdr else []),
        _SQUARE_PIXEL_FILTER,
    ]
    reader = imageio_ffmpeg.read_frames(
        str(file.absolute()),
        input_params=_INPUT_OPTIONS,
        output_params=[
            *("-fps_mode", "passthrough"),
            *("-frames:v", str(MAX_FRAMES)),
            *("-vf", ",".join(filters)),
        ],
    )
    frame = None
    try:
        with contextlib.closing(reader):
            size = next(reader)["size"]
            for index, pixels in enumerate(reader):
                yield index * frame_step, (frame := Image.frombytes("RGB", size, pixels))
    except (OSError, RuntimeError, LookupError) as error:
        raise RceVisionError(f"cannot read the video {file}: {get_first_line(error)}") from error
    if frame is None:
        raise RceVisionError(f"cannot read the video {file}: no frame could be decoded")


def _probe_video(file: Path) -> _VideoInfo:
    """List the packets without decoding them, and validate the duration.

    Duration times frame rate is not the frame count: the rate can vary, and the container's
    duration is that of its longest stream, which can be the audio.
    """
    command = [
        *(imageio_ffmpeg.get_ffmpeg_exe(), *_INPUT_OPTIONS, "-i", str(file.absolute())),
        *("-t", str(MAX_SECONDS + 1), "-c", "copy", "-f", "framecrc", "-"),
    ]
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace"
    )
    if "#media_type 0: video" not in result.stdout:
        cause = "it is not a video file, or it is a playlist"
        if "moov atom not found" in result.stderr:
            cause = "it has no index, so it is not a video file or its recording was interrupted"
        raise RceVisionError(f"cannot read the video {file}: {cause}")

    time_bases = [Fraction(base) for base in re.findall(r"(?m)^#tb \d+: (.+)", result.stdout)]
    end_seconds, frame_count = [0.0] * len(time_bases), 0
    for packet in re.findall(r"(?m)^(\d+), *(-?\d+), *(-?\d+), *(-?\d+),", result.stdout):
        stream, dts, pts, duration = map(int, packet)
        packet_end = float((max(dts, pts) + duration) * time_bases[stream])
        end_seconds[stream] = max(end_seconds[stream], packet_end)
        frame_count += stream == 0
    if end_seconds[0] > MAX_SECONDS:
        raise RceVisionError(f"{file} is longer than {MAX_SECONDS // 60} minutes; trim it")
    expected_seconds = min(_parse_duration(result.stderr), MAX_SECONDS)
    if not frame_count or max(end_seconds) < _MIN_READABLE_FRACTION * expected_seconds:
        raise RceVisionError(
            f"the video {file} is empty or truncated: its data ends after "
            f"{max(end_seconds):.1f} of {expected_seconds:.1f} seconds"
        )
    # Phones record HDR by default.
    is_hdr = re.search(r"Video: .*(arib-std-b67|smpte2084)", result.stderr)
    return _VideoInfo(frame_count, bool(is_hdr))


def _parse_duration(ffmpeg_log: str) -> float:
    """Return the container's duration in seconds, or 0 if it has none."""
    match = re.search(r"(?m)^  Duration: (\d+):(\d+):([\d.]+)(?:, start: (-?[\d.]+))?", ffmpeg_log)
    if not match:
        return 0
    hours, minutes, seconds, start = map(float, match.groups("0"))
    # Matroska's duration includes the time before its first packet.
    return max(0, 3600 * hours + 60 * minutes + seconds - start)
