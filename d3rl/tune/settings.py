"""An algorithm's config from ``--set`` options and a config file."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from d3rl.agent.config import SCALERS, LearnableConfig
from d3rl.core import configs
from d3rl.core.auto import AUTO

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Setting = tuple[str, Any]

# Setting a part of a scaler, such as action_scaler.minimum, implies one of these.
_DEFAULT_SCALERS = {"observation_scaler": "standard", "action_scaler": "min_max"}
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def read_file(path: Path) -> dict[str, Any]:
    """A JSON or YAML file, by its suffix, or else TOML."""
    try:
        if path.suffix.lower() == ".json":
            content = json.loads(path.read_bytes())
        elif path.suffix.lower() in (".yaml", ".yml"):
            content = _read_yaml(path.read_bytes())
        else:
            content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except ValueError as error:
        raise ValueError(
            f"{path} must be TOML, or else JSON or YAML with that suffix: {error}"
        ) from error
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold settings by name, not a {type(content).__name__}.")
    try:  # so that all keys are text, and all values of JSON's kinds
        return dict(json.loads(json.dumps(content)))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{path} has a value, such as a date, that needs quotes: {error}"
        ) from error


def _read_yaml(content: bytes) -> Any:
    """Version 1.2, in which 3e-4 is a number and ``on`` is a word."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return YAML(typ="safe", pure=True).load(content)
    except YAMLError as error:
        raise ValueError(str(error)) from error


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
    members = configs.members(LearnableConfig).items()
    known = {name: config for name, config in members if name != "fqe"}  # it learns no policy
    if algorithm not in known:
        raise ValueError(f"Unknown algorithm {algorithm!r}. Known: {', '.join(sorted(known))}.")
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
