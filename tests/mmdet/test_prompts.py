"""GLIP and Grounding DINO look for the classes that they are told."""

import pytest
import torch

from art_od import Detections, UsageError

pytest.importorskip("mmdet.version", reason="needs the mmdet extra")

from art_od.estimators.mmdet import load

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["glip-t-a", "grounding-dino-t"])
def config(request, small_config):
    return small_config(request.param)


@pytest.fixture(scope="module")
def detector(config):
    return load(config, weights="seeded")


def test_a_prompted_copy_is_like_one_loaded_with_those_classes(config, detector, picture, tmp_path):
    torch.save(detector.model.state_dict(), tmp_path / "weights.pth")
    own = load(config, weights=str(tmp_path / "weights.pth"), classes="dog,red_light")
    before = detector.fingerprint
    prompted = detector.prompted(["N/A", "dog", "red_light"])
    assert prompted.fingerprint == own.fingerprint != before == detector.fingerprint
    found, expected = (each.query(picture).candidates()[0].logits for each in (prompted, own))
    assert found.shape[1] == 2
    assert torch.equal(found, expected)
    assert own.prompted(["person"]) is own


def test_a_prompt_may_have_more_classes_than_the_config(detector, picture):
    prompted = detector.prompted([*"abcdefghijklmnopqrstuvwxyz" * 4])
    target = Detections.from_dict({"boxes": [[12, 8, 180, 146]], "labels": [100]})
    gradient = prompted.loss_gradient(picture, [target])
    assert gradient.isfinite().all() and gradient.any()


def test_a_prompt_that_the_model_cannot_read_is_refused(detector):
    with pytest.raises(UsageError, match=r"200 class names make a prompt of 40\d tokens, and this model reads 256"):
        detector.prompted(["dog"] * 200)
    with pytest.raises(UsageError, match=r"'\(other\)' has no word"):
        detector.prompted(["dog", "(other)"])


def test_too_few_pixels_for_the_queries_are_refused(small_config, picture):
    detector = load(small_config("grounding-dino-t"), weights="seeded", size=32)
    with pytest.raises(UsageError, match="places for 30 queries; raise size="):
        detector.predict(picture[..., :150])
