"""The manual's commands are real ones."""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from art_od.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


def commands(text):
    """The arguments of each `art-od` line in a page's shell blocks."""
    lines = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("\\\n", " ")
    return [shlex.split(line, comments=True) for line in re.findall(r"(?m)(?:^|bin/)art-od ([^>\n]*)", lines)]


def parse(arguments):
    command = get_command(app)
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    command.make_context("art-od", arguments)


def test_every_command_in_the_manual_and_in_the_help_parses():
    found = [each for page in PAGES for each in commands(page.read_text("utf-8"))]
    groups = get_command(app).commands.values()
    epilogs = [each.epilog for group in groups for each in getattr(group, "commands", {"": group}).values()]
    examples = [shlex.split(line) for text in epilogs for line in re.findall(r"`art-od (.*?)`", text)]
    assert len(found) > 40 and len(examples) >= len(epilogs)
    for arguments in found + examples:
        parse(arguments)
    with pytest.raises(Exception, match="--limits"):
        parse(["audit", "--limits", "3"])


def test_the_readme_repeats_only_measured_figures():
    headlines = (ROOT / "README.md").read_text("utf-8").partition("## Headline figures")[2].partition("\n## ")[0]
    figures = set(re.findall(r"\d+\.\d+", headlines))
    assert figures and figures <= set(re.findall(r"\d+\.\d+", (ROOT / "docs/measurements.md").read_text("utf-8")))
