import csv
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from art_od import Protocol, evaluate
from art_od.report.table import Table

HOSTILE = r'=1+1 <script>alert("x")</script> $\input{a}_%&|'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_names_stay_text_and_the_page_needs_no_network(cli, toy, toy_data):
    (toy_data / "val" / "picture1.png").rename(toy_data / "val" / "<i>&amp;.png")
    victim = toy._view(class_names=tuple(HOSTILE + name for name in toy.class_names))
    protocols = [Protocol(), Protocol(epsilon=4)]
    evaluate(victim, f"tog-untargeted,label={HOSTILE}", toy_data / "val", limit=2, protocol=protocols, out="run")
    assert cli("report", "run")[0] == 0

    page = Page("run/report.html")
    assert not page.tags & {"script", "i", "link"}
    assert {address[:11] for address in page.addresses} == {"data:image/"}
    assert all(text in page.text for text in (HOSTILE, "<i>&amp;.png", "model-labelled", "upper bound", "survey-v1"))
    with Path("run/tables/classes.csv").open(encoding="utf-8-sig", newline="") as file:
        assert {line["Class"][: len(HOSTILE) + 1] for line in csv.DictReader(file)} == {f"'{HOSTILE}"}
    assert r"\$\textbackslash{}input\{a\}\_\%\&\textbar{}" in Path("run/tables/classes.tex").read_text()
    assert {
        len(re.findall(r"(?<!\\)\|", line)) for line in Path("run/tables/classes.md").read_text().splitlines()[2:]
    } == {7}


def test_negative_figures_stay_numbers_in_csv():
    assert Table("", ["Name", "Drop"], [["-x", -1.5]]).to_csv().splitlines()[1] == "'-x,-1.5"


def test_coco_result_files_score_as_reported(cli, toy, toy_data):
    (row,) = evaluate(toy, "tog-untargeted", toy_data, out="run").rows
    cli("report", "run")
    truth = COCO(toy_data / "annotations" / "instances_val.json")
    for side, name in (("clean", "clean"), ("adversarial", "tog-untargeted")):
        (path,) = Path("run/coco").glob(f"*--{name}--*.json")
        evaluation = COCOeval(truth, truth.loadRes(str(path)), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        assert [row[side]["ap"], row[side]["ap50"]] == pytest.approx(100 * evaluation.stats[:2])


def test_runs_are_compared_without_their_data(cli, toy, toy_data):
    for seed, name in enumerate(("monday", "tuesday")):
        evaluate(toy, "noise", toy_data, seed=seed, out=name)
    toy_data.rename("gone")
    before = Path("monday/results.json").read_text()
    assert cli("report", "monday", "tuesday", "--out", "both")[0] == 0
    assert re.findall(r"noise, (\w+)", Path("both/tables/scores.md").read_text()) == ["monday", "tuesday"]
    assert json.loads(Path("monday/results.json").read_text()) == json.loads(before)
