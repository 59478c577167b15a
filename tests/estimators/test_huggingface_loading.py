"""Loading from folders, from memory and from a hub that this file serves on the loopback address."""

import copy
import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import constants
from safetensors.torch import load_file, save_file

from art_od import evaluate
from art_od.core.errors import UsageError
from art_od.estimators.huggingface import from_module, load
from tests.estimators.huggingface_models import CLASSES, FAMILIES, tiny

IMAGE = np.random.default_rng(0).random((1, 3, 53, 75), np.float32)


def saved(family, folder):
    for part in tiny(family):
        part.save_pretrained(folder)
    return str(folder)


def as_pickle(folder, **extras):
    torch.save({**load_file(folder / "model.safetensors"), **extras}, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def refusal(target, **options):
    with pytest.raises(UsageError) as caught:
        load(str(target), **options)
    message = str(caught.value)
    assert message.startswith(f"hf:{target}: ")
    assert "\n" not in message
    assert len(message) - len(str(target)) < 200
    return message


@pytest.mark.parametrize("family", FAMILIES)
def test_a_saved_folder_loads_in_silence_and_predicts_the_same(family, tmp_path, capfd, caplog, recwarn):
    model, processor = tiny(family)
    folder = saved(family, tmp_path)
    capfd.readouterr(), caplog.clear(), recwarn.clear()
    detector = load(folder, classes=",".join(CLASSES))
    assert (tuple(capfd.readouterr()), caplog.text, len(recwarn)) == (("", ""), "", 0)
    expected = from_module(model, class_names=CLASSES, processor=processor).predict(IMAGE)[0]
    for name, value in detector.predict(IMAGE)[0].items():
        np.testing.assert_allclose(value, expected[name], atol=1e-3)
    assert load.downloads(folder) == []


def test_the_fingerprint_follows_the_configuration_and_not_the_folder(tmp_path):
    first, second = (load(saved("detr", tmp_path / name)) for name in "ab")
    assert first.fingerprint == second.fingerprint
    second.model.config.giou_loss_coefficient = 7
    assert first.fingerprint != second.fingerprint


@pytest.mark.parametrize("family", ["yolos", "owlv2"])
def test_a_module_finds_the_processor_saved_beside_it(family, tmp_path):
    model, processor = tiny(family)
    reloaded = type(model).from_pretrained(saved(family, tmp_path))
    assert from_module(reloaded).processor.size == getattr(processor, "image_processor", processor).size


def test_a_model_without_processor_settings_gets_the_familys_default(tmp_path):
    model, _ = tiny("rt_detr_v2")
    model.save_pretrained(tmp_path)
    for detector in (from_module(model), load(str(tmp_path))):
        assert dict(detector.processor.size) == {"height": 640, "width": 640}
        assert detector.class_names == tuple(CLASSES)


def test_a_half_precision_module_is_copied():
    model, processor = tiny("yolos")
    half = copy.deepcopy(model).half()
    assert len(from_module(half, processor=processor).predict(IMAGE)[0]["boxes"])
    assert half.dtype == torch.float16


def test_modules_that_cannot_work_are_refused():
    model, processor = tiny("detr")
    with pytest.raises(UsageError, match="DetrModel is not a detector"):
        from_module(model.model)
    with pytest.raises(UsageError, match="3 classes, but 1 names"):
        from_module(model, class_names=["cat"])
    with pytest.raises(UsageError, match="resample is 0"):
        from_module(model, processor=type(processor)(resample=0))
    with pytest.raises(UsageError, match="do_center_crop"):
        from_module(model, processor=type(processor)(do_center_crop=True))
    with pytest.raises(UsageError, match="without its tokenizer"):
        from_module(tiny("owlvit")[0])


def test_folders_that_cannot_work_are_refused(tmp_path):
    assert "no such folder" in refusal(tmp_path / "absent")
    assert "config.json" in refusal(tmp_path)
    transformers.BertConfig().save_pretrained(tmp_path)
    assert "'bert' is not supported" in refusal(tmp_path)
    tiny("owlvit")[0].save_pretrained(tmp_path / "owl")
    assert "without its tokenizer" in refusal(tmp_path / "owl")
    Path(saved("yolos", tmp_path / "yolos"), "preprocessor_config.json").write_text("{")
    assert "JSON" in refusal(tmp_path / "yolos")


@pytest.mark.parametrize("damage", ["missing", "resized"])
def test_a_checkpoint_without_fitting_head_weights_is_refused(damage, tmp_path):
    path = Path(saved("detr", tmp_path), "model.safetensors")
    weights = load_file(path)
    head = weights.pop("class_labels_classifier.weight")
    save_file(weights if damage == "missing" else {**weights, "class_labels_classifier.weight": head[:2]}, path)
    assert "class_labels_classifier.weight, which would be random" in refusal(tmp_path)


def test_a_pickle_that_holds_objects_needs_consent(tmp_path):
    fingerprint = load(saved("yolos", tmp_path), trust_pickle=True).fingerprint
    as_pickle(tmp_path, note=SimpleNamespace())
    assert "trust_pickle=true" in refusal(tmp_path)
    assert load(str(tmp_path), trust_pickle=True).fingerprint == fingerprint


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub whose one repository, `me/model`, is the folder `hub.folder`; and an empty cache."""
    folder, requests = tmp_path / "repository", []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            repository, _, rest = self.path.partition("/resolve/")
            revision, _, name = rest.partition("/")
            body, fault = b"", None
            if repository != "/me/model":
                fault = "RepoNotFound"
            elif revision not in ("main", "0" * 40):
                fault = "RevisionNotFound"
            elif (folder / name).is_file():
                body = (folder / name).read_bytes()
            else:
                fault = "EntryNotFound"
            self.send_response(404 if fault else 200)
            headers = {"X-Repo-Commit": "0" * 40, "ETag": hashlib.sha256(body).hexdigest(), "Content-Length": len(body)}
            for key, value in (headers | ({"X-Error-Code": fault} if fault else {})).items():
                self.send_header(key, str(value))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", address)
        yield SimpleNamespace(folder=folder, requests=requests, server=server)
        server.shutdown()


def test_downloads_lists_what_loading_fetches(hub, capfd):
    saved("yolos", hub.folder)
    listed = [address.rpartition("/")[2] for address in load.downloads("me/model", classes="a,b,c")]
    assert hub.requests == []
    capfd.readouterr()
    load("me/model")
    assert tuple(capfd.readouterr()) == ("", "")
    assert sorted(listed) == sorted(path.name for path in Path(constants.HF_HUB_CACHE).glob("*/snapshots/*/*"))
    assert load.downloads("me/model") == []


def test_a_repository_without_safetensors_starts_no_conversion(hub, monkeypatch):
    saved("yolos", hub.folder)
    as_pickle(hub.folder)
    (hub.folder / "preprocessor_config.json").unlink()
    started, start = [], threading.Thread.start
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr(
        threading.Thread, "start", lambda self: started.append(self) if "conversion" in self.name else start(self)
    )
    assert load("me/model").processor.size["shortest_edge"] == 800
    assert started == []
    assert "DISABLE_SAFETENSORS_CONVERSION" not in os.environ


def test_the_hubs_refusals_name_their_cause(hub):
    hub.folder.mkdir()
    (hub.folder / "config.json").write_text(json.dumps({"model_type": "newer_detr"}))
    assert "no such folder or hub repository" in refusal("me/other")
    assert "no such revision" in refusal("me/model", revision="v2")
    assert "'newer_detr' is not supported" in refusal("me/model")


def test_without_a_network_the_cache_serves_and_the_rest_is_one_line(hub, monkeypatch, capfd):
    saved("yolos", hub.folder)
    fingerprint = load("me/model").fingerprint
    hub.server.shutdown()
    hub.server.server_close()
    monkeypatch.setattr("time.sleep", lambda _: None)
    capfd.readouterr()
    assert load("me/model").fingerprint == fingerprint
    assert "the hub cannot be reached" in refusal("me/other")
    assert tuple(capfd.readouterr()) == ("", "")


def test_a_missing_processor_is_a_warning_in_the_row(tmp_path, toy_data):
    whole, bare = saved("rt_detr", tmp_path / "whole"), tmp_path / "bare"
    tiny("rt_detr")[0].save_pretrained(bare)
    rows = evaluate([f"hf:{bare}", f"hf:{whole}"], "noise", f"folder:{toy_data}", limit=1).requested
    assert ["without its image processor" in " ".join(row["warnings"]) for row in rows] == [True, False]
