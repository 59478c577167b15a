"""What of an address may be written down."""

import re

import pytest

from art_od.core.addresses import public_spec, public_text
from art_od.core.files import slug

PLACE = "endpoint:https://example.org/v1/detect"


@pytest.mark.parametrize(
    "rest",
    [
        "?auth=s3cr3t",
        "?X-Amz-Date=1&X-Amz-Signature=s3cr3t",
        "?s3cr3t",
        "?s3cr3t=1",
        "#s3cr3t",
        ";jsessionid=s3cr3t",
        "?threshold=s3cr3t",
        "?key=a,b/s3cr3t",
        "?key=it's s3cr3t",
        "?next=https://example.org/?key=s3cr3t",
    ],
)
def test_only_what_is_known_to_be_harmless_stays(rest):
    shown = public_spec(f"{PLACE}{rest}&confidence=5,rate=2")
    assert re.fullmatch(rf"{PLACE}\?confidence=5&hidden-\w{{6}},rate=2", shown)
    assert public_spec(shown) == public_text(shown) == shown and "s3cr3t" not in slug(PLACE + rest)


def test_the_mark_tells_addresses_apart_and_is_the_same_in_prose():
    first, second = (public_spec(f"{PLACE}?model={name}") for name in "ab")
    assert first != second and public_text(f"'{PLACE}?model=a': it failed") == f"'{first}': it failed"


@pytest.mark.parametrize("spec", [PLACE, f"{PLACE}?threshold=0.1,label=a?b", "onnx:what?#1.onnx", "hf:me/mine@main"])
def test_other_specs_are_untouched(spec):
    assert public_spec(spec) == spec
