"""Compiles C++ into a shared library, which is kept on disk under a digest of all that made it."""

import ctypes
import hashlib
import os
import platform
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import torch

from d3rl.core.files import atomic_path, cache_folder
from d3rl.core.notices import warn

_FLAGS = [
    *("-std=c++17", "-O2", "-ftree-vectorize", "-shared", "-fPIC"),
    *("-fno-math-errno", "-fno-trapping-math", "-fno-strict-aliasing", "-ffp-contract=fast"),
    "-fopenmp" if sys.platform == "linux" else "-fopenmp-simd",  # Apple's clang has no threads
    "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native",
]


@cache  # so that the notice comes once
def compiler() -> str | None:
    """Return the path of the C++ compiler. If there is none, warn and return ``None``."""
    name = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    if not (found := shutil.which(name)):
        warn(f"No C++ compiler ({name}) was found, so d3rl runs eagerly. Install it for speed.")
    return found


def own_file(name: str) -> str:
    """Return the text of a C++ file in this folder."""
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


@cache
def load(text: str) -> ctypes.CDLL:
    """Return the library for the C++ ``text``, which may use what prelude.h declares."""
    text, command = own_file("prelude.h") + text, [str(compiler()), *_FLAGS]
    # Machines of several kinds may share one home folder.
    machine = sorted(torch.cpu.get_capabilities().items()), platform.libc_ver()
    digest = hashlib.sha256(repr((text, command, machine)).encode()).hexdigest()
    path = cache_folder() / "compiled" / f"{digest[:32]}.so"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(path) as temporary:
            command += ["-x", "c++", "-", "-o", str(temporary)]
            # In a session of its own, Ctrl-C does not reach it, and so is no failure to compile.
            run = subprocess.run(
                command, input=text, capture_output=True, text=True, start_new_session=True
            )
            if run.returncode:
                raise RuntimeError(f"{command[0]} failed: {' '.join(run.stderr.split())[:300]}")
    return ctypes.CDLL(str(path))
