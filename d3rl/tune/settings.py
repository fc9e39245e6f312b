"""Reading settings from files, and making an algorithm's config from them."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

from d3rl.agent.config import SCALERS, LearnableConfig
from d3rl.core import configs
from d3rl.core.auto import AUTO
from d3rl.core.bounds import check_depth, refusing_depth
from d3rl.core.limits import MAX_DEPTH, MAX_JSON_BYTES, MAX_TOML_OR_YAML_BYTES

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Setting = tuple[str, Any]  # a dotted key, such as encoder_factory.hidden_units, and its value

# Setting a part of a scaler, such as action_scaler.minimum, implies these types of scaler.
_DEFAULT_SCALERS = {"observation_scaler": "standard", "action_scaler": "min_max"}


def read_file(path: Path) -> dict[str, Any]:
    """Return the table in a file. It is read as TOML unless its suffix says JSON or YAML."""
    suffix = path.suffix.lower()
    most = MAX_JSON_BYTES if suffix == ".json" else MAX_TOML_OR_YAML_BYTES
    if path.stat().st_size > most:
        raise ValueError(f"{path} is larger than the limit of {most >> 20} MB for its format.")
    with refusing_depth(str(path)):
        content = _parse(path, suffix)
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold settings by name, not a {type(content).__name__}.")
    return as_plain(content, str(path))


def _parse(path: Path, suffix: str) -> Any:
    try:
        if suffix == ".json":
            return json.loads(path.read_bytes())
        if suffix in (".yaml", ".yml"):
            return _read_yaml(path.read_bytes())
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except ValueError as error:
        raise ValueError(
            f"{path} must be TOML, or else JSON or YAML with that suffix: {error}"
        ) from error


def as_plain(table: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """Return a copy of ``table`` with only JSON values. An error calls the table ``owner``."""
    check_depth(dict(table), owner)
    try:
        return dict(json.loads(json.dumps(dict(table), default=os.fspath)))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{owner} may hold only text, numbers, lists and tables. A date needs quotes: {error}"
        ) from error


def _read_yaml(content: bytes) -> Any:
    """Parse YAML 1.2. In version 1.1, 3e-4 would be text, and the key ``on`` would be true."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    @cache
    def size(node: Any) -> int:
        """Return about how many bytes ``node`` would take with its aliases written out."""
        if isinstance(node.value, str):
            return len(node.value)
        parts = chain.from_iterable(node.value) if node.id == "mapping" else node.value
        return sum(size(part) + 1 for part in parts)

    # The parser would take seconds to reach the bottom of thousands of brackets.
    depths = accumulate(1 if byte in b"[{" else -1 for byte in content if byte in b"[{}]")
    if max(depths, default=0) > MAX_DEPTH:
        raise ValueError(f"its brackets are nested more than {MAX_DEPTH} deep.")
    yaml = YAML(typ="safe", pure=True)
    try:
        root = yaml.compose(content)
        if root and size(root) > MAX_TOML_OR_YAML_BYTES:
            raise ValueError(f"its aliases make it larger than {MAX_TOML_OR_YAML_BYTES >> 20} MB.")
        return root and yaml.constructor.construct_document(root)
    except YAMLError as error:
        raise ValueError(str(error)) from error


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[Setting]:
    """Yield the values of nested tables under dotted keys.

    A table's ``type`` comes first, because it decides which other settings exist. Those may stand
    beside ``type``, or in a table ``params`` as they do in a saved config.
    """
    for key in sorted(table, key=lambda key: key != "type"):
        name = prefix.rstrip(".") if prefix and key in ("type", "params") else prefix + key
        if isinstance(table[key], Mapping) and not {"tuple", "dict"} & table[key].keys():
            yield from flatten(table[key], f"{name}.")
        else:
            yield name, table[key]


def make_config(algorithm: str, settings: Iterable[Setting]) -> LearnableConfig:
    """Return the default config of ``algorithm``, changed by each of the ``settings`` in turn."""
    members = configs.members(LearnableConfig).items()
    known = {name: config for name, config in members if name != "fqe"}  # FQE learns no policy
    if algorithm not in known:
        raise ValueError(
            f"Unknown algorithm {algorithm!r}. Known: {', '.join(sorted(known))}. For your own, "
            "import its module first. On the command line, use d3rl --import FILE.py COMMAND."
        )
    values = known[algorithm]().serialize_to_dict()
    for key, value in settings:
        *parents, name = key.split(".")
        table = values
        for parent in parents:
            if table.get(parent) == AUTO and parent in _DEFAULT_SCALERS:
                table[parent] = {"type": _DEFAULT_SCALERS[parent], "params": {}}
            if not _is_choice(table.get(parent)) or table[parent]["type"] == "none":
                raise ValueError(f"Cannot set {key}: first set {parent} to one of its types.")
            table = table[parent]["params"]
        if name.endswith(("_factory", "_scaler")) and (value != AUTO or name not in SCALERS):
            same = _is_choice(table.get(name)) and table[name]["type"] == value
            value = table[name] if same else {"type": value or "none", "params": {}}
        table[name] = value
    return known[algorithm].deserialize_from_dict(values)


def _is_choice(value: Any) -> bool:
    return isinstance(value, dict) and "type" in value
