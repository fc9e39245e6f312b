"""No folder of the package uses another's private names. import-linter checks the imports."""

import ast
import importlib
import inspect
from collections import defaultdict
from pathlib import Path

import d3rl

ROOT = Path(d3rl.__file__).parent
# These are d3rlpy's, and subclasses that users write for it rely on them.
FOR_SUBCLASSES = {"_config", "_device", "_impl"}
# These are torch's and Python's, and happen to be names of d3rl's too.
FOREIGN = {"_modules", "_parameters", "_version", "_replace"}


def is_private(name):
    return name.startswith("_") and not name.endswith("_")


def sources():
    return {
        path.relative_to(ROOT): ast.parse(path.read_text(encoding="utf-8"))
        for path in ROOT.rglob("*.py")
    }


def defined(node):
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            yield name
        case ast.Name(id=name, ctx=ast.Store()):
            yield name
        case ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name, ctx=ast.Store()):
            yield name


def used(node):
    match node:
        case ast.Attribute(attr=name):
            yield name
        case ast.ImportFrom(module=str(module), names=names):
            yield from (*module.split("."), *(alias.name for alias in names))
        case ast.Call(
            func=ast.Name(id="getattr" | "hasattr" | "setattr"),
            args=[_, ast.Constant(value=name), *_],
        ):
            yield name


def trespasses(trees):
    """The private names that a file uses, and that only other folders define."""
    owners = defaultdict(set)
    for path, tree in trees.items():
        for name in (name for node in ast.walk(tree) for name in defined(node)):
            owners[name].add(path.parts[0])
    return {
        f"{path.as_posix()}: {name}"
        for path, tree in trees.items()
        for node in ast.walk(tree)
        for name in used(node)
        if is_private(name) and name not in FOR_SUBCLASSES | FOREIGN
        if owners[name] and path.parts[0] not in owners[name]
    }


def folder_of(cls):
    return cls.__module__.split(".")[:2]


def test_no_folder_uses_a_private_name_of_another():
    assert sorted(trespasses(sources())) == []


def test_the_check_finds_attributes_imports_and_getattr():
    texts = {
        "a/x.py": "def _f(): ...\nclass A:\n  def g(self): self._b = self._c = self._own = 1",
        "a/y.py": "thing._own",
        "b/z.py": "from a.x import _f\nthing._b\ngetattr(thing, '_c', None)\nlibrary._other",
    }
    trees = {Path(path): ast.parse(text) for path, text in texts.items()}
    assert trespasses(trees) == {"b/z.py: _f", "b/z.py: _b", "b/z.py: _c"}


def test_no_class_overrides_a_private_name_of_another_folder():
    names = (".".join(("d3rl", *path.with_suffix("").parts)) for path in sources())
    modules = [importlib.import_module(name) for name in names if not name.endswith("__")]
    overrides = {
        f"{cls.__module__}.{cls.__name__}.{name}"
        for module in modules
        for _, cls in inspect.getmembers(module, inspect.isclass)
        for base in cls.__mro__
        if folder_of(cls)[0] == folder_of(base)[0] == "d3rl" and folder_of(base) != folder_of(cls)
        for name in vars(cls).keys() & vars(base).keys()
        if is_private(name) and not name.startswith(("_abc_", "_is_"))
    }
    assert sorted(overrides) == []
