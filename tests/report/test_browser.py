"""The pages in Chromium, as their readers meet them."""

import base64
import csv
import io
import json
import shutil
import sys

import numpy as np
import pypdfium2
import pytest
from PIL import Image

import art_od
from art_od import Protocol, apricot
from art_od.analyses.studies.call import run_study
from art_od.analyses.studies.study_file import load_study
from art_od.attacks.auto import transfer
from art_od.defences import ColourResidual
from art_od.patches.flying import write_flying_patches
from art_od.run.inputs import as_dataset
from art_od.testing.toy import ToyDetector
from tests.report.test_files import HOSTILE

pytestmark = pytest.mark.slow
playwright = pytest.importorskip("playwright.sync_api", reason="needs the browser extra")
KINDS = ("evaluation", "breaking", "comparison", "audit", "study", "patch", "flagging")


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=quiet)


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """One folder for each of `KINDS`, made from the bundled photographs."""
    root, toys = tmp_path_factory.mktemp("reports"), [ToyDetector(seed) for seed in (0, 1)]
    toys[0] = toys[0].with_changes(class_names=tuple(f"<b>{name}" for name in toys[0].class_names), name=HOSTILE)
    sweep = [Protocol(epsilon=2), Protocol()]
    art_od.evaluate(toys, ["tog-untargeted", "noise"], protocol=sweep, out=root / "evaluation")
    art_od.breaking_point(toys[1], limit=2, out=root / "breaking")
    art_od.compare(root / "evaluation", root / "evaluation", out=root / "comparison")
    with pytest.MonkeyPatch.context() as brief:  # The page also has to show a part that was not measured.
        brief.setattr(transfer, "_STEPS", 4)
        brief.setitem(sys.modules, "imagecorruptions", None)
        art_od.audit(toys, limit=2, out=root / "audit")
    remedies = {"<i>jpeg": {"defence": "jpeg"}, "jedi": {"defence": "jedi", "patches": "auto-patch"}}
    study = {"format": 1, "title": HOSTILE, "design": "remedies", "remedies": remedies, "images": 2, "victims": "it"}
    (root / "study.yaml").write_text(
        json.dumps({**study, "detectors": {"it": "python:art_od.testing.toy:ToyDetector"}})
    )
    data = as_dataset(None)
    (root / "photos").mkdir()
    for record in data.records:
        shutil.copy(record.path, root / "photos")
    path = root / "study.yaml"
    run_study(load_study(path), path, data=str(root / "photos"), train_data="rest", out=root / "study")
    patch = apricot.train_patch(toys[1], data, "cat", size=16, steps=2)
    apricot.measure_fooling(toys[1], [patch], data).write(root / "patch")
    flying = write_flying_patches(data.select([0, 1]), root / "flying", source="gaussian")
    apricot.measure_flagging(ColourResidual(), flying).write(root / "flagging")
    return root


@pytest.fixture
def opened(browser, reports):
    """Opens a page, and fails the test if it meets an error or asks for anything outside itself."""
    troubles, pages = [], []

    def open_(kind="evaluation", width=1280, **settings):
        pages.append(page := browser.new_page(viewport={"width": width, "height": 800}, **settings))
        address = (reports / kind / "report.html").as_uri()
        page.on("request", lambda each: each.url.startswith((address, "data:")) or troubles.append(each.url))
        page.on("console", lambda each: each.type == "error" and troubles.append(each.text))
        page.on("pageerror", troubles.append)
        page.on("dialog", troubles.append)
        page.goto(address)
        return page

    yield open_
    for page in pages:
        page.close()
    assert not troubles


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")


def downloaded(page, control):
    with page.expect_download() as waiting:
        control.click()
    return waiting.value.path().read_bytes()


@pytest.mark.parametrize("kind", KINDS)
def test_every_page_opens_with_conclusions_a_chart_and_contents(opened, kind):
    page = opened(kind, java_script_enabled=False)
    conclusions, chart, contents = (page.locator(each).first for each in ("#conclusions", ".chart", "nav"))
    assert conclusions.locator("h2").all_inner_texts() == [
        "What was found",
        "How sure it is",
        "What to doubt",
        "What to do next",
    ]
    assert max(each.bounding_box()["y"] for each in (conclusions, chart)) < min(200, contents.bounding_box()["y"])
    assert all(page.locator(link.get_attribute("href")).is_visible() for link in contents.locator("a").all())
    assert page.locator("table").first.is_visible()
    assert all(
        name in page.locator("#what-was-measured").inner_text() for name in ("Digest", "Command", "Date", "Device")
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (390, "dark")])
def test_every_page_is_accessible_and_fits_the_screen(opened, kind, width, scheme):
    from axe_playwright_python.sync_playwright import Axe

    page = opened(kind, width, color_scheme=scheme)
    unfold(page)
    violations = Axe().run(page).response["violations"]
    assert [(each["id"], each["nodes"][0]["html"][:200]) for each in violations] == []
    assert not page.locator("html, .scroll").evaluate_all("all => all.some((e) => e.scrollWidth > e.clientWidth)")
    assert (np.array(Image.open(io.BytesIO(page.screenshot())).convert("L")).mean() < 100) == (scheme == "dark")


def test_a_long_name_does_not_squeeze_a_verdict_onto_two_lines(opened):
    page = opened("comparison", 1000)
    lines = page.locator("tbody tr").first.evaluate("""(row) => {
        row.cells[1].textContent = "a long name ".repeat(30);
        row.cells[3].textContent = "inconclusive";
        const word = document.createRange();
        word.selectNodeContents(row.cells[3]);
        return word.getClientRects().length;
    }""")
    assert lines == 1


def test_the_keyboard_reaches_a_large_picture_and_saves_it_with_its_boxes(opened):
    page = opened()
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == "Enlarge":
            break
    page.keyboard.press("Enter")
    panes, save = page.locator("dialog svg"), page.get_by_role("button", name="Save as PNG")
    assert panes.count() == 2 and panes.first.bounding_box()["width"] > 550
    with_boxes = np.array(Image.open(io.BytesIO(downloaded(page, save))).convert("RGB"), float)
    page.get_by_label("Boxes").uncheck()
    bare = np.array(Image.open(io.BytesIO(downloaded(page, save))).convert("RGB"), float)
    assert bare.shape[1] >= 2 * 900 and bare.std() > 20 and 0.005 < (with_boxes != bare).any(2).mean() < 0.9
    page.get_by_label("Show").select_option("Change")
    assert "multiplied by 12.8" in page.locator("dialog figcaption").inner_text()
    page.keyboard.press("Escape")
    assert page.evaluate("document.activeElement.textContent") == "Enlarge"


def test_every_row_has_pictures_whose_labels_are_text_and_apart(opened):
    page = opened()
    unfold(page)
    assert page.locator("#pictures details:has(> .shot) > summary").filter(has_text="/255").count() == 8
    assert "<b>" in "".join(page.locator(".label text").all_text_contents()) and not page.locator("svg b").count()
    styles = page.evaluate(
        """Object.fromEntries([...document.querySelectorAll(".edge:not(.clean)")].map(
            (each) => [each.classList[1], getComputedStyle(each).strokeDasharray]))"""
    )
    assert len(set(styles.values())) == len(styles) >= 3
    for pane in page.locator(".shot svg").all()[:6]:
        sides = pane.locator(".label rect").evaluate_all(
            "all => all.map((e) => ['x', 'y', 'width', 'height'].map((s) => e[s].baseVal.value))"
        )
        covered = np.zeros((700, 700), int)
        for x, y, width, height in np.array(sides, int):
            covered[y : y + height, x : x + width] += 1
        assert covered.max() <= 1


def test_tables_and_charts_can_be_taken_away(opened):
    page = opened(java_script_enabled=False)
    table = page.locator(".part", has=page.locator("td[data-of='AP50']")).first
    header, *lines = csv.reader(
        io.StringIO(downloaded(page, table.get_by_role("link", name="CSV")).decode("utf-8-sig"))
    )
    shown = table.locator("td[data-of='AP50']").all_inner_texts()
    assert [f"{float(line[header.index('AP50')]):.1f}" for line in lines] == shown != []
    assert downloaded(page, table.get_by_role("link", name="LaTeX")).startswith(rb"\documentclass")
    chart = pypdfium2.PdfDocument(downloaded(page, page.get_by_role("link", name="PDF").first))
    assert "AP50 drop" in chart[0].get_textpage().get_text_bounded()
    assert page.locator("table").count() == page.locator("a[download$='.tex']").count()
    assert page.locator(".chart").count() == page.locator("a[download$='.pdf']").count() == 3


def test_a4_paper_has_the_folded_tables_and_all_their_columns(opened):
    page = opened()
    text = " ".join(each.get_textpage().get_text_bounded() for each in pypdfium2.PdfDocument(page.pdf(format="A4")))
    assert all(word in text for word in ("Control", "SSIM", "Seconds", "Displaced", "goal"))
    page.set_viewport_size({"width": 680, "height": 800})  # A4, less its margins.
    page.emulate_media(media="print")
    assert max(page.locator("td").evaluate_all("all => all.map((e) => e.getBoundingClientRect().right)")) <= 680


def test_a_phone_zooms_moves_and_hides_labels_and_an_open_viewer_is_not_printed(opened):
    page = opened(width=390, has_touch=True)
    pages = len(pypdfium2.PdfDocument(page.pdf(format="A4")))
    whole = float(page.locator(".shot svg").first.get_attribute("viewBox").split()[2])
    page.get_by_role("button", name="Enlarge").first.tap()
    pane = page.locator("dialog svg").first

    def seen():
        return [float(each) for each in pane.get_attribute("viewBox").split()]

    assert seen()[2] == whole / 2
    page.get_by_role("button", name="Zoom in").tap()
    left = seen()[0]
    place = pane.bounding_box()
    x, y = place["x"] + 200, place["y"] + 100
    touch = page.context.new_cdp_session(page)

    def gesture(start, end):
        for kind, offsets in (("touchStart", start), ("touchMove", end), ("touchEnd", [])):
            points = [{"x": x + offset, "y": y, "id": number} for number, offset in enumerate(offsets)]
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    gesture([0], [-100])
    assert seen()[2] == whole / 4 and seen()[0] == pytest.approx(left + 100 / place["width"] * whole / 4, abs=1)
    gesture([0, 40], [0, 80])
    assert seen()[2] == pytest.approx(whole / 8, rel=0.05)
    page.get_by_label("Labels").uncheck()
    displays = "all => [...new Set(all.map((each) => getComputedStyle(each).display))]"
    assert [pane.locator(each).evaluate_all(displays) for each in (".label", ".edge")] == [["none"], ["inline"]]
    printed = pypdfium2.PdfDocument(page.pdf(format="A4"))
    assert len(printed) == pages and "Pinch" not in printed[0].get_textpage().get_text_bounded()


def test_the_command_line_gives_a_chart_of_both_the_score_and_its_drop(opened, reports, cli, toy_spec, toy_data):
    sweep = ["--attack", "noise", "--epsilon", 2, "--epsilon", 40, "--out", reports / "sweep"]
    assert cli("evaluate", "--victim", toy_spec, "--data", toy_data, *sweep)[0] == 0
    chart = opened("sweep").locator("#curves img")
    assert chart.evaluate("each => each.naturalWidth") > 400
    drawing = base64.b64decode(chart.get_attribute("src").partition(",")[2]).decode()
    assert ">Pooled AP50<" in drawing and ">Pooled AP50 drop %<" in drawing


@pytest.mark.long
def test_five_hundred_rows_of_photographs_stay_under_15_megabytes(opened, reports, small_yolo, coco):
    sweep, folder = [Protocol(epsilon=levels) for levels in range(1, 251)], reports / "large"
    art_od.evaluate(small_yolo, ["noise", "sign-noise"], coco.select(range(2)), protocol=sweep, out=folder)
    assert (folder / "report.html").stat().st_size < 15e6
    page = opened("large")
    shown = page.locator("#pictures .shot").count()
    assert shown >= 10 and f"{shown} of the 500 rows have pictures" in page.locator("#pictures").inner_text()
