"""Through MAITE's own tasks and protocols, and with a perturber of NRTK."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from art.attacks.evasion import FastGradientMethod
from torchvision.ops import box_iou

import art_od
from art_od.attacks import Auto, Corruption

tasks = pytest.importorskip("maite.tasks", reason="needs the maite extra")
protocols = pytest.importorskip("maite.protocols.object_detection")


class Data:
    """A data set of ours, as a user of MAITE would hold it."""

    def __init__(self, data, form=lambda levels: levels, names=None):
        self.samples, self.form = list(data), form
        self.labels = np.array([(names or data.class_names).index(name) for name in data.class_names])
        self.metadata = {"id": "theirs", "index2label": dict(enumerate(names or data.class_names))}

    def __len__(self):
        return len(self.samples)

    def get_metadata(self, index):
        return {"id": f"picture {index}", "camera": "ab"[index % 2]}

    def __getitem__(self, index):
        _, image, truth = self.samples[index]
        target = SimpleNamespace(boxes=truth.boxes, labels=self.labels[truth.labels], scores=truth.scores)
        return self.form(image.numpy()), target, self.get_metadata(index)


class Theirs:
    """A detector that takes only one range of values, and gives a score for each class."""

    def __init__(self, detector, top, dtype=None):
        self.detector, self.top, self.dtype = detector, top, dtype
        self.metadata = {"id": "their model", "index2label": dict(enumerate(detector.class_names))}

    def __call__(self, images):
        assert self.dtype in (None, images[0].dtype)
        found = [self.detector.query(torch.tensor(each[None] / self.top).float()).predictions()[0] for each in images]
        each_class = torch.eye(len(self.detector.class_names))
        return [
            SimpleNamespace(boxes=own.boxes, labels=own.labels, scores=each_class[own.labels] * own.scores[:, None])
            for own in found
        ]


def sure(batches):
    return sum(int((each.scores > 0.3).sum()) for batch in batches for each in batch)


@pytest.mark.slow
def test_maite_runs_our_detector_under_our_attack(small_yolo, coco):
    data = Data(coco.select(range(4)))
    model, attack = art_od.maite.as_model(small_yolo), art_od.maite.as_augmentation(Auto(small_yolo, eps=4 / 255))
    assert isinstance(model, protocols.Model) and isinstance(attack, protocols.Augmentation)
    _, clean, _ = tasks.evaluate(model=model, dataset=data, batch_size=3, return_preds=True)
    (expected,) = small_yolo.predict(data[0][0][None] / np.float32(255))
    assert isinstance(clean[0][0].boxes, np.ndarray) and clean[0][0].boxes == pytest.approx(expected["boxes"], abs=1e-3)
    _, attacked, shown = tasks.evaluate(
        model=model, dataset=data, augmentation=attack, batch_size=3, return_preds=True, return_augmented_data=True
    )
    image = shown[0][0][0]
    assert image.dtype == np.uint8 and np.abs(image.astype(int) - data[0][0]).max() == 4
    for found, (_, truth, _) in zip([each for batch in attacked for each in batch], data, strict=False):
        overlaps = box_iou(torch.tensor(found.boxes[found.scores > 0.3]), truth.boxes)
        assert not ((overlaps > 0.5) & torch.tensor(found.labels[found.scores > 0.3, None] == truth.labels)).any()
    assert sure(clean) >= 4 and art_od.as_detector(model) is small_yolo


@pytest.mark.parametrize("top", [1, 255])
def test_an_attack_of_art_keeps_the_range_of_floats(toy, toy_data, top):
    data = Data(art_od.load_dataset(toy_data), lambda levels: (levels * (top / 255)).astype(np.float32))
    attack = art_od.maite.as_augmentation(FastGradientMethod(toy, eps=2 / 255))
    _, shown = tasks.predict(
        model=art_od.maite.as_model(toy), dataset=data, augmentation=attack, return_augmented_data=True
    )
    assert np.abs(shown[0][0][0] - data[0][0]).max() == pytest.approx(2 * top / 255, rel=1e-3)


def test_the_boxes_move_with_the_scene(toy, toy_data):
    image, target, metadata = Data(art_od.load_dataset(toy_data))[0]
    _, (moved,), _ = art_od.maite.as_augmentation(Corruption(toy, name="distance"))(([image], [target], [metadata]))
    assert 0 < np.ptp(moved.boxes[:, ::2]) < 0.7 * np.ptp(target.boxes[:, ::2].numpy())


@pytest.mark.parametrize("form", [lambda levels: levels, lambda levels: levels / 255, lambda levels: 1.0 * levels])
def test_its_data_scores_as_ours_does(toy, toy_data, form):
    ours = art_od.load_dataset(toy_data)
    theirs = art_od.load_dataset(Data(ours, form))
    assert [each.tags for each in theirs.records[:2]] == [{"camera": "a"}, {"camera": "b"}]
    assert all(torch.equal(first.image, second.image) for first, second in zip(ours, theirs, strict=True))
    first, second = (art_od.evaluate(toy, "none", each).rows[0] for each in (ours, Data(ours, form)))
    assert first["clean"] == second["clean"] and second["data"] == "theirs"


@pytest.mark.slow
@pytest.mark.parametrize(("top", "dtype"), [(1, None), (255, None), (255, np.uint8), (255, np.float32)])
def test_its_model_gets_the_range_that_it_takes(small_yolo, coco, top, dtype):
    x = coco[0].image[None].numpy() / np.float32(255)
    detector = art_od.as_detector(Theirs(small_yolo, top, dtype))
    assert (detector.name, detector.class_names) == ("their model", small_yolo.class_names)
    assert detector.predict(x)[0]["scores"] == pytest.approx(small_yolo.predict(x)[0]["scores"], abs=1e-4)


def test_a_range_that_cannot_be_told_is_asked_for(toy):
    blind = Theirs(toy, 1)
    blind.detector = art_od.as_detector(lambda x: [{"boxes": [], "labels": [], "scores": []}], class_names=["cell"])
    with pytest.raises(art_od.UsageError, match="pixels="):
        art_od.as_detector(blind)
    assert not art_od.maite.from_model(blind, pixels="uint8").loading_notes


def test_a_perturber_of_nrtk_is_a_corruption_without_severities(toy, toy_data, tmp_path):
    from nrtk.impls.perturb_image.photometric.blur import GaussianBlurPerturber
    from nrtk.interop import MAITEObjectDetectionAugmentation

    cv2 = pytest.importorskip("cv2")
    blur = MAITEObjectDetectionAugmentation(augment=GaussianBlurPerturber(ksize=15), augment_id="blur")
    (row,) = art_od.evaluate(toy, data=toy_data, corruption=blur, out=tmp_path / "run").rows
    own = art_od.evaluate(
        toy, data=toy_data, corruption=lambda image, _: cv2.GaussianBlur(image, (15, 15), 0), severity=1
    ).rows[0]
    assert (row["threat"], row["corruption"], row["severity"]) == ("blur", "blur", None)
    assert row["adversarial"] == own["adversarial"] != row["clean"]


def test_an_augmentation_that_moves_objects_is_refused(toy, toy_data):
    def mirror(batch):
        (image,), (target,), metadata = batch
        boxes = target.boxes + np.array([9, 0, 9, 0])
        return [image[..., ::-1]], [SimpleNamespace(boxes=boxes, labels=target.labels)], metadata

    mirror.metadata = {"id": "mirror"}
    (row,) = art_od.evaluate(toy, data=toy_data, corruption=mirror).rows
    assert "moves the objects" in row["error"]
