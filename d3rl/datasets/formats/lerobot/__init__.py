"""LeRobot datasets. d3rl reads the versions v2.0, v2.1 and v3.0, and writes v3.0."""

from pathlib import Path

from d3rl.datasets.formats.lerobot.meta import INFO
from d3rl.datasets.formats.lerobot.reader import read as read
from d3rl.datasets.formats.lerobot.search import locate as locate
from d3rl.datasets.formats.lerobot.writer import write as write


def recognises(path: Path) -> bool:
    """Return whether ``path`` is a folder with a ``meta/info.json``."""
    return (path / INFO).is_file()
