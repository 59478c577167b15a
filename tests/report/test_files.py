import csv
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pypdfium2
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from art_od import Protocol, evaluate
from art_od.attacks import AFOG
from art_od.report.cells import change, number, signed, with_interval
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
    victim = toy.with_changes(class_names=tuple(HOSTILE + name for name in toy.class_names))
    protocols = [Protocol(), Protocol(epsilon=4)]
    evaluate(victim, f"tog-untargeted,label={HOSTILE}", toy_data / "val", limit=2, protocol=protocols, out="run")
    assert cli("report", "run")[0] == 0

    page = Page("run/report.html")
    assert not page.tags & {"i", "link"} and Path("run/report.html").read_text("utf-8").count("<script") == 1
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    assert all(text in page.text for text in (HOSTILE, "<i>&amp;.png", "model-labelled", "upper bound", "survey-v1"))
    with Path("run/tables/classes.csv").open(encoding="utf-8-sig", newline="") as file:
        assert {line["Class"][: len(HOSTILE) + 1] for line in csv.DictReader(file)} == {f"'{HOSTILE}"}
    assert r"\$\textbackslash{}input\{a\}\_\%\&\textbar{}" in Path("run/tables/classes.tex").read_text()
    _, lines, _ = Path("run/tables/classes.md").read_text().split("\n\n")  # Between the title and the note.
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in lines.splitlines()} == {8}


def test_negative_figures_stay_numbers_in_csv():
    assert Table("", ["Name", "Drop"], [["-x", -1.5]]).to_csv().splitlines()[1] == "'-x,-1.5"


def test_each_number_has_a_column_of_its_own_in_csv():
    rows = [
        ["a", with_interval(change(10.44, 1.6), [-9.5, -7.25], signed)],
        ["b", number(None, missing="not measured")],
    ]
    table = Table("", ["Name", "AP50"], rows)
    assert table.texts() == [["a", "10.4 → 1.6 (-9.5 to -7.2)"], ["b", "not measured"]]
    assert table.to_csv().splitlines() == [
        'Name,"AP50, clean","AP50, attacked","AP50, low","AP50, high"',
        "a,10.44,1.6,-9.5,-7.25",
        "b,,,,",
    ]


def test_no_table_holds_figures_as_text(cli, toy, toy_data):
    evaluate(toy, ["daedalus", "auto-targeted", "noise"], toy_data, confidence=0.3, out="run")
    cli("report", "run")
    files = list(Path("run/tables").glob("*.csv"))
    assert {"nms", "targeted", "deployed", "sizes", "classes", "worst-cases"} <= {each.stem for each in files}
    for path in files:
        with path.open(encoding="utf-8-sig", newline="") as file:
            assert not [cell for line in csv.reader(file) for cell in line if re.search(r"\d (→|to) |^'?-$", cell)]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_whatever_the_names_and_however_long(tmp_path):
    names = [HOSTILE, "[café] 猫 ß ±15° †‡", "*" + "long/path_" * 12, *(f"row {number}" for number in range(700))]
    table = Table(HOSTILE, ["Name", *["AP50 %"] * 30], [[name, *[change(1.0, 2.0)] * 30] for name in names])
    (tmp_path / "table.tex").write_text(table.to_latex(standalone=True), "utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "table.tex"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)
    pages = [page.get_textpage() for page in pypdfium2.PdfDocument(tmp_path / "table.pdf")]
    assert "(U+732B)" in pages[0].get_text_bounded() and pages[-1].get_text_bounded().count("2.0") % 30 == 0
    assert "row 699" in pages[-1].get_text_bounded()


def test_classes_are_ordered_by_harm_with_their_counts(cli, toy, toy_data):
    (row,) = evaluate(toy, "tog-untargeted", toy_data, out="run").rows
    cli("report", "run")
    truth = COCO(toy_data / "annotations" / "instances_val.json")
    with Path("run/tables/classes.csv").open(encoding="utf-8-sig", newline="") as file:
        lines = list(csv.DictReader(file))
    counts = {each["name"]: len(truth.getAnnIds(catIds=[each["id"]])) for each in truth.cats.values()}
    assert {line["Class"]: int(line["Objects"]) for line in lines} == {name: n for name, n in counts.items() if n}
    harms = [int(line["Objects"]) * (float(line["Clean AP50"]) - float(line["AP50"])) for line in lines]
    assert len(set(harms)) > 1 and harms == sorted(harms, reverse=True)
    assert row["objects"]["all"] == len(truth.anns)


def test_the_page_says_what_was_run(cli, toy_spec, toy_data):
    arguments = (
        "--victim",
        f"{toy_spec},label=mine",
        "--attack",
        "afog",
        "--data",
        toy_data,
        "--limit",
        2,
        "--out",
        "run",
    )
    status, out, _ = cli("evaluate", *arguments)
    (row,), text = json.loads(Path("run/results.json").read_text())["rows"], Page("run/report.html").text
    facts = [toy_spec, row["victim_digest"], row["data_digest"], row["created"][:10], "instances_val.json"]
    facts += [
        "2 images of the set's 4",
        f"art-od evaluate {' '.join(map(str, arguments))}",
        AFOG.info.summary,
        "pycocotools",
    ]
    assert status == 0 and [fact for fact in facts if fact not in text] == []
    told = re.findall(r"^(?:What|How) [a-z ]+: (.*)$", out, re.MULTILINE)
    assert len(told) == 4 and all(each.replace("`", "") in text for each in told)
    assert out.splitlines()[-1] == f"The report is {Path('run/report.html')}"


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
