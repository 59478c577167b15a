"""What `results.json` holds is what editors are told that it holds."""

import json
import typing

import pytest
from pydantic import ConfigDict, TypeAdapter

import art_od
from art_od.analyses.folder.result import Result
from tests.released import write

LISTS = ("rows", "worst_cases", "breaking_points", "corruptions", "scorecards", "remedies")


def assert_as_declared(name, entries):
    """No declared key is missing and no other is there, at any depth, and each value has its type."""
    adapter = TypeAdapter(typing.get_type_hints(Result)[name], config=ConfigDict(extra="forbid"))
    assert adapter.validate_python(entries, strict=True) == entries


@pytest.mark.parametrize(
    ("folder", "filled"),
    [
        ("rows", "worst_cases"),
        ("stopped", "rows"),
        ("video", "rows"),
        ("breaking", "breaking_points"),
        ("audit", "corruptions"),
        ("audit", "scorecards"),
        ("remedies", "remedies"),
    ],
)
def test_the_keys_of_each_list_are_the_declared_ones(cli, tmp_path, folder, filled):
    write.unpack("a6bbe26", tmp_path)
    assert cli("report", folder)[0] == 0
    content = json.loads((tmp_path / folder / "results.json").read_text())
    assert content[filled]
    for name in LISTS:
        assert_as_declared(name, content[name])


def test_a_row_from_python_has_them_too_even_if_it_failed(toy, toy_data):
    result = art_od.evaluate(toy, ["noise", "evaporate,max_iter=14"], toy_data, limit=2)
    assert [row["status"] for row in result.rows] == ["ok", "failed"]
    assert_as_declared("rows", result.rows)
    with pytest.raises(ValueError, match="undeclared"):
        assert_as_declared("rows", [{**result.rows[0], "undeclared": 1}])
