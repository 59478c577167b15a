"""MkDocs hooks. They add the pages that live outside docs/, and generate the reference from the code."""

import contextlib
import importlib
import inspect
import io
import os
import re
import textwrap
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
_BORROWED = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md", "CHANGELOG.md": "changelog.md"}
_MODULES = ("art_od", "art_od.attacks", "art_od.defences", "art_od.apricot", "art_od.maite", "art_od.testing")
_LINK = re.compile(r"\[([^\]]+)\]\((?!https?:|#)([^)#]+)(#[^)]*)?\)")


def on_files(files: Files, config: Any) -> Files:
    pages = {page: (ROOT / name).read_text("utf-8") for name, page in _BORROWED.items()}
    pages |= {"commands.md": _commands(), "python.md": _python(), "taxonomy.md": _taxonomy()}
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Links are written for the checkout. One to a file that the site lacks keeps only its words."""
    here = (ROOT / "docs" / page.file.src_uri).parent
    written_in = ROOT if page.file.src_uri in _BORROWED.values() else here

    def relinked(link: re.Match[str]) -> str:
        target = (written_in / link[2]).resolve(strict=True)
        if target.parent == ROOT and target.name in _BORROWED:
            target = ROOT / "docs" / _BORROWED[target.name]
        if not target.is_relative_to(ROOT / "docs"):
            return link[1]
        return f"[{link[1]}]({Path(os.path.relpath(target, here)).as_posix()}{link[3] or ''})"

    return markdown if page.file.src_uri in ("commands.md", "python.md") else _LINK.sub(relinked, markdown)


def _commands() -> str:
    from typer.main import get_command

    from art_od.cli import app

    def sections(command: Any, words: list[str]) -> list[str]:
        with contextlib.redirect_stdout(text := io.StringIO()):
            app([*words, "--help"], standalone_mode=False, prog_name="art-od")
        own = f"## {' '.join(['art-od', *words])}\n\n```text\n{text.getvalue().strip()}\n```"
        inner = getattr(command, "commands", {})
        return [own, *(each for name in inner for each in sections(inner[name], [*words, name]))]

    return "\n\n".join(["# Commands", "This is what `--help` prints.", *sections(get_command(app), [])])


def _taxonomy() -> str:
    from art_od.cli.taxonomy import taxonomy_table
    from art_od.registry.catalogue import describe

    table = taxonomy_table([each for each in describe("attacks") if each["distribution"] == "art-od"])
    opening = 'The axes are those of Table III in the survey by Nguyen et al. "After" marks an attack that was not '
    opening += "checked against its authors' code."
    return "\n\n".join(["# The attacks by source and kind", opening, table.to_markdown()])


def _python() -> str:
    parts = ["# Python", "These are the public names, which stay compatible from one release to the next."]
    for module in map(importlib.import_module, _MODULES):
        parts.append(f"## {module.__name__}")
        for name in module.__all__:
            if callable(value := getattr(module, name)):
                parts += [f"### {name}", *_described(name, value)]
                methods = vars(value).items() if inspect.isclass(value) else ()
                for method, own in methods:
                    if inspect.isfunction(own) and own.__doc__ and not method.startswith("_"):
                        parts += _described(f"{name}.{method}", own)
    return "\n\n".join(parts)


def _described(name: str, value: Any) -> list[str]:
    text, _, example = inspect.cleandoc(value.__doc__ or "").partition("\nExample:\n")
    text, _, arguments = text.partition("\nArgs:\n")
    call = []
    if inspect.isfunction(value):
        signature = inspect.signature(value)
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
        call = [f"```python\n{name}{inspect.Signature(bare)}\n```"]
    listed = re.sub(r"(?m)^    (\S.*?):(?= )", r"- `\1`:", arguments)
    return [*call, text, listed, *[f"```python\n{textwrap.dedent(example)}\n```"] * bool(example)]
