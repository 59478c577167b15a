"""Trained weights on photographs, against transformers' own processors and pipelines."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torchvision.ops import box_iou

from art_od.core.detections import Detections
from art_od.estimators.huggingface import load

pytestmark = pytest.mark.slow


@pytest.fixture
def photographs(coco_path):
    return [Image.open(path).convert("RGB") for path in sorted((coco_path / "val2017").iterdir())[:2]]


def as_batch(picture):
    return np.asarray(picture, np.float32).transpose(2, 0, 1)[None] / 255


@torch.no_grad()
def assert_equals_processor(found, pipeline, picture, **text):
    processor = pipeline.image_processor
    inputs = processor(images=picture, return_tensors="pt")
    outputs = pipeline.model(**inputs, **text)
    expected = processor.post_process_object_detection(outputs, 0.005, [picture.size[::-1]])[0]
    expected = Detections.from_dict(expected).best(100)
    np.testing.assert_allclose(found["scores"], expected.scores, atol=1e-3)
    np.testing.assert_array_equal(found["labels"][:10], expected.labels[:10])
    np.testing.assert_allclose(found["boxes"][:10], expected.boxes[:10], atol=0.1)


def assert_includes(found, class_names, listed):
    """Each object that the pipeline lists, in whole pixels, is found too."""
    names = np.array(class_names)[found["labels"]]
    for each in listed:
        box = torch.tensor([list(each["box"].values())])
        overlaps = box_iou(torch.from_numpy(found["boxes"]).trunc(), box)[:, 0].numpy()
        assert ((names == each["label"]) & (overlaps > 0.85)).any(), each


@pytest.mark.long
def test_detr_agrees_with_transformers(photographs):
    name = "facebook/detr-resnet-50"
    detector = load(name)
    pipeline = transformers.pipeline("object-detection", name, device="cpu")
    listed = [pipeline(picture, threshold=0.9) for picture in photographs]
    assert sum(map(len, listed)) >= 3
    for picture, objects in zip(photographs, listed, strict=True):
        found = detector.predict(as_batch(picture))[0]
        assert_equals_processor(found, pipeline, picture)
        assert_includes(found, detector.class_names, objects)


@pytest.mark.long
def test_owl_vit_agrees_with_transformers_and_a_gradient_step_lowers_its_scores(photographs):
    name, classes = "google/owlvit-base-patch32", ["person", "chair"]
    detector = load(name, classes=classes)
    pipeline = transformers.pipeline("zero-shot-object-detection", name, device="cpu")
    text = pipeline.tokenizer(classes, padding="max_length", return_tensors="pt")
    listed = [pipeline(picture, candidate_labels=classes, threshold=0.1) for picture in photographs]
    assert len(listed[0]) >= 3
    for picture, objects in zip(photographs, listed, strict=True):
        found = detector.predict(as_batch(picture))[0]
        assert_equals_processor(found, pipeline, picture, **text)
        assert_includes(found, classes, objects)

    x = as_batch(photographs[0])
    gradient = detector.accelerated().loss_gradient(x, [{"boxes": [], "labels": []}])
    stepped = (x - 2 / 255 * np.sign(gradient)).clip(0, 1)
    before, after = (detector.predict(each)[0]["scores"][0] for each in (x, stepped))
    assert after < before / 2
