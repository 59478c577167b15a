import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.slow


@pytest.fixture
def run_example(monkeypatch, capsys):
    """Runs an example as a script, and returns the numbers that it prints."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(Path(__file__).parents[1] / "examples" / name), run_name="__main__")
        return [float(number) for number in re.findall(r"(?<= )[\d.]+", capsys.readouterr().out)]

    return run


def test_compose_with_art(run_example, toy_spec):
    before, after = run_example("compose_with_art.py", toy_spec)
    assert after > 1.2 * before


def test_existing_art_estimator(run_example):
    assert run_example("existing_art_estimator.py", "--untrained")[0] == 10


def test_own_classes(run_example):
    clean, under_noise, _, under_auto = run_example("own_classes.py")
    assert min(clean, under_noise) > 80
    assert under_auto < 40


@pytest.mark.long
def test_the_ci_job_passes_an_unchanged_model(shared, coco_path, tmp_path):
    job = yaml.safe_load((Path(__file__).parents[1] / "examples" / "robustness-gate.yml").read_text())
    for root in (tmp_path, tmp_path / "base"):
        (model := root / job["env"]["MODEL"]).parent.mkdir(parents=True)
        shutil.copyfile(shared / "models" / "onnx" / "fastestdet.onnx", model)
    shutil.copyfile(Path(__file__).parents[1] / "examples" / "requirements.yaml", tmp_path / job["env"]["REQUIREMENTS"])
    variables = {"DATA": str(coco_path), "GITHUB_STEP_SUMMARY": "summary.md"}
    variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    statuses = []
    for step in (step for step in job["jobs"]["gate"]["steps"] if "name" in step):
        command = ["bash", "-ec", step["run"].replace(" --out", " --limit 4 --out")]
        statuses.append(subprocess.run(command, cwd=tmp_path, env={**os.environ, **job["env"], **variables}).returncode)
    summary = (tmp_path / "summary.md").read_text()
    # Four images cannot show that the requirements are met.
    assert statuses[0] in (1, 3) and statuses[1:] == [0, 0] and "Door camera" in summary and "## Passed" in summary
