"""What the site has beyond docs/: the README, the files that pages link to, and the API reference.

Pages link as they would on a code host. Here those links are turned into the site's own.
"""

import posixpath
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parent.parent
# Code is matched first, so that what looks like a link in it stays as it is.
LINK = re.compile(r"^```.*?^```|`[^`\n]*`|\]\((?!\w+:|/)(?P<path>[^)#\s]+)", re.M | re.S)
AS_THEY_ARE = (".md", ".png", ".jpg", ".gif", ".svg")


class RuntimeFields(griffe.Extension):
    """Fields that only the type checker sees would put a config's arguments out of order."""

    def on_class_members(self, *, cls, **_):
        for name in [name for name, member in cls.members.items() if not member.runtime]:
            cls.del_member(name)


def on_files(files, config):
    def add(uri, **source):
        files.append(File.generated(config, uri, **source))

    add("index.md", abs_src_path=str(ROOT / "README.md"))
    linked = {
        target
        for page in files.documentation_pages()
        for match in LINK.finditer(page.content_string)
        if (target := linked_file(match, page.abs_src_path))
    }
    for path in sorted(linked):
        if files.get_file_from_path(uri := site_path(path)):
            continue
        if path.suffix in AS_THEY_ARE:
            add(uri, abs_src_path=str(path))
        else:
            add(uri, content=listing(path))

    pages = api_pages()
    for name, text in pages.items():
        add(f"api/{name}.md", content=text)
    section = next(entry for entry in config.nav if "API reference" in entry)
    section["API reference"] = [{name: f"api/{name}.md"} for name in pages]


def on_page_markdown(markdown, page, **_):
    def relink(match):
        if target := linked_file(match, page.file.abs_src_path):
            return "](" + posixpath.relpath(site_path(target), posixpath.dirname(page.file.src_uri))
        return match[0]

    return LINK.sub(relink, markdown) if page.file.abs_src_path else markdown


def linked_file(match, page):
    """The repository's file that a link on ``page`` means. MkDocs reports any other link."""
    if not match["path"]:
        return None
    path = (Path(page).parent / match["path"]).resolve()
    return path if path.is_file() and path.is_relative_to(ROOT) else None


def site_path(path):
    if path == ROOT / "README.md":
        return "index.md"
    if path.is_relative_to(ROOT / "docs"):
        return path.relative_to(ROOT / "docs").as_posix()
    # MkDocs leaves out what begins with a dot.
    name = "/".join(part.lstrip(".") for part in path.relative_to(ROOT).parts)
    return f"source/{name}" if path.suffix in AS_THEY_ARE else f"source/{name}.md"


def listing(path):
    """A page that shows a text file, which a browser would otherwise download."""
    fence, text = "`" * 6, path.read_text(encoding="utf-8").rstrip()
    return (
        "---\nsearch: {exclude: true}\n---\n"
        f"# `{path.relative_to(ROOT).as_posix()}`\n\n{fence}{path.suffix[1:]}\n{text}\n{fence}\n"
    )


def api_pages():
    """Each public module's page, by the module's name. The source is read, not imported."""
    modules = list(public_modules(griffe.load("d3rl", search_paths=[ROOT])))
    names = {module.path: exported(module) for module in modules}
    public = {m.canonical_path: m.path for members in names.values() for m in members}
    return {
        module.path: "\n\n".join(
            [
                f"# {module.path}",
                module.docstring.value if module.docstring else "",
                *(entry(member, public) for member in names[module.path]),
            ]
        )
        for module in modules
    }


def public_modules(package):
    """Those with an ``__all__``. Below the top, plain modules only repeat their package's names."""
    yield package
    for name, module in sorted(package.members.items()):
        if module.is_alias or not module.is_module or not module.exports or name == "cli":
            continue
        if package.parent is None or module.is_init_module:
            yield from public_modules(module)


def exported(module):
    members = (module[str(name)] for name in sorted(module.exports, key=lambda n: str(n).lower()))
    return [member for member in members if not member.is_module]


def entry(member, public):
    """A class also shows what it inherits, unless a public base does, to which it links."""
    if not member.is_class:
        return f"::: {member.path}"
    bases = [base for base in member.mro() if base.canonical_path in public]
    shown = {name for base in bases for name in base.all_members}
    inherited = [name for name in member.inherited_members if name not in shown and name[0] != "_"]
    own = [name for name in member.members if name[0] != "_"]
    # A dataclass's signature has its fields.
    fields = {p.name for p in member.parameters} if "dataclass" in member.labels else set()
    listed = [name for name in own + inherited if name not in fields]
    links = ", ".join(f"[`{base.name}`][{public[base.canonical_path]}]" for base in bases)
    return (
        f"::: {member.path}\n"
        f"    options: {{members: {listed}, inherited_members: {inherited}, show_bases: false}}"
        + (f"\n\n`{member.name}` inherits from {links}." if bases else "")
    )
