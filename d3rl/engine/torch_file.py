"""Reading what ``torch.save`` wrote, without running any of it."""

import io
import zipfile
from typing import Any

import torch

from d3rl.core.bounds import parse_json
from d3rl.engine.modules import HEADER_KEY, TENSORS_KEY
from d3rl.types import PathLike

MAGIC = b"PK\x03\x04"


def read(content: bytes, path: PathLike) -> dict[str, Any]:
    """Return the file's ``modules`` and d3rl's header. Without a header, ``d3rlpy`` is true."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            names = [name.partition("/")[2] for name in archive.namelist()]
            # torch writes checksums unless it is told not to, but never reads them.
            if any(entry.CRC for entry in archive.infolist()) and archive.testzip():
                raise zipfile.BadZipFile("a checksum is wrong")
    except Exception as error:  # zipfile has many ways to fail on random bytes
        raise ValueError(f"{path} is damaged or cut short: {error}") from error
    if "constants.pkl" in names or "archive_format" in names:
        raise ValueError(
            f"{path} is an exported policy, which cannot be trained or loaded as a model. "
            "Run it with torch.jit.load or torch.export.load."
        )
    foreign = f"{path} is not a model that save_model wrote, or holds more than weights."
    try:
        modules = dict(torch.load(io.BytesIO(content), map_location="cpu", weights_only=True))
        header = parse_json(modules.pop(HEADER_KEY, '{"d3rlpy": true}'))
        header |= modules.pop(TENSORS_KEY, {})
    except Exception as error:
        raise ValueError(foreign) from error
    if not all(isinstance(state, dict) for state in modules.values()):
        raise ValueError(foreign)
    return {**header, "modules": modules}
