import json
import re
import subprocess
import sys
from pathlib import Path

import pytest


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "art_od", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "evaluate" in done.stdout
    assert "typer" in done.stderr
    assert "torch" not in done.stderr


def test_evaluate_prints_and_stores(cli, toy_spec, toy_data):
    attacks = ("--attack", "noise,label=[red]hiss", "--attack", "tog-vanishing")
    status, output, errors = cli(
        "evaluate",
        "--victim",
        toy_spec,
        *attacks,
        "--data",
        toy_data,
        "--epsilon",
        "10/255",
        "--save-images",
        "--out",
        "run",
    )
    assert (status, errors) == (0, "")
    assert all(text in output for text in ("[red]hiss", "AP50 drop", "What was found"))
    page = Path("run/report.html").read_text("utf-8")
    assert all(text in page for text in ("[red]hiss", "AP small", "PSNR", "SSIM", "Queries", "Seconds"))
    results = json.loads(Path("run/results.json").read_text())
    assert (results["format"], results["protocol"]["name"], results["protocol"]["epsilon"]) == (3, "survey-v1", 10)
    for row in results["rows"]:
        assert sorted(path.name for path in Path("run", row["images_dir"]).iterdir()) == [
            f"picture{n}.png" for n in (1, 2, 3, 4)
        ]


def test_a_failed_row_gives_status_1(cli, toy_spec, toy_data):
    status, _, errors = cli("evaluate", "--victim", toy_spec, "--attack", "art-pgd,max_iter=11", "--data", toy_data)
    assert (status, "query 11 of 10" in errors) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--data nowhere", "nowhere: no such file"),
        ("--attack tog-untargetted", "did you mean 'tog-untargeted'"),
        ("--attack tog-vanishing,max_itr=3", "did you mean 'max_iter'"),
        ("--attack tog-vanishing,max_iter=few", "max_iter=few"),
        ("--victim torchvison:ssd300_vgg16", "did you mean 'torchvision'"),
        ("--victim detr", "needs a scheme"),
        ("--victim darknet:missing.cfg", "missing.cfg"),
        ("--defence jpg", "did you mean 'jpeg'"),
        ("--defence jpeg,quality=0", "jpeg,quality=0"),
        ("--epsilon 0.03", "8-bit levels.* use 8"),
        ("--epsilon 2.5", "whole number"),
        ("--queries 0", "queries must be"),
        ("--limit 0", "--limit"),
        ("--limit some", "--limit"),
        ("--precision half", "precision"),
        ("--device abacus", "abacus"),
        ("--out toy-data/val/picture1.png", "picture1.png: cannot use this run folder"),
        ("--atack noise", "--atack"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(cli, toy_spec, toy_data, arguments, cause):
    data = () if "--data" in arguments else ("--data", toy_data)
    status, _, errors = cli("evaluate", "--victim", toy_spec, *data, *arguments.split())
    assert (status, errors.count("\n")) == (2, 1)
    assert re.search(cause, errors)


def test_a_broken_annotation_file_is_named(cli, toy_data):
    path = toy_data / "annotations" / "instances_val.json"
    path.write_text(path.read_text()[:200])
    status, _, errors = cli("evaluate", "--data", toy_data)
    assert (status, errors.count("\n"), "instances_val.json" in errors) == (2, 1, True)


def test_a_bad_image_is_named_or_left_out(cli, toy_spec, toy_data):
    (toy_data / "val" / "picture2.png").unlink()
    command = ("evaluate", "--victim", toy_spec, "--attack", "noise", "--data", toy_data, "--out", "run")
    status, _, errors = cli(*command)
    assert (status, "picture2.png" in errors) == (2, True)
    assert cli(*command, "--skip-bad-images")[0] == 0
    (row,) = json.loads(Path("run/results.json").read_text())["rows"]
    assert (row["images"], "picture2.png" in row["skipped_images"][0]) == (3, True)


@pytest.mark.slow
def test_the_default_victim_runs_on_the_bundled_photographs(cli):
    status, output, _ = cli("evaluate", "--limit", "1", "--queries", "2", "--out", "run")
    (row,) = json.loads(Path("run/results.json").read_text())["rows"]
    assert (status, "model-labelled" in output, row["victim"]) == (0, True, "hf:facebook/detr-resnet-50")
    assert (row["clean"]["ap50"], row["queries_max"]) == (pytest.approx(100), 2)
    assert row["adversarial"]["ap"] < row["clean"]["ap"]
