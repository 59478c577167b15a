"""What each release stored opens whole, and can be worked on."""

import json
from pathlib import Path

import numpy as np
import pytest

import art_od
from art_od import apricot, attacks, defences
from art_od.analyses.audit.measure import PARTS
from tests import shapes
from tests.released import write

FIRST = "d9bd792"
SECOND = "a6bbe26"
THIRD = "b180a25"

# Fields that rest on intervals, which are estimated afresh and are not a part of what was stored.
ESTIMATED = {"intervals", "interval", "beats_control"}
ROW_FIELDS = (
    *("id", "status", "error", "victim", "source", "attack", "attack_version", "surrogates", "defences", "data"),
    *("images", "protocol", "queries", "epsilon", "seed", "knowledge", "labels", "warnings"),
    *("clean", "adversarial", "ap50_drop", "ap_drop", "per_class", "outcomes", "fooling_ratio"),
    *("queries_max", "queries_mean", "surrogate_queries_mean", "seconds_per_image", "linf_max", "psnr", "ssim"),
)
LATER_ROW_FIELDS = (
    *("victim_digest", "data_digest", "created", "device", "standard", "reasons", "threat", "rms", "view_ranges"),
    *("corruption", "severity", "classes", "confidence", "objects", "targeted_success_rate", "own_goal"),
    *("alarms", "nms", "tracks"),
)


@pytest.fixture(autouse=True)
def stored(release, tmp_path, monkeypatch):
    """Unpacks the release's files into the current folder, and gives what its fitted things did."""
    write.unpack(release, tmp_path)
    monkeypatch.chdir(tmp_path)
    with write.data_named_relatively():
        yield json.loads(Path("expected.json").read_text())


@pytest.fixture
def attacked(monkeypatch):
    calls = []
    generate = attacks.Attack.generate

    def counted(*arguments, **keywords):
        calls.append(1)
        return generate(*arguments, **keywords)

    monkeypatch.setattr(attacks.Attack, "generate", counted)
    return calls


def results(folder):
    return json.loads(Path(folder, "results.json").read_text())


def reported(cli, folder):
    """The results that come from the folder's store alone."""
    Path(folder, "results.json").unlink(missing_ok=True)
    assert cli("report", folder)[0] == 0
    return results(folder)


def assert_kept(old, new, place="results"):
    """`new` holds all that `old` does. It may have further keys."""
    if isinstance(old, dict):
        for key in old.keys() - ESTIMATED:
            assert_kept(old[key], new[key], f"{place}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), place
        for index, pair in enumerate(zip(old, new, strict=True)):
            assert_kept(*pair, f"{place}[{index}]")
    elif isinstance(old, float):
        assert new == pytest.approx(old, rel=1e-6, abs=1e-9), place
    else:
        assert new == old, place


def fields(entries, *names):
    return [{name: entry[name] for name in names} for entry in entries]


def figures(rows):
    return fields(rows, "status", "attack_version", "images", "clean", "adversarial", "outcomes", "l1")


@pytest.mark.parametrize("release", [THIRD])
def test_a_folder_of_format_2_gives_all_its_figures_again(cli, attacked):
    before = results("rows")
    after = reported(cli, "rows")
    assert (before.pop("format"), after["format"]) == (2, 3) and before["breaking_points"] and before["corruptions"]
    assert_kept(before, after)
    assert after["slices"] and not attacked


@pytest.mark.parametrize(
    ("release", "folder"),
    [
        (FIRST, "study"),
        (SECOND, "rows"),
        (SECOND, "breaking"),
        (SECOND, "audit"),
        (SECOND, "study"),
        (SECOND, "remedies"),
        (SECOND, "video"),
    ],
)
def test_a_finished_folder_opens_with_its_rows(cli, attacked, release, folder):
    before = results(folder)["rows"]
    after = reported(cli, folder)["rows"]
    assert before and not attacked
    for row in after:
        if row["defences"] and row["attack_version"] == "auto-v2" and row["knowledge"] == "white-box":
            row["warnings"].remove("auto-v2 could not see through defences, which flatters them; measure it again")
    for old, new in zip(before, after, strict=True):
        if new["patch_share"] or new["view_ranges"]:  # No L-inf bound held for these, although they named one.
            old["epsilon"] = None
    assert_kept(fields(before, *ROW_FIELDS), after)
    assert all(row["pooled_ap50_drop"] is not None for row in after if row["ap50_drop"] is not None)
    assert all(row["victim_digest"] and row["data_digest"] and row["device"] == "cpu" for row in after)
    if release == SECOND:
        assert_kept(fields(before, *LATER_ROW_FIELDS), after)


@pytest.mark.parametrize("release", [FIRST])
def test_a_patch_on_the_whole_image_is_no_longer_called_standard(cli):
    before = {row["attack"]: row["standard"] for row in results("study")["rows"]}
    after = {row["attack"]: row["standard"] for row in reported(cli, "study")["rows"]}
    assert before["patch"]
    assert after == {**before, "patch": False}


@pytest.mark.parametrize("release", [SECOND])
def test_rows_of_earlier_versions_of_an_attack_still_show(cli):
    versions = {row["attack"]: row["attack_version"] for row in reported(cli, "rows")["rows"]}
    page = Path("rows/report.html").read_text()
    for attack, version in {"auto,version=1": "auto-v1", "auto-transfer,version=2": "auto-transfer-v2"}.items():
        assert versions[attack] == version
        assert attack in page


@pytest.mark.parametrize(("release", "title"), [(FIRST, "Stored"), (SECOND, "Stored transfer")])
def test_a_study_keeps_its_own_tables(cli, title):
    reported(cli, "study")
    assert title in Path("study/report.html").read_text()


@pytest.mark.parametrize("release", [SECOND])
def test_a_search_keeps_its_breaking_points(cli):
    before = results("breaking")["breaking_points"]
    after = reported(cli, "breaking")["breaking_points"]
    assert len(before) == 2
    by_victim = {point["victim"]: point for point in after}  # Pooled AP50 may rank them otherwise.
    for old in before:
        new = by_victim[old["victim"]]
        assert_kept(fields([old], "victim_digest", "images", "attack_version", "clean_ap50"), [new])
        assert_kept(fields(old["curve"], "rms", "row"), new["curve"])
    assert all(point["rms"] > 0 and len(point["against"]) == 1 for point in after)


@pytest.mark.parametrize("release", [SECOND])
def test_an_audit_keeps_its_scorecard(cli):
    before = results("audit")
    after = reported(cli, "audit")
    (old,) = before["scorecards"]
    (new,) = after["scorecards"]
    assert old["version"] == "audit-v1"
    assert_kept({key: value for key, value in old.items() if key not in PARTS}, new)
    assert all(new[part]["figure"] > 0 and new[part]["interval"] for part in PARTS if part in old)
    assert "camera" not in old and "audit-v1" in new["camera"]["not_measured"]
    drops = {row["attack"].partition(",")[0]: row for row in after["rows"] if not row["rms"]}
    for part, attack in {"standard": "auto", "black_box": "auto-transfer", "patch": "auto-patch"}.items():
        assert old[part]["figure"] == pytest.approx(drops[attack]["ap50_drop"])
        assert new[part]["figure"] == drops[attack]["pooled_ap50_drop"]
    assert_kept(before["corruptions"], after["corruptions"])
    assert "audit-v1" in Path("audit/report.html").read_text()


@pytest.mark.parametrize("release", [SECOND])
def test_a_study_of_remedies_keeps_each_of_them(cli):
    before = results("remedies")["remedies"]
    after = reported(cli, "remedies")["remedies"]
    assert_kept(fields(before, "victim", "remedy", "error"), after)
    blind, residual, hardened, absent = after
    assert blind["breaking_point"] and blind["checked"]
    assert residual["aware"] and residual["unaware"] and hardened["aware"]
    assert blind["verdict"] and residual["verdict"] and hardened["verdict"]
    assert "unicorn" in absent["error"]
    page = Path("remedies/report.html").read_text()
    assert "What helps against faint changes" in page and "What helps against patches" in page


@pytest.mark.parametrize(
    ("release", "folder", "statuses"),
    [
        (FIRST, "stopped", ["incomplete"]),
        (FIRST, "stopped-own", ["incomplete"]),
        (SECOND, "stopped", ["ok", "incomplete"]),
    ],
)
def test_a_stopped_folder_opens(cli, folder, statuses):
    assert [row["status"] for row in reported(cli, folder)["rows"]] == statuses


@pytest.mark.parametrize("release", [FIRST])
def test_a_store_that_holds_a_nan_box_gives_its_other_rows(cli):
    good, spoilt = reported(cli, "spoilt")["rows"]
    assert (good["status"], spoilt["error"]) == ("ok", "0.png: boxes contain NaN or infinity")


@pytest.mark.parametrize(
    ("release", "command"),
    [
        (FIRST, "study study.yaml --out study"),
        (SECOND, "study study.yaml --out study"),
        (SECOND, write.ORDINARY),
        (SECOND, write.STOPPED),
    ],
    ids=["first-study", "second-study", "second-rows", "second-stopped"],
)
def test_its_command_again_gives_the_figures_of_a_fresh_run_and_loses_no_row(cli, release, command):
    *arguments, folder = command.split()
    before = reported(cli, folder)["rows"]
    for out in (folder, "fresh"):
        assert cli(*arguments, out, *write.ON_ANY_PROCESSOR)[0] == 0
    after = {row["id"]: row for row in results(folder)["rows"]}
    fresh = {row["id"]: row for row in results("fresh")["rows"]}
    assert after.keys() == fresh.keys() | {row["id"] for row in before}
    assert_kept(figures(fresh.values()), [after[key] for key in fresh])
    others = [row for row in before if row["id"] not in fresh]
    if release == FIRST:  # Its digests cannot show that the detector is still the same.
        others = [{**row, "warnings": ["it was measured on an earlier version of the detector"]} for row in others]
    assert_kept(fields(others, *ROW_FIELDS), [after[row["id"]] for row in others])


@pytest.mark.parametrize("release", [FIRST])
def test_a_run_of_ones_own_objects_ends_with_the_figures_of_a_fresh_one():
    arguments = {**write.begun_runs()["stopped-own"], "data": "images", "device": "cpu", "precision": "float32"}
    resumed = art_od.evaluate(**arguments, out="stopped-own").requested
    assert figures(resumed) == figures(art_od.evaluate(**arguments).rows)


@pytest.mark.parametrize("release", [FIRST])
def test_images_of_two_versions_of_an_attack_are_never_mixed(attacked):
    arguments = {**write.begun_runs()["stopped"], "data": "images", "precision": "float32"}
    (row,) = art_od.evaluate(**arguments, out="stopped").requested
    assert (len(attacked), row["attack_version"]) == (4, "auto-v4")


@pytest.mark.parametrize("release", [FIRST])
def test_another_detector_does_not_inherit_its_results(attacked):
    other = art_od.as_detector(lambda x: write.service(x[..., ::-1].copy()), class_names=shapes.NAMES)
    other.name = "service"
    arguments = {**write.begun_runs()["stopped-own"], "victim": other, "data": "images"}
    in_the_folder = art_od.evaluate(**arguments, out="stopped-own").requested
    assert figures(in_the_folder) == figures(art_od.evaluate(**arguments).rows)
    assert len(attacked) == 8


@pytest.mark.parametrize(
    ("release", "name", "data", "settings"),
    [
        (FIRST, "patch", "images", write.PATCH),
        (SECOND, "patch", "training", write.PATCH),
        (SECOND, "hiding", "training", write.HIDING),
    ],
)
def test_a_patchs_training_goes_on(stored, name, data, settings):
    assert apricot.Patch.load(f"{name}.png").training["steps"] == 2
    patch = apricot.train_patch(write.SHAPES, data, "disc", steps=4, out=f"{name}.png", **settings)
    # Processors round differently, and Adam makes whole steps of a few gradients that are nearly zero.
    levels = 255 * np.abs(patch.pixels.flatten().numpy() - stored[f"{name} after 4 steps"])
    assert levels.mean() < 1 and np.quantile(levels, 0.95) < 2.5


@pytest.mark.parametrize("release", [SECOND])
def test_a_patch_test_gives_its_rates_again_in_its_old_folder(cli):
    before = results("patch-test")["rows"]
    assert cli(*write.PATCH_TEST.split())[0] == 0
    after = results("patch-test")["rows"]
    assert {row["test"] for row in before} == {"digital", "hiding"}
    for row in before:
        del row["created"]
    assert_kept(before, after)


@pytest.mark.parametrize(("release", "data"), [(FIRST, "images"), (SECOND, "small")])
def test_fitted_things_do_what_they_did(stored, rcnn, data):
    image = art_od.load_dataset(data)[0].image
    x = (image[None] / 255).numpy()
    universal = attacks.UniversalTOG(rcnn, file="tog-universal.safetensors")
    assert abs(universal.generate(x) - x).sum() == pytest.approx(stored["universal"], rel=1e-4)
    tuned = art_od.load_detector("tuned:tuned.safetensors,trust=true", device="cpu")
    assert tuned.predict(x)[0]["scores"][:5] == pytest.approx(stored["tuned"], abs=1e-4)
    errors = apricot.WindowAutoencoder().load("windows.safetensors").score(image)["reconstruction"]
    assert errors.mean() == pytest.approx(stored["windows"], rel=1e-3)


@pytest.mark.parametrize("release", [SECOND])
def test_a_fitted_defence_paints_what_it_did(stored):
    x = write.speckled("small")
    painted = defences.ColourResidual(file="colour-residual.safetensors")(x)[0] != x
    assert 0 < painted.sum() == stored["pixels painted"] < x.size
