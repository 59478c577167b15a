"""No key or token of an endpoint is written down, or sent where it was not meant to go."""

import base64
import json
import logging
import socket
import sqlite3
import traceback
from contextlib import closing

import pytest

import art_od
from art_od import UsageError
from tests.estimators.services import TOKEN, ok, service
from tests.released import write


@pytest.mark.parametrize("api", ["huggingface", "roboflow"])
def test_the_token_is_written_nowhere(api, serve, cli, toy, toy_data, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("ART_OD_TOKEN", TOKEN)
    caplog.set_level(logging.DEBUG, "urllib3")
    echoing, _ = serve(lambda request, _: (400, {}, [f"{request.path} {request.headers['Authorization']}".encode()]))
    with socket.socket() as silent:  # Bound but not listening, so connections to it are refused.
        silent.bind(("127.0.0.1", 0))
        specs = [serve(service(toy, api))[0], echoing, f"endpoint:http://127.0.0.1:{silent.getsockname()[1]}/"]
        victims = [
            part for spec in specs for part in ("--victim", f"{spec},api={api},retries=1,token_env=ART_OD_TOKEN")
        ]
        options = ("--attack", "noise", "--data", toy_data, "--limit", 1, "--out", "run", "--debug")
        _, *printed = cli("evaluate", *victims, *options)
        for spec in specs:
            printed += cli("evaluate", "--victim", f"{spec},api={api},retries=1", *options)[1:]
    assert "answered 400" in "".join(printed) and "refused" in "".join(printed)
    written = [path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()]
    assert len(written) >= 3 and not any(b"s3cr3t" in each for each in (*written, f"{printed}{caplog.text}".encode()))


def spellings(secret):
    return [secret[::-1], secret.upper(), base64.b64encode(secret.encode()).decode(), secret.encode().hex()]


BOX = {"xmin": 1, "ymin": 1, "xmax": 9, "ymax": 9}
ECHO = " ".join(spellings("s3cr3t"))


@pytest.mark.parametrize("query", ["", "?auth=s3cr3t"])
@pytest.mark.parametrize(
    "reply",
    [
        (403, {}, [ECHO.encode()]),
        (200, {}, [ECHO.encode()]),
        (200, {"Transfer-Encoding": "chunked"}, [ECHO.encode()]),
        (403, {f"bad {ECHO}": ""}, []),
        ok([{"label": ECHO, "score": 1, "box": BOX}]),
        ok([{"label": "cat", "score": ECHO, "box": BOX}]),
        ok([{"label": "cat", "score": 1, "box": BOX | {"xmin": ECHO}}]),
    ],
)
def test_no_reply_is_quoted_where_it_could_repeat_a_secret(serve, photo, monkeypatch, caplog, query, reply):
    monkeypatch.setenv("ART_OD_TOKEN", "" if query else "s3cr3t")
    caplog.set_level(logging.DEBUG)
    spec, _ = serve(lambda *_: reply)
    with pytest.raises(UsageError) as raised:
        art_od.load_detector(f"{spec}{query},retries=0").predict(photo)
    written = "".join(traceback.format_exception(raised.value)) + caplog.text
    assert not any(each in written for each in ("s3cr3t", *spellings("s3cr3t")))


def test_mistakes_do_not_repeat_an_address(serve, cli, tmp_path):
    spec, seen = serve(lambda *_: ok([]))
    keyed = f"{spec}?jwt=s3cr3t"
    logins = [spec.replace("//", f"//{login}@") for login in ("me:s3cr3t", ":s3cr3t", "s3cr3t", "me:#s3cr3t")]
    mistyped = [keyed.replace(*change) for change in (("endpoint:", ""), ("http://", ""), ("endpoint", "endpont"))]
    options = [f"{keyed},{each}" for each in ("s3cr3t=", "rate=x", "rate=1,rate=2", "token_env=s3cr3t")]
    commands = [("--victim", each) for each in (*logins, *mistyped, *options)]
    for command in (*commands, ("--victim", spec, keyed), ("--victim", spec, "--data", keyed), (f"--vitcim={keyed}",)):
        status, *printed = cli("evaluate", *command, "--attack", "noise", "--debug")
        assert status == 2 and "s3cr3t" not in "".join(printed) and not seen and not (tmp_path / "runs").exists()


def everything_in(folder):
    """The names and the content of its files."""
    return b"".join(bytes(path) + (path.read_bytes() if path.is_file() else b"") for path in folder.rglob("*"))


@pytest.mark.parametrize("label", ["", ",label=mine"])
def test_a_key_in_the_address_is_sent_and_written_nowhere(serve, cli, toy, toy_data, tmp_path, label):
    spec, seen = serve(service(toy))
    victim = f"--victim={spec}?X-Amz-Signature=s3cr3t{label}"
    status, *printed = cli("evaluate", victim, "--attack", "noise", "--data", toy_data, "--limit", 1, "--save-images")
    (folder,) = (tmp_path / "runs").iterdir()
    printed += cli("report", folder)[1:]
    assert status == 0 and seen[0].path.endswith("Signature=s3cr3t")
    assert "hidden-" in (folder / "report.html").read_text("utf-8")
    assert b"s3cr3t" not in everything_in(tmp_path / "runs") and "s3cr3t" not in "".join(printed)


def test_a_study_stores_no_key(serve, cli, toy, toy_data, tmp_path):
    spec, _ = serve(service(toy))
    study = {"format": 1, "title": "T", "detectors": {"mine": f"{spec}?jwt=s3cr3t"}, "victims": "mine"}
    (tmp_path / "study.yaml").write_text(json.dumps(study | {"attacks": {"chance": "noise"}, "images": 1}))
    assert cli("study", "study.yaml", "--data", toy_data, "--out", "run")[0] == 0
    assert b"s3cr3t" not in everything_in(tmp_path / "run")


def test_a_token_goes_to_one_server_only(serve, toy, toy_data, monkeypatch):
    (first, seen_by_first), (second, seen_by_second) = serve(service(toy)), serve(service(toy))
    monkeypatch.setenv("ART_OD_TOKEN", TOKEN)
    for others in ({"score_on": second}, {"surrogates": second}, {"score_on": art_od.load_detector(second)}):
        with pytest.raises(UsageError, match=r"ART_OD_TOKEN would be sent to .* and .*token_env="):
            art_od.evaluate(first, "noise", toy_data, **others)
    assert not seen_by_first and not seen_by_second
    art_od.evaluate([first, f"{second},token_env=none"], "noise", toy_data, limit=1)
    assert {each.headers["Authorization"] for each in seen_by_first} == {f"Bearer {TOKEN}"}
    assert {each.headers["Authorization"] for each in seen_by_second} == {None}


def test_the_report_of_an_earlier_folder_does_not_repeat_its_key(cli, tmp_path):
    write.unpack("a6bbe26", tmp_path)
    address = "http://127.0.0.1:9/detect?auth=s3cr3t"
    with closing(sqlite3.connect(tmp_path / "rows" / "run.sqlite")) as database, database:
        for table, column in (("rows", "facts"), ("documents", "body")):
            change = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
            database.execute(change, (write.SHAPES, f"endpoint:{address}"))
        error = f"{address}: it answered 403: bad key {spellings('s3cr3t')[2]} in /detect?auth=s3cr3t"
        database.execute("UPDATE rows SET error = ? WHERE rowid = 2", (error,))
    assert (tmp_path / "rows" / "run.sqlite").read_bytes().count(b"--victim endpoint:" + address.encode())
    status, *printed = cli("report", "rows", "--out", "new")
    written = everything_in(tmp_path / "new") + "".join(printed).encode()
    assert status == 0 and b"detect?hidden-" in written
    assert b"s3cr3t" not in written and spellings("s3cr3t")[2].encode() not in written
