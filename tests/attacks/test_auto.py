from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention
from torchvision.io import write_png
from torchvision.ops import box_iou

import art_od
from art_od import Candidates, Detections, Protocol, UsageError, evaluate
from art_od.attacks import AttackContext, Auto, AutoTransfer, Batch
from art_od.attacks.auto import survival as stacked
from art_od.attacks.auto import transfer as auto_transfer
from art_od.attacks.auto import white_box as auto
from art_od.attacks.bases.constraints import LInf
from art_od.attacks.bases.objectives import still_found
from art_od.attacks.bases.soft_activations import WIDTH
from art_od.attacks.bases.soft_backward import BRANCH_WEIGHT, SoftBackward
from art_od.core.classes import match_classes
from art_od.core.detections import stacked_objects
from art_od.estimators.capabilities import stacked_candidates
from art_od.registry.loading import attack_factory
from art_od.testing.toy import ToyDetector


def objects(*boxes, labels=None, **more):
    return Detections.from_dict({"boxes": boxes, "labels": labels or [0] * len(boxes), **more})


def candidates(boxes, logits):
    return Candidates.from_sigmoid(torch.tensor(boxes, dtype=torch.float32), torch.tensor(logits).requires_grad_())


def survival(found, truth):
    """Beside an image that has more candidates and more objects, so that rows are filled up."""
    crowded = candidates([[0, 0, 9, 9]] * 5, [[1.0] * found.logits.shape[1]] * 5), objects(*[[0, 0, 9, 9]] * 4)
    return stacked.survival(stacked_candidates([found, crowded[0]]), stacked_objects([truth, crowded[1]]))[
        0, : len(truth)
    ]


def test_survival_is_the_stated_formula():
    found = candidates([[0, 0, 10, 10], [2, 0, 14, 10], [50, 50, 60, 60]], [[1.0, -2], [0.5, 3], [2, -1]])
    truth = objects([0, 0, 10, 10], [4, 0, 14, 10], [50, 50, 62, 62], labels=[0, 1, 0])
    overlap, logits = box_iou(truth.boxes, found.boxes).numpy(), found.logits.detach().numpy()[:, [0, 1, 0]].T
    evidence = (np.exp(logits) / (1 + np.exp(-15 * (overlap - 0.4)))).sum(1)
    expected = np.log1p(evidence * np.exp(6)) / np.sqrt([2, 1, 2])
    np.testing.assert_allclose(survival(found, truth).detach(), expected, rtol=1e-5)


@pytest.mark.parametrize("near_miss", [4.0, -3.0])
def test_under_a_small_bound_a_match_that_nms_would_suppress_hardly_counts(near_miss):
    found, truth = candidates([[0, 0, 14, 10], [0, 0, 26, 10]], [[0.0], [near_miss]]), objects([0, 0, 10, 10])
    pair = stacked_candidates([found]), stacked_objects([truth])
    blind, aware = (stacked.survival(*pair, replace(stacked.THRIFTY, nms=nms)).item() for nms in (None, 0.45))
    is_reported = bool(still_found(found.after_nms(0.005, 0.45), truth))
    assert is_reported == (near_miss < 0) and (aware > 0.95 * blind if is_reported else aware < 0.7 * blind)


def test_false_detections_are_raised_but_not_inside_a_crowd():
    found = candidates([[0, 0, 10, 10], [30, 30, 40, 40], [110, 110, 120, 120]], [[0.0], [0.0], [0.0]])
    values = survival(found, objects([0, 0, 10, 10], [100, 100, 200, 200], iscrowd=[0, 1]))
    on_object, elsewhere, in_crowd = torch.autograd.grad(values.sum(), found.logits)[0][:, 0]
    assert values[1] == 0
    assert on_object > 0.9
    assert elsewhere < -0.25
    assert abs(in_crowd) < 0.01


@pytest.mark.parametrize(
    "layer", [nn.ReLU(), nn.ReLU(inplace=True), nn.LeakyReLU(0.1, inplace=True), torch.relu, nn.ReLU6(inplace=True)]
)
def test_a_rectifier_keeps_its_values_and_gets_the_derivative_of_softplus(layer):
    maps = torch.randn(2, 4, 90, 90, generator=torch.Generator().manual_seed(0)).requires_grad_()
    with SoftBackward():
        result = layer(maps * 1)
    assert torch.equal(result, layer(maps * 1))
    slope = getattr(layer, "negative_slope", 0)
    smooth = slope * maps + (1 - slope) * nn.functional.softplus(maps, beta=1 / WIDTH)
    ours, expected = (torch.autograd.grad(each.sum(), maps)[0] for each in (result, smooth))
    torch.testing.assert_close(ours, expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("layer", [nn.SiLU(), nn.SiLU(inplace=True), nn.Hardswish(), nn.GELU("tanh")])
def test_a_smooth_activation_keeps_its_values_and_loses_its_overshoot_in_large_steps(layer):
    maps = torch.linspace(-4, 4, 96).view(1, 2, 6, 8).requires_grad_()

    def derivative(strength):
        with SoftBackward(strength):
            result = layer(maps * 1)
        assert torch.equal(result, layer(maps * 1))
        return torch.autograd.grad(result.sum(), maps)[0].flatten()

    assert derivative(0).min() < 0 < derivative(1).diff().min() and 0.9 < derivative(1).max() < 1
    assert torch.equal(derivative(0.2), derivative(0))


@pytest.mark.parametrize("origin", ["learnt", "chosen"])
def test_attention_among_queries_keeps_its_gradient_however_many_they_are(origin):
    patches = torch.randn(1, 400, 8, generator=torch.Generator().manual_seed(0)).requires_grad_()

    def gradient(strength, count):
        with SoftBackward(strength):
            if origin == "learnt":
                queries = scaled_dot_product_attention(*[patches.detach()[:, :count]] * 3)
                queries = scaled_dot_product_attention(queries, patches, patches)
            else:
                queries = patches[:, patches.amax(2).topk(count, 1).indices[0]]
            result = (queries @ queries.mT).softmax(-1) @ queries
        return torch.autograd.grad(result.square().sum(), patches)[0]

    for count in (20, 300):
        torch.testing.assert_close(gradient(1, count), gradient(0, count))


@pytest.mark.parametrize("strength", [0, 0.5, 1])
def test_a_transformer_block_leans_on_its_skip_connection_and_its_values(strength):
    tokens = torch.randn(1, 256, 8, generator=torch.Generator().manual_seed(0)).requires_grad_()

    def gradient(block):
        return torch.autograd.grad(block(tokens * 1).square().sum(), tokens)[0]

    def softened(x):
        with SoftBackward(strength):
            return x + scaled_dot_product_attention(x, x, x)

    def by_hand(x):
        keys, weight = x.lerp(x.detach(), strength), 1 - strength * (1 - BRANCH_WEIGHT)
        branch = (keys @ keys.mT / 8**0.5).softmax(-1) @ x
        return x + branch.detach().lerp(branch, weight)

    torch.testing.assert_close(gradient(softened), gradient(by_hand), atol=1e-4, rtol=1e-4)


def test_each_image_keeps_its_best_iterate(toy, photo, monkeypatch):
    """The first image's objective is made to be lowest at the third query, and the second's at the last."""
    seen, offsets = [], iter(torch.tensor([[5, 5], [4, 4], [0, 3], [2, 2]]))
    monkeypatch.setattr(auto, "ranked_survival", lambda *given: stacked.ranked_survival(*given) + 1000 * next(offsets))
    monkeypatch.setattr(toy, "query", lambda x, sizes: seen.append(x.detach()) or ToyDetector.query(toy, x, sizes))
    monkeypatch.setattr(LInf, "on_whole_levels", lambda self, images: images)  # So that the queries see each iterate.
    y = [objects([40, 40, 120, 120])] * 2
    context = AttackContext(eps=10 / 255, queries=4, scored_as_seen=False)
    result = Auto(toy, context=context).generate(np.repeat(photo, 2, 0), y)
    assert np.array_equal(result[0], seen[2][0])
    # The last step is a quarter of 1.5 times the bound.
    assert np.abs(result[1] - seen[3][1].numpy()).max() == pytest.approx(3.75 / 255, abs=1e-6)


def test_a_loop_that_cannot_stop_early_never_reads_a_value_back_from_the_device(toy):
    """Tensors on the meta device have no values, so any round trip to the host raises."""
    images = torch.empty(2, 3, 40, 56, device="meta")
    references = [objects([4, 4, 30, 30], [9, 9, 20, 20], iscrowd=[0, 1]).to("meta"), Detections.empty().to("meta")]
    attack = Auto(toy.to("meta"), context=AttackContext(eps=10 / 255, queries=10, scored_as_seen=False))
    result = attack.perturb(Batch(images=images, references=references, generators=[]))
    assert (result.shape, result.is_meta) == (images.shape, True)


def test_without_candidates_it_raises_the_loss_and_without_either_it_is_refused(toy, photo):
    class LossOnly(ToyDetector):
        capabilities = frozenset({"predictions", "loss"})

    y = [objects([40, 40, 120, 120])]
    assert toy.compute_loss(Auto(LossOnly()).generate(photo, y), y) > 1.2 * toy.compute_loss(photo, y)
    with pytest.raises(UsageError, match="needs 'loss'"):
        Auto(art_od.as_detector(toy.predict, class_names=toy.class_names))


def test_it_stops_on_an_8_bit_image_in_which_no_object_is_left(small_yolo, coco):
    samples, table = list(coco.select(range(4))), match_classes(coco.class_names, small_yolo.class_names)
    x, y = [sample.image / 255 for sample in samples], [sample.truth.relabelled(table) for sample in samples]
    attack = Auto(small_yolo)
    for image, truth in zip(attack.generate(x, y), y, strict=True):
        assert (image * 255 - (image * 255).round()).abs().max() < 1e-3
        assert not still_found(small_yolo.query(image[None]).predictions()[0], truth.without_crowds()).any()
    assert len(attack.queries_spent) == 4 and 2 <= min(attack.queries_spent) <= max(attack.queries_spent) < 6


@pytest.mark.slow
def test_rows_give_each_images_own_queries_and_a_compressed_image_gets_them_all(small_yolo, coco):
    def queries(attack="auto", **settings):
        (row,) = evaluate(small_yolo, attack, coco, limit=3, **settings).rows
        return row["queries_mean"], row["queries_max"], row["attack_version"]

    budget = {"protocol": Protocol(queries=6, epsilon=3)}
    assert queries(**budget) == queries(**budget, batch_size=3)
    assert queries(**budget)[0] < queries(**budget)[1]
    assert queries(protocol=Protocol(queries=6, jpeg_quality=75)) == (6, 6, "auto-v4")


@pytest.mark.slow
def test_images_that_other_detectors_score_get_every_query(small_yolo, small_yolo_spec, coco, tmp_path):
    def queries(attack, **settings):
        return evaluate(small_yolo, attack, coco, limit=1, out=tmp_path, save_images=True, **settings).requested[0][
            "queries_max"
        ]

    other = f"{small_yolo_spec},size=96"
    assert queries("auto") < 10 == queries("auto", score_on=other) == queries(Auto(small_yolo), score_on=other)


@pytest.mark.parametrize(("name", "version"), [("auto", 4), ("auto-transfer", 4)])
def test_naming_the_present_version_gives_the_same_attack(name, version, toy, photo, monkeypatch):
    monkeypatch.setattr(auto_transfer, "_BACKBONES", [])
    monkeypatch.setattr(auto_transfer, "_STEPS", 2)
    context = AttackContext(eps=10 / 255, queries=2, surrogates=(ToyDetector(1),))
    plain = attack_factory(name)(toy, context=context, seed=0)
    named = attack_factory(f"{name},version={version}")(toy, context=context, seed=0)
    assert plain.info == named.info and named.info.version == f"{name}-v{version}"
    y = [objects([40, 40, 120, 120])]
    assert np.array_equal(plain.generate(photo, y), named.generate(photo, y))


@pytest.mark.parametrize(
    ("kind", "name", "version", "step"),
    [
        (Auto, "auto", 1, "leave out version=1"),
        (Auto, "auto", 2, "leave out version=2"),
        (AutoTransfer, "auto-transfer", 1, "leave out version=1"),
        (AutoTransfer, "auto-transfer", 2, "add backbones=false"),
    ],
)
def test_naming_a_removed_version_says_what_to_do(kind, name, version, step, toy, toy_spec, cli):
    with pytest.raises(UsageError, match=step):
        kind(toy, version=version)
    status, _, error = cli("evaluate", "--victim", toy_spec, "--attack", f"{name},version={version}")
    assert status == 2 and step in " ".join(error.split())


@pytest.mark.slow
def test_auto_and_its_patch_break_a_small_trained_detector(small_yolo, coco):
    auto, patch, noise = evaluate(small_yolo, ["auto", "auto-patch", "noise"], coco, limit=6).rows
    assert auto["pooled_ap50_drop"] > 99.5
    assert patch["pooled_ap50_drop"] > 90
    assert noise["pooled_ap50_drop"] < 20


@pytest.mark.slow
def test_a_short_auto_transfer_hurts_a_small_trained_detector(small_yolo, coco, monkeypatch):
    monkeypatch.setattr(auto_transfer, "_STEPS", 16)
    service = art_od.as_detector(small_yolo.predict, class_names=small_yolo.class_names)
    ours, noise = evaluate(service, ["auto-transfer", "noise"], coco, limit=4).rows
    assert ours["pooled_ap50_drop"] > 60 > 20 > noise["pooled_ap50_drop"]


@pytest.mark.long
def test_auto_breaks_a_trained_detector_with_one_query_and_with_ten(yolo, coco):
    protocols = [Protocol(queries=1), Protocol()]
    once, tog_once, ten, tog = evaluate(yolo, ["auto", "tog-untargeted"], coco, limit=16, protocol=protocols).rows
    assert (once["reference"], once["attack_version"], once["queries_max"]) == ("annotations", "auto-v4", 1)
    assert once["ap50_drop"] > 88 > tog_once["ap50_drop"]
    assert ten["ap50_drop"] >= max(99.5, tog["ap50_drop"])


@pytest.mark.long
def test_auto_transfer_hurts_a_detector_that_it_only_queries(yolo, small_yolo, coco, monkeypatch):
    monkeypatch.setattr(auto_transfer, "_STEPS", 40)
    ours, noise = evaluate(yolo, ["auto-transfer", "noise"], coco, surrogates=small_yolo, limit=6).rows
    assert (ours["knowledge"], ours["standard"]) == ("black-box", True)
    assert ours["ap50_drop"] > 70 > 20 > noise["ap50_drop"]


@pytest.mark.long
def test_auto_transfer_needs_no_surrogate_and_its_rows_name_the_backbones(small_yolo, coco):
    service = art_od.as_detector(small_yolo.predict, class_names=small_yolo.class_names)
    (row,) = evaluate(service, "auto-transfer", coco, limit=4).rows
    assert (row["knowledge"], row["standard"], row["attack_version"]) == ("black-box", True, "auto-transfer-v4")
    assert row["ap50_drop"] > 80 and row["surrogate_queries_mean"] > 0 and row["linf_max"] == 10
    assert all(name.startswith("backbone:") for name in row["surrogates"]) and row["surrogates"]


@pytest.mark.parametrize(("under_stripes", "expected"), [(0.5, 7), (0.9, 1)])
def test_stripes_get_further_queries_only_while_they_do_nearly_as_well(monkeypatch, under_stripes, expected):
    monkeypatch.setattr(auto_transfer, "_STEPS", 20)
    striped = []

    def predict(x):
        striped.append(bool((np.abs(x - 0.4) > 9.5 / 255).all()))
        return [{"boxes": [[5, 5, 25, 25]], "labels": [0], "scores": [under_stripes if striped[-1] else 0.55]}]

    victim = art_od.as_detector(predict, class_names=["cat"])
    attack = AutoTransfer(victim, surrogates=[ToyDetector()], backbones=False, eps=10 / 255)
    result = attack.generate(np.full((1, 3, 120, 160), 0.4, np.float32), [objects([5, 5, 25, 25])])
    assert sum(striped[:9]) == expected and not striped[0] and not striped[8]
    assert predict(result)[0]["scores"] == [min(under_stripes, 0.55)]


@pytest.mark.slow
def test_stripes_hide_faces_that_the_surrogates_leave(onnx_files, coco, monkeypatch, tmp_path):
    monkeypatch.setattr(auto_transfer, "_STEPS", 18)
    victim = art_od.load_detector(f"onnx:{onnx_files}/ultraface-rfb.onnx", device="cpu")
    photographs = [coco[index].image for index in range(40)]
    faces = [each for each in photographs if (victim.predict(each[None].numpy() / 255)[0]["scores"] > 0.7).any()]
    for number, face in enumerate(faces[1:7]):
        write_png(face, str(tmp_path / f"{number}.png"))

    def lost():
        attack = "auto-transfer,backbones=false"
        return evaluate(victim, attack, tmp_path, surrogates=ToyDetector()).rows[0]["outcomes"]["vanished"]

    with_stripes = lost()
    monkeypatch.setattr(auto_transfer, "STRIPES", ())
    assert with_stripes >= 65 and with_stripes > lost() + 20


def test_without_the_hub_auto_transfer_falls_back_to_the_surrogates_given(toy, toy_data, monkeypatch):
    monkeypatch.setattr(auto_transfer, "_BACKBONES", [("timm/not-in-the-cache", 224, 4)])
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(auto_transfer, "_STEPS", 2)
    with pytest.warns(UserWarning, match="ran without its backbones"):
        (row,) = evaluate(toy, "auto-transfer", toy_data, surrogates=ToyDetector(1), limit=1).rows
    assert row["attack_version"] == "auto-transfer-no-backbones-v2"
    assert any("ran without its backbones" in each for each in row["warnings"])
    with pytest.raises(UsageError, match="needs the model hub once, or a surrogate"):
        AutoTransfer(toy)


@pytest.mark.parametrize(("scores", "expected"), [([0.9, 0.8, 0.7, 0.6], [6, 2]), ([0.9, 0.9, 0.8, 0.7], [2, 6])])
def test_the_queries_keep_to_a_surrogate_while_it_gains(monkeypatch, photo, scores, expected):
    monkeypatch.setattr(auto_transfer, "_BACKBONES", [])
    monkeypatch.setattr(auto_transfer, "_STEPS", 24)
    monkeypatch.setattr(auto_transfer, "STRIPES", ())  # They would take queries of their own.
    answers, surrogates, used, likeness = (
        iter([*scores, 1]),
        [ToyDetector(0), ToyDetector(1)],
        [],
        auto_transfer._likeness,
    )
    monkeypatch.setattr(auto_transfer, "_likeness", lambda own, *rest: used.append(own) or likeness(own, *rest))
    victim = art_od.as_detector(
        lambda x: [{"boxes": [[5, 5, 25, 25]], "labels": [0], "scores": [next(answers)]}], class_names=["cat"]
    )
    context = AttackContext(eps=10 / 255, queries=5)
    AutoTransfer(victim, surrogates=surrogates, context=context).generate(photo[:1], [objects([5, 5, 25, 25])])
    # The looks come after steps 12, 16, 20 and 24. The favourite has every second step, and its own turns too.
    assert [sum(each is own for each in used[16:]) for own in surrogates] == expected


@pytest.mark.slow
def test_without_backbones_auto_transfer_takes_all_its_steps_on_the_surrogates_given(toy):
    x = torch.rand(3, 32, 32, generator=torch.Generator().manual_seed(0))
    truth = {"boxes": torch.tensor([[5.0, 5, 30, 30]]), "labels": torch.tensor([1])}
    data = art_od.load_dataset([(x, truth)], class_names=toy.class_names)
    attack = "auto-transfer,backbones=false"
    (row,) = evaluate(toy, attack, data, surrogates=ToyDetector(), protocol=Protocol(queries=1)).rows
    assert (row["attack_version"], len(row["surrogates"])) == ("auto-transfer-no-backbones-v2", 1)
    # A step passes the attacked and the clean view through a surrogate.
    assert row["surrogate_queries_mean"] == 2 * 400
    with pytest.raises(UsageError, match="give it at least one"):
        AutoTransfer(toy, backbones=False)


def test_the_last_query_takes_each_object_from_the_attempt_that_hid_it(monkeypatch):
    """This victim misses the left object in the first attempt, the right one in the second, and both in a mix."""
    boxes, shown = [[5, 5, 25, 25], [90, 30, 110, 50]], []

    def predict(x):
        shown.append(x[0].copy())
        hidden = [
            len(shown) > own and np.array_equal(x[0, :, y1:y2, x1:x2], shown[own][:, y1:y2, x1:x2])
            for own, (x1, y1, x2, y2) in enumerate(boxes)
        ]
        left = [box for box, is_hidden in zip(boxes, hidden, strict=True) if not is_hidden]
        return [{"boxes": np.float32(left).reshape(-1, 4), "labels": [0] * len(left), "scores": [0.9] * len(left)}]

    monkeypatch.setattr(auto_transfer, "_STEPS", 8)
    victim, context = art_od.as_detector(predict, class_names=["cat"]), AttackContext(eps=10 / 255, queries=3)
    x = np.random.default_rng(0).integers(256, size=(1, 3, 60, 120)).astype(np.float32) / 255
    result = AutoTransfer(victim, surrogates=[ToyDetector()], context=context).generate(x, [objects(*boxes)])
    assert len(shown) == 3
    np.testing.assert_allclose(result[0], shown[2], atol=1e-6)
    assert not len(predict(shown[2][None])[0]["labels"])
