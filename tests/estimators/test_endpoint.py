"""`endpoint:` against real servers on loopback."""

import base64
import io
import json
import logging
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from PIL import Image

import art_od
from art_od import UsageError
from art_od.analyses.evaluation.remarks import remarks
from art_od.analyses.folder.measure import FolderFigures
from art_od.results.store import open_store

TOKEN = "s3cr3t/t0ken+"


@pytest.fixture
def serve(monkeypatch):
    """Starts a server whose `answer(request, body)` gives a status, headers and chunks; gives its spec and requests."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("ART_OD_TOKEN", raising=False)
    servers = []

    def start(answer):
        seen = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.arrived = time.monotonic()
                seen.append(self)
                status, headers, chunks = answer(self, self.rfile.read(int(self.headers["Content-Length"])))
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                for chunk in chunks:
                    self.wfile.write(chunk)

            def log_message(self, *_):
                pass

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.handle_error = lambda *_: None  # The client hangs up on purpose.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return f"endpoint:http://127.0.0.1:{server.server_port}/detect", seen

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def ok(content):
    return 200, {"Content-Type": "application/json"}, [json.dumps(content).encode()]


def service(detector, api="huggingface", threshold=0.005):
    """Replies as each service's documents show them."""

    def answer(request, body):
        picture = Image.open(io.BytesIO(base64.b64decode(body, validate=True) if api == "roboflow" else body))
        assert picture.format == "PNG"
        (found,) = detector.predict(np.float32(picture).transpose(2, 0, 1)[None] / 255)
        rows = zip(found["boxes"].tolist(), found["labels"], found["scores"].tolist(), strict=True)
        rows = [(box, detector.class_names[label], score) for box, label, score in rows if score > threshold]
        if api == "torchserve":
            return ok([{name: box, "score": score} for box, name, score in rows])
        if api == "huggingface":
            keys = ("xmin", "ymin", "xmax", "ymax")
            return ok([{"score": s, "label": name, "box": dict(zip(keys, box, strict=True))} for box, name, s in rows])
        boxes = [
            {"x": (a + c) / 2, "y": (b + d) / 2, "width": c - a, "height": d - b, "confidence": score, "class": name}
            for (a, b, c, d), name, score in rows
        ]
        return ok({"image": {"width": picture.width, "height": picture.height}, "predictions": boxes})

    return answer


@pytest.mark.parametrize("api", ["huggingface", "roboflow", "torchserve"])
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


@pytest.mark.parametrize("api", ["huggingface", "roboflow"])
def test_the_token_is_written_nowhere(api, serve, cli, toy, toy_data, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("ART_OD_TOKEN", TOKEN)
    caplog.set_level(logging.DEBUG, "urllib3")
    echoing, _ = serve(lambda request, _: (400, {}, [f"{request.path} {request.headers['Authorization']}".encode()]))
    with socket.socket() as silent:  # Bound but not listening, so connections to it are refused.
        silent.bind(("127.0.0.1", 0))
        specs = [serve(service(toy, api))[0], echoing, f"endpoint:http://127.0.0.1:{silent.getsockname()[1]}/"]
        victims = [part for spec in specs for part in ("--victim", f"{spec},api={api},retries=1")]
        options = ("--attack", "noise", "--data", toy_data, "--limit", 1, "--out", "run", "--debug")
        _, *printed = cli("evaluate", *victims, *options)
        for spec in specs:
            printed += cli("evaluate", "--victim", f"{spec},api={api},retries=1", *options)[1:]
    assert "answered 400" in "".join(printed) and "refused" in "".join(printed)
    written = [path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()]
    assert len(written) >= 3 and not any(b"s3cr3t" in each for each in (*written, f"{printed}{caplog.text}".encode()))


def test_an_address_with_a_secret_is_refused_unrepeated(serve, cli, tmp_path):
    spec, seen = serve(lambda *_: ok([]))
    logins = [spec.replace("//", f"//{user}:s3cr3t@") for user in ("me", "")]
    for given in (f"{spec}?api_key=s3cr3t", *logins, f"{spec},token_env=s3cr3t"):
        status, *printed = cli("evaluate", "--victim", given, "--attack", "noise")
        assert status == 2 and "s3cr3t" not in "".join(printed) and not seen and not (tmp_path / "runs").exists()
