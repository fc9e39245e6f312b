"""Watching a policy from a notebook. Both functions need the extra ``notebook``."""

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
    """Point ``DISPLAY`` at an invisible screen, so that envs can draw on a machine without one.

    It needs the program Xvfb. Further calls do nothing.
    """
    _display()


def render_video(path: PathLike) -> None:
    """Play a video file in the cell's output. The notebook keeps a copy of it."""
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
    pyvirtualdisplay = require("pyvirtualdisplay", "notebook")
    if shutil.which("Xvfb") is None:
        raise FileNotFoundError("A virtual display needs Xvfb. On Debian, run: apt install xvfb")
    display = pyvirtualdisplay.Display(visible=False, size=_SCREEN_SIZE).start()
    atexit.register(display.stop)
    return display
