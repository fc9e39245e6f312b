"""The ``.d3`` file: tensors in safetensors, and everything else as JSON in its metadata."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch

from d3rl.core.bounds import parse_json
from d3rl.core.files import write_bytes
from d3rl.core.version import __version__
from d3rl.types import PathLike

FORMAT_VERSION = 2


def write(path: PathLike, contents: Mapping[str, Any]) -> None:
    """Store a tree of tensors, dicts, lists, tuples and JSON scalars."""
    tensors: dict[str, torch.Tensor] = {}
    text = json.dumps(_encode(contents, "", tensors))
    metadata = {
        "format": "d3rl",
        "format_version": str(FORMAT_VERSION),
        "d3rl_version": __version__,
        "contents": text,
        "checksum": _checksum(text, tensors),
    }
    write_bytes(path, safetensors.torch.save(tensors, metadata))


def read(path: PathLike) -> dict[str, Any]:
    """The inverse of ``write``, with the tensors on the CPU. It runs no code from the file."""
    with Path(path).open("rb") as file:
        if not recognises(file.read(9)):
            raise ValueError(f"{path} is not a model: it is of another kind, or damaged.")
    try:
        with safetensors.safe_open(path, "pt") as opened:
            metadata = opened.metadata() or {}
            tensors = {name: opened.get_tensor(name).clone() for name in opened.keys()}  # noqa: SIM118
        if metadata.get("format") != "d3rl":
            raise ValueError(f"{path} is a safetensors file, but not a d3rl model.")
        if int(metadata["format_version"]) > FORMAT_VERSION:
            raise ValueError(f"{path} was written by d3rl {metadata['d3rl_version']}. Upgrade.")
        checksum = _checksum(metadata["contents"], tensors)
        if metadata.get("checksum", checksum) != checksum:
            raise ValueError(f"{path} is damaged: its checksum is wrong.")
        return dict(_decode(parse_json(metadata["contents"], str(path)), tensors))
    except (safetensors.SafetensorError, json.JSONDecodeError, KeyError) as error:
        raise ValueError(f"{path} is damaged or cut short: {error}") from error


def recognises(start: bytes) -> bool:
    """Whether a file's first nine bytes are the length of a JSON header, and then its brace."""
    return start[5:] == b"\0\0\0{"


def _checksum(contents: str, tensors: Mapping[str, torch.Tensor]) -> str:
    total = zlib.crc32(contents.encode())
    for name in sorted(tensors):
        if (values := tensors[name].reshape(-1)).numel():  # an empty one cannot be viewed
            total = zlib.crc32(values.view(torch.uint8).numpy().data, total)
    return str(total)


def _encode(value: Any, path: str, tensors: dict[str, torch.Tensor]) -> Any:
    if isinstance(value, torch.Tensor):
        name = path if path not in tensors else f"{path}#{len(tensors)}"
        # A copy, since safetensors refuses tensors that share memory, as shared encoders do.
        tensors[name] = value.detach().to("cpu", copy=True).contiguous()
        return {"$tensor": name}
    if isinstance(value, Mapping):
        items = {k: _encode(v, f"{path}/{k}".lstrip("/"), tensors) for k, v in value.items()}
        plain = all(isinstance(key, str) and not key.startswith("$") for key in items)
        return items if plain else {"$dict": list(items.items())}
    if isinstance(value, (list, tuple)):
        parts = [_encode(part, f"{path}/{i}", tensors) for i, part in enumerate(value)]
        return parts if isinstance(value, list) else {"$tuple": parts}
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, (int, float, str)):
        return value
    raise ValueError(
        f"Cannot save {path}, a {type(value).__name__}. "
        "Use tensors, numbers, strings, and lists or dicts of them."
    )


def _decode(value: Any, tensors: Mapping[str, torch.Tensor]) -> Any:
    match value:
        case {"$tensor": name}:
            return tensors[name]
        case {"$tuple": parts}:
            return tuple(_decode(parts, tensors))
        case {"$dict": items}:
            return {key: _decode(part, tensors) for key, part in items}
        case dict():
            return {key: _decode(part, tensors) for key, part in value.items()}
        case list():
            return [_decode(part, tensors) for part in value]
    return value
