"""The survey's own study files, end to end on two images, with seeded weights at a small size."""

import functools
import json
from pathlib import Path

import pytest
import yaml

from art_od.analyses.studies.study_file import built_in_studies
from art_od.run.workers import models

pytest.importorskip("mmdet", reason="needs the mmdet extra")


def shrunk(spec):
    smallest = 300 if "ssd" in spec else 256 if "grounding" in spec else 64
    return f"{spec},weights=seeded,size={smallest}"


@pytest.mark.long
@pytest.mark.parametrize(("name", "rows"), [("effectiveness", 16), ("cross-model", 49), ("transferability", 92)])
def test_a_study_runs_to_the_end(cli, toy_data, monkeypatch, name, rows):
    # Seeding a model takes far longer than attacking two images, and cross-model comes back to each one seven times.
    monkeypatch.setattr(models, "load_detector", functools.lru_cache(7)(models.load_detector))
    study = yaml.safe_load(built_in_studies()[name].read_text())
    study.update(queries=1, detectors={label: shrunk(spec) for label, spec in study["detectors"].items()})
    for attack in study["attacks"].values():
        if isinstance(attack, dict):
            attack["spec"] += ",steps=1"
    Path("study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    settings = ("--data", toy_data, "--train-data", "rest", "--limit", 2, "--precision", "float32", "--out", "run")
    status, _, errors = cli("study", "study.yaml", *settings)
    assert status == 0, errors
    results = json.loads(Path("run/results.json").read_text())["rows"]
    assert [(row["status"], row["images"]) for row in results] == [("ok", 2)] * rows
    assert any(row["linf_max"] == 10 for row in results)
