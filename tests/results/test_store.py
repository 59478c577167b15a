import os
import sqlite3
import sys
from pathlib import Path

import pytest
from PIL import Image

from art_od import Protocol, UsageError, evaluate
from art_od.results.migrations import FORMAT
from art_od.results.store import open_store
from art_od.run.workers.attacker import Attacker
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
    database.execute(f"PRAGMA user_version = {FORMAT + 1}")
    database.close()
    with pytest.raises(UsageError, match=f"format {FORMAT + 1}"):
        evaluate(toy, "noise", toy_data, out=tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf_8_survive_the_store(cli, toy_spec, toy_data, attacked):
    latin = os.fsdecode("café".encode("latin-1"))
    data = (toy_data / "val").rename(toy_data.with_name(latin))
    (data / "picture1.png").rename(data / f"{latin}.png")
    (data / f"broken-{latin}.png").write_bytes(b"not a picture")
    out = f"{latin}-run"
    common = ("--victim", f"{toy_spec},label={latin}", "--data", data, "--skip-bad-images", "--out", out)
    command = ("evaluate", *common, "--attack", f"noise,label={latin}", "--save-images")
    assert [cli(*each)[0] for each in (command, command, ("report", out), ("compare", out, out))] == [0] * 4
    assert len(attacked) == 4
    with open_store(Path(out)) as store:
        (row,) = store.rows()
        images = store.image_set(row.image_set_key)
        assert f"{latin}.png" in [store.image(key).file for key in images.keys]
    assert (row.victim, row.attack, row.data) == (latin, latin, str(data))
    assert "broken-caf" in images.skipped[0]
    assert Path(out, row.folder, "caf?.png").is_file()
    assert cli("breaking-point", *common, "--limit", 3)[0] == 0
