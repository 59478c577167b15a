import csv
import json
import re
from pathlib import Path

import pytest
import yaml

from art_od.analyses.studies.study_file import built_in_studies, read_study
from art_od.run.workers.models import Models


@pytest.fixture
def study(tmp_path, toy_spec, toy_data):
    """Writes a study of three toy detectors, with some keys changed, and returns its path."""

    def write(**changes):
        content = {
            "format": 1,
            "title": "Toys",
            "data": str(toy_data),
            "detectors": {name: f"{toy_spec},seed={seed}" for seed, name in enumerate("ABC")},
            "victims": "A",
            "attacks": {"TOG": "tog-untargeted"},
            **changes,
        }
        (tmp_path / "toys.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
        return tmp_path / "toys.yaml"

    return write


def run(cli, path, table=1):
    status, _, errors = cli("study", path, "--out", "run")
    assert (status, errors, cli("report", "run")[0]) == (0, "", 0)
    with Path(f"run/tables/study-{table}.csv").open(encoding="utf-8-sig", newline="") as file:
        return json.loads(Path("run/results.json").read_text())["rows"], list(csv.DictReader(file))


def test_effectiveness_sets_published_figures_beside_ours(cli, study):
    published = [
        {"victim": "A", "attack": "TOG", "queries": 1, "ap50": 45.5},
        {"victim": "A", "attack": "clean", "ap50": 58},
    ]
    attacks = {"TOG": "tog-untargeted", "CAT": {"spec": "cat,steps=1", "surrogates": ["B", "victim"]}}
    rows, table = run(cli, study(queries=[10, 1], attacks=attacks, published=published, images=2, train_data="rest"), 2)
    assert [(line["Attack"], line["Published AP50"], line["Published clean"]) for line in table] == [
        ("TOG", "45.5", "58.0"),
        ("CAT †", "", "58.0"),
    ]
    assert float(table[0]["Drop %"]) == rows[2]["ap50_drop"]
    assert (rows[2]["queries_max"], rows[2]["images"]) == (1, 2)
    assert Path("run/report.html").read_text().count("<figcaption>A: AP50 and its drop by queries") == 1


@pytest.mark.slow
def test_cross_model_tries_every_pair(cli, study):
    attacks = {"EBAD": {"spec": "ebad,steps=1", "surrogates": "each"}}
    rows, table = run(cli, study(design="cross-model", victims=["A", "B", "C"], attacks=attacks, queries=1))
    assert [row["standard"] for row in rows] == [victim != surrogate for victim in "ABC" for surrogate in "ABC"]
    drops = [row["ap50_drop"] for row in rows[:3]]
    assert [float(table[0][name]) for name in ("A", "B", "C", "Mean", "Black-box mean")] == pytest.approx(
        [*drops, sum(drops) / 3, sum(drops[1:]) / 2]
    )


def test_transferability_holds_one_scorer_at_a_time(cli, study, monkeypatch):
    held, get = [], Models.get
    monkeypatch.setattr(
        Models, "get", lambda self, *args, **kwargs: (get(self, *args, **kwargs), held.append(len(self._loaded)))[0]
    )
    attacks = {"TOG": "tog-vanishing", "Universal": "tog-universal,epochs=1"}
    path = study(
        design="transferability",
        attacks=attacks,
        transfer={"backbones": "B", "models": ["B", "C"]},
        images=2,
        train_data="rest",
    )
    rows, kinds = run(cli, path, 3)
    assert max(held) == 1
    assert len(list(Path("run/images").iterdir())) == 2
    assert [(bool(line["No transfer"]), bool(line["Across images"])) for line in kinds] == [
        (True, False),
        (False, True),
    ]
    assert list(kinds[0])[-2:] == ["Across backbones", "Across models"]
    assert [row["victim"] for row in rows] == list("ABCABC")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"victms": "A"}, "victms: unknown key 'victms'; did you mean 'victims'"),
        ({"victims": ["A", "D"]}, "victims: unknown detector 'D'"),
        ({"queries": [10, "many"]}, "queries.1: input should be a valid integer"),
        ({"epsilon": 0.03}, "epsilon: epsilon is in 8-bit levels"),
        ({"attacks": {"X": "tog-untargetted"}}, "attacks.X: unknown attack"),
        ({"attacks": {"X": "ebad"}}, "attacks.X.surrogates: "),
        ({"attacks": {"X": {"spec": "ebad", "surrogate": "B"}}}, "attacks.X.surrogate: unknown key"),
        ({"attacks": {"X": {"spec": "cat", "surrogates": "B"}}}, "train_data: X learns"),
        ({"detectors": {"A": "hf:a/b,revison=1"}}, "detectors.A: .*did you mean 'revision'"),
        ({"format": 2}, "format: this art-od reads up to 1"),
        ({"data": None}, "data: name the images"),
    ],
)
def test_a_mistake_is_named_by_its_key_before_any_model_loads(cli, study, monkeypatch, changes, cause):
    monkeypatch.setattr("art_od.run.workers.models.load_for_protocol", lambda *_: pytest.fail("a model was loaded"))
    status, _, errors = cli("study", study(**changes))
    assert (status, errors.count("\n")) == (2, 1)
    assert re.search(f"toys.yaml: {cause}", errors)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(study, encoding):
    path = study()
    expected = read_study(path)
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert read_study(path) == expected


def test_a_repeated_key_is_refused(cli, study):
    path = study()
    path.write_text(path.read_text() + "  TOG: noise\n")
    assert "the key 'TOG' is given twice" in cli("study", path)[2]


def test_dry_run_lists_rows_and_downloads_and_writes_nothing(cli, study):
    status, output, _ = cli("study", study(detectors={"A": "hf:facebook/detr-resnet-101"}, epsilon=[2, 4]), "--dry-run")
    assert (status, "2 rows" in output, "huggingface.co/facebook/detr-resnet-101" in output) == (0, True, True)
    assert not Path("runs").exists()


def test_the_surveys_studies_have_its_sizes(cli):
    studies = {name: read_study(path) for name, path in built_in_studies().items()}
    sizes = {name: (len(study.trials()), len(study.score_on), study.images) for name, study in studies.items()}
    assert (sizes["effectiveness"], sizes["cross-model"], sizes["transferability"]) == (
        (32, 0, 5000),
        (49, 0, 500),
        (4, 23, 5000),
    )
    assert yaml.safe_load(cli("study", "cross-model", "--show")[1])["design"] == "cross-model"
