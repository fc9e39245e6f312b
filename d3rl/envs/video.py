"""Records a video of an env."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from d3rl.core.extras import require
from d3rl.core.files import atomic_path
from d3rl.dataset.spaces import is_vector
from d3rl.types import NDArray, PathLike

_DEFAULT_FPS = 30


class Camera:
    """Records ``env``, or the first copy of a vector env, into the MP4 file ``path``."""

    def __init__(self, env: Any, path: PathLike) -> None:
        self._env, self._path, self._av = env, Path(path), require("av", "video")
        if not hasattr(env, "render") or getattr(env, "render_mode", "rgb_array") != "rgb_array":
            raise ValueError('To be recorded, the env must be made with render_mode="rgb_array".')
        if self._path.suffix.lower() != ".mp4" or self._path.is_dir():
            raise ValueError(f"The video must be a file whose name ends in .mp4, not {path}.")

    def picture(self) -> NDArray:
        """Render the env, and return the image, (H, W, 3) uint8."""
        try:
            drawn = self._env.render()
            image = np.asarray(drawn[0] if is_vector(self._env) else drawn)
        except Exception as error:  # each simulator raises its own error for a missing library
            raise ValueError(f"The env cannot draw itself: {error}") from error
        if image.shape[2:] != (3,) or image.dtype != np.uint8:
            raise ValueError(
                f"The env must render uint8 images (H, W, 3), but gave {image.dtype} {image.shape}."
            )
        return image

    @contextmanager
    def filming(self) -> Iterator[Callable[[], None]]:
        """Yield a function that records one frame. The file appears only once the block ends."""
        fps = getattr(self._env, "metadata", {}).get("render_fps") or _DEFAULT_FPS
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(self._path) as path, self._av.open(str(path), "w", format="mp4") as file:
            stream = file.add_stream("h264", rate=Fraction(float(fps)).limit_denominator(1001))
            stream.pix_fmt = "yuv420p"  # the pixel format that browsers can play

            def shoot() -> None:
                image = self.picture()
                height, width, _ = image.shape
                # yuv420p needs an even height and width.
                even = np.pad(image, [(0, height % 2), (0, width % 2), (0, 0)], mode="edge")
                if not stream.codec_context.is_open:
                    stream.height, stream.width = even.shape[:2]
                frame = self._av.VideoFrame.from_ndarray(np.ascontiguousarray(even), format="rgb24")
                file.mux(stream.encode(frame))

            yield shoot
            file.mux(stream.encode(None))
