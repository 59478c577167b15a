"""The evaluator does not trust the attack."""

import json

import numpy as np
import pytest
import torch
from art.attacks.attack import EvasionAttack
from art.attacks.evasion import ProjectedGradientDescent
from art.defences.preprocessor import GaussianAugmentation, JpegCompression
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import art_od
from art_od import Protocol, UsageError, evaluate
from art_od.attacks import EBAD, TOG, AttackInfo
from art_od.testing.common import untouched
from art_od.testing.toy import ToyDetector


def attack_that(act, **info):
    """A factory for a plain ART attack whose `generate` is `act(estimator, x, y)`."""

    class Scripted(EvasionAttack):
        _estimator_requirements = ()

        def generate(self, x, y=None):
            return act(self.estimator, x, y)

    def factory(estimator, *, context):
        return Scripted(estimator=estimator)

    factory.info = AttackInfo(**info)
    return factory


def querying(count, swallow=False):
    def act(estimator, x, y):
        try:
            estimator.predict(np.repeat(x, count - 1, 0))
            estimator.loss_gradient(x, y)
        except Exception:
            if not swallow:
                raise
        return x

    return act


def patch_attack(estimator, *, context):
    attack = attack_that(lambda estimator, x, y: np.concatenate([1 - x[:, :, :10], x[:, :, 10:]], 2))(
        estimator, context=context
    )
    attack.changed_share = 0.1
    return attack


@pytest.mark.parametrize(
    ("attack", "cause"),
    [
        (attack_that(querying(11)), "query 11 of 10"),
        (attack_that(querying(11, swallow=True)), "query 11 of 10"),
        (attack_that(lambda estimator, x, y: x + 10.6 / 255), "moved 11 levels"),
        (attack_that(querying(2), black_box=True), "predictions only"),
        (
            attack_that(lambda estimator, x, y: estimator.query(torch.from_numpy(x)).candidates(), black_box=True),
            "predictions only",
        ),
        (attack_that(lambda estimator, x, y: x * np.nan), "NaN"),
        (attack_that(lambda estimator, x, y: x[0]), "shape"),
        (attack_that(lambda estimator, x, y: 1 / 0), "ZeroDivisionError"),
        (lambda estimator, context: {}["setting"], "KeyError"),
        (patch_attack, "declared 10.00%"),
    ],
)
def test_a_broken_rule_fails_its_row_and_no_other(toy, toy_data, attack, cause):
    result = evaluate(toy, [attack, "noise"], toy_data)
    broken, noise = result.rows
    assert cause in broken["error"]
    assert (broken["adversarial"]["ap50"], broken["ap50_drop"], result.failed) == (None, None, [broken])
    assert (noise["status"], broken.keys(), broken["clean"].keys()) == ("ok", noise.keys(), noise["clean"].keys())


def test_the_whole_budget_may_be_used(toy, toy_data):
    rows = evaluate(toy, [attack_that(querying(10)), attack_that(lambda e, x, y: x + 10.4 / 255)], toy_data).rows
    assert [(row["queries_max"], row["linf_max"]) for row in rows] == [(10, 0), (0, 10)]


def test_attacks_size_themselves_from_the_protocol(toy, toy_data):
    protocols = [Protocol(queries=1), Protocol(queries=3, epsilon=4)]
    with untouched(toy.model):
        rows = evaluate(toy, ["tog-mislabeling", "art-pgd", "art-fgsm"], toy_data, protocol=protocols).rows
    expected = [(1, 10, True)] * 3 + [(3, 4, False), (3, 4, False), (1, 4, False)]
    assert [(row["queries_max"], row["linf_max"], row["standard"]) for row in rows] == expected
    assert len(rows[-1]["reasons"]) == 2


def test_a_perfect_detector_scores_100_whatever_the_ids(toy, toy_data):
    (row,) = evaluate(toy, "noise", toy_data).rows
    assert (row["clean"]["ap50"], row["clean"]["ap"], row["labels"]) == (
        pytest.approx(100),
        pytest.approx(100),
        "annotations",
    )


def test_classes_are_matched_by_name_or_by_the_map(toy, toy_data):
    renamed = toy.with_changes(class_names=tuple(f"kind {label}" for label in range(8)))
    with pytest.raises(UsageError, match=r"no class of .* --class-map"):
        evaluate(renamed, "noise", toy_data)
    pairs = dict(zip(renamed.class_names[:7], toy.class_names, strict=False))
    (row,) = evaluate(renamed, "noise", toy_data, class_map=pairs).rows
    assert row["unmatched_classes"] == {"detector": ["kind 7"], "data": ["kite"]}
    assert {figures["clean"]["ap50"] > 99 for name, figures in row["per_class"].items() if name != "kite"} == {True}
    with pytest.raises(UsageError, match="did you mean 'kind 1'"):
        evaluate(renamed, "noise", toy_data, class_map={**pairs, "kindd 1": "cat"})


def test_removing_every_box_is_a_full_drop(toy, toy_data, tmp_path):
    originals = [(sample.image[None] / 255).numpy() for sample in art_od.load_dataset(toy_data)]

    def brittle(x):
        return (
            toy.predict(x)
            if any(np.array_equal(x, each) for each in originals)
            else [{"boxes": [], "labels": [], "scores": []}]
        )

    (row,) = evaluate(
        art_od.as_detector(brittle, class_names=toy.class_names), "noise", toy_data, out=tmp_path / "run"
    ).rows
    assert (row["adversarial"]["ap50"], row["ap50_drop"], row["outcomes"]["vanished"]) == (0, 100, 100)
    assert "100.0 %" in (tmp_path / "run" / "report.html").read_text()


def test_a_missing_capability_is_refused_before_any_work(toy, toy_data, tmp_path):
    service = art_od.as_detector(toy.predict, class_names=toy.class_names)
    with pytest.raises(UsageError, match="tog-untargeted needs 'loss'"):
        evaluate(service, ["noise", "tog-untargeted"], toy_data, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_images_result_depends_on_the_seed_and_not_on_the_others(toy, toy_data, tmp_path):
    data = art_od.load_dataset(toy_data)

    def last_image(name, part, seed):
        row = evaluate(toy, "tog-untargeted", part, seed=seed, save_images=True, out=tmp_path / name).rows[0]
        return (tmp_path / name / row["images_dir"] / "picture4.png").read_bytes()

    assert last_image("all", data, 0) == last_image("alone", data.select([3]), 0) != last_image("other", data, 1)


def test_surrogates_are_counted_and_leaks_are_marked(toy, toy_data):
    data = art_od.load_dataset(toy_data)
    attacks, settings = ["ebad,steps=2", "tog-universal,epochs=1"], {"train_data": data.select([2, 3]), "limit": 2}
    fair, leaky = (evaluate(toy, attacks, data, surrogates=ToyDetector(seed), **settings).rows for seed in (1, 0))
    assert [(row["standard"], row["knowledge"], row["fit_queries"]) for row in fair] == [
        (True, "black-box", 0),
        (True, "black-box", 2),
    ]
    assert fair[0]["surrogate_queries_mean"] == 2 * fair[0]["queries_mean"] > 0
    assert fair[0]["targeted_success_rate"] is not None
    assert [(row["reasons"], row["knowledge"]) for row in leaky] == [
        (["a surrogate has the victim's weights"], "white-box")
    ] * 2
    assert evaluate(toy, attacks[1], data, **settings).rows[0]["reasons"] == ["fitted on the victim"]
    with pytest.raises(UsageError, match="must not hold images that are evaluated"):
        evaluate(toy, attacks[1], data, train_data=data.select([3]))
    with pytest.raises(UsageError, match="--surrogate"):
        evaluate(toy, "ebad", data)


def test_a_built_attacks_own_surrogates_are_held_to_the_same_rule(toy, toy_data):
    attacks = [EBAD(toy, surrogates=[surrogate], steps=1) for surrogate in (ToyDetector(1), ToyDetector(0), toy)]
    rows = evaluate(toy, attacks, toy_data, limit=1).rows
    assert [(row["status"], row["standard"]) for row in rows] == [("ok", True), ("ok", False), ("ok", False)]


def test_other_detectors_score_the_same_images(toy, toy_data):
    twin = toy.with_changes(name="twin", confidence=0.4)
    result = evaluate(toy, "tog-untargeted", toy_data, score_on=[twin, ToyDetector(1)])
    own, same, other = result.rows
    assert [(row["victim"], row["source"]) for row in result.rows] == [
        ("toy-0", "toy-0"),
        ("twin", "toy-0"),
        ("toy-1", "toy-0"),
    ]
    assert own["adversarial"]["ap"] == same["adversarial"]["ap"] != other["adversarial"]["ap"]
    assert own["relative_robustness"]["twin"] == 0


def test_worst_cases_stay_within_one_constraint(toy, toy_data):
    result = evaluate(toy, ["art-fgsm", "tog-untargeted", "dpatch"], toy_data)
    assert [(case["constraint"], case["attacks"]) for case in result.worst_cases] == [("linf", 2), ("patch", 1)]
    assert result.worst_cases[0]["worst_ap50"] == min(row["adversarial"]["ap50"] for row in result.rows[:2])
    assert result.worst_cases[0]["mean_ap50"] == pytest.approx(
        np.mean([row["adversarial"]["ap50"] for row in result.rows[:2]])
    )


def test_a_built_art_attack_is_metered_too(toy, toy_data):
    toy.set_params(channels_first=False, clip_values=(0, 255))
    attacks = [ProjectedGradientDescent(toy, eps=10, eps_step=2, max_iter=count, verbose=False) for count in (7, 11)]
    within, over = evaluate(toy, attacks, toy_data).rows
    assert (within["queries_max"], within["linf_max"], over["status"]) == (7, 10, "failed")


def test_clean_means_defended_and_masked_gradients_are_flagged(toy, toy_data):
    class Opaque(JpegCompression):
        def estimate_gradient(self, x, grad):
            return 0 * grad

    def row(*defences):
        return evaluate(toy, "tog-untargeted", toy_data, defences=list(defences)).rows[0]

    honest = row("feature-squeezing,bit_depth=2", "jpeg")
    assert honest["clean"]["ap"] < 99
    assert honest["warnings"] == []
    assert "zero or NaN" in row(Opaque((0, 1), channels_first=True))["warnings"][0]
    assert "random" in row(GaussianAugmentation(0.02, augmentation=False, apply_predict=True))["warnings"][0]
    transfer = attack_that(lambda estimator, x, y: TOG(toy).generate(x), black_box=True)
    idle, _ = evaluate(toy, [attack_that(querying(2)), transfer], toy_data).rows
    assert "beats every white-box attack" in idle["warnings"][0]


def test_jpeg_before_scoring_is_marked(toy, toy_data):
    (row,) = evaluate(toy, "noise", toy_data, protocol=Protocol(jpeg_quality=75)).rows
    assert (row["standard"], row["linf_max"] > 10) == (False, True)


@pytest.mark.slow
def test_tog_breaks_a_trained_detector_and_the_saved_images_score_the_same(yolo, coco_path, coco, tmp_path):
    noise, tog = evaluate(yolo, ["noise", "tog-untargeted"], coco, limit=24, save_images=True, out=tmp_path).rows
    assert noise["ap50_drop"] < 15
    assert tog["ap50_drop"] > 85
    assert json.loads((tmp_path / "results.json").read_text())["rows"] == [noise, tog]

    truth, records = COCO(coco_path / "annotations" / "instances_val2017.json"), []
    image_ids, category_ids = sorted(truth.imgs)[:24], sorted(truth.cats)
    for image_id in image_ids:
        name = truth.imgs[image_id]["file_name"]
        saved = np.array(Image.open((tmp_path / tog["images_dir"] / name).with_suffix(".png")))
        assert np.abs(saved.astype(int) - np.array(Image.open(coco_path / "val2017" / name).convert("RGB"))).max() == 10
        (found,) = yolo.predict(saved.transpose(2, 0, 1)[None] / 255)
        for (x1, y1, x2, y2), label, score in zip(*(values.tolist() for values in found.values()), strict=True):
            records.append(
                {
                    "image_id": image_id,
                    "category_id": category_ids[label],
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "score": score,
                }
            )
    evaluation = COCOeval(truth, truth.loadRes(records), "bbox")
    evaluation.params.imgIds = image_ids
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert [tog["adversarial"][name] for name in ("ap", "ap50")] == pytest.approx(100 * evaluation.stats[:2], abs=0.01)
