"""The study of what helps."""

import json
from pathlib import Path

import pytest
import yaml

from art_od.analyses.studies.study_file import find_study, read_study
from art_od.defences.hardening.recipe import Recipe
from art_od.registry.catalogue import describe

BLIND = """
from art_od import hookimpl
from art_od.estimators.preprocessing import Step

class Blind(Step):
    '''It changes no 8-bit image, and gives an attack a useless gradient.'''

    def forward(self, x, y=None):
        return x.detach() + (x.flip(3) - x.flip(3).detach()), y

@hookimpl
def art_od_defences():
    return {"blind": Blind}
"""


def study(spec, **own):
    content = {"format": 1, "title": "Help", "design": "remedies", "train_data": "rest", "victims": "it"}
    Path("study.yaml").write_text(yaml.safe_dump({**content, "detectors": {"it": spec}, "remedies": own}))
    return "study.yaml"


def findings():
    return json.loads(Path("run/results.json").read_text())["remedies"]


@pytest.mark.slow
def test_each_remedy_gets_a_verdict_or_a_reason_and_a_second_run_repeats_nothing(cli, toy_spec, toy_data, monkeypatch):
    file = study(
        toy_spec,
        same={"defence": "feature-squeezing,bit_depth=8"},
        jedi={"defence": "jedi", "patches": "auto-patch"},
        hard={"harden": {"method": "free", "steps": 4}, "patches": "auto-patch,place=corner"},
        absent={"defence": "object-seeker", "patches": "transpatch,source=unicorn"},
    )
    command = "study", file, "--data", toy_data, "--limit", 2, "--out", "run"
    status, out, _ = cli(*command)
    first = {each["remedy"]: each for each in findings()}
    assert status == 0 and "What helps against patches" in out and "unicorn" in first["absent"]["error"]
    clean = first["same"]["clean_pooled_ap50"]
    assert clean["before"] == clean["after"] and first["same"]["verdict"] == "no gain shown"
    assert first["jedi"]["aware"]["after"] <= first["jedi"]["unaware"]["after"] and first["hard"]["time_ratio"] > 0
    assert "What helps against faint changes" in Path("run/report.html").read_text()
    for name in ("art_od.run.workers.attacker.Attacker.attack", "art_od.defences.hardening.recipe.fine_tune"):
        monkeypatch.setattr(name, lambda *_, **__: pytest.fail("work was repeated"))
    assert cli(*command)[0] == 0 and [each | {"time_ratio": 1} for each in findings()] == [
        each | {"time_ratio": 1} for each in first.values()
    ]


@pytest.mark.slow
def test_a_remedy_meets_as_many_queries_as_the_plain_detector(cli, toy_spec, toy_data, first_search_taken_over):
    file = study(toy_spec, same={"defence": "feature-squeezing,bit_depth=8"})
    assert cli("study", file, "--data", toy_data, "--limit", 2, "--out", "run")[0] == 0
    assert [each["queries"] for each in json.loads(Path("run/results.json").read_text())["breaking_points"]] == [50, 50]


@pytest.mark.long
def test_a_defence_that_only_hides_the_gradient_is_found_out(
    cli, install_plugin, small_yolo_spec, coco_path, monkeypatch
):
    # The evaluator's own test of the gradient would doubt it first, and the study's checks would not be needed.
    monkeypatch.setattr("art_od.estimators.masking.GradientCheck.misleads", lambda *_: False)
    install_plugin("art-od-blind", BLIND)
    file = study(small_yolo_spec, blind={"defence": "blind"})
    assert cli("study", file, "--data", coco_path, "--limit", 6, "--out", "run")[0] == 0
    (found,) = findings()
    assert found["breaking_point"]["interval"][0] > 2
    assert found["checked"]["transfer"] < found["checked"]["adaptive"] / 2
    assert found["verdict"] == "its gain does not survive the checks"


def test_the_shipped_study_has_every_method_and_every_defence_that_changes_detections_and_needs_no_file():
    own = read_study(find_study("what-helps")).remedies.values()
    tried = {each.defence.partition(",")[0] for each in own if each.defence}
    left = {each["name"] for each in describe("defences") if each["distribution"] == "art-od"} - tried
    assert left == {"context-alarm", "objectness-alarm", "remove-patches"}
    assert {Recipe.of(**each.harden).method for each in own if each.harden} == {"both", "free", "context", "robustdet"}


@pytest.mark.parametrize(
    ("remedy", "cause"),
    [
        ({}, "remedies.it: give either defence or harden"),
        ({"defense": "jpeg"}, "did you mean 'defence'"),
        ({"harden": {"method": "cheap"}}, "remedies.it.harden: method='cheap'"),
        ({"harden": {"step": 3}}, "did you mean 'steps'"),
        ({"defence": "jedi", "patches": "auto"}, "auto makes no patches"),
    ],
)
def test_a_mistake_is_named_before_any_work(cli, toy_spec, remedy, cause):
    status, _, error = cli("study", study(toy_spec, it=remedy), "--dry-run")
    assert status == 2 and cause in error
