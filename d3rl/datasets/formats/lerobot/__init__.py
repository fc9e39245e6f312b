"""LeRobot datasets: v2.0, v2.1 and v3.0 are read, and v3.0 is written."""

from pathlib import Path

from d3rl.datasets.formats.lerobot.meta import INFO
from d3rl.datasets.formats.lerobot.reader import read as read
from d3rl.datasets.formats.lerobot.search import locate as locate
from d3rl.datasets.formats.lerobot.writer import write as write


def recognises(path: Path) -> bool:
    return (path / INFO).is_file()
