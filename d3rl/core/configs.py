"""Dataclasses that check their values and round-trip through d3rlpy's JSON form."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, ClassVar, TypeVar, Union, get_args, get_origin, get_type_hints

import cattrs
import numpy as np

from d3rl.core.auto import AUTO, Auto
from d3rl.core.bounds import parse_json, refusing_depth
from d3rl.core.rules import Rule, optional, whole
from d3rl.types import PathLike

T = TypeVar("T", bound="Serializable")


@dataclasses.dataclass
class Serializable:
    """The base of configs, factories and scalers.

    A class that is declared with ``kind=`` starts a family, such as the encoder factories. An
    instance of a subclass is stored as a choice, ``{"type": get_type(), "params": {...}}``.
    Loading looks up the type in the family's registry.
    """

    _kind: ClassVar[str]
    _registry: ClassVar[dict[str, type[Any]]]

    def __init_subclass__(cls, kind: str | None = None, type_name: str | None = None) -> None:
        """Start a family named ``kind``, or register the class with ``type_name`` as its type."""
        super().__init_subclass__()
        if kind is not None:
            cls._kind, cls._registry = kind, {}
        if type_name is not None:
            cls.get_type = staticmethod(lambda: type_name)  # type: ignore[method-assign]
            register(cls)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            rules = _rules(field.type)
            value: Any = getattr(self, field.name, None)
            if isinstance(field.default, Auto) and (isinstance(value, Auto) or _says_auto(value)):
                setattr(self, field.name, field.default)
                continue
            if isinstance(value, Auto):  # copied from another config, but this field is not auto
                setattr(self, field.name, value := value.fallback)
            is_whole = bool(rules) and get_args(field.type)[:1] == (int,)
            if is_whole or isinstance(value, np.generic):
                value = whole(value) if is_whole else value.item()
                setattr(self, field.name, value)
            for rule in rules:
                rule.check(f"{type(self).__name__}.{field.name}", value)

    @staticmethod
    def get_type() -> str:
        """Return the name under which the class is stored in files."""
        raise NotImplementedError("Define the static method get_type() to return a unique name.")

    def serialize_to_dict(self) -> dict[str, Any]:
        """Return the fields as a dict of JSON values."""
        fields = (field for field in dataclasses.fields(self) if field.init)
        return {field.name: _plain(getattr(self, field.name), field.type) for field in fields}

    def to_dict(self) -> dict[str, Any]:
        """Return ``serialize_to_dict()``."""
        return self.serialize_to_dict()

    def serialize(self, **options: Any) -> str:
        """Return the fields as JSON text. ``options``, such as ``indent``, go to ``json.dumps``."""
        return json.dumps(self.serialize_to_dict(), **options)

    to_json = serialize

    @classmethod
    @refusing_depth("The config")
    def deserialize_from_dict(cls: type[T], dict_config: Mapping[str, Any]) -> T:
        """Return an instance from ``serialize_to_dict``'s output. Missing fields get defaults."""
        known = [field.name for field in dataclasses.fields(cls) if field.init]
        if unknown := [name for name in dict_config if name not in known]:
            raise ValueError(
                f"{cls.__name__} has no setting {unknown[0]!r}. It has: {', '.join(known)}."
            )
        hints = _type_hints(cls)
        may_be_auto = {f.name for f in dataclasses.fields(cls) if isinstance(f.default, Auto)}
        values = {
            name: _structure(value, hints[name], name)
            for name, value in dict_config.items()
            if not (name in may_be_auto and _says_auto(value))
        }
        try:
            return cls(**values)
        except TypeError as error:  # a setting without a default is missing
            raise ValueError(str(error)) from error

    @classmethod
    def deserialize(cls: type[T], serialized_config: str) -> T:
        """Return an instance from the JSON text that ``serialize`` returned."""
        return cls.deserialize_from_dict(parse_json(serialized_config, "The config"))

    @classmethod
    def deserialize_from_file(cls: type[T], path: PathLike) -> T:
        """Return an instance from a JSON file that holds the output of ``serialize``."""
        return cls.deserialize_from_dict(parse_json(Path(path).read_bytes(), str(path)))

    @classmethod
    def from_dict(cls: type[T], kvs: Mapping[str, Any]) -> T:
        """Return ``deserialize_from_dict(kvs)``."""
        return cls.deserialize_from_dict(kvs)

    from_json = deserialize


def register(cls: type[Serializable]) -> None:
    """Add a class to its family. A redefined class, as in a notebook, replaces the old one."""
    name = cls.__new__(cls).get_type()  # a user's get_type may take self
    known = cls._registry.get(name, cls)
    if (known.__module__, known.__qualname__) != (cls.__module__, cls.__qualname__):
        raise ValueError(
            f"The {cls._kind} type {name!r} belongs to {known.__name__}. "
            f"Give {cls.__name__} a get_type() of its own."
        )
    cls._registry[name] = cls


def members(family: type[T]) -> Mapping[str, type[T]]:
    """Return the registered classes of ``family``, by their type names."""
    return family._registry


def to_choice(value: Serializable | None) -> dict[str, Any]:
    """Return ``value`` as it is stored: ``{"type": ..., "params": ...}``."""
    if value is None:
        return {"type": "none", "params": {}}
    return {"type": _type_name(value), "params": value.serialize_to_dict()}


def from_choice(choice: Any, family: type[T]) -> T:
    """Return the instance that ``choice`` describes. A bare type name gives the defaults."""
    name = choice.get("type") if isinstance(choice, Mapping) else choice
    if not isinstance(name, str) or name not in family._registry:
        own = f"For your own class, import it first, or call {_registrar(family)}(YourClass)."
        is_closed = [*family._registry.values()] == [family]
        raise ValueError(
            f"Unknown {family._kind} {name!r}. Known: {', '.join(sorted(family._registry))}. "
            + ("It takes settings, and no file." if is_closed else own)
        )
    params = choice.get("params", {}) if isinstance(choice, Mapping) else {}
    return members(family)[name].deserialize_from_dict(params)


def parts(config: Serializable) -> Iterator[Serializable]:
    """Yield ``config``, and the factories and scalers within it at any depth."""
    yield config
    for value in vars(config).values():
        for part in value if isinstance(value, (list, tuple)) else [value]:
            if isinstance(part, Serializable):
                yield from parts(part)


def unregistered(config: Serializable) -> Iterator[str]:
    """Yield advice for each part of ``config`` that is not registered, so cannot be loaded."""
    for part in parts(config):
        if part._registry.get(_type_name(part)) is not type(part):
            name = type(part).__name__
            yield f"give {name} its own get_type() and call {_registrar(type(part))}({name})"


def differences(ours: Any, theirs: Any, unset_matches: bool, path: str = "") -> list[str]:
    """Return a phrase for each setting in which two serialised configs differ.

    With ``unset_matches``, a setting that is ``None`` or "auto" in ``ours`` matches any value.
    """
    if (
        isinstance(ours, dict)
        and isinstance(theirs, dict)
        and ours.get("type") == theirs.get("type")
    ):
        return [
            difference
            for key, value in ours.items()
            if key in theirs  # a later release may have added settings
            for difference in differences(
                value, theirs[key], unset_matches, path if key == "params" else f"{path}.{key}"
            )
        ]
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        pairs = zip(ours, theirs, strict=True)
        if not any(differences(a, b, unset_matches) for a, b in pairs):
            return []
    if ours == theirs or (unset_matches and ours in (None, AUTO)):
        return []
    ours, theirs = (x["type"] if isinstance(x, dict) and "type" in x else x for x in (ours, theirs))
    return [f"{path.lstrip('.') or 'the type'} is {ours!r} here and {theirs!r} there"]


def _registrar(cls: type[Serializable]) -> str:
    return "register_" + cls._kind.replace(" ", "_").lower()


def _type_name(value: Serializable) -> str:
    # An inherited name would silently load as the parent class.
    cls = type(value)
    return value.get_type() if "get_type" in vars(cls) else cls.__name__


def _says_auto(value: Any) -> bool:
    return isinstance(value, str) and value == AUTO


def _plain(value: Any, annotation: Any = None) -> Any:
    """Return a field's value as a JSON value. A ``None`` in place of a scaler is a choice too."""
    if isinstance(value, Auto):
        return AUTO
    if isinstance(value, Serializable) or (value is None and _family(annotation)):
        return to_choice(value)
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(part) for part in value]
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    return _converter.unstructure(value)


def _options(annotation: Any) -> tuple[Any, ...]:
    """Return the members of a union, or the annotation alone if it is no union."""
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _family(annotation: Any) -> type[Serializable] | None:
    """Return the ``Serializable`` class that a field is annotated with, if there is one."""
    first = _options(annotation)[0]
    is_class = isinstance(first, type) and get_origin(first) is None
    return first if is_class and issubclass(first, Serializable) else None


def _rules(annotation: Any) -> list[Rule]:
    if family := _family(annotation):
        example = "an instance of " + family.__name__
        rule = Rule(example, lambda value: isinstance(value, family))
        return [optional(rule) if NoneType in _options(annotation) else rule]
    return [rule for rule in getattr(annotation, "__metadata__", ()) if isinstance(rule, Rule)]


def _type_hints(cls: type[Serializable]) -> dict[str, Any]:
    try:
        return get_type_hints(cls)
    except NameError:  # a postponed annotation that names something local
        return {f.name: Any if isinstance(f.type, str) else f.type for f in dataclasses.fields(cls)}


def _structure(value: Any, annotation: Any, name: str) -> Any:
    """Return a JSON value as its field's type, or unchanged if the field has several types."""
    if value is None or len([x for x in _options(annotation) if x is not NoneType]) > 1:
        return value
    try:
        return _converter.structure(value, annotation)
    except cattrs.StructureHandlerNotFoundError:
        return value
    except TypeError as error:
        raise ValueError(f"{name} cannot be {value!r}: {error}") from error


def _structure_list(value: Any, annotation: Any) -> list[Any]:
    if not isinstance(value, (list, tuple)):
        raise TypeError("it takes a list, such as [64, 64].")
    if get_args(annotation) == (int,) and {*map(type, value)} == {int}:
        return list(value)  # so that a rule refuses a million layers without delay
    return [_converter.structure(part, (*get_args(annotation), Any)[0]) for part in value]


def _structure_choice(choice: Any, annotation: Any) -> Any:
    name = choice.get("type") if isinstance(choice, Mapping) else choice
    return None if name in (None, "none") else from_choice(choice, _options(annotation)[0])


def _structure_scalar(value: Any, kind: type) -> Any:
    """Convert a number, but refuse what cattrs would coerce, such as 2.5 to an ``int``."""
    if isinstance(value, (int, float)) and (kind is float or kind(value) == value):
        return kind(value)
    raise TypeError(f"it takes a value of type {kind.__name__}.")


_converter = cattrs.Converter(detailed_validation=False)
_converter.register_structure_hook_func(lambda t: _family(t) is not None, _structure_choice)
_converter.register_structure_hook_func(
    lambda t: np.ndarray in (t, get_origin(t)), lambda value, _: np.asarray(value)
)
_converter.register_structure_hook_func(lambda t: Sequence in (t, get_origin(t)), _structure_list)
for _scalar in (bool, int, float):
    _converter.register_structure_hook(_scalar, _structure_scalar)
