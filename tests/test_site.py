"""The manual covers every algorithm, and its site has every page and every public name."""

import importlib
import re
import runpy
from types import SimpleNamespace

import pytest

import d3rl
from tests.conftest import ROOT
from tests.helpers import ALGORITHMS, GOAL_REACHERS

DOCS = ROOT / "docs"
ALGORITHM_PAGES = [*DOCS.glob("algorithms/*.md"), DOCS / "flow-bc.md", DOCS / "transformers.md"]


@pytest.fixture
def hook():
    pytest.importorskip("mkdocs")
    pytest.importorskip("griffe")
    return SimpleNamespace(**runpy.run_path(str(DOCS / "hook.py")))


PAGED = ALGORITHMS | GOAL_REACHERS


@pytest.mark.parametrize("name", PAGED)
def test_an_algorithm_page_names_the_config(name):
    pages = [DOCS / "evaluators.md"] if name.endswith("fqe") else ALGORITHM_PAGES
    assert any(re.search(rf"\b{PAGED[name].__name__}\b", p.read_text()) for p in pages)


def test_the_table_of_algorithms_links_to_every_algorithm_page():
    rows = re.findall(r"^\|.*", (DOCS / "training.md").read_text(), re.MULTILINE)
    linked = {DOCS / link for row in rows for link in re.findall(r"\]\(([^)#]+)", row)}
    assert set(ALGORITHM_PAGES) - linked == set()


def test_the_readme_lists_the_pages_in_the_order_of_the_site():
    nav = (ROOT / "mkdocs.yml").read_text().partition("\nnav:")[2]
    in_nav = [page for page in re.findall(r" ([\w-]+\.md)", nav) if page != "index.md"]
    table = (ROOT / "README.md").read_text().partition("## Manual")[2]
    assert re.findall(r"\(docs/([\w-]+\.md)\)", table) == in_nav


def test_the_readme_repeats_the_speed_ups_of_the_performance_page():
    rows = (DOCS / "performance.md").read_text().splitlines()
    (means,) = (row for row in rows if row.startswith("| geometric mean"))
    eager, compiled = (f"{float(mean):.1f}" for mean in re.findall(r"\d+\.\d+", means))
    readme = (ROOT / "README.md").read_text()
    assert re.findall(r"(\d+\.\d+)\s+times\s+as\s+fast", readme) == [compiled, eager]


def test_the_api_reference_has_every_public_name(hook):
    pages = hook.api_pages()
    packages = {name for name in d3rl.__all__ if isinstance(getattr(d3rl, name), type(d3rl))}
    assert {"d3rl", *(f"d3rl.{name}" for name in packages)} <= pages.keys()
    for module, text in pages.items():
        public = set(importlib.import_module(module).__all__)
        listed = set(re.findall(rf"^::: {module}\.(\w+)$", text, re.MULTILINE))
        assert listed == (public - packages if module == "d3rl" else public), module


@pytest.mark.parametrize(
    ("source", "uri", "written", "expected"),
    [
        ("README.md", "index.md", "[a](docs/data.md#b)", "[a](data.md#b)"),
        ("README.md", "index.md", "[a](LICENSE)", "[a](source/LICENSE.md)"),
        ("docs/a.md", "a.md", "[a](../README.md)", "[a](index.md)"),
        ("docs/a/b.md", "a/b.md", "[`a`](../../setup.py)", "[`a`](../source/setup.py.md)"),
        ("docs/a.md", "a.md", "[a](../absent.py)", "[a](../absent.py)"),
        ("docs/a.md", "a.md", "`f[0](../setup.py)`", "`f[0](../setup.py)`"),
    ],
)
def test_links_are_turned_into_the_sites_own(hook, source, uri, written, expected):
    page = SimpleNamespace(file=SimpleNamespace(abs_src_path=ROOT / source, src_uri=uri))
    assert hook.on_page_markdown(written, page) == expected
