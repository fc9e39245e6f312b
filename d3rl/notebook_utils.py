"""Helpers for watching a policy in a notebook. They need the ``notebook`` extra."""

import atexit
import functools
import mimetypes
import shutil
from pathlib import Path
from typing import Any

from d3rl.core.extras import require
from d3rl.types import PathLike

__all__ = ["render_video", "start_virtual_display"]

_SCREEN_SIZE = (1920, 1080)


def start_virtual_display() -> None:
    """Point ``DISPLAY`` at a virtual screen, so that envs can render on a headless machine.

    The program Xvfb must be installed. Further calls do nothing.
    """
    _display()


def render_video(path: PathLike) -> None:
    """Play a video file in the cell's output. The video is embedded in the notebook."""
    display = require("IPython.display", "notebook")
    video = display.Video(
        Path(path).read_bytes(),
        embed=True,
        mimetype=mimetypes.guess_type(path)[0] or "video/mp4",
        height=400,
        html_attributes="autoplay loop controls",
    )
    display.display(video)


@functools.cache
def _display() -> Any:
    """Start the virtual display on the first call, and return it."""
    pyvirtualdisplay = require("pyvirtualdisplay", "notebook")
    if shutil.which("Xvfb") is None:
        raise FileNotFoundError("A virtual display needs Xvfb. On Debian, run: apt install xvfb")
    display = pyvirtualdisplay.Display(visible=False, size=_SCREEN_SIZE).start()
    atexit.register(display.stop)
    return display
