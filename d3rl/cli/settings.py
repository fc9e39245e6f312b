"""An algorithm's config from ``--set`` options and a config file."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from d3rl import _config
from d3rl.base import LearnableConfig

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Setting = tuple[str, Any]

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def read_file(path: Path) -> dict[str, Any]:
    """A JSON file, or else TOML."""
    try:
        if path.suffix.lower() == ".json":
            content = json.loads(path.read_bytes())
        else:
            content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except ValueError as error:
        raise ValueError(f"{path} must be TOML, or JSON in a .json file: {error}") from error
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold settings by name, not a {type(content).__name__}.")
    return content


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[Setting]:
    """Nested tables as dotted keys. A table's ``type`` comes first, and ``params`` is optional."""
    for key in sorted(table, key=lambda key: key != "type"):
        name = prefix.rstrip(".") if prefix and key in ("type", "params") else prefix + key
        if isinstance(table[key], Mapping) and not {"tuple", "dict"} & table[key].keys():
            yield from flatten(table[key], f"{name}.")
        else:
            yield name, table[key]


def parse(assignment: str) -> Iterator[Setting]:
    key, value = parse_value(assignment, "--set")
    return flatten({key: value})


def parse_value(assignment: str, option: str) -> Setting:
    """KEY=VALUE, where the value is JSON, a word such as ``True``, or else text."""
    key, equals, text = (part.strip() for part in assignment.partition("="))
    if not (key and equals):
        raise ValueError(f"{option} takes KEY=VALUE, with an equals sign, but got {assignment!r}.")
    value: Any = _WORDS.get(text.lower(), text)
    for read in (json.loads, int, float):  # int and float also take 1_000 and .5
        try:
            value = read(text)
            break
        except ValueError:
            continue
    return key, value


def make_config(algorithm: str, settings: Iterable[Setting]) -> LearnableConfig:
    """The algorithm's defaults, changed by each setting in turn."""
    members = _config.members(LearnableConfig).items()
    known = {name: config for name, config in members if name != "fqe"}  # it learns no policy
    if algorithm not in known:
        raise ValueError(f"Unknown algorithm {algorithm!r}. Known: {', '.join(sorted(known))}.")
    values = known[algorithm]().serialize_to_dict()
    for key, value in settings:
        *parents, name = key.split(".")
        table = values
        for parent in parents:
            if not _is_choice(table.get(parent)) or table[parent]["type"] == "none":
                raise ValueError(f"Cannot set {key}: first set {parent} to one of its types.")
            table = table[parent]["params"]
        if name.endswith(("_factory", "_scaler")):
            same = _is_choice(table.get(name)) and table[name]["type"] == value
            value = table[name] if same else {"type": value or "none", "params": {}}
        table[name] = value
    return known[algorithm].deserialize_from_dict(values)


def _is_choice(value: Any) -> bool:
    return isinstance(value, dict) and "type" in value
