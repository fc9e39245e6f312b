"""Encoding one camera of many episodes as MP4 files."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from d3rl.core.extras import require
from d3rl.types import NDArray

# Colour at full resolution keeps the edges in small pictures, and allows odd sizes.
_PIXELS = "yuv444p"
# lerobot seeks for each frame, so every second one is a keyframe, as in its own videos.
# With qp, unlike crf, the quality does not depend on the frame rate.
_X264 = {"preset": "veryfast", "qp": "20", "g": "2", "bf": "0"}
# lerobot compares times as float32 within 1e-4 s, which fails later in a file.
_FILE_SECONDS = 1000
FILE_BYTES = 200 << 20


def describe(height: int, width: int, fps: float) -> dict[str, Any]:
    """A video feature's ``info``."""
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
    """Write each (T, 3, H, W) uint8, and give the number of its file and its seconds there."""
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
