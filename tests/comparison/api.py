"""Run in d3rlpy's environment: python -m tests.comparison.api FOLDER

It writes FOLDER/api.json, which tests/test_api.py checks d3rl against. For each of d3rlpy's
modules, that has the names which the module defines, with their parameters and their members.
A package's entry lists the names that it takes from its modules.
"""

import ast
import dataclasses
import enum
import importlib
import inspect
import json
import pkgutil
import sys
from pathlib import Path
from types import ModuleType
from typing import TypeVar

NOT_API = (ModuleType, TypeVar)
# d3rl lacks these base classes, so their members are recorded on their subclasses.
ONLY_BASES = ("SerializableConfig", "DynamicConfig", "EpisodeGeneratorProtocol")


def spell(value):
    """Return a default as text that is the same in both libraries if the values agree."""
    value = getattr(value, "fallback", value)  # what d3rl chooses in fit is d3rlpy's until then
    if isinstance(value, enum.Enum | bool):
        return str(value)
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, float) and value.is_integer():
        return repr(int(value))
    if not type(value).__module__.startswith("d3rl"):
        return repr(value)
    usual = vars(type(value)())
    changed = [f"{name}={spell(x)}" for name, x in vars(value).items() if x != usual[name]]
    return f"{type(value).__name__}({', '.join(changed)})"


def parameters(target):
    """Return ``name``, ``name=default`` or ``*name`` for each parameter of a function or class."""
    spelled = []
    for name, parameter in inspect.signature(target).parameters.items():
        default = parameter.default
        if repr(default) == "<factory>":
            default = target.__dataclass_fields__[name].default_factory()
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            spelled.append(f"*{name}")
        elif name != "self":
            spelled.append(name if default is parameter.empty else f"{name}={spell(default)}")
    return spelled


def facts(name, value):
    """Yield (name, parameters or None) for ``value``, and for the members that a class adds."""
    if not isinstance(value, type):
        is_own = inspect.isroutine(value) and value.__module__.startswith("d3rlpy")
        yield name, parameters(undecorated(value)) if is_own else None
        return
    if issubclass(value, enum.Enum):
        yield from ((part, None) for part in (name, *(f"{name}.{m.name}" for m in value)))
        return
    spelled = [p for p in parameters(value) if not p.startswith("*")]
    yield name, None if getattr(value, "_is_protocol", False) else spelled
    classes = [cls for cls in value.__mro__ if cls.__module__.startswith("d3rlpy")]
    recorded = [c for c in classes[1:] if c.__name__[0] != "_" and c.__name__ not in ONLY_BASES]
    fields = {f.name for f in dataclasses.fields(value)} if dataclasses.is_dataclass(value) else ()
    for member in sorted({member for cls in classes for member in vars(cls)}.difference(fields)):
        is_public = member == "__call__" or not member.startswith("_")
        is_new = not any(member in vars(cls) for base in recorded for cls in base.__mro__)
        is_in_private_base = any(member in vars(c) for c in classes if c.__name__[0] == "_")
        if is_public and (is_new or is_in_private_base):
            yield from facts(f"{name}.{member}", getattr(value, member))


def undecorated(function):
    """d3rlpy's decorators hide a method's signature, and hold the method in their closure."""
    if function.__name__ == "wrapper":
        return inspect.getclosurevars(function).nonlocals["f"]
    return function


def defined_names(module):
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            names = (part for part in ast.walk(node) if isinstance(part, ast.Name))
            yield from (name.id for name in names if isinstance(name.ctx, ast.Store))


def describe(module):
    path, entry = module.__name__.split("."), {}
    if "torch" in path and path[1] != "models":  # the impls, of which d3rl has only the paths
        return entry
    if hasattr(module, "__path__"):
        entry = {n: None for n, x in vars(module).items() if not isinstance(x, NOT_API)}
    for name in defined_names(module) if Path(module.__file__).stat().st_size else ():
        value = getattr(module, name)
        if not isinstance(value, NOT_API):
            entry |= {name: None} if "torch" in path else dict(facts(name, value))
    return {name: spelled for name, spelled in entry.items() if not name.startswith("_")}


def main():
    import d3rlpy

    names = ["d3rlpy", *(m.name for m in pkgutil.walk_packages(d3rlpy.__path__, "d3rlpy."))]
    lines = [
        f"{json.dumps(name)}: {json.dumps(describe(importlib.import_module(name)))}"
        for name in names
    ]
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "api.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
