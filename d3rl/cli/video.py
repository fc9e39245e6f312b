"""Filming an env while a policy plays in it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from d3rl._extras import require
from d3rl._files import atomic_path
from d3rl.types import NDArray

_DEFAULT_FPS = 30


@contextmanager
def filmed(env: Any, path: Path) -> Iterator["_FilmedEnv"]:
    """The env, with a frame going to the MP4 file ``path`` after each reset and each step."""
    av = require("av", "video")
    with atomic_path(path) as temporary, av.open(str(temporary), "w", format="mp4") as file:
        fps = getattr(env, "metadata", {}).get("render_fps") or _DEFAULT_FPS
        stream = file.add_stream("h264", rate=Fraction(float(fps)).limit_denominator(1001))
        stream.pix_fmt = "yuv420p"  # the one that browsers play

        def write(image: NDArray) -> None:
            height, width, _ = image.shape
            # That format needs even sides.
            even = np.pad(image, [(0, height % 2), (0, width % 2), (0, 0)], mode="edge")
            if not stream.codec_context.is_open:
                stream.height, stream.width = even.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(even), format="rgb24")
            file.mux(stream.encode(frame))

        yield _FilmedEnv(env, write)
        file.mux(stream.encode(None))


class _FilmedEnv:
    def __init__(self, env: Any, write: Callable[[NDArray], None]) -> None:
        self._env, self._write = env, write
        self.observation_space, self.action_space = env.observation_space, env.action_space

    def reset(self, **options: Any) -> Any:
        start = self._env.reset(**options)
        self._write(self._picture())
        return start

    def step(self, action: Any) -> Any:
        outcome = self._env.step(action)
        self._write(self._picture())
        return outcome

    def _picture(self) -> NDArray:
        try:
            image = np.asarray(self._env.render())
        except Exception as error:  # each simulator has its own class for a missing library
            raise ValueError(f"The env cannot draw itself: {error}") from error
        if image.shape[2:] != (3,) or image.dtype != np.uint8:
            raise ValueError(
                f"The env must render uint8 images (H, W, 3), but gave {image.dtype} {image.shape}."
            )
        return image
