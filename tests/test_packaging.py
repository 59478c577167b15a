"""The package works away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_it_runs_when_installed_elsewhere(tmp_path, toy_spec, toy_data, route):
    def run(*command, **settings):
        return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, **settings).stdout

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

    outside = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    assert run(sys.executable, "-c", "import art_od; print(art_od.__file__)", **outside).startswith(str(site))
    run(site / "bin" / "art-od", "evaluate", "--victim", toy_spec, "--data", toy_data, "--out", "run", **outside)
    assert (tmp_path / "run" / "report.html").is_file()
    assert (site / "art_od" / "py.typed").is_file()
    assert any((site / "art_od").rglob("cross-model.yaml"))
