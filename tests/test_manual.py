"""The manual's commands are real ones."""

import json
import re
import shlex
import shutil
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


@pytest.mark.long
def test_the_tutorial_works_word_for_word(cli, shared, coco_path):
    shutil.copy(shared / "models" / "onnx" / "fastestdet.onnx", "best.onnx")
    content = json.loads((coco_path / "annotations" / "instances_val2017.json").read_text())
    for folder, images in {"mine": content["images"][:3], "training": content["images"][3:30]}.items():
        Path(folder).mkdir()
        for image in images:
            shutil.copy(coco_path / "val2017" / image["file_name"], folder)
    ids = {image["id"] for image in content["images"][:3]}
    objects = [each for each in content["annotations"] if each["image_id"] in ids]
    Path("mine/annotations.json").write_text(
        json.dumps({**content, "images": content["images"][:3], "annotations": objects})
    )

    steps = commands((ROOT / "docs" / "tutorial.md").read_text("utf-8"))
    statuses = [cli(*arguments)[0] for arguments in steps]
    # Three images cannot show that a requirement is met, or that another file is no worse.
    for arguments, status in zip(steps, statuses, strict=True):
        decides = arguments[0] == "compare" or (arguments[0] == "verify" and "--init" not in arguments)
        assert status in ((1, 3) if decides else (0,)), arguments
    assert Path("hard.onnx").stat().st_size == Path("best.onnx").stat().st_size
    assert all(Path("runs", each, "report.html").is_file() for each in ("verify", "verify-hard", "gate"))
