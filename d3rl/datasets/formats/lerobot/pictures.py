"""Decoding camera frames to (C, H, W) arrays: uint8 for colour and grey, float32 for depth."""

import io
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from d3rl.core.extras import require
from d3rl.dataset.cameras import resized
from d3rl.datasets.formats import guards
from d3rl.datasets.formats.lerobot.meta import Clip, Feature
from d3rl.types import NDArray

# Only these formats are allowed. Others, such as playlists and PostScript, could open further files
# or run programs.
_CONTAINERS = {"format_whitelist": "mov,matroska", "protocol_whitelist": "file"}
_IMAGE_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP")
_FRAMES_WORTH_THREADS = 32
_DEPTH_PIXELS, _DEPTH_TOP = "gray12le", 4095


class Video:
    """A video file, with the time of each frame in ``times``.

    No file is kept open between calls, so the object still works after a fork.
    """

    def __init__(self, path: Path, camera: Feature) -> None:
        self.path, self._camera = guards.check_file(path), camera
        with _open(path) as (container, stream):
            guards.check_step_shape([stream.height, stream.width, 3], "the video")
            packets = (p for p in container.demux(stream) if p.size and not p.is_corrupt)
            ticks = [(packet.pts, packet.is_discard) for packet in packets]
            if len(ticks) < stream.frames:
                raise ValueError(f"it is cut short, at {len(ticks)} of {stream.frames} frames.")
            self._ticks = np.unique([tick for tick, hidden in ticks if not hidden])
            self.times = self._ticks * float(stream.time_base)

    def frames_in(self, clip: Clip) -> range:
        """Return the numbers of the frames that belong to the clip."""
        # The bounds are sums of rounded durations, so they miss the frames' times slightly.
        period = np.ptp(self.times) / (len(self.times) - 1) if len(self.times) > 1 else 1e-3
        return range(*self.times.searchsorted(np.array([clip.start, clip.stop]) - period / 2))

    def decode(self, frames: NDArray) -> Iterator[NDArray]:
        """Yield the frames with these ascending numbers, each as a (C, H, W) array."""
        ticks, done = self._ticks[frames].tolist(), 0
        with _open(self.path) as (container, stream):
            to_rgb = _rgb_converter()
            stream.thread_count = int(len(ticks) < _FRAMES_WORTH_THREADS)  # 0 means all cores
            # With reordered frames, a seek can land too late. Then decode from the start.
            for origin in (ticks[0], int(self._ticks[0])):
                container.seek(origin, stream=stream)
                for frame in container.decode(stream):
                    if frame.pts > ticks[done] or frame.is_corrupt:
                        break
                    if frame.pts == ticks[done]:
                        yield self._pixels(frame, to_rgb)
                        if (done := done + 1) == len(ticks):
                            return
            raise ValueError(f"its frame {frames[done]} is damaged.")

    def _pixels(self, frame: Any, to_rgb: Callable[[Any], Any]) -> NDArray:
        if not self._camera.setting("is_depth_map"):
            pixels: NDArray = to_rgb(frame).to_ndarray()
            return pixels.transpose(2, 0, 1)
        if frame.format.name != _DEPTH_PIXELS:
            raise ValueError(f"it holds {frame.format.name}, but depth must be {_DEPTH_PIXELS}.")
        codes = np.frombuffer(frame.planes[0], "<u2").reshape(frame.height, -1)
        return _millimetres(codes[None, :, : frame.width], self._camera)


def count_frames(path: Path) -> int:
    """Return the number of frames that a video's header declares, or 0 if it is cut short.

    This is quick, because it does not go through the file.
    """
    with _open(path) as (container, stream):
        container.seek(stream.duration or 0, stream=stream, any_frame=True)
        has_an_end = any(
            packet.size and not packet.is_corrupt for packet in container.demux(stream)
        )
        return int(stream.frames) if has_an_end else 0


@contextmanager
def _open(path: Path) -> Iterator[tuple[Any, Any]]:
    av = require("av", "video")
    with guards.blaming(path), av.open(path, container_options=_CONTAINERS) as file:
        if not file.streams.video:
            raise ValueError("it has no video stream.")
        yield file, file.streams.video[0]


def _rgb_converter() -> Callable[[Any], Any]:
    reformat = require("av.video.reformatter", "video").VideoReformatter().reformat
    # Newer PyAV splits each frame across threads, which costs more time than it saves.
    threads = {"threads": 1} if "threads=" in (reformat.__doc__ or "") else {}
    return partial(reformat, format="rgb24", **threads)


def _millimetres(codes: NDArray, camera: Feature) -> NDArray:
    """Convert a depth video's 12-bit codes to float32 millimetres."""
    near, far = camera.setting("depth_min", 0.01), camera.setting("depth_max", 10.0)
    share = codes / _DEPTH_TOP
    if camera.setting("use_log"):
        shift = camera.setting("shift", 3.5)
        low, high = math.log(near + shift), math.log(far + shift)
        metres = np.exp(low + (high - low) * share) - shift
    else:
        metres = near + (far - near) * share
    return np.asarray(1000 * metres, np.float32)


def decode_image(content: bytes, camera: Feature) -> NDArray:
    """Return the (C, H, W) pixels of an image file, given its bytes. Depth is in millimetres."""
    with require("PIL.Image", "video").open(io.BytesIO(content), formats=_IMAGE_FORMATS) as image:
        guards.check_step_shape([*image.size, 3], "an image")
        if image.mode.startswith(("I", "F")):  # more than 8 bits
            is_in_metres = camera.setting("is_depth_map") and camera.setting("depth_unit") == "m"
            return np.asarray(image).astype(np.float32)[None] * (1000 if is_in_metres else 1)
        plain = image if image.mode in ("L", "RGB", "RGBA") else image.convert("RGB")
        return np.moveaxis(np.atleast_3d(np.array(plain)), 2, 0)


def encode_image(picture: NDArray) -> bytes:
    """Return the bytes of a PNG file, given uint8 pixels of shape (1, H, W) or (3, H, W)."""
    pixels = picture[0] if len(picture) == 1 else np.moveaxis(picture, 0, 2)
    file = io.BytesIO()
    require("PIL.Image", "video").fromarray(pixels).save(file, "PNG", compress_level=3)
    return file.getvalue()


def stack(pictures: Iterable[NDArray], count: int, size: tuple[int, int] | None) -> NDArray:
    """Return the pictures as one array (count, C, H, W), resized to ``size`` if it is given.

    Only one picture at a time is held at its original size.
    """
    stacked = np.empty(0)
    for i, original in enumerate(pictures):
        picture = original if size is None else resized(original, size)
        if i == 0:
            stacked = guards.allocate((count, *picture.shape), picture.dtype, "one episode")
        if picture.shape != stacked.shape[1:] or picture.dtype != stacked.dtype:
            raise ValueError(
                f"a camera changes from {stacked.dtype} {stacked.shape[1:]} "
                f"to {picture.dtype} {picture.shape}."
            )
        stacked[i] = picture
    return stacked
