"""The package works away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.test_manual import commands

ROOT = Path(__file__).parents[1]


def run(*command, **settings):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, **settings).stdout


@pytest.fixture
def site(tmp_path, route):
    """The folder into which it has been installed, by a wheel or from a git URL."""
    source, site, pip = tmp_path / "source", tmp_path / "site", (sys.executable, "-m", "pip")
    shutil.copytree(ROOT / "art_od", source / "art_od", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    offline = ("--no-deps", "--no-build-isolation", "--no-index")
    if route == "wheel":
        run(*pip, "wheel", *offline, "--wheel-dir", tmp_path, source)
        (requirement,) = tmp_path.glob("art_od-*.whl")
    else:
        for step in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m all"):
            run("git", *step.split(), cwd=source)
        requirement = f"git+{source.as_uri()}"
    run(*pip, "install", *offline, "--target", site, requirement)
    shutil.rmtree(source)
    return site


@pytest.fixture
def outside(tmp_path, site):
    return {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_it_runs_when_installed_elsewhere(tmp_path, toy_spec, toy_data, site, outside):
    assert run(sys.executable, "-c", "import art_od; print(art_od.__file__)", **outside).startswith(str(site))
    run(site / "bin" / "art-od", "evaluate", "--victim", toy_spec, "--data", toy_data, "--out", "run", **outside)
    assert (tmp_path / "run" / "report.html").is_file()
    assert (site / "art_od" / "py.typed").is_file()
    assert any((site / "art_od").rglob("cross-model.yaml"))


@pytest.mark.long
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_tutorial_works_word_for_word(shared, coco_path, site, outside, monkeypatch):
    monkeypatch.chdir(outside["cwd"])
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
    statuses = [subprocess.run([site / "bin" / "art-od", *arguments], **outside).returncode for arguments in steps]
    # Three images cannot show that a requirement is met, or that another file is no worse.
    for arguments, status in zip(steps, statuses, strict=True):
        decides = arguments[0] == "compare" or (arguments[0] == "verify" and "--init" not in arguments)
        assert status in ((1, 3) if decides else (0,)), arguments
    assert Path("hard.onnx").stat().st_size == Path("best.onnx").stat().st_size
    assert all(Path("runs", each, "report.html").is_file() for each in ("verify", "verify-hard", "gate"))
