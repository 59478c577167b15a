import numpy as np
import pytest
import torch
from art.attacks.evasion import ProjectedGradientDescent
from torchvision.ops import box_iou

import art_od
from art_od.attacks import TOG, Noise, UniversalTOG


def confident(detector, x):
    return art_od.Detections.from_dict(detector.predict(x)[0]).above(detector.confidence)


def test_untargeted_is_arts_pgd_from_a_random_start(toy, photo):
    y = [confident(toy, photo).to_dict()]
    start = Noise(toy, seed=3).generate(photo)
    pgd = ProjectedGradientDescent(toy, eps=1.0, eps_step=2 / 255, max_iter=1, verbose=False)
    expected = start
    for _ in range(10):
        expected = np.clip(pgd.generate(expected, y), photo - 10 / 255, photo + 10 / 255)
    different = np.abs(TOG(toy, seed=3).generate(photo, y) - expected) > 1e-5
    assert different.mean() < 1e-3


def test_vanishing_lowers_and_fabrication_raises_the_count(yolo, scenes):
    x, (objects,) = scenes[0]
    count = {
        mode: len(confident(yolo, TOG(yolo, mode=mode, seed=0).generate(x))) for mode in ("vanishing", "fabrication")
    }
    assert count["vanishing"] == 0 < len(objects["labels"]) < count["fabrication"] / 2


def test_mislabeling_keeps_boxes_and_gives_them_the_chosen_labels(yolo, scenes):
    x, _ = scenes[1]
    clean, chosen = confident(yolo, x), {}
    for target in ("most-likely", "least-likely"):
        attack = TOG(yolo, mode="mislabeling", target=target, max_iter=20, seed=0)
        found = confident(yolo, attack.generate(x))
        chosen[target] = attack.goals[0].objects.labels
        assert (chosen[target] != clean.labels).all()
        assert ((box_iou(found.boxes, clean.boxes) >= 0.5) & (found.labels[:, None] == chosen[target])).any()
    assert (chosen["most-likely"] != chosen["least-likely"]).all()


def test_mislabeling_one_source_class_leaves_the_others(toy, photo):
    attack = TOG(toy, mode="mislabeling", source="cat", target="Kite", max_iter=1)
    attack.generate(photo, [{"boxes": [[0, 0, 50, 50], [60, 60, 120, 120]], "labels": [1, 2]}])
    assert attack.goals[0].objects.to_dict()["boxes"].tolist() == [[0, 0, 50, 50]]
    assert attack.goals[0].objects.labels.tolist() == [7]


@pytest.mark.parametrize(
    ("norm", "eps", "size"),
    [(2, 3.0, np.linalg.norm), (0, 2000, lambda change: np.abs(change).sum(1).astype(bool).sum())],
)
def test_other_norms_keep_their_budget_and_raise_the_loss(yolo, scenes, norm, eps, size):
    x, y = scenes[0]
    adversarial = TOG(yolo, norm=norm, eps=eps, seed=0).generate(x, y)
    assert 0.5 * eps < size(adversarial - x) <= eps * 1.0001
    assert yolo.compute_loss(adversarial, y) > 1.5 * yolo.compute_loss(x, y)


def test_layout_range_and_container_do_not_matter(toy, photo):
    expected = TOG(toy, mode="vanishing", seed=0).generate(photo)
    ragged = TOG(toy, mode="vanishing", seed=0).generate([photo[0], photo[0, :, :100]])
    assert np.array_equal(ragged[0], expected[0])
    assert ragged[1].shape == (3, 100, 256)
    toy.set_params(channels_first=False, clip_values=(0, 255))
    other = TOG(toy, mode="vanishing", seed=0).generate(torch.from_numpy(photo).permute(0, 2, 3, 1) * 255)
    assert (np.abs(other.permute(0, 3, 1, 2).numpy() / 255 - expected) > 1e-5).mean() < 1e-3


def test_masked_pixels_stay(toy, photo):
    mask = np.zeros(photo.shape[2:])
    mask[:100] = 1
    change = TOG(toy).generate(photo, mask=mask) - photo
    assert change[..., :100, :].any()
    assert not change[..., 100:, :].any()


@pytest.mark.parametrize(
    "settings", [{"mode": "vanish"}, {"eps": -1}, {"max_iter": 0}, {"norm": 1}, {"target": "yeti"}]
)
def test_bad_settings_are_refused_at_construction_and_by_set_params(toy, settings):
    for configure in (lambda: TOG(toy, **settings), lambda: TOG(toy).set_params(**settings)):
        with pytest.raises(art_od.UsageError):
            configure()


def test_universal_is_one_change_for_all_images(toy, toy_data):
    attack = UniversalTOG(toy, epochs=2, seed=0).fit(art_od.load_dataset(toy_data))
    grey = np.full((2, 3, 100, 150), 0.5, np.float32) + np.float32([0, 0.25])[:, None, None, None]
    first, second = attack.generate(grey) - grey
    np.testing.assert_allclose(first, second, atol=1e-6)
    assert first.any()


def test_universal_is_saved_and_loaded(toy, toy_data, photo, tmp_path):
    fitted = UniversalTOG(toy, epochs=1, size=32).fit(art_od.load_dataset(toy_data))
    fitted.save(tmp_path / "change.safetensors")
    assert np.array_equal(
        UniversalTOG(toy).load(tmp_path / "change.safetensors").generate(photo), fitted.generate(photo)
    )
    with pytest.raises(art_od.UsageError, match="call fit"):
        UniversalTOG(toy).generate(photo)
    with pytest.raises(art_od.UsageError, match="cannot read"):
        UniversalTOG(toy).load(toy_data / "val" / "picture1.png")
