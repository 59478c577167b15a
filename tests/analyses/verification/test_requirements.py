"""A mistake in the requirements is refused before any work, with its line."""

import pytest

import art_od
from art_od.analyses.verification.requirements import read_requirements
from tests.analyses import street

GOOD = """format: 1
title: Door camera
confidence: 0.4
requirements:
  - name: People at night
    measure: recall
    classes: [person]
    sizes: [medium, large]
    where: {time: night}
    at_least: 60
  - name: Rain
    measure: precision
    under:
      corruption: rain
      severity: 3
    keeps: 70
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("title", "titel", "line 2: unknown key 'titel'; did you mean 'title'"),
        ("at_least", "atleast", "line 10: unknown key 'atleast'; did you mean 'at_least'"),
        ("severity", "severty", "line 15: unknown key 'severty'; did you mean 'severity'"),
        ("recall", "recal", "line 6: unknown measure 'recal'; did you mean 'recall'"),
        ("[person]", "\n      - car\n      - persn", "line 9: unknown class 'persn'; did you mean 'person'"),
        ("large", "larg", "line 8: unknown size 'larg'; did you mean 'large'"),
        ("time:", "tiem:", "line 9: unknown tag 'tiem'; did you mean 'time'"),
        ("time: night", "time: nihgt", "line 9: unknown value of time 'nihgt'; did you mean 'night'"),
        ("corruption: rain", "corruption: rian", "line 13: unknown corruption 'rian'; did you mean 'rain'"),
        (
            "corruption: rain\n      severity: 3",
            "attack: noize",
            "line 13: unknown attack 'noize'; did you mean 'noise'",
        ),
        ("severity: 3", "severity: 6", "line 13: a severity is a whole number from 1 to 5"),
        ("severity: 3", "rms: 3", "line 13: rms does not go with a corruption"),
        ("corruption: rain", "attack: noise", "line 13: severity goes with a corruption"),
        ("at_least: 60", "at_least: 0.6", "line 10: at_least is in percent; for a share of 0.6 write 60"),
        ("at_least: 60", "at_least: 160", "line 10: at_least is in percent"),
        ("at_least: 60", "at_least: nan", "line 10: at_least: input should be a finite number"),
        ("at_least: 60", "at_least:", "line 10: at_least is empty"),
        ("at_least: 60", "keeps: 60", "line 10: keeps is a percentage of the clean figure, so it needs a threat"),
        ("at_least: 60", "at_least: 60\n    at_least: 6", "line 11: the key 'at_least' is given twice"),
        ("    at_least: 60\n", "", "line 5: 'People at night' needs exactly one of"),
        ("precision", "false_alarms", "line 16: keeps is for recall"),
        ("[person]", "[]", "line 7: classes is empty"),
        ("{time: night}", "night", "line 9: where must hold keys with their values"),
        ("name: Rain", "name: People at night", "line 11: two requirements are called"),
        ("confidence: 0.4", "confidence: 40", "line 3: confidence: input should be less than 1"),
        ("confidence: 0.4", "", "line 6: recall depends on the score threshold"),
        ("format: 1", "format: 2", "line 1: this art-od reads format 1"),
        ("format: 1", "", "the key format is missing"),
        (GOOD, "", "it must hold the keys format and requirements"),
        (GOOD, "format: 1\nrequirements: []", "line 2: requirements is empty"),
        ("[person]", "[person", "not valid YAML"),
    ],
)
def test_a_mistake_is_named_with_its_line(data, tags, tmp_path, old, new, message):
    file, calls = tmp_path / "r.yaml", []
    file.write_text(GOOD.replace(old, new, 1))
    with pytest.raises(art_od.UsageError) as refusal:
        art_od.verify(file, street.detector(calls=calls), data, tags=tags, out=tmp_path / "run")
    assert message in str(refusal.value) and str(refusal.value).startswith(str(file))
    assert not calls and not (tmp_path / "run").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "plain.yaml").write_text(GOOD)
    (tmp_path / "windows.yaml").write_text(GOOD, encoding, newline="\r\n")
    assert read_requirements(tmp_path / "windows.yaml").listed == read_requirements(tmp_path / "plain.yaml").listed


def test_values_stay_as_they_were_typed_and_anchors_share_them(tmp_path):
    (tmp_path / "r.yaml").write_text(
        "format: 1\nrequirements:\n"
        "  - &first {name: 1, measure: recall, where: {land: no, at: [12:30, 010]},\n"
        "    under: {epsilon: 4/255}, keeps: 5}\n"
        "  - {<<: *first, name: 2}\n"
    )
    first, second = read_requirements(tmp_path / "r.yaml").listed
    assert first.where == second.where == {"land": ["no"], "at": ["12:30", "010"]} and first.under.epsilon == [4]


def test_input_past_the_limits_is_refused(tmp_path):
    many = [{"name": str(number), "measure": "recall", "at_least": 5} for number in range(1001)]
    with pytest.raises(art_od.UsageError, match="1,001 requirements, and the limit is 1,000"):
        read_requirements({"format": 1, "requirements": many})
    (tmp_path / "r.yaml").write_text(GOOD + "#" * 2**20)
    with pytest.raises(art_od.UsageError, match="over the limit of 1 MiB"):
        read_requirements(tmp_path / "r.yaml")


def test_options_that_would_contradict_the_file_are_refused(verify, tmp_path):
    for keywords, message in [
        ({"confidence": 0.5}, "line 2: confidence is 0.4 here and 0.5 in the call"),
        ({"classes": "car"}, "names its own classes"),
        ({"junit": tmp_path / "r.yaml"}, "must end in .xml"),
        ({"tags": None}, "the data has no tags.*--tags"),
    ]:
        with pytest.raises(art_od.UsageError, match=message):
            verify({"where": {"time": "day"}, "at_least": 5}, **keywords)
