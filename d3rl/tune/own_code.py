"""Importing the user's own code, in this process and again in the process of each trial."""

import importlib
import pickle
import sys
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from d3rl.core import configs


def import_code(name: str) -> None:
    """Import a module by its dotted name, or a ``.py`` file by its path.

    The working directory and the file's folder go at the end of ``sys.path``, so that the user's
    files cannot hide a library. Any failure raises a ``ValueError``.
    """
    file = Path(f"{name.removesuffix('.py')}.py").expanduser().absolute()
    if name.endswith(".py") and not file.is_file():
        raise ValueError(f"Cannot import {name}: there is no such file.")
    _search_also([str(file.parent), str(Path.cwd())])
    try:
        module = importlib.import_module(file.stem if name.endswith(".py") else name)
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
        where = f" ({frames[0].filename}, line {frames[0].lineno})" if frames else ""
        raise ValueError(f"Cannot import {name}: {type(error).__name__}: {error}{where}") from error
    if file.is_file() and Path(getattr(module, "__file__", None) or "").resolve() != file.resolve():
        raise ValueError(f"Cannot import {name}: its name is taken by {module}. Rename your file.")


@dataclass(frozen=True)
class OwnCode:
    """What another process needs in order to know the same classes as this process.

    Attributes:
        search_path: This process's ``sys.path``.
        imports: The modules and files that the user asked to have imported.
        classes: The pickled names of the classes of a trial's configs, factories and scalers. They
            stay bytes until ``load``, because a Ray worker may be unable to import them before.
    """

    search_path: list[str]
    imports: Sequence[str]
    classes: bytes

    @classmethod
    def of(cls, used: Iterable[configs.Serializable], imports: Sequence[str]) -> "OwnCode":
        """Describe the code of the configs ``used``. Raise if no other process could import it."""
        classes = [type(part) for config in used for part in configs.parts(config)]
        if lost := next((c for c in classes if not _is_importable(c)), None):
            raise ValueError(
                f"Each trial has its own process, which cannot import {lost.__qualname__} from "
                f"{lost.__module__}. Define the class at the top level of a module on sys.path, "
                "not in the script or notebook that starts the sweep, and import that module."
            )
        return cls(list(sys.path), list(imports), pickle.dumps(classes))

    def load(self) -> None:
        """Import the code, and register the classes even if their modules do not."""
        _search_also(self.search_path)
        for name in self.imports:
            import_code(name)
        for member in pickle.loads(self.classes):
            configs.register(member)


def _search_also(folders: list[str]) -> None:
    sys.path.extend(folder for folder in folders if folder not in sys.path)


def _is_importable(cls: type) -> bool:
    """Whether a new process would find ``cls``. This ignores what is already in ``sys.modules``."""
    package = cls.__module__.partition(".")[0]
    is_found = any(f.find_spec(package, None) for f in sys.meta_path if hasattr(f, "find_spec"))
    return is_found and package != "__main__" and "<locals>" not in cls.__qualname__
