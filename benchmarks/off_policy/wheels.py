"""Data that comes inside a Python package, read without installing it."""

import io
import subprocess
import sys
import zipfile
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "build" / "wheels"


def read(package, version, member):
    pattern = f"{package.replace('-', '_')}-{version}-*.whl"
    if not any(FOLDER.glob(pattern)):
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        subprocess.run(
            [*pip, "--only-binary=:all:", f"{package}=={version}", "-d", FOLDER], check=True
        )
    with zipfile.ZipFile(next(FOLDER.glob(pattern))) as wheel:
        return io.BytesIO(wheel.read(member))
