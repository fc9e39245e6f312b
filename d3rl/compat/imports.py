"""The import hook that serves the table in ``paths.py``, and on request the name ``d3rlpy``."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from d3rl.compat.paths import IMPL_PACKAGES, SOURCES


def replace_d3rlpy() -> None:
    """Make ``import d3rlpy`` and imports of its submodules give d3rl, in this process.

    Call it before you import a library that was written for d3rlpy, such as SCOPE-RL. d3rlpy need
    not be installed. Raises ``RuntimeError`` if the real d3rlpy has been imported already.
    """
    if sys.modules.setdefault("d3rlpy", sys.modules["d3rl"]) is not sys.modules["d3rl"]:
        raise RuntimeError(
            "d3rlpy has been imported already, so d3rl cannot replace it. Call "
            "d3rl.compat.replace_d3rlpy() before you import d3rlpy or a library that uses it. "
            "In a notebook, restart the kernel first."
        )


def install() -> None:
    """Serve d3rlpy's module paths under ``d3rl``. The package calls this once it is imported."""
    sys.meta_path.insert(0, _Finder())
    for name in ({"d3rl", "d3rl.ope"} | SOURCES.keys()) & sys.modules.keys():
        _extend(sys.modules[name])


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.startswith("d3rlpy.") and sys.modules.get("d3rlpy") is sys.modules["d3rl"]:
            return ModuleSpec(name, _AliasLoader()) if find_spec(_in_d3rl(name)) else None
        if name in IMPL_PACKAGES:
            raise ImportError(
                f"{name} and its *_impl modules do not exist: d3rl's algorithms are written as "
                "learners. See docs/extending.md#porting-a-d3rlpy-impl for how to port an impl."
            )
        if name not in SOURCES:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = _ExtendingLoader(spec.loader)
        return spec


class _AliasLoader(Loader):
    """Gives d3rl's own module object, so that no class is defined a second time."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_in_d3rl(module.__name__))


class _ExtendingLoader(Loader):
    """Runs d3rl's file of that name, if there is one, and then adds d3rlpy's names."""

    def __init__(self, file_loader: Loader | None) -> None:
        self._file_loader = file_loader

    def exec_module(self, module: ModuleType) -> None:
        if self._file_loader:
            self._file_loader.exec_module(module)
        _extend(module)


def _extend(module: ModuleType) -> None:
    """Let ``module`` find d3rlpy's submodules and names on first use, wherever it has none."""
    path, members = module.__name__, vars(module)
    owners, own_getattr = _owners(path), members.get("__getattr__")

    def get(name: str) -> Any:
        if f"{path}.{name}" in (*SOURCES, *IMPL_PACKAGES):
            return import_module(f"{path}.{name}")
        if owners.get(name, module) is not module:
            return getattr(owners[name], name)
        if own_getattr:
            return own_getattr(name)
        raise AttributeError(f"module {path!r} has no attribute {name!r}")

    members["__getattr__"] = get
    members.setdefault("__all__", [name for name in members | owners if not name.startswith("_")])
    if any(other.startswith(f"{path}.") for other in SOURCES):
        members.setdefault("__path__", [])  # only a package can have submodules


def _owners(path: str) -> dict[str, ModuleType]:
    """Return each name that the table gives the module ``path``, with the module that has it."""
    owners: dict[str, ModuleType] = {}
    for source in SOURCES.get(path, ()):
        module, _, name = source.partition(":")
        owner = import_module(module)
        owners |= dict.fromkeys([name] if name else owner.__all__, owner)
    return owners


def _in_d3rl(name: str) -> str:
    return name.replace("d3rlpy", "d3rl", 1)
