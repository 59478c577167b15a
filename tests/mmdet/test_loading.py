"""Names, configs, checkpoints and downloads."""

import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_url
from safetensors.torch import save_file

import art_od
from art_od import Detections, UsageError

pytest.importorskip("mmdet.version", reason="needs the mmdet extra")

from art_od.estimators.mmdet import load
from art_od.estimators.mmdet.catalogue import SHORT_NAMES, Model, find_model, model_index
from art_od.estimators.mmdet.compat.configs import repair_config
from tests.mmdet.small_models import Reference, official

TARGET = [Detections.from_dict({"boxes": [[12, 8, 180, 146]], "labels": [1]})]


@pytest.fixture(scope="module")
def config(small_config):
    return small_config("retinanet-r50")


@pytest.fixture(scope="module")
def pets(config):
    return load(config, weights="seeded", classes="cat,dog")


@pytest.fixture
def checkpoint(tmp_path, pets):
    """Saves the weights of `pets` as mmengine does, with any further entries."""

    def save(state_dict=None, **entries):
        saved = {
            "state_dict": state_dict or pets.model.state_dict(),
            "meta": {"dataset_meta": {"classes": ("cat", "dog")}},
        }
        torch.save(saved | entries, tmp_path / "pets.pth")
        return str(tmp_path / "pets.pth")

    return save


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    return tmp_path / "torch" / "hub" / "checkpoints"


def test_each_short_name_has_its_own_official_checkpoint():
    urls = {find_model(name).checkpoint_url for name in SHORT_NAMES}
    assert len(urls) == len(SHORT_NAMES) == 29
    assert all(url.startswith("https://download.openmmlab.com/") and url.endswith(".pth") for url in urls)


@pytest.mark.parametrize("name", [*SHORT_NAMES, "retinanet_pvt-m_fpn_1x_coco", "detectors_htc-r50_1x_coco"])
def test_a_config_is_understood_and_fetches_no_initial_weights(name):
    with pytest.raises(UsageError, match="no such checkpoint file"):  # The first thing to fail after the config.
        load(name, weights="none.pth", size=320)
    model = official(name).model
    repair_config(model)
    assert "://" not in str(model)


def test_models_go_by_index_name_or_file_name():
    assert find_model("yolov3_d53_mstrain-416_273e_coco") == find_model("yolov3_d53_8xb8-ms-416-273e_coco")
    assert find_model("faster-rcnn_r50_fpn_gn_ws-all_1x_coco").config.is_file()  # The index has a wrong path for it.


def test_an_official_config_loads_from_a_spec(picture):
    detector = art_od.load_detector("mmdet:rtmdet-tiny,weights=seeded,size=64", device="cpu")
    assert (detector.class_names[0], len(detector.class_names), detector.geometry.scale) == ("person", 80, (64, 64))
    assert len(detector.predict(picture)[0]["scores"])


def test_a_users_config_may_build_on_an_installed_one(tmp_path):
    (tmp_path / "mine.py").write_text(
        "_base_ = 'mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py'\n"
        "model = dict(bbox_head=dict(num_classes=1))\n"
        "test_dataloader = dict(dataset=dict(metainfo=dict(classes=('balloon'))))\n"
    )
    assert load(str(tmp_path / "mine.py"), weights="seeded", size=64).class_names == ("balloon",)


def test_seeded_weights_repeat_and_leave_the_generators_alone(config, pets):
    state = torch.get_rng_state()
    assert load(config, weights="seeded", classes=["cat", "dog"]).fingerprint == pets.fingerprint
    assert torch.equal(state, torch.get_rng_state())


def test_size_is_part_of_the_fingerprint(config, pets, checkpoint):
    assert load(config, weights=checkpoint(), size=64).fingerprint != pets.fingerprint


def test_a_checkpoint_with_a_training_log_loads_without_trust(config, pets, checkpoint):
    from mmengine.logging import MessageHub

    log = MessageHub("training")
    log.update_scalar("train/loss", np.float32(0.5))
    log.update_info("best_score", np.float64(0.4))
    assert load(config, weights=checkpoint(message_hub=log.state_dict())).fingerprint == pets.fingerprint


def test_class_names_come_from_the_option_or_either_kind_of_checkpoint(config, pets, checkpoint, tmp_path):
    assert load(config, weights=checkpoint(meta={"CLASSES": ("a", "b")})).class_names == ("a", "b")
    assert load(config, weights=checkpoint(), classes="x,y").class_names == ("x", "y")
    save_file(pets.model.state_dict(), tmp_path / "pets.safetensors")
    assert load(config, weights=str(tmp_path / "pets.safetensors"), classes="cat,dog").fingerprint == pets.fingerprint


def test_a_checkpoint_runs_code_only_when_trusted(config, checkpoint, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    path = checkpoint(extra=Touch())
    with pytest.raises(UsageError, match="trust_pickle=true"):
        load(config, weights=path)
    assert not (tmp_path / "ran").exists()
    load(config, weights=path, trust_pickle=True)
    assert (tmp_path / "ran").exists()


def test_a_checkpoint_that_does_not_fit_is_refused(config, pets, checkpoint):
    weights = pets.model.state_dict()
    with pytest.raises(UsageError, match=r"retina_cls.bias is shaped \(18,\).*classes="):
        load(config, weights=checkpoint(meta={}))
    with pytest.raises(UsageError, match=r"lacks neck\."):
        load(config, weights=checkpoint({name: value for name, value in weights.items() if "neck" not in name}))
    with pytest.raises(UsageError, match="another backbone"):
        load(config, weights=checkpoint(weights | {"backbone.layer3.22.conv1.weight": torch.zeros(1)}))
    with pytest.warns(UserWarning, match="no place for extra"):
        load(config, weights=checkpoint(weights | {"extra": torch.zeros(1), "ema_extra": torch.zeros(1)}))


@pytest.mark.filterwarnings("error:.*no place for")
def test_a_mask_heads_weights_are_passed_over(small_config, checkpoint):
    path = small_config("mask-rcnn-r50")
    seeded = load(path, weights="seeded")
    whole = Reference(path, seeded).model.state_dict()
    assert len(whole) > len(seeded.model.state_dict())
    assert load(path, weights=checkpoint(whole, meta={})).fingerprint == seeded.fingerprint


def test_the_official_checkpoint_is_downloaded_once(config, pets, checkpoint, cache, monkeypatch):
    handler = partial(SimpleHTTPRequestHandler, directory=Path(checkpoint()).parent)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name in ("pets", "gone"):
            url = f"http://127.0.0.1:{server.server_port}/{name}.pth"
            monkeypatch.setitem(model_index(), name, Model(Path(config), url))
        try:
            assert load.downloads("pets") == [find_model("pets").checkpoint_url]
            assert load("pets").fingerprint == pets.fingerprint
            with pytest.raises(UsageError, match=r"cannot download .*gone.pth.*404.*weights=FILE"):
                load("gone")
        finally:
            server.shutdown()
    assert [path.name for path in cache.iterdir()] == ["pets.pth"]
    assert load.downloads("pets") == []
    assert load("pets").fingerprint == pets.fingerprint


def test_downloads_lists_the_checkpoint_and_the_tokenizer(cache, tmp_path, monkeypatch, small_config):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert load.downloads("glip-t", size=64) == [
        find_model("glip-t").checkpoint_url,
        *(hf_hub_url("bert-base-uncased", file) for file in ("config.json", "tokenizer.json")),
    ]
    assert load.downloads("ssd300", weights="seeded") == load.downloads(small_config("glip-t-b"), weights="a.pth") == []


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("faster-rcnn-r5", {}, "did you mean 'faster-rcnn-r50'"),
        ("configs/mine.py", {}, "configs/mine.py: no such config file"),
        ("ssd300", {"size": 128}, "needs at least 300"),
        ("detr-r50", {"size": 0}, "needs at least 32"),
        ("rpn_r50_fpn_1x_coco", {}, "RPN is not supported"),
        ("solo_r50_fpn_1x_coco", {}, "SOLO is not supported"),
        ("ld_r18-gflv1-r101_fpn_1x_coco", {}, "distils from a teacher"),
    ],
)
def test_mistakes_are_named(target, options, message):
    with pytest.raises(UsageError, match=message):
        load(target, **{"weights": "seeded", **options})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model = (", "cannot read this config"),
        ("del model", "has no `model`"),
        ("del test_dataloader", "no test pipeline"),
        ("model['neck']['type'] = 'Giraffe'", "cannot build this model.*Giraffe"),
        ("model['bbox_head']['num_classes'] = 3", "names its classes; add classes="),
    ],
)
def test_faults_in_a_config_are_named(config, tmp_path, change, message):
    (tmp_path / "faulty.py").write_text(f"{Path(config).read_text()}\n{change}\n")
    with pytest.raises(UsageError, match=message):
        load(str(tmp_path / "faulty.py"), weights="seeded")


def test_a_users_config_needs_weights(config):
    with pytest.raises(UsageError, match="add weights=FILE"):
        load(config)


@pytest.mark.parametrize("name", ["retinanet_r50_fpn_ghm-1x_coco", "tood_r50_fpn_1x_coco"])
def test_a_loss_that_follows_the_course_of_training_stays_the_same(small_config, picture, name):
    detector = load(small_config(name), weights="seeded")
    before = detector.fingerprint
    assert detector.compute_loss(picture, TARGET) == detector.compute_loss(picture, TARGET)
    assert detector.fingerprint == before


@pytest.mark.parametrize("name", ["point-rend_r50-caffe_fpn_ms-1x_coco", "dynamic-rcnn_r50_fpn_1x_coco"])
def test_heads_that_differ_only_in_masks_or_schedule_offer_everything(small_config, name):
    assert len(load(small_config(name), weights="seeded").capabilities) == 6


def test_a_model_whose_loss_needs_masks_still_predicts(small_config, picture):
    detector = load(small_config("htc_r50_fpn_1x_coco"), weights="seeded")
    assert detector.capabilities == {"predictions", "features"}
    assert len(detector.predict(picture)[0]["scores"])


def test_a_fine_tune_that_names_two_classes_and_keeps_80_outputs_loads(config, checkpoint):
    wide = load(config, weights="seeded")
    for options in ({}, {"classes": "cat,dog"}):
        detector = load(config, weights=checkpoint(wide.model.state_dict()), **options)
        assert detector.class_names == ("cat", "dog", *["N/A"] * 78)
        assert torch.equal(detector.model.bbox_head.retina_cls.weight, wide.model.bbox_head.retina_cls.weight)
