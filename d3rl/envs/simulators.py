"""Imports the robots' simulators, and renders MuJoCo scenes without a display."""

import importlib
import os
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from ctypes.util import find_library
from typing import Any

import numpy as np

from d3rl.core.extras import MissingExtraError, require
from d3rl.types import NDArray

_BACKEND = "MUJOCO_GL"
_LIBRARIES = {"egl": "EGL", "osmesa": "OSMesa"}  # in the order of preference
_OPENGL_REMEDY = (
    "Without a display it needs EGL (apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri libgl1, "
    "and MUJOCO_GL=egl or unset) or OSMesa (apt-get install libosmesa6, and MUJOCO_GL=osmesa)."
)
_MAX_GEOMS = 10_000


def choose_opengl() -> None:
    """Set ``MUJOCO_GL`` to a headless backend, unless it is already set or there is a display."""
    is_settled = any(map(os.environ.get, (_BACKEND, "DISPLAY", "WAYLAND_DISPLAY")))
    if sys.platform != "linux" or is_settled:
        return
    if platform := os.environ.get("PYOPENGL_PLATFORM"):  # MuJoCo's backend must match it
        usable = [platform] if platform in _LIBRARIES else []
    else:
        usable = [backend for backend, library in _LIBRARIES.items() if find_library(library)]
    if usable:
        os.environ[_BACKEND] = usable[0]


def import_simulator(module: str) -> Any:
    """Import and return ``module``. An error names the missing package or system library."""
    try:
        return require(module, "robots")
    except MissingExtraError:
        raise
    except ImportError as error:
        if ".so" not in str(error):
            raise
        raise ImportError(
            f"{module} lacks a system library: {error}. "
            "On Debian or Ubuntu, run: apt-get install libgl1 libglib2.0-0"
        ) from error


def import_mujoco() -> Any:
    """Choose an OpenGL backend, then import and return ``mujoco``."""
    choose_opengl()
    try:
        return require("mujoco", "robots")
    except MissingExtraError:
        raise
    except Exception as error:  # the import loads OpenGL, which can raise many kinds of error
        raise _cannot_draw(error) from error


class MujocoCamera:
    """Renders one camera of a MuJoCo model, at sizes up to ``largest`` (height, width).

    The existing renderers do not fit. ``mujoco.Renderer`` keeps the backend that was set when
    MuJoCo was first imported, and dm_control's assumes that nothing else in the process renders.
    """

    def __init__(self, model: Any, data: Any, name: str, largest: tuple[int, int]) -> None:
        self._mujoco = mujoco = import_mujoco()
        self._model, self._data, self._scene = model, data, mujoco.MjvScene(model, _MAX_GEOMS)
        self._view = mujoco.MjvCamera()
        self._view.type, self._view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, model.cam(name).id
        model.vis.global_.offheight, model.vis.global_.offwidth = self._largest = largest
        self._release: Callable[[], None] | None = None

    def open(self) -> None:
        """Create the OpenGL context, unless it exists already."""
        if self._release is not None:
            return
        mujoco = self._mujoco
        try:
            self._opengl = _backend(mujoco).GLContext(*self._largest[::-1])
            if not getattr(self._opengl, "_context", True):  # going on could abort the process
                raise OSError("there is no OpenGL context")
            self._opengl.make_current()
            self._context = mujoco.MjrContext(self._model, mujoco.mjtFontScale.mjFONTSCALE_100)
        except Exception as error:
            raise _cannot_draw(error) from error
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._release = weakref.finalize(self, _free, self._opengl, self._context)

    def close(self) -> None:
        """Free the OpenGL context. The next ``draw`` creates a new one."""
        if self._release is not None:
            self._release()
        self._release = None

    def draw(self, height: int, width: int) -> NDArray:
        """Return the camera's current image, (height, width, 3) uint8."""
        self.open()
        mujoco, picture = self._mujoco, np.empty((height, width, 3), np.uint8)
        shown = (mujoco.MjvOption(), None, self._view, mujoco.mjtCatBit.mjCAT_ALL)
        mujoco.mjv_updateScene(self._model, self._data, *shown, self._scene)
        area = mujoco.MjrRect(0, 0, width, height)
        self._opengl.make_current()
        mujoco.mjr_render(area, self._scene, self._context)
        mujoco.mjr_readPixels(picture, None, area, self._context)
        return picture[::-1].copy()


def _backend(mujoco: Any) -> Any:
    name = os.environ.get(_BACKEND, "").lower().strip()
    return importlib.import_module(f"mujoco.{name}") if name in _LIBRARIES else mujoco


def _free(opengl: Any, context: Any) -> None:
    with suppress(Exception):  # at exit, EGL may have been shut down already
        opengl.make_current()  # or another camera's textures would be freed
        context.free()
        opengl.free()
    opengl._context = None


def _cannot_draw(error: Exception) -> RuntimeError:
    setting = os.environ.get(_BACKEND) or "unset"
    return RuntimeError(
        f"MuJoCo cannot draw with {_BACKEND} {setting} ({type(error).__name__}: {error}). "
        + _OPENGL_REMEDY
    )
