import re
import runpy
import sys
from pathlib import Path

import pytest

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
