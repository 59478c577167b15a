"""Each family against transformers' own processor, post-processing and loss."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers.loss.loss_deformable_detr import DeformableDetrForObjectDetectionLoss

from art_od.core.detections import Detections
from art_od.core.errors import UsageError
from art_od.estimators.acceleration.rewriting import accelerated_model
from art_od.estimators.huggingface import from_module
from art_od.testing import check_detector
from tests.estimators.huggingface_models import CLASSES, CLOSED, FAMILIES, OPEN, tiny

HEIGHT, WIDTH = 53, 75
OBJECTS = {"boxes": [[5, 8, 40, 30], [30, 20, 70, 50]], "labels": [1, 2]}
NOTHING = {"boxes": [], "labels": []}


def pictures(count=2, size=(HEIGHT, WIDTH)):
    coarse = torch.rand(count, 3, 9, 11, generator=torch.Generator().manual_seed(1))
    return 0.1 + 0.8 * torch.nn.functional.interpolate(coarse, size, mode="bilinear")


def detector_of(family, class_names=CLASSES):
    model, processor = tiny(family)
    return from_module(model, class_names=class_names, processor=processor)


def own_inputs(family, image, processor=None, **options):
    """Floats from 0 to 255 spare the processor's rounding, so that the comparison can be tight."""
    text = {"text": [CLASSES]} if family in OPEN else {}
    return (processor or tiny(family)[1])(images=[image * 255], return_tensors="pt", **text, **options)


def own_labels(objects, height=HEIGHT, width=WIDTH):
    boxes = [
        [(x + u) / 2 / width, (y + v) / 2 / height, (u - x) / width, (v - y) / height]
        for x, y, u, v in objects["boxes"]
    ]
    return [{"class_labels": torch.tensor(objects["labels"]).long(), "boxes": torch.tensor(boxes).view(-1, 4)}]


@torch.no_grad()
def own_predictions(family, image):
    model, processor = tiny(family)
    inputs = own_inputs(family, image)
    outputs = model(**inputs)
    options = {"threshold": 0.005, "target_sizes": [tuple(image.shape[1:])]}
    if family != "grounding_dino":
        return getattr(processor, "image_processor", processor).post_process_object_detection(outputs, **options)[0]
    # Its post-processing reports a box's best token, where a separator names no class.
    words = processor.tokenizer.convert_ids_to_tokens(inputs["input_ids"][0])
    labels = torch.tensor([{"cat": 0, "traffic": 1, "light": 1, "dog": 2}.get(word, -1) for word in words])
    outputs.logits[..., (labels < 0).nonzero()[:, 0]] = -torch.inf
    found = processor.image_processor.post_process_object_detection(outputs, **options)[0]
    return {**found, "labels": labels[found["labels"]]}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_conforms(family):
    check_detector(detector_of(family))


@pytest.mark.parametrize("family", FAMILIES)
def test_predictions_equal_the_familys_post_processing(family):
    images = pictures()
    for image, found in zip(images, detector_of(family).predict(images), strict=True):
        expected = Detections.from_dict(own_predictions(family, image)).best(100)
        assert len(expected) >= 10
        np.testing.assert_allclose(found["scores"], expected.scores, atol=1e-4)
        np.testing.assert_array_equal(found["labels"], expected.labels)
        np.testing.assert_allclose(found["boxes"], expected.boxes, atol=0.02)


@pytest.mark.parametrize("family", [*CLOSED, "grounding_dino"])
def test_each_images_loss_equals_the_models_own(family):
    images, targets = pictures(3), [OBJECTS, NOTHING, {"boxes": [[20, 2, 60, 44]], "labels": [0]}]
    losses = detector_of(family).compute_loss(images.clone().requires_grad_(), targets, reduction="none")
    for image, objects, loss in zip(images, targets, losses, strict=True):
        with torch.no_grad():
            own = tiny(family)[0](**own_inputs(family, image), labels=own_labels(objects))
        assert family == "yolos" or len(own.loss_dict) > 4, "auxiliary terms are part of this test"
        assert loss.item() == pytest.approx(own.loss.item(), rel=1e-3)


@pytest.mark.parametrize(("family", "frame"), [("owlvit", (HEIGHT, WIDTH)), ("owlv2", (WIDTH, WIDTH))])
@pytest.mark.parametrize("objects", [OBJECTS, NOTHING])
def test_owls_loss_equals_transformers_focal_set_loss_with_the_papers_weights(family, frame, objects):
    images = pictures(1)
    with torch.no_grad():
        outputs = tiny(family)[0](**own_inputs(family, images[0]))
    ones = dict.fromkeys(["class_cost", "bbox_cost", "giou_cost", "bbox_loss_coefficient", "giou_loss_coefficient"], 1)
    config = SimpleNamespace(**ones, focal_alpha=0.3, num_labels=3, auxiliary_loss=False)
    labels = own_labels(objects, *frame)
    _, expected, _ = DeformableDetrForObjectDetectionLoss(outputs.logits, labels, "cpu", outputs.pred_boxes, config)
    losses = detector_of(family).compute_losses(images, [objects])
    assert losses.keys() == {"loss_ce", "loss_bbox", "loss_giou"}
    for name, loss in losses.items():
        assert loss.item() == pytest.approx(expected[name].item(), rel=1e-3)


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_agree_with_finite_differences(family, request):
    """This fails if the gradient stops where the model detaches its reference boxes, queries or loss weights."""
    detector, image = detector_of(family), pictures(1).double()
    detector = detector.with_changes(model=copy.deepcopy(detector.model).double())
    if family.startswith("owl"):
        detector.prompt.tensors["embeddings"] = detector.prompt.tensors["embeddings"].double()
    target = Detections.from_dict(OBJECTS)
    target = Detections(boxes=target.boxes.double(), labels=target.labels, scores=target.scores)
    request.getfixturevalue("float64")

    def outputs(image):
        query = detector.query(image)
        found = query.candidates()[0]
        return [query.loss([target]).sum(), found.objectness.sum(), found.boxes.sum(), query.features()[0][-1].std()]

    direction = torch.randn(image.shape, generator=torch.Generator().manual_seed(2))
    step = 1e-6
    ahead, behind = outputs(image + step * direction), outputs(image - step * direction)
    for value, high, low in zip(outputs(image.requires_grad_()), ahead, behind, strict=True):
        slope = (torch.autograd.grad(value, image, retain_graph=True)[0] * direction).sum().item()
        assert slope != 0
        assert slope == pytest.approx((high - low).item() / (2 * step), rel=0.02)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_image_alone_has_the_gradient_that_it_has_in_a_batch(family):
    detector, images = detector_of(family), pictures()
    alone = detector.loss_gradient(images[:1], [OBJECTS])[0]
    assert (detector.loss_gradient(images, [OBJECTS, NOTHING])[0] - alone).norm() < 0.01 * alone.norm()


@pytest.mark.parametrize("family", ["detr", "rt_detr", "grounding_dino"])
def test_one_query_runs_the_backbone_once(family):
    detector, calls = detector_of(family), []
    stem = next(module for module in detector.model.modules() if getattr(module, "in_channels", 0) == 3)
    with stem.register_forward_hook(lambda *_: calls.append(1)):
        query = detector.query(pictures())
        sides = [stage.shape[-1] for stage in query.features()[0]]
        query.loss([Detections.empty()] * 2)
        query.predictions()
    assert len(calls) == 1
    assert sides == sorted(set(sides), reverse=True)


@pytest.mark.parametrize("family", ["yolos", "owlvit"])
def test_a_vision_transformers_features_are_its_patch_tokens(family):
    model, image = copy.deepcopy(tiny(family)[0]), pictures(1)
    pixels = own_inputs(family, image[0])["pixel_values"]
    tower = model.vit if family == "yolos" else model.owlvit.vision_model
    tokens = tower(pixels, output_hidden_states=True).hidden_states[1][0]
    first = detector_of(family).query(image).features()[0][0]
    columns = pixels.shape[-1] // 16
    assert first.shape == (32, 4, columns)
    torch.testing.assert_close(first[:, 2, 3], tokens[1 + 2 * columns + 3], atol=1e-3, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_tuned_copy_gives_the_same_gradient(family):
    detector, images = detector_of(family), pictures(1)
    expected = detector.loss_gradient(images, [OBJECTS])
    tuned = detector.accelerated("float32").loss_gradient(images, [OBJECTS])
    assert (tuned - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize("family", FAMILIES)
def test_bfloat16_keeps_the_features_and_gives_a_gradient(family):
    detector, images = detector_of(family), pictures(1)
    tuned = detector.with_changes(model=accelerated_model(detector, bfloat16=True))
    exact, rounded = (each.query(images).features()[0][-1] for each in (detector, tuned))
    assert 0 < (rounded - exact).norm() < 0.05 * exact.norm()
    gradient = tuned.loss_gradient(images, [OBJECTS])
    assert gradient.isfinite().all()
    assert gradient.abs().max() > 0


@pytest.mark.parametrize("size", [(53, 75), (150, 90), (40, 200)])
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("detr", {}),
        ("detr", {"size": 48, "max_size": 80}),
        ("detr", {"size": {"height": 48, "width": 80}, "resample": 3}),
        ("detr", {"size": {"max_height": 48, "max_width": 80}}),
        ("detr", {"size": {"max_height": 64, "max_width": 64}, "pad_size": {"height": 64, "width": 96}}),
        ("detr", {"do_resize": False, "do_rescale": False}),
        ("detr", {"rescale_factor": 1 / 128, "do_normalize": False}),
        ("yolos", {}),
        ("rt_detr", {}),
        ("owlvit", {}),
        ("owlvit", {"size": {"shortest_edge": 48}}),
        ("owlv2", {}),
    ],
)
def test_pixels_equal_the_processors(family, settings, size):
    model, processor = tiny(family)
    own = getattr(processor, "image_processor", processor)
    own = type(own)(**{"size": dict(own.size), **settings})
    given = SimpleNamespace(image_processor=own, tokenizer=processor.tokenizer) if family in OPEN else own
    detector, image = from_module(model, class_names=CLASSES, processor=given), pictures(1, size)
    expected = own(images=[image[0] * 255], return_tensors="pt")
    inputs = detector.pass_type(detector, image).inputs
    torch.testing.assert_close(inputs.pixels, expected["pixel_values"], atol=1e-3, rtol=1e-4)
    if "pixel_mask" in expected:
        assert torch.equal(inputs.mask.long(), expected["pixel_mask"])


@pytest.mark.parametrize("family", FAMILIES)
def test_an_8_bit_picture_is_rounded_as_the_processor_rounds_it(family, monkeypatch):
    # On some CPUs, older releases of torchvision resize in floats, and so differ from Pillow and from later ones.
    monkeypatch.setattr("torchvision.transforms.v2.functional._geometry._do_native_uint8_resize_on_cpu", lambda _: True)
    detector, images = detector_of(family), pictures()
    picture = (images[0] * 255).round().byte()
    images[0] = picture / 255
    pixels = detector.pass_type(detector, images.requires_grad_()).inputs.pixels
    for found, given in zip(pixels, (picture, images[1].detach() * 255), strict=True):
        expected = detector.processor(images=[given], return_tensors="pt")["pixel_values"][0]
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    assert torch.autograd.grad(pixels[0].sum(), images)[0][0].min() > 0


def test_with_padding_boxes_are_placed_as_the_processor_places_training_labels():
    model, processor = tiny("detr")
    processor = type(processor)(size={"max_height": 106, "max_width": 160}, pad_size={"height": 160, "width": 160})
    notes = [
        {"bbox": [x, y, u - x, v - y], "category_id": label, "area": 1}
        for (x, y, u, v), label in zip(*OBJECTS.values(), strict=True)
    ]
    image = pictures(1)
    with torch.no_grad():
        own = model(**own_inputs("detr", image[0], processor, annotations=[{"image_id": 0, "annotations": notes}]))
    detector = from_module(model, processor=processor)
    assert detector.compute_loss(image, [OBJECTS]).item() == pytest.approx(own.loss.item(), rel=1e-3)
    # The picture was doubled, so the padded square is 80 of its own pixels across.
    boxes = processor.post_process_object_detection(own, 0, [(80, 80)])[0]["boxes"]
    torch.testing.assert_close(detector.query(image).candidates()[0].boxes, boxes, atol=0.02, rtol=0)


def test_owl_runs_at_another_size_than_it_was_trained_at():
    model, processor = tiny("owlvit")
    processor = copy.deepcopy(processor)
    processor.image_processor = type(processor.image_processor)(size={"height": 48, "width": 96})
    image = pictures(1)
    own = model(**own_inputs("owlvit", image[0], processor), interpolate_pos_encoding=True)
    found = from_module(model, class_names=CLASSES, processor=processor).query(image).candidates()[0]
    torch.testing.assert_close(found.logits, own.logits[0], atol=1e-3, rtol=0)


def test_yolos_ignores_a_request_for_auxiliary_losses():
    model, processor = copy.deepcopy(tiny("yolos"))
    model.config.auxiliary_loss = True
    losses = [
        each.compute_loss(pictures(1), [OBJECTS])
        for each in (from_module(model, processor=processor), detector_of("yolos"))
    ]
    assert losses[0] == losses[1]


@pytest.mark.parametrize("family", OPEN)
def test_the_datas_names_prompt_unless_the_user_gave_some(family):
    unprompted, chosen = detector_of(family, None), detector_of(family)
    assert chosen.prompted(["dog"]) is chosen
    prompted = unprompted.prompted(CLASSES)
    assert (len(unprompted.class_names), unprompted.class_names[0]) == (80, "person")
    assert prompted.fingerprint == chosen.fingerprint != unprompted.fingerprint
    np.testing.assert_equal(prompted.predict(pictures(1)), chosen.predict(pictures(1)))


@pytest.mark.parametrize("family", OPEN)
def test_placeholders_keep_their_label_and_are_never_asked_for(family):
    plain, gapped = detector_of(family), detector_of(family, ["N/A", "Cat", "traffic_light", "", "dog"])
    expected, found = (each.predict(pictures(1))[0] for each in (plain, gapped))
    np.testing.assert_array_equal(found["labels"], np.array([1, 2, 4])[expected["labels"]])
    np.testing.assert_allclose(found["scores"], expected["scores"], atol=1e-6)
    loss = gapped.compute_loss(pictures(1), [{**OBJECTS, "labels": [2, 4]}])
    assert loss.item() == pytest.approx(plain.compute_loss(pictures(1), [OBJECTS]).item())


def test_owl_encodes_a_prompt_once():
    unprompted, calls = detector_of("owlvit", None), []
    with unprompted.model.owlvit.text_model.register_forward_hook(lambda *_: calls.append(1)):
        with torch.inference_mode():
            detector = unprompted.prompted(CLASSES)
        detector.predict(pictures())
        detector.accelerated().loss_gradient(pictures(1), [OBJECTS])
    assert len(calls) == 1


def test_a_full_stop_in_a_name_does_not_shift_grounding_dinos_labels():
    dotted = detector_of("grounding_dino", ["cat?", "traffic. light", "dog"])
    np.testing.assert_equal(dotted.predict(pictures(1)), detector_of("grounding_dino").predict(pictures(1)))


@pytest.mark.parametrize(
    ("names", "message"),
    [(["cat"] * 200, "402 tokens.*256.*classes="), (["cat", "..."], "no word"), ([""], "at least one")],
)
def test_a_prompt_that_cannot_be_read_is_refused(names, message):
    with pytest.raises(UsageError, match=message):
        detector_of("grounding_dino", names)
