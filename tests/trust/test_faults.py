"""A fault stays in its row, and bad input gets one line."""

import json
import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from art_od import Protocol, UsageError, evaluate
from art_od.core.files import write_atomically
from art_od.testing.toy import ToyDetector
from tests.trust.models import is_attacked, scripted, toy_that

FAULTS = {
    "box": lambda found: replace(found, boxes=found.boxes * torch.nan),
    "label 99": lambda found: replace(found, labels=found.labels * 0 + 99),
    "label -1": lambda found: replace(found, labels=found.labels * 0 - 1),
    "score": lambda found: replace(found, scores=found.scores * torch.nan),
    "ZeroDivisionError": lambda found: 1 / 0,
    "sys.exit": lambda found: sys.exit(0),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_prediction_fails_its_row_and_names_the_image(toy, toy_data, tmp_path, fault):
    faulty = toy_that(
        finds=lambda found, x: FAULTS[fault](found) if is_attacked(x, toy_data, "picture3.png") else found
    )
    for victims in ([faulty, toy], [toy]):
        failed, other = evaluate(victims, "noise", toy_data, out=tmp_path).rows
        assert failed["error"].startswith("picture3.png: ") and fault in failed["error"]
        assert (failed["ap50_drop"], other["status"]) == (None, "ok")
    own, scorer = evaluate(toy, "noise", toy_data, score_on=faulty).rows
    assert own["status"] == "ok" and scorer["error"].startswith("picture3.png: ")


def test_nan_that_the_models_own_threshold_drops_is_no_success(toy_data):
    faulty = toy_that(sees=lambda x: x * torch.nan if is_attacked(x[0], toy_data, "picture2.png") else x)
    (row,) = evaluate(faulty, "noise", toy_data).rows
    assert row["error"] == "picture2.png: the detector gave a score that is NaN"


def test_a_fault_on_a_clean_image_stays_with_its_detector(toy, toy_data):
    failed, other = evaluate([toy_that(sees=lambda x: x * torch.nan), toy], "auto", toy_data).rows
    assert failed["error"].startswith("picture1.png: ") and other["status"] == "ok"


PLUGIN = """
import sys
import art_od
from art_od.attacks import Attack

class Leaving(Attack):
    def perturb(self, batch):
        sys.exit(0)

def leave_at_once(*_, **__):
    sys.exit(0)

@art_od.hookimpl
def art_od_attacks():
    return {"leaving": Leaving, "unbuilt": leave_at_once}

@art_od.hookimpl
def art_od_detectors():
    return {"unloaded": leave_at_once}

@art_od.hookimpl
def art_od_datasets():
    return {"unread": leave_at_once}
"""


@pytest.mark.parametrize("debug", [(), ("--debug",)], ids=["plain", "debug"])
@pytest.mark.parametrize(
    ("option", "where"),
    [("--attack=leaving", "perturb"), ("--attack=unbuilt", "leave_at_once"), ("--victim=unloaded:x", "leave_at_once")],
)
def test_a_plugin_that_exits_fails_its_row(cli, install_plugin, toy_spec, toy_data, option, where, debug):
    install_plugin("leaver", PLUGIN)
    rest = "--victim", toy_spec, "--attack", "noise", "--data", toy_data, "--out", "run"
    status, _, errors = cli("evaluate", option, *rest, *debug)
    rows = json.loads(Path("run/results.json").read_text())["rows"]
    assert (status, [row["status"] for row in rows]) == (1, ["failed", "ok"])
    assert f"in {where}" in Path("run/run.log").read_text() and "run.log" in errors
    assert ("Traceback" in errors) == bool(debug)


def test_a_plugin_that_exits_outside_a_row_is_no_success(cli, install_plugin, toy_spec, toy_data):
    install_plugin("leaver", PLUGIN)
    status, _, errors = cli("evaluate", "--victim", toy_spec, "--data", f"unread:{toy_data}")
    assert status == 2 and "sys.exit(0)" in errors


def test_a_plugin_that_exits_on_import_is_disabled(cli, install_plugin):
    install_plugin("quitter", "raise SystemExit(0)")
    with pytest.warns(UserWarning, match="quitter is disabled"):
        assert "tog-untargeted" in cli("list", "attacks")[1]


def test_threads_may_write_into_one_folder(tmp_path):
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(lambda number: write_atomically(tmp_path / str(number), b"%d" % number * 999), range(200)))
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        str(number): b"%d" % number * 999 for number in range(200)
    }


STUDY = "format: 1\ntitle: t\ndetectors: {toy: 'python:art_od.testing.toy:ToyDetector'}\nvictims: toy\n"
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 8}*a{n}]\n" for n in range(7))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (f"attacks: {{n: noise}}\nqueries: {[*range(1, 4001)]}\nepsilon: {[*range(1, 251)]}", "at most 10,000"),
        (f"attacks: {'[' * 1000}{']' * 1000}", "over 50 levels"),
        ("attacks: &loop [*loop]", "over 1,000,000 values"),
        (ALIASES, "over 1,000,000 values"),
        (f"attacks: {{n: noise}}\nseed: {2**64}", "seed"),
    ],
    ids=["cells", "nesting", "loop", "aliases", "seed"],
)
def test_a_study_past_a_limit_is_refused(cli, text, limit):
    Path("study.yaml").write_text(STUDY + text)
    status, _, errors = cli("study", "study.yaml")
    assert (status, errors.count("\n")) == (2, 1) and limit in errors


def test_a_data_file_of_nested_aliases_is_refused(cli):
    Path("data.yaml").write_text(f"{ALIASES}names: *a7\nval: *a7")
    assert "over 1,000,000 values" in cli("evaluate", "--data", "data.yaml")[2]


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        (("--queries", "1e999"), "from 1 to 1000000"),
        (("--epsilon", "1e999/255"), "from 1 to 255"),
        (("--seed", 2**64), f"less than {2**64}"),
        (("--attack", f"auto,eps=1{'0' * 400}/1"), "eps"),
    ],
    ids=["queries", "epsilon", "seed", "option"],
)
def test_a_number_past_a_limit_is_refused(cli, toy_spec, options, limit):
    status, _, errors = cli("evaluate", "--victim", toy_spec, *options)
    assert (status, errors.count("\n")) == (2, 1) and limit in errors


def test_limits_hold_in_python_too(toy, toy_data):
    with pytest.raises(UsageError, match="from 1 to 1000000"):
        Protocol(queries=10**400)
    assert evaluate(toy, "art-pgd", toy_data, seed=2**64 - 1).rows[0]["status"] == "ok"


@pytest.mark.parametrize("cut", [1000, 4096, 20_000])
def test_a_damaged_store_says_what_to_do(cli, toy_spec, toy_data, cut):
    command = "evaluate", "--victim", toy_spec, "--attack", "noise", "--data", toy_data, "--out", "run"
    cli(*command)
    damaged = Path("run/run.sqlite").read_bytes()[:-cut]
    Path("run/run.sqlite").write_bytes(damaged)
    for status, _, errors in (cli(*command), cli("report", "run")):
        assert (status, errors.count("\n")) == (2, 1) and "restore it from a copy" in errors
    assert Path("run/run.sqlite").read_bytes() == damaged


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that takes any bytes as a name")
def test_odd_names_still_give_a_report(cli, toy_spec, toy_data):
    name = os.fsdecode(b"caf\xe9")
    folder = (toy_data / "val").rename(name)
    for number, path in enumerate(sorted(folder.iterdir())):
        path.rename(folder / f"{name} {number}.png")
    attack = f"tog-untargeted,label=two\nlines {name}"
    victims = "--victim", toy_spec, "--score-on", f"{toy_spec},seed=1"
    assert cli("evaluate", *victims, "--attack", attack, "--data", folder, "--epsilon", "2,4", "--out", "run")[0] == 0
    assert cli("report", "run")[0] == 0
    assert r"caf\udce9 " in Path("run/report.html").read_text("utf-8")
    title, _, *lines = Path("run/tables/transfer.md").read_text("utf-8").splitlines()
    assert title == "## Transfer" and "two lines" in lines[0] and lines[1].startswith("| ---")
    assert r"caf\udce9 0.png" in evaluate(ToyDetector(), scripted(None), folder).rows[0]["error"]


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is steered")
def test_the_allocator_is_left_as_usual():
    script = """
import pathlib, numpy, art_od
from art_od.attacks import Auto
from art_od.testing.toy import ToyDetector

def returns_large_blocks():
    pages = lambda: int(pathlib.Path("/proc/self/statm").read_text().split()[1])
    block = numpy.ones(2**25)
    held = pages()
    del block
    return held - pages() > 2**15

class Probing(Auto):
    def perturb(self, batch):
        print(returns_large_blocks())
        return batch.images

art_od.evaluate(ToyDetector(), Probing, limit=1, device="cpu")
Auto(ToyDetector().accelerated()).generate(numpy.zeros((1, 3, 32, 32), "float32"))
print(returns_large_blocks())
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, text=True).stdout
    assert output.split() == ["False", "True"]
