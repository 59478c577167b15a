import json
import re
import sys
from pathlib import Path

import pytest

import art_od
from art_od.analyses.audit.measure import PARTS
from art_od.attacks.auto import transfer
from art_od.run.workers.attacker import Attacker
from art_od.testing.toy import ToyDetector
from benchmarks import leaderboard
from tests.report.test_conclusions import conclusion


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr(transfer, "_STEPS", 4)


@pytest.fixture
def without_corruptions(monkeypatch):
    monkeypatch.setitem(sys.modules, "imagecorruptions", None)


@pytest.mark.slow
def test_each_part_has_the_figure_of_its_own_command_and_nothing_is_done_twice(cli, toy_spec, toy_data, monkeypatch):
    pytest.importorskip("imagecorruptions", reason="needs the corruptions extra")
    command = "audit", "--victim", toy_spec, "--data", toy_data, "--limit", 2, "--out", "run"
    status, out, errors = cli(*command)
    assert status == 0 and "Scorecards of audit-v2" in out and "will take roughly" in errors
    (card,) = json.loads(Path("run/results.json").read_text())["scorecards"]
    assert all(card[part]["interval"] and not card[part]["not_measured"] for part in PARTS)
    assert "Scorecards of audit-v2" in Path("run/report.html").read_text()

    rows = art_od.evaluate(toy_spec, ["auto", "auto-transfer", "auto-patch"], toy_data, limit=2).rows
    drops = [row["pooled_ap50_drop"] for row in rows]
    assert [card[part]["figure"] for part in ("standard", "black_box", "patch")] == drops
    (point,) = art_od.breaking_point(toy_spec, toy_data, limit=2).breaking_points
    assert card["breaking_point"]["figure"] == point["rms"]
    means = {each["family"]: each for each in json.loads(Path("run/results.json").read_text())["corruptions"]}
    for part, family, kinds in (("corruptions", "COCO-C", 15), ("camera", "camera", 5)):
        assert card[part]["figure"] == means[family]["rpc_pooled_ap50"]
        assert len(means[family]["rows"]) == kinds and not means[family]["complete"]

    told = conclusion("run")
    figures = {part: f"{card[part]['figure']:.1f} %" for part in PARTS}
    assert f"RMS of {point['rms']:.3g}, which is its breaking point" in told
    assert f"white-box attack at L-inf 10/255 takes {figures['standard']}" in told
    assert f"black-box one takes {figures['black_box']}" in told and f"object take {figures['patch']}" in told
    assert f"compression leave {figures['corruptions']}" in told and "Not everything" not in told
    assert f"distance leave {figures['camera']}" in told
    assert out.count("not standard") == 1 and "Not standard" not in out

    monkeypatch.setattr(Attacker, "attack", None)
    assert cli(*command)[:2] == (0, out)
    compared = art_od.compare("run", "run", fail_if_worse=0)
    assert compared.verdict == "pass"
    assert {"corrupted_pooled_ap50", "breaking_point"} <= {each["figure"] for each in compared.differences}


@pytest.mark.slow
def test_an_audit_attacks_no_image_that_another_command_has(cli, toy_spec, toy_data, without_corruptions, monkeypatch):
    attacked = []
    attack = Attacker.attack

    def noting(self, samples, references):
        attacked.extend((self.trial.attack.label, self.trial.protocol, sample.id) for sample in samples)
        return attack(self, samples, references)

    monkeypatch.setattr(Attacker, "attack", noting)
    common = ("--victim", toy_spec, "--data", toy_data, "--limit", 2, "--out", "run")
    assert [cli(command, *common)[0] for command in ("breaking-point", "evaluate")] == [0, 0]
    earlier = len(attacked)
    assert cli("audit", *common)[0] == 3  # The corruptions are missing.
    labels = {label for label, *_ in attacked[earlier:] if not label.startswith("corruption")}
    assert labels == {"auto-patch", "auto-transfer"}
    assert len(set(attacked)) == len(attacked)
    (card,) = json.loads(Path("run/results.json").read_text())["scorecards"]
    assert card["standard"]["figure"] and card["breaking_point"]["figure"]


@pytest.mark.slow
def test_what_a_detector_cannot_have_is_not_measured_and_says_why(toy, toy_data, without_corruptions, tmp_path):
    service = art_od.as_detector(toy.predict, class_names=toy.class_names)
    (card,) = art_od.audit(service, toy_data, limit=2, out=tmp_path).scorecards
    for part in ("standard", "breaking_point", "patch"):
        assert card[part]["figure"] is None and "no gradients" in card[part]["not_measured"]
    assert card["corruptions"]["figure"] is None and "corruptions" in card["corruptions"]["not_measured"]
    assert card["black_box"]["figure"] is not None and "resnet18" in card["black_box"]["surrogates"][0]
    assert "does not mean safe" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_a_stopped_audit_shows_its_first_parts(toy_spec, toy_data, without_corruptions, tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(transfer.AutoTransfer, "perturb", stop)
        art_od.audit(toy_spec, toy_data, limit=2, out=tmp_path)
    (card,) = json.loads((tmp_path / "results.json").read_text())["scorecards"]
    assert card["standard"]["figure"] is not None and "same command" in card["black_box"]["not_measured"]
    assert art_od.audit(toy_spec, toy_data, limit=2, out=tmp_path).scorecards[0]["black_box"]["figure"] is not None


@pytest.mark.slow
def test_without_the_hub_the_other_parts_are_measured(toy_data, without_corruptions, monkeypatch, tmp_path):
    monkeypatch.setattr(transfer, "_BACKBONES", [("timm/not-in-the-cache", 224, 4)])
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    victims = ["python:art_od.testing.toy:ToyDetector,label=One", ToyDetector(1)]
    result = art_od.audit(victims, toy_data, limit=2, out=tmp_path / "run")
    for card in result.scorecards:
        assert "not-in-the-cache" in card["black_box"]["not_measured"] and card["standard"]["figure"] is not None
    entries = leaderboard.entries_of(json.loads((tmp_path / "run/results.json").read_text()), "Toys", "art-od audit")
    assert list(entries[0]["is_sturdier_than"]) == [entries[1]["victim_digest"]]
    page = leaderboard.page(entries, findings="")
    assert "Toys, 2 images" in page and "not measured" in page


def test_an_audit_that_can_measure_only_the_camera_gives_every_reason(toy, toy_data, without_corruptions, monkeypatch):
    monkeypatch.setattr(transfer, "_BACKBONES", [("timm/not-in-the-cache", 224, 4)])
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (card,) = art_od.audit(art_od.as_detector(toy.predict, class_names=toy.class_names), toy_data, limit=2).scorecards
    reasons = " ".join(card[part]["not_measured"] for part in ("standard", "black_box", "corruptions"))
    assert re.search("(?s)no gradients.*not-in-the-cache.*corruptions", reasons) and card["camera"]["figure"]


def test_an_audit_of_a_detector_that_finds_nothing_stops_before_any_attack(toy, toy_data, monkeypatch):
    monkeypatch.setattr(Attacker, "attack", None)
    nothing = {"boxes": [], "labels": [], "scores": []}
    blind = art_od.as_detector(lambda x: [nothing] * len(x), class_names=toy.class_names)
    with pytest.raises(art_od.UsageError, match=r"no part .*finds nothing in the clean images"):
        art_od.audit(blind, toy_data)


def entry(name, low, high, images="same", paired=()):
    part = {"figure": (low + high) / 2, "interval": [low, high], "images": 9, "not_measured": None, "warnings": []}
    about = {"format": 2, "section": "Toys", "version": "audit-v2", "labels": "annotations", "seed": 0, "images": 9}
    names = {"victim": name, "victim_digest": name, "data_digest": images, "clean_pooled_ap50": 50.0}
    return {**about, **names, **dict.fromkeys(PARTS, part), "is_sturdier_than": dict.fromkeys(paired, True)}


def test_the_leaderboard_shows_ties_and_ranks_only_on_the_same_images():
    entries = [
        entry("d", 1, 2),
        entry("a", 5, 8),
        entry("b", 4, 7, paired="c"),
        entry("c", 3, 6),
        entry("e", 9, 9, "x"),
    ]
    page = leaderboard.page(entries, "")
    rows = [line.split(" | ")[:2] for line in page.splitlines() if line.startswith("| ")]
    ranks = [f"{rank[2:]} {name}" for rank, name in rows if rank[2].isdigit()]
    assert ranks == ["1= a", "1= b", "2 c", "4 d", "1 e"]
    assert "The order is shown for 4 of the 6 pairs." in page


def test_a_wide_interval_does_not_lift_a_detector_on_the_leaderboard():
    page = leaderboard.page([entry("vague", 0, 8), entry("sure", 5, 6), entry("best", 7, 9)], "")
    assert re.findall(r"^\| (\d=?) \| (\w+)", page, re.MULTILINE) == [("1", "best"), ("2=", "sure"), ("2=", "vague")]


def test_a_doubted_breaking_point_has_no_rank_on_the_leaderboard():
    masked = entry("masked", 20, 30)
    masked["breaking_point"] = {**masked["breaking_point"], "warnings": ["the gradient is masked"]}
    page = leaderboard.page([masked, entry("plain", 5, 6)], "")
    assert re.findall(r"^\| (\S*) \| (plain|masked)", page, re.MULTILINE) == [("1", "plain"), ("-", "masked")]


def test_the_leaderboards_page_is_what_its_entries_give():
    entries = leaderboard.stored(leaderboard.ROOT / "leaderboard")
    findings, page, plot = (
        (leaderboard.ROOT / each).read_text("utf-8")
        for each in ("leaderboard/findings.md", "docs/leaderboard.md", "docs/leaderboard.svg")
    )
    assert entries and leaderboard.page(entries, findings) == page
    assert all(f">{each['victim']}<" in plot for each in leaderboard.comparable(entries)[0])
