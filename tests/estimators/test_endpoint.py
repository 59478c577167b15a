"""`endpoint:` against real servers on loopback."""

import json
import time
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest

import art_od
from art_od import UsageError
from art_od.analyses.evaluation.remarks import remarks
from art_od.analyses.folder.measure import FolderFigures
from art_od.estimators.adapters import http_client
from art_od.results.store import open_store
from tests.estimators.services import TOKEN, ok, service


@pytest.mark.parametrize("api", ["huggingface", "raw", "roboflow", "torchserve"])
def test_each_protocol_gives_the_detectors_own_predictions(api, serve, toy, photo, monkeypatch):
    monkeypatch.setenv("MY_KEY", TOKEN)
    spec, seen = serve(service(toy, api))
    detector = art_od.load_detector(f"{spec},api={api},token_env=MY_KEY,classes={','.join(toy.class_names)}")
    for key, expected in toy.predict(photo)[0].items():
        np.testing.assert_allclose(detector.predict(photo)[0][key], expected, atol=1e-3)
    if api == "roboflow":
        assert parse_qs(urlsplit(seen[0].path).query) == {"api_key": [TOKEN], "confidence": ["1"]}
    else:
        assert seen[0].headers["Authorization"] == f"Bearer {TOKEN}"


@pytest.mark.slow
def test_a_darknet_model_behind_an_endpoint_has_its_own_ap(serve, small_yolo, coco):
    spec, _ = serve(service(small_yolo))
    remote, own = art_od.evaluate([spec, small_yolo], "noise", coco, limit=20).requested
    assert remote["clean"]["ap50"] == pytest.approx(own["clean"]["ap50"], abs=0.01) and own["clean"]["ap50"] > 20


def test_a_retry_is_no_query_and_the_row_notes_the_lowest_score(serve, toy, toy_data):
    answer = service(toy, threshold=0.4)
    spec, seen = serve(lambda *call: (503, {}, [b"busy"]) if len(seen) % 2 else answer(*call))
    (row,) = art_od.evaluate(spec, "prfa", toy_data, limit=1).rows
    assert row["status"] == "ok" and 0 < row["queries_max"] <= 10 and len(seen) > 2 * row["queries_max"]
    assert row["lowest_score"] > 0.4 and any(f"seen was {row['lowest_score']:.3g}" in note for note in row["notes"])


def test_the_threshold_is_remarked_on_once_with_the_lowest_score_of_all_rows(serve, toy, toy_data):
    spec, _ = serve(service(toy, threshold=0.4))
    sweep = [art_od.Protocol(epsilon=levels) for levels in (4, 30, 60)]
    rows = art_od.evaluate(spec, "noise", toy_data, protocol=sweep, out=toy_data.parent / "run").rows
    with open_store(toy_data.parent / "run") as store:
        (remark,) = (each for each in remarks(FolderFigures.read(store).rows) if "own score threshold" in each)
    scores = {f"{row['lowest_score']:.3g}" for row in rows}
    assert len(scores) > 1 and remark.endswith(f"seen was {min(scores, key=float)}.")


def test_retries_are_bounded_and_wait_as_they_are_told(serve, photo):
    spec, seen = serve(lambda *_: (429, {"Retry-After": "1"}, [b"slow down"]))
    with pytest.raises(UsageError, match="429 after 1 retries: slow down"):
        art_od.load_detector(f"{spec},retries=1").predict(photo)
    assert len(seen) == 2 and seen[1].arrived - seen[0].arrived >= 1


def test_the_rate_limit_holds_for_retries_too(serve, photo):
    spec, seen = serve(lambda *_: (500, {}, []) if len(seen) == 1 else ok([]))
    started = time.monotonic()
    art_od.load_detector(f"{spec},rate=5").predict(np.concatenate([photo] * 3))
    assert len(seen) == 4 and seen[-1].arrived - started >= 0.6


@pytest.fixture
def waits(monkeypatch):
    """The pauses that the client would make."""
    asked = []
    clock = SimpleNamespace(sleep=lambda s: s and asked.append(s), monotonic=time.monotonic, time=lambda: 0)
    monkeypatch.setattr(http_client, "time", clock)
    return asked


@pytest.mark.parametrize(
    ("first", "wait"),
    [
        ((429, {"Retry-After": "0.25"}, []), 0.25),
        ((503, {"Retry-After": "Thu, 01 Jan 1970 00:00:07 GMT"}, []), 7),
        ((503, {"Retry-After": "9999"}, []), 120),
        *(((429, {"Retry-After": odd}, []), 0.5) for odd in ("soon", "-1", "nan")),
        ((200, {"Content-Length": "99"}, [b"[]"]), 0.5),
        ((200, {}, [b'[{"lab']), 0.5),
        ((200, {"Transfer-Encoding": "chunked"}, [b"9\r\n[]"]), 0.5),
        (None, 0.5),
    ],
)
def test_a_passing_fault_is_retried(serve, photo, waits, first, wait):
    spec, seen = serve(lambda *_: first if len(seen) == 1 else ok([]))  # With `None`, the server hangs up.
    art_od.load_detector(spec).predict(photo)
    assert (len(seen), waits) == (2, [wait])


def test_a_cold_start_is_waited_for_and_a_broken_service_is_not(serve, photo, waits):
    art_od.load_detector(serve(lambda *_: (503, {}, []) if sum(waits) < 180 else ok([]))[0]).predict(photo)
    for status, seconds in ((500, 7.5), (503, 191.5)):
        waits.clear()
        with pytest.raises(UsageError, match=f"{status} after"):
            art_od.load_detector(serve(lambda *_, status=status: (status, {}, []))[0]).predict(photo)
        assert sum(waits) == seconds


@pytest.mark.parametrize(("query", "asked"), [("", 0.005), ("?threshold=0.3", 0.3)])
def test_hugging_face_is_asked_for_low_scores(serve, photo, query, asked):
    sent = []
    spec, _ = serve(lambda _, body: sent.append(json.loads(body)["parameters"]) or ok([]))
    detector = art_od.load_detector(spec + query)
    detector.predict(photo)
    assert (sent, detector.name) == ([{"threshold": asked}], spec + query)


def test_a_server_that_takes_only_the_image_is_sent_that_from_then_on(serve, photo):
    spec, seen = serve(lambda _, body: ok([]) if body.startswith(b"\x89PNG") else (415, {}, []))
    art_od.load_detector(spec).predict(np.concatenate([photo] * 2))
    assert [each.headers["Content-Type"] for each in seen] == ["application/json", "image/png", "image/png"]


def dripping(*_):
    return 200, {}, (time.sleep(0.05) or b" " for _ in range(100))


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda *_: time.sleep(1) or ok([]), "timed out"),
        (dripping, "timed out"),
        (lambda *_: (200, {}, (b" " * 2**20 for _ in range(100))), "larger than 10 MB"),
        (lambda *_: (200, {}, [b"<html>sign in</html>"]), "not JSON: <html>sign in"),
        (lambda *_: (302, {"Location": "/elsewhere"}, []), "302 .redirects are not followed"),
        (lambda *_: (401, {}, []), "401 .the token comes from"),
        (lambda *_: ok({"predictions": []}), "not a list of label, score and box.*api="),
        (
            lambda *_: ok([{"label": "cat", "score": 90, "box": {"xmin": 1, "ymin": 1, "xmax": 9, "ymax": 9}}]),
            "between 0 and 1",
        ),
        (
            lambda *_: ok([{"label": "cat", "score": 1, "box": {"xmin": 0, "ymin": 0, "xmax": 0.5, "ymax": 1}}]),
            "as shares",
        ),
        (
            lambda *_: ok([{"label": "yak", "score": 1, "box": {"xmin": 1, "ymin": 1, "xmax": 9, "ymax": 9}}]),
            "'yak'.*classes=",
        ),
    ],
)
def test_a_bad_reply_is_named(serve, photo, answer, message):
    spec, seen = serve(answer)
    with pytest.raises(UsageError, match=message):
        art_od.load_detector(f"{spec},timeout=0.4,retries=0").predict(photo)
    assert len(seen) == 1
