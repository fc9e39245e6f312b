"""Encoding one camera's frames from many episodes as MP4 files."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from d3rl.core.extras import require
from d3rl.types import NDArray

# Without chroma subsampling, small images keep sharp edges, and odd sizes are allowed.
_PIXELS = "yuv444p"
# lerobot seeks for each frame, so every second frame is a keyframe, as in its own videos.
# With qp, unlike crf, the quality does not depend on the frame rate.
_X264 = {"preset": "veryfast", "qp": "20", "g": "2", "bf": "0"}
# lerobot matches float32 timestamps to within 1e-4 s. In a longer file, float32 is too coarse.
_FILE_SECONDS = 1000
FILE_BYTES = 200 << 20


def describe(height: int, width: int, fps: float) -> dict[str, Any]:
    """Return the ``info`` entry of a video feature in info.json."""
    settings = {
        "height": height,
        "width": width,
        "codec": "h264",
        "pix_fmt": _PIXELS,
        "is_depth_map": False,
        "fps": fps,
        "channels": 3,
    }
    return {f"video.{name}": value for name, value in settings.items()} | {"has_audio": False}


def record(
    episodes: Iterable[NDArray], paths: Iterable[Path], fps: float
) -> Iterator[tuple[int, float, float]]:
    """Encode the episodes, and yield each one's file number and its start and end in seconds.

    Args:
        episodes: The uint8 frames (T, 3, H, W) of each episode.
        paths: The files to write. The next file is started when one gets too long or too large.
    """
    av, waiting = require("av", "video"), iter(episodes)
    rate = Fraction(fps).limit_denominator(100_000)
    pictures = next(waiting, None)
    for number, path in enumerate(paths):
        if pictures is None:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with av.open(path, "w", format="mp4") as file:
            stream = file.add_stream("libx264", rate, options=_X264)
            stream.height, stream.width = pictures.shape[2:]
            stream.pix_fmt = _PIXELS
            stop = size = 0
            while pictures is not None:
                start, stop = stop, stop + len(pictures)
                if start and (stop > _FILE_SECONDS * rate or size >= FILE_BYTES):
                    break
                for tick, picture in enumerate(pictures, start):
                    frame = av.VideoFrame.from_ndarray(np.stack(picture, axis=2), format="rgb24")
                    frame.pts = tick
                    packets = stream.encode(frame)
                    size += sum(packet.size for packet in packets)
                    file.mux(packets)
                yield number, float(start / rate), float(stop / rate)
                pictures = next(waiting, None)
            file.mux(stream.encode())
