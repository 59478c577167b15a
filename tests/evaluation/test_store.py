import json
import shutil
import sqlite3
from pathlib import Path

import pytest
from PIL import Image

from art_od import Protocol, UsageError, evaluate
from art_od.evaluation.execution.attacker import Attacker
from art_od.evaluation.results.store import open_store
from art_od.testing.toy import ToyDetector


@pytest.fixture
def attacked(monkeypatch):
    """The ids of the images that get attacked, in order."""
    ids, attack = [], Attacker.attack

    def noting(self, samples, references):
        ids.extend(sample.id for sample in samples)
        return attack(self, samples, references)

    monkeypatch.setattr(Attacker, "attack", noting)
    return ids


def figures(row):
    return {key: value for key, value in row.items() if key not in ("seconds_per_image", "created")}


def test_a_second_run_adds_only_what_is_new(toy, toy_data, tmp_path, attacked):
    out = tmp_path / "run"
    evaluate(toy, "tog-untargeted", toy_data, limit=3, out=out)
    resumed = evaluate(toy, "tog-untargeted", toy_data, out=out).rows
    assert attacked == [10, 20, 30, 40]
    assert figures(resumed[0]) == figures(evaluate(toy, "tog-untargeted", toy_data).rows[0])
    result = evaluate(toy, "noise", toy_data, out=out)
    assert ([row["attack"] for row in result.rows], result.requested) == (["tog-untargeted", "noise"], result.rows[1:])


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"victim": ToyDetector(1).with_changes(name="toy-0")},
        {"attacks": "tog-untargeted,eps_step=0.001,label=tog-untargeted"},
        {"protocol": Protocol(epsilon=5)},
        {"defences": "jpeg"},
    ],
)
def test_nothing_is_reused_when_something_that_matters_changes(toy, toy_data, tmp_path, attacked, change):
    settings = {"victim": toy, "attacks": "tog-untargeted", "data": toy_data, "limit": 1, "out": tmp_path / "run"}
    first = evaluate(**settings).requested
    assert evaluate(**{**settings, **change}).requested != first
    assert evaluate(**settings).requested == first
    assert attacked == [10, 10]


def test_changed_pictures_and_lost_pngs_are_done_again(toy, toy_data, tmp_path, attacked):
    out = tmp_path / "run"
    (row,) = evaluate(toy, "noise", toy_data, save_images=True, out=out).rows
    Image.new("RGB", (80, 60)).save(toy_data / "val" / "picture1.png")
    (out / row["images_dir"] / "picture2.png").unlink()
    (out / row["images_dir"] / "picture3.png").write_bytes(b"cut short")
    evaluate(toy, "noise", toy_data, save_images=True, out=out)
    assert attacked[4:] == [10, 20, 30]


def test_a_run_that_was_stopped_reports_as_incomplete_and_resumes(toy_spec, toy_data, cli, monkeypatch, attacked):
    command, attack = (
        ("evaluate", "--victim", toy_spec, "--attack", "noise", "--data", toy_data, "--out", "run"),
        Attacker.attack,
    )

    def interrupted(self, samples, references):
        if samples[0].id == 40:
            raise KeyboardInterrupt
        return attack(self, samples, references)

    with monkeypatch.context() as patch:
        patch.setattr(Attacker, "attack", interrupted)
        assert cli(*command)[0] == 130
    assert cli("report", "run")[0] == 0
    assert "it is incomplete" in Path("run/report.html").read_text()
    assert cli(*command)[0] == 0
    assert attacked.count(10) == attacked.count(20) == attacked.count(40) == 1


def test_a_busy_folder_and_a_newer_store_are_refused(toy, toy_data, tmp_path):
    with open_store(tmp_path, create=True), pytest.raises(UsageError, match="another process"):
        evaluate(toy, "noise", toy_data, out=tmp_path)
    database = sqlite3.connect(tmp_path / "run.sqlite")
    database.execute("PRAGMA user_version = 2")
    database.close()
    with pytest.raises(UsageError, match="format 2"):
        evaluate(toy, "noise", toy_data, out=tmp_path)


def test_a_store_of_format_1_opens_whole(cli, tmp_path):
    """The stored file is never made again: later releases must read it as it is."""
    shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "old")
    before = json.loads((tmp_path / "old" / "results.json").read_text())
    assert cli("report", "old")[0] == 0
    after = json.loads((tmp_path / "old" / "results.json").read_text())
    assert len(before["rows"]) == 4
    for old, new in zip(before["rows"], after["rows"], strict=True):
        assert {key: new[key] for key in old} == old
